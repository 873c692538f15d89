"""Sorts Python objects by what Belay can do with them, and reads and writes those that hold data.

Nothing here calls a property, a validator or `__getattr__`, so reading an object cannot raise the
app's errors or have its effects.
"""

import array
import asyncio
import enum
import functools
import io
import itertools
import operator
import queue
import random
import re
import struct
import sys
import types
import weakref
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic

from pydantic import Secret, SecretBytes, SecretStr
from strands import Agent
from strands.multiagent import MultiAgentBase
from strands.tools.decorator import DecoratedFunctionTool

from strands_belay.engine.internals import holders
from strands_belay.engine.state import overrides
from strands_belay.engine.state.typed_values import TEXT_FORMS, can_be_closed

SCALARS: frozenset[type] = frozenset({str, int, float, bool, bytes, type(None)})


class Shape(enum.Enum):
    VALUE = "value"
    """It never changes, and holds nothing that does: a number, a date, an enum's member."""
    MAPPING = "mapping"
    SET = "set"
    SEQUENCE = "sequence"
    FIELDS = "fields"
    """A plain object, a dataclass, a pydantic model, or a variable of a closure."""
    WRAPPER = "wrapper"
    """It never changes, and holds things that may: a tuple, a function, a bound method."""
    SEALED = "sealed"
    """It changes in a way that Belay can see and cannot record: an iterator, a buffer, a queue."""
    CLOSABLE = "closable"
    """A plain object that can be closed, such as a client, or a Strands `Storage`. It is data
    only if it is a tool or a hook provider itself."""
    LIVE = "live"
    """Anything else: a lock, a socket, a secret, a class, an agent."""


HOLDS_DATA = (Shape.MAPPING, Shape.SET, Shape.SEQUENCE, Shape.FIELDS)

_CONTAINERS: dict[type, Shape] = {
    **dict.fromkeys(
        (dict, OrderedDict, defaultdict, Counter, weakref.WeakKeyDictionary), Shape.MAPPING
    ),
    **dict.fromkeys((set, weakref.WeakSet), Shape.SET),
    **dict.fromkeys((list, deque), Shape.SEQUENCE),
    **dict.fromkeys((types.CellType, types.SimpleNamespace, random.Random), Shape.FIELDS),
}
_WRAPPERS: tuple[type, ...] = (
    tuple,
    frozenset,
    types.FunctionType,
    types.MethodType,
    functools.partial,
    DecoratedFunctionTool,
)
_VALUES: tuple[type, ...] = (*SCALARS, *TEXT_FORMS, enum.Enum, complex, range, re.Pattern)
_QUEUES = (queue.Queue, queue.SimpleQueue, asyncio.Queue)
_SEALED = (bytearray, array.array, io.StringIO, io.BytesIO, *_QUEUES)
_NEVER_DATA = (Agent, MultiAgentBase, Secret, SecretStr, SecretBytes, BaseException, type)
_METHODS_OF_STORAGE = ("read", "write", "delete", "list")
_PLAIN_BASES = ("abc", "collections", "collections.abc", "contextlib", "typing", "argparse")
_HAS_NO_CONSTRUCTOR, _IS_IMMUTABLE_TYPE = 1 << 7, 1 << 8
"""Only classes that are written in C have these flags."""
_RANDOM_STATE = "(state)"
_shapes: weakref.WeakKeyDictionary[type, Shape] = weakref.WeakKeyDictionary()
_layouts: weakref.WeakKeyDictionary[type, tuple[tuple[str, ...], frozenset[str]]] = (
    weakref.WeakKeyDictionary()
)


@dataclass
class Namespace:
    """Some of the names in a namespace: the app's attributes on an agent, or a script's globals."""

    namespace: dict[str, Any]
    only: frozenset[str] | None = None
    without: frozenset[str] = frozenset()

    def pairs(self) -> list[tuple[str, Any]]:
        if self.only is not None:
            return [pair for pair in list(self.namespace.items()) if pair[0] in self.only]
        pairs = overrides.as_the_app_left(self.namespace).items()
        return [it for it in pairs if it[0] not in self.without and not is_belays(it[0])]


@dataclass
class Structure:
    """A member's middleware, or its nodes and edges. A change is seen, and not recorded."""

    member: Any

    def parts(self) -> frozenset[int]:
        return frozenset(map(id, holders.structure_of(self.member)))


def is_belays(name: object) -> bool:
    """Whether Belay keeps this attribute on an agent or a node."""
    return isinstance(name, str) and (name.startswith("_belay") or name == "stream_async")


def shape_of(value: Any) -> Shape:
    kind = type(value)
    if (shape := _CONTAINERS.get(kind) or _shapes.get(kind)) is None:
        shape = _shapes[kind] = _shape_of_class(kind)
    return shape


def _shape_of_class(kind: type) -> Shape:
    if kind is Namespace:
        return Shape.FIELDS
    if kind is Structure:
        return Shape.SEALED
    if issubclass(kind, _VALUES):
        return Shape.VALUE
    if issubclass(kind, _WRAPPERS):
        return Shape.WRAPPER
    if issubclass(kind, _NEVER_DATA) or holders.is_left_alone(kind) or is_machinery(kind):
        return Shape.LIVE
    for container, shape in _CONTAINERS.items():
        if issubclass(kind, container) and kind is not random.SystemRandom:
            return shape
    if is_plain(kind):
        is_storage = all(_defines(kind, name) for name in _METHODS_OF_STORAGE)
        return Shape.CLOSABLE if is_storage or can_be_closed(kind) else Shape.FIELDS
    is_iterator = _defines(kind, "__next__") and not issubclass(kind, io.IOBase)
    is_sealed = issubclass(kind, _SEALED) or is_iterator or _defines(kind, "__array_interface__")
    return Shape.SEALED if is_sealed else Shape.LIVE


def is_machinery(kind: type) -> bool:
    """Whether it is part of Belay itself, or of its tools and test doubles."""
    return str(kind.__module__).startswith("strands_belay.") and not hasattr(kind, "model_fields")


def is_plain(kind: type) -> bool:
    """Whether all that its objects hold is in their attributes."""
    bases = [base for base in kind.__mro__[:-1] if base is not Generic]
    room_for_attributes = struct.calcsize("P") * (len(_layout(kind)[0]) + 2)
    return (
        kind is not object
        and kind.__basicsize__ <= object.__basicsize__ + room_for_attributes
        and not any(_is_written_in_c(base) or _is_pythons_own(base) for base in bases)
    )


def _is_written_in_c(kind: type) -> bool:
    has_a_native_new = type(vars(kind).get("__new__")) is types.BuiltinFunctionType
    return has_a_native_new or bool(kind.__flags__ & (_IS_IMMUTABLE_TYPE | _HAS_NO_CONSTRUCTOR))


def _is_pythons_own(kind: type) -> bool:
    """Threads, loggers and futures are written in Python, and stand for something live."""
    module = str(kind.__module__)
    return module.partition(".")[0] in sys.stdlib_module_names and module not in _PLAIN_BASES


def _defines(kind: type, name: str) -> bool:
    return any(name in vars(base) for base in kind.__mro__)


def attributes(value: Any) -> dict[str, Any] | None:
    """The object's own `__dict__`, whatever its class does to attribute access."""
    try:
        found: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return found


def _layout(kind: type) -> tuple[tuple[str, ...], frozenset[str]]:
    """Its slots, and the fields that are not to be read."""
    if (layout := _layouts.get(kind)) is None:
        slots = [
            name
            for base in kind.__mro__
            if not base.__flags__ & _IS_IMMUTABLE_TYPE
            for name, it in list(vars(base).items())
            if type(it) is types.MemberDescriptorType
        ]
        layout = _layouts[kind] = (tuple(slots), frozenset(holders.fields_left_alone(kind)))
    return layout


def fields_of(value: Any) -> list[tuple[str, Any]]:
    kind = type(value)
    if kind is Namespace:
        pairs: list[tuple[str, Any]] = value.pairs()
        return pairs
    if kind is types.CellType:
        with suppress(ValueError):
            return [("", value.cell_contents)]
        return []
    pairs = list((attributes(value) or {}).items())
    for name in _layout(kind)[0]:
        with suppress(AttributeError):
            pairs.append((name, object.__getattribute__(value, name)))
    if issubclass(kind, random.Random):
        pairs.append((_RANDOM_STATE, _pack_random(random.Random.getstate(value)[1])))
    return pairs


def _pack_random(state: tuple[int, ...]) -> bytes:
    return b"".join(number.to_bytes(4) for number in state)


def set_field(value: Any, name: str, item: Any) -> None:
    kind = type(value)
    if kind is types.CellType:
        value.cell_contents = item
    elif name == _RANDOM_STATE:
        state = tuple(int.from_bytes(item[at : at + 4]) for at in range(0, len(item), 4))
        random.Random.setstate(value, (random.Random.VERSION, state, value.gauss_next))
    elif kind is not Namespace and name in _layout(kind)[0]:
        object.__setattr__(value, name, item)
    else:
        _namespace(value)[name] = item


def _namespace(value: Any) -> dict[str, Any]:
    namespace = value.namespace if type(value) is Namespace else attributes(value)
    if namespace is None:
        raise AttributeError(type(value).__name__)
    return namespace


def read(value: Any, shape: Shape) -> list[Any]:
    """A sequence's items. For the others, each key followed by its value."""
    if shape is Shape.SEQUENCE:
        return list(list.__iter__(value) if isinstance(value, list) else deque.__iter__(value))
    if shape is Shape.SEALED:
        return [_fingerprint(value)]
    pairs: Any
    if shape is Shape.SET:
        pairs = zip(list(value), itertools.repeat(True))
    elif shape is Shape.MAPPING:
        pairs = _base_of_mapping(value).items(value)
    elif skipped := _layout(type(value))[1]:
        pairs = [pair for pair in fields_of(value) if pair[0] not in skipped]
    else:
        pairs = fields_of(value)
    return list(itertools.chain.from_iterable(pairs))


def _base_of_mapping(value: Any) -> Any:
    """A subclass's own methods may have effects, such as dropping the oldest key of a cache."""
    bases = (OrderedDict, dict, weakref.WeakKeyDictionary)
    return next(base for base in bases if issubclass(type(value), base))


def put(value: Any, shape: Shape, key: Any, item: Any) -> None:
    if shape is Shape.SET:
        value.add(key)
    elif shape is Shape.MAPPING:
        _base_of_mapping(value).__setitem__(value, key, item)
    else:
        set_field(value, key, item)


def remove(value: Any, shape: Shape, key: Any) -> None:
    with suppress(KeyError, AttributeError):
        if shape is Shape.SET:
            value.discard(key)
        elif shape is Shape.MAPPING:
            _base_of_mapping(value).__delitem__(value, key)
        elif type(value) is types.CellType:
            del value.cell_contents
        elif type(value) is not Namespace and key in _layout(type(value))[0]:
            object.__delattr__(value, key)
        else:
            del _namespace(value)[key]


def replace_items(value: Any, items: list[Any]) -> None:
    if isinstance(value, list):
        list.__setitem__(value, slice(None), items)
    else:
        deque.clear(value)
        deque.extend(value, items)


def empty(kind: Any, argument: Any = None) -> Any:
    """An object with nothing in it, made without its class's `__init__`.

    `argument` is what `argument_of` gave.
    """
    if kind is types.CellType:
        return types.CellType()
    base: Any = next((it for it in kind.__mro__ if it in _CONTAINERS), object)
    made = base.__new__(kind)
    if base is deque:
        deque.__init__(made, (), argument)
    elif base is defaultdict:
        made.default_factory = argument
    elif base is not object:
        base.__init__(made)
    for name, value in holders.fields_left_alone(kind).items():
        set_field(made, name, value)
    return made


def argument_of(value: Any) -> Any:
    if issubclass(type(value), deque):
        return value.maxlen
    return value.default_factory if issubclass(type(value), defaultdict) else None


def extra_attributes(value: Any, shape: Shape) -> dict[str, Any] | None:
    """The attributes of an object whose class the app has derived from a container."""
    is_container = shape in (Shape.MAPPING, Shape.SET, Shape.SEQUENCE)
    is_weak = issubclass(type(value), weakref.WeakKeyDictionary | weakref.WeakSet)
    if type(value) in _CONTAINERS or not is_container or is_weak:
        return None
    return attributes(value)


def backing(value: Any, shape: Shape) -> Any:
    """The plain dict, list or set that has all of the object's data, if there is one."""
    kind = type(value)
    if kind in (dict, list, set):
        return value
    if shape is not Shape.FIELDS or kind is Namespace or issubclass(kind, random.Random):
        return None
    return None if kind is types.CellType or _layout(kind)[0] else attributes(value)


def wrapped_by(value: Any) -> Iterator[tuple[str, Any]]:
    """What a wrapper holds, each with the text that its name gains."""
    if isinstance(value, types.FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        yield from ((f".{name}", cell) for name, cell in cells)
        yield from ((".defaults", value.__defaults__), (".keywords", value.__kwdefaults__))
    elif isinstance(value, types.MethodType):
        yield from ((".self", value.__self__), ("", value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("", value.func), (".args", value.args), (".keywords", value.keywords))
    elif isinstance(value, DecoratedFunctionTool):
        yield "", holders.parts_of_tool(value)[0]
    elif isinstance(value, tuple):
        yield from ((f"[{n}]", it) for n, it in enumerate(value) if type(it) not in SCALARS)


def _fingerprint(value: Any) -> Any:
    """A scalar that differs once a sealed object has changed, as far as Python shows that."""
    with suppress(TypeError, ValueError, BufferError):
        if isinstance(value, Structure):
            return hash(value.parts())
        if isinstance(value, io.StringIO | io.BytesIO):
            return hash(value.getvalue())
        if isinstance(value, _QUEUES):
            return value.qsize()
        if isinstance(value, itertools.count):
            return repr(value)
        if isinstance(value, types.GeneratorType):
            return value.gi_frame and value.gi_frame.f_lasti
        if isinstance(value, Iterator):
            return operator.length_hint(value)
        return zlib.crc32(value)
    return None


def is_same(one: Any, other: Any) -> bool:
    """The very same object, or an equal scalar of the same type. No `__eq__` of the app's runs."""
    return one is other or (type(one) is type(other) and type(one) in SCALARS and one == other)


def are_same(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and (
        all(map(operator.is_, one, other)) or all(map(is_same, one, other))
    )
