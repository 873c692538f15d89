"""The digest under which format 2 recorded a program's call, so that open programs find theirs.

No new record uses it, because it guesses from bytecode and file paths which data matters, and so
gives some different calls one digest. Stored records hold these digests, so nothing may change.
"""

import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from strands import Agent
from strands.multiagent import MultiAgentBase

from strands_belay.engine.internals import agent_internals, session_internals, tool_kinds
from strands_belay.engine.state.typed_values import TEXT_FORMS

_SCALARS = (str, int, float, bool, bytes, type(None), enum.Enum, *TEXT_FORMS)
_CHANGING_METHODS = {"update", "setdefault", "pop", "popitem", "clear"}
_NOT_ASKED = ("cancel_signal", "invocation_context", "idempotency_token", "callback_handler")
_DEEPEST = 30
_LIBRARIES = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")},
    str(Path(__file__).parents[2]),
    "<frozen",
)


def of_invocation(members: Mapping[str, Any], prompt: Any, options: Mapping[str, Any]) -> str:
    given = {name: it for name, it in options.items() if name not in _NOT_ASKED and it is not None}
    # Strands adds its own objects to the `invocation_state` that it is given.
    state = given.pop("invocation_state", {})
    plain = {name: it for name, it in state.items() if isinstance(it, str | int)}
    parts = [(source, _member(member)) for source, member in members.items()]
    return _digest([parts, _describe(_without_ids(prompt)), _describe(given), _describe(plain)])


def of_function(function: Any, args: Any, kwargs: Any) -> str:
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return _digest([name, _built_with([function]), _describe(args), _describe(kwargs)])


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:32]


def _member(member: Any) -> object:
    if not isinstance(member, Agent):
        return type(member).__qualname__
    tools = member.tool_registry.registry
    functions = [it for tool in tools.values() if (it := tool_kinds.callable_of(tool))]
    manager = session_internals.manager_of(member)
    # A session holds this run's own calls by the time that the program runs again.
    history = (
        [getattr(manager, "session_id", None)]
        if manager
        else [[(it["role"], it["content"]) for it in member.messages], member.state.get()]
    )
    return [
        type(member).__qualname__,
        member.name,
        member.agent_id,
        member.system_prompt_content,
        _describe(agent_internals.structured_output_model(member)),
        _describe(member.model.get_config()),
        sorted(tools),
        _built_with(functions),
        history,
    ]


def _without_ids(prompt: Any) -> Any:
    """Strands gives each message a random id."""
    if not isinstance(prompt, list):
        return prompt
    return [[it["role"], it["content"]] if "role" in it else it for it in prompt]


def _describe(value: Any, depth: int = 0) -> object:
    """All of an argument that is data."""
    if isinstance(value, _SCALARS):
        return repr(value)
    if depth > _DEEPEST or isinstance(value, Agent | MultiAgentBase):
        return type(value).__qualname__
    if isinstance(value, Mapping):
        return sorted(repr(_describe(item, depth + 1)) for item in value.items())
    if isinstance(value, list | tuple):
        return [_describe(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe(item, depth + 1)) for item in value)
    if isinstance(value, type) or inspect.isroutine(value):
        return getattr(value, "__qualname__", "")
    if tool_kinds.is_result(value):
        return str(value)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value) or _is_apps(type(value)):
        return [type(value).__qualname__, _describe(_settled_fields(value), depth + 1)]
    # A library's data, such as a table, shows itself. A connection shows only where it is.
    text = repr(value)
    return type(value).__qualname__ if "<" in text or " at 0x" in text else text


def _built_with(functions: list[Any]) -> object:
    """The plain data in the closures, defaults and objects of functions, that none changes."""
    owners = [it.__self__ for it in functions if inspect.ismethod(it)]
    plain = [inspect.unwrap(getattr(it, "__func__", it)) for it in functions]
    plain = [it for it in plain if inspect.isfunction(it)]
    changed = {name for it in plain for name in _changed_names(it.__code__)}
    found: list[object] = [_identifying(owner) for owner in owners]
    for function in plain:
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        found += [repr(it) for it in defaults if isinstance(it, _SCALARS)]
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name not in changed and cell != types.CellType():
                found.append((name, _identifying(cell.cell_contents)))
    return found


def _identifying(value: Any) -> object:
    """What says which customer, file or order `value` is. Lists and tallies are left out."""
    if isinstance(value, _SCALARS):
        return repr(value)
    if isinstance(value, tuple):
        return [_identifying(item) for item in value]
    if type(value) is dict:
        return sorted((repr(key), it) for key, it in list(value.items()) if isinstance(it, str))
    if isinstance(value, Agent | MultiAgentBase | type) or not _is_apps(type(value)):
        return None
    fields = _settled_fields(value).items()
    return sorted((name, repr(it)) for name, it in fields if isinstance(it, _SCALARS))


def _settled_fields(value: Any) -> dict[str, Any]:
    """An object's fields, less those that its methods change after it is built."""
    is_data = isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
    slots = [name for name in getattr(value, "__slots__", ()) if is_data and name[0] != "_"]
    fields = getattr(value, "__dict__", None) or {name: getattr(value, name) for name in slots}
    changed = _changed_by_methods(type(value))  # type: ignore[arg-type]
    if not is_data:
        fields = {name: it for name, it in fields.items() if isinstance(it, _SCALARS)}
    return {name: it for name, it in list(fields.items()) if name not in changed}


@functools.lru_cache(maxsize=1024)
def _changed_by_methods(kind: type) -> set[str]:
    return {
        name
        for base in kind.__mro__
        for key, member in vars(base).items()
        if key not in ("__init__", "__post_init__")
        if inspect.isfunction(function := getattr(member, "__wrapped__", member))
        if _is_app_code(function.__code__.co_filename)
        for name in _changed_names(function.__code__)
    }


@functools.lru_cache(maxsize=4096)
def _changed_names(code: types.CodeType) -> frozenset[str]:
    """The variables and attributes that code assigns, or uses on a line that changes something."""
    changed: set[str] = set()
    lines: dict[int | None, list[dis.Instruction]] = {}
    for instruction in _instructions(code):
        number = instruction.positions.lineno if instruction.positions else None
        lines.setdefault(number, []).append(instruction)
    for line in lines.values():
        names = [it.argval for it in line if it.opname in ("LOAD_DEREF", "LOAD_ATTR")]
        for it in line:
            if it.opname in ("STORE_DEREF", "STORE_ATTR"):
                changed.add(it.argval)
            is_method = it.opname in ("LOAD_METHOD", "LOAD_ATTR") and it.argval in _CHANGING_METHODS
            if is_method or it.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_ATTR"):
                changed.update(_targets(line, it, names))
    return frozenset(changed)


def _targets(line: list[dis.Instruction], change: dis.Instruction, names: list[str]) -> list[str]:
    """The names on the line that start where the changed expression starts."""
    start = change.positions.col_offset if change.positions else None
    return [
        it.argval
        for it in line
        if it.argval in names and it.positions and it.positions.col_offset == start
    ]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _is_apps(kind: type) -> bool:
    module = inspect.getmodule(kind)
    filename = getattr(module, "__file__", None)
    return module is None or (filename is not None and _is_app_code(filename))


def _is_app_code(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)
