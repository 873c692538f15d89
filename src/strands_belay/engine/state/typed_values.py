"""Stores a Python value as JSON, and builds the same value again, with its types.

A pydantic model is rebuilt from its fields without validation, because its validators have run
once already and may change a value each time. Nothing is imported or unpickled on the way back.
"""

import dataclasses
import datetime
import decimal
import enum
import fractions
import ipaddress
import pathlib
import sys
import uuid
import zoneinfo
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from strands_belay.contract.wire import decode, encode

_CONTAINERS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
TEXT_FORMS = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    decimal.Decimal,
    fractions.Fraction,
    uuid.UUID,
    pathlib.PurePath,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    AnyUrl,
)


class UnstorableError(TypeError):
    def __init__(self, value: object) -> None:
        super().__init__(type(value).__qualname__)


def freeze(value: Any) -> Any:
    """Raises `UnstorableError`, whose text is the name of the type that has no stored form."""
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is list:
        return [freeze(item) for item in value]
    if kind is bytes:
        return {"bytes": encode(value)}
    if kind in _CONTAINERS.values():
        return {"container": kind.__name__, "items": freeze(list(value))}
    if kind is dict:
        return {"pairs": [freeze(list(pair)) for pair in value.items()]}
    return {"class": f"{kind.__module__}:{kind.__qualname__}", **_freeze_instance(value)}


def _freeze_instance(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        state = {k: v for k, v in value.__getstate__().items() if v is not None}
        state["__pydantic_fields_set__"] = sorted(value.model_fields_set)
        return {"model": freeze(state)}
    if isinstance(value, enum.Enum):
        return {"arguments": freeze([value.value])}
    if isinstance(value, SecretStr | SecretBytes):
        return {"arguments": freeze([value.get_secret_value()])}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {"arguments": freeze(list(value))}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return {"fields": freeze({name: getattr(value, name) for name in names})}
    if isinstance(value, datetime.datetime | datetime.time):
        zone = value.tzinfo.key if isinstance(value.tzinfo, zoneinfo.ZoneInfo) else None
        return {"time": value.isoformat(), "zone": zone, "fold": value.fold}
    if isinstance(value, TEXT_FORMS):
        return {"text": to_jsonable_python(value)}
    raise UnstorableError(value)


def thaw(data: Any, hint: Any = None) -> Any:
    """Undo `freeze`. `hint` is a type that the value's classes can be reached from."""
    return _thaw(data, {f"{it.__module__}:{it.__qualname__}": it for it in _classes(hint, set())})


def _thaw(data: Any, classes: dict[str, Any]) -> Any:
    if isinstance(data, list):
        return [_thaw(item, classes) for item in data]
    if not isinstance(data, dict):
        return data
    if "bytes" in data:
        return decode(data["bytes"])
    if "container" in data:
        return _CONTAINERS[data["container"]](_thaw(data["items"], classes))
    if "pairs" in data:
        return dict(_thaw(data["pairs"], classes))
    if (name := data["class"]) not in classes:
        classes[name] = find_class(name)
    kind = classes[name]
    if "arguments" in data:
        return kind(*_thaw(data["arguments"], classes))
    if "time" in data:
        time = kind.fromisoformat(data["time"]).replace(fold=data["fold"])
        return time.replace(tzinfo=zoneinfo.ZoneInfo(data["zone"])) if data["zone"] else time
    if "text" in data:
        is_path = issubclass(kind, pathlib.PurePath)
        return kind(data["text"]) if is_path else TypeAdapter(kind).validate_python(data["text"])
    value = object.__new__(kind)
    if "model" in data:
        state = _thaw(data["model"], classes)
        value.__setstate__(state | {"__pydantic_fields_set__": {*state["__pydantic_fields_set__"]}})
    else:
        for field, item in _thaw(data["fields"], classes).items():
            object.__setattr__(value, field, item)
    return value


def freeze_error(error: BaseException) -> dict[str, Any]:
    """An exception's class, text and arguments, and those of its fields that can be stored."""
    kind = type(error)
    stored = {"class": f"{kind.__module__}:{kind.__qualname__}", "text": str(error)}
    fields: dict[str, Any] = {}
    for name, value in vars(error).items():
        with suppress(UnstorableError, RecursionError):
            is_error = isinstance(value, BaseException) and value is not error
            fields[name] = {"error": freeze_error(value)} if is_error else freeze(value)
    try:
        arguments = freeze(
            list(error.__reduce__()[1] if isinstance(error, OSError) else error.args)
        )
    except UnstorableError:
        arguments = [str(error)]
    return {**stored, "arguments": arguments, "fields": fields}


def thaw_error(stored: dict[str, Any]) -> Exception:
    """Undo `freeze_error`. A class that cannot be built again gives way to its nearest base."""
    arguments, error = thaw(stored["arguments"]), Exception(stored["text"])
    for kind in find_class(stored["class"]).__mro__:
        with suppress(TypeError):
            error = kind.__new__(kind, *arguments)
            # A class's own `__init__` may take other arguments than the exception keeps.
            built_in = next(it for it in kind.__mro__ if it.__module__ == "builtins")
            built_in.__init__(error, *arguments)
            break
    for name, value in stored["fields"].items():
        is_error = isinstance(value, dict) and "error" in value
        vars(error)[name] = thaw_error(value["error"]) if is_error else thaw(value)
    return error


def find_class(name: str) -> Any:
    """The class called `module:qualified name`, among those that this process has defined."""
    module, _, qualified_name = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified_name.split("."):
        found = getattr(found, part, None)
    if isinstance(found, type):
        return found
    # A class that is defined inside a function has no attribute that leads to it.
    kinds: list[type] = [object]
    for kind in kinds:
        kinds += _direct_subclasses(kind)
    for kind in reversed(kinds):
        if kind.__qualname__ == qualified_name and _home(kind.__module__) == _home(module):
            return kind
    raise LookupError(f"A recorded value is a {name}, and this code has no such class.")


def _home(module: str) -> str:
    """Belay's own classes are found by name alone, because a release may move them."""
    return "strands_belay" if module.startswith("strands_belay.") else module


def _direct_subclasses(kind: type) -> list[type]:
    """A class with several bases is listed under one of them only."""
    subclasses: list[type] = type.__subclasses__(kind)
    return [subclass for subclass in subclasses if subclass.__base__ is kind]


def _classes(hint: Any, seen: set[type]) -> Iterator[type]:
    for argument in get_args(hint):
        yield from _classes(argument, seen)
    if isinstance(hint, type) and hint not in seen:
        seen.add(hint)
        yield hint
        for field in getattr(hint, "model_fields", {}).values():
            yield from _classes(field.annotation, seen)
        for field in getattr(hint, "__dataclass_fields__", {}).values():
            yield from _classes(field.type, seen)
