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
import types
import uuid
import zoneinfo
from collections.abc import Iterator
from contextlib import suppress
from http.cookiejar import CookieJar
from typing import Any, get_args

from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError, to_jsonable_python

from strands_belay.contract.wire import decode, encode, size_of
from strands_belay.engine.state.credentials import may_be_credential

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
_WAYS_TO_CLOSE = ("close", "aclose", "disconnect", "dispose", "__exit__", "__aexit__")
_GIVES_STATE = ("__getstate__", "__reduce__", "__reduce_ex__")
_LARGEST_FIELD = 1024 * 1024
"""In bytes, of an error. One such as a response's body must not make the run too large."""


class UnstorableError(TypeError):
    def __init__(self, value: object) -> None:
        super().__init__(type(value).__qualname__)


def freeze(value: Any, *, objects: bool = False) -> Any:
    """Raises `UnstorableError`, whose text is the name of the type that has no stored form.

    With `objects` it also stores errors, and objects that `copy` builds from a class and a state.
    """
    try:
        return _Freezer(objects).freeze(value)
    except UnstorableError:
        raise
    except Exception as error:  # The value holds itself, or its own code raised.
        raise UnstorableError(value) from error


class _Freezer:
    def __init__(self, objects: bool, *, is_lenient: bool = False) -> None:
        """If it `is_lenient`, it leaves out each field that cannot be stored."""
        self._objects, self._is_lenient = objects, is_lenient
        self._inside: set[int] = set()

    def freeze(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if id(value) in self._inside:
            raise UnstorableError(value)
        self._inside.add(id(value))
        try:
            return self._freeze(value)
        finally:
            self._inside.discard(id(value))

    def _freeze(self, value: Any) -> Any:
        kind, freeze = type(value), self.freeze
        if kind is list:
            return [freeze(item) for item in value]
        if kind is bytes:
            return {"bytes": encode(value)}
        if kind in _CONTAINERS.values():
            return {"container": kind.__name__, "items": freeze(list(value))}
        if kind is dict:
            return {"pairs": [[freeze(key), freeze(item)] for key, item in value.items()]}
        if self._objects and isinstance(value, BaseException):
            return {"error": self.error(value)}
        if self._objects and isinstance(value, type):
            return {"type": name_of_class(value)}
        return {"class": name_of_class(kind), **self._instance(value)}

    def _instance(self, value: Any) -> dict[str, Any]:
        freeze = self.freeze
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
        if not self._objects:
            raise UnstorableError(value)
        return self._object(value)

    def _object(self, value: Any) -> dict[str, Any]:
        try:
            reduced: list[Any] = [*value.__reduce_ex__(4), None, None, None]
        except TypeError:
            raise UnstorableError(value) from None
        make, arguments, state, items, pairs = reduced[:5]
        is_new = getattr(make, "__name__", None) == "__newobj__"
        if not (is_new or make is type(value)) or is_a_client(type(value)):
            raise UnstorableError(value)
        if type(state) is dict:
            state = {"pairs": [*map(list, self._fields(_without_credentials(state)).items())]}
        else:
            state = self.freeze(state)
        contents = [list(arguments[is_new:]), list(items or ()), list(pairs or ())]
        return {"object": self.freeze(contents), "is_new": is_new, "state": state}

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        stored = {}
        for name, value in list(fields.items()):
            try:
                if size_of(frozen := self.freeze(value)) <= _LARGEST_FIELD or not self._is_lenient:
                    stored[name] = frozen
            except Exception:
                if not self._is_lenient:
                    raise
        return stored

    def error(self, error: BaseException) -> dict[str, Any]:
        names = [name_of_class(it) for it in type(error).__mro__ if issubclass(it, BaseException)]
        arguments = list(error.__reduce__()[1] if isinstance(error, OSError) else error.args)
        fields = dict(vars(error))
        for kind in type(error).__mro__:
            # Built-in errors such as `ImportError`, and classes with slots, keep fields here.
            slots = [k for k, it in vars(kind).items() if type(it) is types.MemberDescriptorType]
            fields |= {it: getattr(error, it) for it in slots if getattr(error, it, None)}
        if isinstance(error, AttributeError):
            fields.pop("obj", None)  # It could be anything, such as the app's settings.
        more: dict[str, Any] = {}
        if isinstance(error, ValidationError):
            more["invalid"] = [error.title, [self._fields(dict(it)) for it in error.errors()]]
        stored = self._fields({"arguments": arguments, "cause": error.__cause__})
        return {
            "class": names[0],
            "bases": names[1:],
            "text": str(error),
            "arguments": [str(error)],
            **stored,
            **more,
            "fields": self._fields(fields),
        }


def can_be_closed(kind: type) -> bool:
    return any(name in vars(base) for base in kind.__mro__ for name in _WAYS_TO_CLOSE)


def is_a_client(kind: type) -> bool:
    """Its objects can be closed, and it does not say which of their fields are data."""
    says = any(getattr(kind, name) is not getattr(object, name) for name in _GIVES_STATE)
    return can_be_closed(kind) and not says and not dataclasses.is_dataclass(kind)


def name_of_class(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _without_credentials(state: dict[str, Any]) -> dict[str, Any]:
    """An HTTP response holds its request, whose headers hold the app's keys."""
    if not {"method", "url", "headers"} <= state.keys() or not state["headers"]:
        return state
    headers = {k: it for k, it in state["headers"].items() if not may_be_credential(str(k))}
    cookies = {name: None for name, it in state.items() if isinstance(it, CookieJar)}
    return state | {"headers": type(state["headers"])(headers)} | cookies


def thaw(data: Any, hint: Any = None) -> Any:
    """Undo `freeze`. `hint` is a type that the value's classes can be reached from."""
    return _thaw(data, {name_of_class(it): it for it in _classes(hint, set())})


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
    if "error" in data:
        return thaw_error(data["error"])
    if "type" in data:
        return find_class(data["type"])
    if (name := data["class"]) not in classes:
        classes[name] = find_class(name)
    kind = classes[name]
    if "object" in data:
        return _thaw_object(kind, data, classes)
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


def _thaw_object(kind: Any, data: dict[str, Any], classes: dict[str, Any]) -> Any:
    arguments, items, pairs = _thaw(data["object"], classes)
    value = kind.__new__(kind, *arguments) if data["is_new"] else kind(*arguments)
    if (state := _thaw(data["state"], classes)) is not None:
        if hasattr(kind, "__setstate__"):
            value.__setstate__(state)
        else:
            fields, slots = state if isinstance(state, tuple) else (state, {})
            if fields:
                vars(value).update(fields)
            for name, item in slots.items():
                object.__setattr__(value, name, item)
    for item in items:
        value.append(item)
    for key, item in pairs:
        value[key] = item
    return value


def freeze_error(error: BaseException) -> dict[str, Any]:
    """An exception's class, text, arguments and cause, and those of its fields that are data."""
    stored: dict[str, Any] = _Freezer(objects=True, is_lenient=True).freeze(error)["error"]
    return stored


def thaw_error(stored: dict[str, Any]) -> Exception:
    """Undo `freeze_error`. A class that cannot be built again gives way to its nearest base."""
    if "invalid" in stored:
        return _validation_error(*stored["invalid"])
    arguments, error = [stored["text"]], Exception(stored["text"])
    with suppress(LookupError):
        arguments = thaw(stored["arguments"])
    for name in [stored["class"], *stored.get("bases", ())]:
        with suppress(TypeError, LookupError):
            kind = find_class(name)
            error = kind.__new__(kind, *arguments)
            # A class's own `__init__` may take other arguments than the exception keeps.
            built_in = next(it for it in kind.__mro__ if it.__module__ == "builtins")
            built_in.__init__(error, *arguments)
            break
    for name, value in {**stored["fields"], "__cause__": stored.get("cause")}.items():
        with suppress(AttributeError, LookupError):
            object.__setattr__(error, name, thaw(value))
    return error


def _validation_error(title: str, stored: list[dict[str, Any]]) -> Exception:
    """pydantic builds the text of its own kinds of error, and must be given that of an app's."""
    details: list[Any] = []
    for fields in stored:
        detail: Any = {"input": None} | {name: thaw(it) for name, it in fields.items()}
        try:
            ValidationError.from_exception_data(title, [detail])
        except (KeyError, TypeError):
            detail["type"] = PydanticCustomError(detail["type"], detail["msg"], detail.get("ctx"))
        details.append(detail)
    return ValidationError.from_exception_data(title, details)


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
