"""The base of every message, and the JSON form of values that hold bytes."""

import base64
import difflib
import json
from collections.abc import Callable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_jsonable_python

from strands_belay.contract.errors import InvalidRequestError, TooLargeError

Json = dict[str, Any]

_MARKERS = _BYTES, _TUPLE, _ITEMS = "$base64", "$tuple", "$items"
_SCALARS = frozenset({str, int, float, bool, type(None)})
_compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def stored_as(name: str, **options: Any) -> Any:
    """Declare a field whose name in stored histories differs from its name in Python."""
    return Field(validation_alias=name, serialization_alias=name, **options)


class Wire(BaseModel):
    """A frozen message. It travels as a plain dict, which every data converter can handle."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True
    )

    def wire(self) -> Json:
        return self.model_dump(exclude_defaults=True)

    @classmethod
    def parse(cls, value: object, what: str) -> Self:
        """Validate what a person sent. The error names fields and never quotes their values."""
        if not isinstance(value, dict | cls):
            fields = ", ".join(cls.model_fields)
            raise InvalidRequestError(f"Invalid {what}: give a JSON object. Fields: {fields}.")
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            faults = []
            for fault in error.errors()[:5]:
                if isinstance(cause := fault.get("ctx", {}).get("error"), TooLargeError):
                    raise cause from None
                field = ".".join(str(part)[:40] for part in fault["loc"])
                message = fault["msg"].removeprefix("Value error, ")
                if fault["type"] == "extra_forbidden":
                    close = difflib.get_close_matches(field, cls.model_fields, n=1, cutoff=0.5)
                    message = "unknown field" + (f" (did you mean {close[0]!r}?)" if close else "")
                faults.append(f"{field}: {message}" if field else message)
            raise InvalidRequestError(f"Invalid {what}: {'; '.join(faults)}.") from None


def encode(value: Any, *, exact: bool = False) -> Any:
    """Copy `value` as JSON. Bytes become `{"$base64": ...}`, and `decode` undoes it.

    With `exact`, tuples and keys that are not text are marked too, so that an agent gets back the
    types that it had. Stored digests depend on either form, so neither may change.
    """
    return _encode(value, exact, _is_marker)


def for_callers(value: Any) -> Any:
    """`value` as JSON for those who do not decode it, so a key such as `$gt` must stay as it is.

    A lone key still gains a "$" if `decode` would otherwise take it for a marker or an escape.
    """
    return _encode(value, False, _would_be_misread)


def _encode(value: Any, exact: bool, is_escaped: Callable[[dict[Any, Any]], bool]) -> Any:
    if type(value) in _SCALARS:
        return value
    # Every step comes through here many times, so a scalar inside a container costs no call.
    if isinstance(value, dict):
        # A lone "$" key in the data gets a second "$", so that data never passes for a marker.
        prefix, fields = "$" if is_escaped(value) else "", {}
        for key, it in value.items():
            if exact and not isinstance(key, str):
                return {_ITEMS: [encode([*pair], exact=True) for pair in value.items()]}
            item = it if type(it) in _SCALARS else _encode(it, exact, is_escaped)
            fields[prefix + str(key)] = item
        return fields
    if isinstance(value, (list, tuple)):
        items = [it if type(it) in _SCALARS else _encode(it, exact, is_escaped) for it in value]
        return {_TUPLE: items} if exact and isinstance(value, tuple) else items
    if isinstance(value, bytes | bytearray):
        return {_BYTES: base64.b64encode(value).decode()}
    return _encode(to_jsonable_python(value, fallback=str), False, is_escaped)


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _is_marker(value):
        [(key, item)] = value.items()
        if key == _BYTES:
            return base64.b64decode(item, validate=True)
        if key == _TUPLE:
            return tuple(decode(item))
        if key == _ITEMS:
            return dict(decode(item))
        if key.startswith("$$"):
            return {key[1:]: decode(item)}
    return {key: decode(item) for key, item in value.items()}


def is_same(one: Any, other: Any) -> bool:
    """Compare JSON strictly. Python's `==` takes 1, 1.0 and True as equal, and ignores order."""
    return one is other or repr(one) == repr(other)


def _is_marker(value: dict[Any, Any]) -> bool:
    return len(value) == 1 and str(next(iter(value))).startswith("$")


def _would_be_misread(value: dict[Any, Any]) -> bool:
    key = str(next(iter(value))) if len(value) == 1 else ""
    return key in _MARKERS or key.startswith("$$")


def to_bytes(value: Any) -> bytes:
    # File names and broken model output can hold lone surrogates, which strict UTF-8 refuses.
    return _compact_json(value).encode(errors="surrogatepass")


def to_json(value: Any) -> str:
    """JSON that any client can parse, and that no client takes for more than one line."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        # Models and tools can produce NaN and infinities, which JSON lacks.
        return to_json(json.loads(json.dumps(value), parse_constant=lambda _: None))
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    # A lone surrogate has no UTF-8 form, and Python's escape for it is JSON's too.
    return text.encode(errors="backslashreplace").decode()


def size_of(value: Any) -> int:
    """The size that limits apply to: bytes of UTF-8 JSON."""
    return len(to_bytes(value))
