"""Saves the context variables that hooks have set, and sets them again after a move."""

import functools
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any

from strands_belay.contract import sizes
from strands_belay.contract.wire import Json
from strands_belay.engine.state.credentials import is_credential, may_be_credential
from strands_belay.engine.state.held.shapes import HOLDS_DATA, SCALARS, Shape, read, shape_of
from strands_belay.engine.state.typed_values import UnstorableError, freeze, thaw

_LIBRARIES = ("strands", "strands_belay", "temporalio", "opentelemetry")
_UNSET = object()
_MOST_PARTS = 1000


def changed_since(before: Context, is_withheld: Callable[[Any], bool]) -> tuple[Json, Json]:
    """The variables that have another value now: those that can be stored, and the other values.

    One can be stored if it is a module's global, and its value can never change. A value that can
    change may be shared, or be part of other held data, and a copy of it would be neither.
    """
    stored, others = {}, {}
    for variable, value in copy_context().items():
        if before.get(variable, _UNSET) is value or (name := _name_of(variable)) == "":
            continue
        with suppress(UnstorableError, RecursionError):
            is_constant = _is_constant(value, is_withheld)
            if type(value) in (str, bytes) and value:
                is_constant &= not (is_credential(name) or is_credential(variable.name))
            if name and is_constant and len(repr(frozen := freeze(value))) <= sizes.NOTE:
                stored[name] = frozen
                continue
        others[name or variable.name] = value
    return stored, others


def checksums(values: Json, is_withheld: Callable[[Any], bool]) -> dict[str, int]:
    """For those that hold data. After a move, they show whether a hook has made the same again."""
    data = {name: it for name, it in values.items() if shape_of(it) in HOLDS_DATA}
    return {name: _checksum(it, is_withheld) for name, it in data.items()}


def _checksum(value: Any, is_withheld: Callable[[Any], bool]) -> int:
    """It covers the first parts of the value, and is too short to tell what any of them is."""
    parts, shown = [value], list[Any]()
    for part in parts:
        shape = Shape.LIVE if is_withheld(part) else shape_of(part)
        if shape in HOLDS_DATA:
            shown.append(len(inside := read(part, shape)))
            if shape in (Shape.MAPPING, Shape.FIELDS):
                pairs = zip(inside[:_MOST_PARTS:2], inside[1:_MOST_PARTS:2], strict=True)
                inside = [it for pair in pairs if not may_be_credential(pair[0]) for it in pair]
            if shape is not Shape.SET:  # The order of its items differs between processes.
                parts += inside[: _MOST_PARTS - len(parts)]
        elif shape is Shape.VALUE and type(part) in SCALARS:
            part = part[:100] if type(part) in (str, bytes) else part
            shown.append(hash(part) if type(part) is int else part)  # A long one cannot be printed.
    return zlib.crc32(ascii(shown).encode()) & 0xFFFF


def set_again(stored: Json) -> list[str]:
    """Return the names of those that this code no longer has."""
    missing = []
    for name, frozen in stored.items():
        module, _, attribute = name.partition(":")
        try:
            vars(sys.modules[module])[attribute].set(thaw(frozen))
        except (LookupError, AttributeError, ValueError):
            missing.append(name)
    return missing


def _is_constant(value: Any, is_withheld: Callable[[Any], bool]) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(_is_constant(item, is_withheld) for item in value)
    return shape_of(value) is Shape.VALUE and not is_withheld(value)


@functools.lru_cache(maxsize=1024)
def _name_of(variable: ContextVar[Any]) -> str | None:
    """`module:name`. It is empty for a variable of the libraries that run the agent."""
    names = [
        f"{module_name}:{name}"
        for module_name, module in list(sys.modules.items())
        for name, value in list(getattr(module, "__dict__", {}).items())
        if value is variable
    ]
    is_a_librarys = any(name.replace(":", ".").partition(".")[0] in _LIBRARIES for name in names)
    # OpenTelemetry keeps its variable in an object, and every step changes it.
    return "" if is_a_librarys or variable.name == "current_context" else min(names, default=None)
