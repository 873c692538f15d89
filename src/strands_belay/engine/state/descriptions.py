"""Writes a value as text that is the same in every process, and differs if any of its data does.

An object is read as `pickle` and `copy` read it. What is not data counts for less:

| Value                                       | Counts by                                        |
|---------------------------------------------|--------------------------------------------------|
| A function                                  | Its name, and the data that it was built with    |
| A client, connection or file                | Its class, its text and numbers, its public data |
| A lock, thread, queue, or Strands' own part | Its class                                        |
| What runs share, if a function holds it     | What it held when this process first met it      |
"""

import contextvars
import dataclasses
import datetime
import decimal
import dis
import enum
import functools
import hashlib
import inspect
import io
import logging
import pathlib
import sys
import threading
import types
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel, SecretBytes, SecretStr
from strands import Agent, ToolContext
from strands.agent.state import AgentState
from strands.models import Model
from strands.types.tools import AgentTool

from strands_belay.engine.internals import tool_kinds
from strands_belay.engine.state import clock
from strands_belay.engine.state.typed_values import can_be_closed, is_a_client

_Steps = Generator[Any, str, str]
"""It yields each value inside another, is sent that one's text, and returns the whole text."""

SCALARS = {str, int, float, bool, complex, type(None)}
_AS_TEXT = (datetime.date, datetime.time, decimal.Decimal, uuid.UUID, pathlib.PurePath)
_FUNCTIONS = (
    *(types.FunctionType, types.MethodType, types.BuiltinFunctionType),
    *(types.MethodWrapperType, types.MethodDescriptorType, types.WrapperDescriptorType),
)
_NOT_DATA = {
    *("thread", "threading", "asyncio", "concurrent", "multiprocessing"),
    *("queue", "socket", "ssl", "weakref", "contextvars"),
    *("strands", "strands_belay", "temporalio", "opentelemetry"),
}
"""The packages whose objects count by their class alone."""
_LONGEST_TEXT = 512
_MOST_SHARED_VALUES = 100_000


class IncomparableError(TypeError):
    """Its text is the name of a type whose data cannot be read, such as a generator's."""


class Variable(NamedTuple):
    """Somewhere that a function keeps data between its calls."""

    name: str
    holder: object
    """Together with `name`, it says which variable this is."""
    read: Callable[[], Any]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def name_of(it: Any) -> str:
    name = f"{getattr(it, '__module__', '')}.{getattr(it, '__qualname__', type(it).__qualname__)}"
    if name.endswith("<lambda>") and inspect.isfunction(it):
        # A lambda has no name, so the names and constants in it stand for one.
        constants = [each for each in it.__code__.co_consts if type(each) in SCALARS]
        name += repr([*it.__code__.co_names, *constants])
    return name


def variables_of(function: Any, script: dict[str, Any] | None) -> Iterator[Variable]:
    """Its object, closure and defaults, and those globals of `script` that it names."""
    if isinstance(function, functools.partial):
        yield Variable("arguments", function, lambda: (function.args, function.keywords))
        yield Variable("function", function, lambda: function.func)
        return
    if not isinstance(function, _FUNCTIONS):
        yield Variable("self", function, lambda: function)
        return
    if (owner := getattr(function, "__self__", None)) is not None:
        yield Variable("self", owner, lambda: owner)
    if not inspect.isfunction(plain := getattr(function, "__func__", function)):
        return
    for name, cell in zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True):
        yield Variable(name, cell, functools.partial(_contents, cell))
    if plain.__defaults__ or plain.__kwdefaults__:
        yield Variable("defaults", plain, lambda: (plain.__defaults__, plain.__kwdefaults__))
    if script is not None and plain.__globals__ is script:
        for name in _globals_named_by(plain.__code__):
            yield Variable(name, script, functools.partial(script.get, name))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


@functools.lru_cache(maxsize=4096)
def _globals_named_by(code: types.CodeType) -> list[str]:
    names = {it.argval for it in dis.get_instructions(code) if it.opname == "LOAD_GLOBAL"}
    inner = [it for it in code.co_consts if isinstance(it, types.CodeType)]
    return sorted(names.union(*map(_globals_named_by, inner)))


_shared: dict[int, tuple[object, str]] = {}
"""By `id`: what was there before any run, with its text. Such objects last as the process does."""
_sharing = threading.RLock()


def note_what_runs_share(function: Any) -> None:
    """Take the text of all that a program or a factory can reach, unless that has been done.

    Other runs change a shared cache or counter. That must not make a call of this run a new one.
    """
    with _sharing:
        if id(function) not in _shared:
            # In a run's context an agent's attributes are those of the run's own copy.
            contextvars.Context().run(_SharedDescriber().note, function)


class Describer:
    def __init__(self, script: dict[str, Any] | None = None) -> None:
        """`script` holds the globals of a script, which are its run's own."""
        self._script = script
        self._texts: dict[int, tuple[object, str]] = {}
        self._is_held = False

    def argument(self, value: Any) -> str:
        """Raises `IncomparableError`."""
        self._is_held = False
        return self._describe(value)

    def held(self, value: Any) -> str:
        self._is_held = True
        return _condensed(self._describe(value))

    def variable(self, variable: Variable) -> str:
        if isinstance(variable.holder, types.CellType):
            return self.held(variable.holder)
        return self.held(variable.read())

    def _describe(self, value: Any) -> str:
        """This keeps its own stack, so that data of any depth can be compared."""
        self._texts = {}
        stack: list[tuple[Any, _Steps]] = []
        text = self._enter(value, stack)
        while stack:
            value, steps = stack[-1]
            try:
                inner = next(steps) if text is None else steps.send(text)
            except StopIteration as stop:
                stack.pop()
                text = _condensed(stop.value) if stack else stop.value
                self._leave(value, text)
            except (IncomparableError, _TooMuchError):
                raise
            except Exception as error:  # The value's own code raised as it was read.
                if not self._is_held:
                    raise IncomparableError(type(value).__qualname__) from error
                stack.pop()
                self._leave(value, text := name_of(type(value)))
            else:
                text = self._enter(inner, stack)
        assert text is not None
        return text

    def _enter(self, value: Any, stack: list[tuple[Any, _Steps]]) -> str | None:
        if type(value) in SCALARS:
            return _scalar(value)
        known = self._texts.get(id(value)) or (_shared.get(id(value)) if self._is_held else None)
        if known:
            return known[1]
        self._texts[id(value)] = (value, f"<the value at depth {len(stack)}>")
        stack.append((value, self._steps(value)))
        return None

    def _leave(self, value: Any, text: str) -> None:
        self._texts[id(value)] = (value, text)

    def _steps(self, value: Any) -> _Steps:
        kind = type(value)
        if kind is list:
            return f"[{', '.join((yield from _each(value)))}]"
        if kind is tuple:
            return f"({', '.join((yield from _each(value)))})"
        if kind is dict:
            return (yield from _pairs(value))
        if kind in (set, frozenset):
            return f"{kind.__name__}({', '.join(sorted((yield from _each(value))))})"
        if kind in (bytes, bytearray, memoryview):
            return f"{kind.__name__}({hashlib.sha256(bytes(value)).hexdigest()})"
        if kind is types.CellType:
            return (yield _contents(value))
        if issubclass(kind, type):
            return name_of(value)
        if issubclass(kind, types.ModuleType | logging.Logger):
            return f"{kind.__name__}({getattr(value, '__name__', None) or value.name})"
        if issubclass(kind, (*_FUNCTIONS, functools.partial)):
            return (yield from self._function(value))
        return f"{name_of(kind).removeprefix('builtins.')}({(yield from self._instance(value))})"

    def _function(self, function: Any) -> _Steps:
        was_held, self._is_held, texts = self._is_held, True, []
        for variable in variables_of(function, self._script):
            is_a_cell = isinstance(variable.holder, types.CellType)
            texts.append(
                f"{variable.name}={(yield variable.holder if is_a_cell else variable.read())}"
            )
        self._is_held = was_held
        return f"{name_of(function)}({', '.join(texts)})"

    def _instance(self, value: Any) -> _Steps:
        kind = type(value)
        if isinstance(value, enum.Enum):
            return value.name or repr(value.value)
        if isinstance(value, SecretStr | SecretBytes):
            return digest(repr(value.get_secret_value()))
        if isinstance(value, _AS_TEXT) and kind.__module__ in sys.stdlib_module_names:
            # The offset is in the text. A zone's name can matter too, to a sum of dates.
            zone = getattr(getattr(value, "tzinfo", None), "key", "")
            return f"{str(value)!r}{zone}{'fold' * getattr(value, 'fold', 0)}"
        if isinstance(value, BaseModel):
            fields = {**vars(value), **(value.model_extra or {})}
            return (yield fields | (value.__pydantic_private__ or {}))
        if (part := _part_of_strands(value)) is not None:
            return (yield part)
        # A module that is written in C has an underscore before its package's name.
        if kind.__module__.partition(".")[0].lstrip("_") in _NOT_DATA:
            return ""
        is_live = is_a_client(kind)
        if not is_live and (reduced := _reduced(value)):
            return ", ".join((yield from _each(reduced)))
        if isinstance(value, Mapping):
            return (yield from _pairs(value))
        if isinstance(value, Set):
            return ", ".join(sorted((yield from _each(value))))
        if isinstance(value, Sequence) or kind is type({}.values()):
            return ", ".join((yield from _each(value)))
        if isinstance(value, io.IOBase):
            return repr(getattr(value, "name", None))
        is_live = can_be_closed(kind)
        is_unread = isinstance(value, Iterator) or not (is_live or hasattr(value, "__dict__"))
        if is_unread and not self._is_held:
            raise IncomparableError(kind.__qualname__)
        fields = dict(getattr(value, "__dict__", {}))
        return (yield _settings(fields) if is_live else fields)


class _TooMuchError(Exception):
    pass


class _SharedDescriber(Describer):
    def __init__(self) -> None:
        super().__init__()
        self._roots: deque[tuple[str, Any]] = deque()
        self._left = 0

    def note(self, function: Any) -> None:
        self._roots.append(("", function))
        while self._roots:
            name, value = self._roots.popleft()
            self._left = _MOST_SHARED_VALUES
            if type(value) in SCALARS:
                continue
            try:
                self.held(value)
            except _TooMuchError:
                _shared[id(value)] = (value, f"<the shared {name}>")

    def _leave(self, value: Any, text: str) -> None:
        self._left -= 1 + (len(value) if type(value) in (list, tuple, dict, set) else 0)
        if self._left < 0:
            raise _TooMuchError
        _shared[id(value)] = (value, _condensed(text))

    def _function(self, function: Any) -> _Steps:
        plain = getattr(function, "__func__", function)
        package = str(getattr(plain, "__module__", "")).partition(".")[0]
        if inspect.isfunction(plain) and package not in {*_NOT_DATA, *sys.stdlib_module_names}:
            variables = variables_of(plain, plain.__globals__)
            self._roots += [(it.name, it.read()) for it in variables]
        return super()._function(function)


def _scalar(value: Any) -> str:
    # Python refuses to write a very large number in decimal.
    return hex(value) if type(value) is int and value.bit_length() > 4096 else repr(value)


def _each(values: Iterable[Any]) -> Generator[Any, str, list[str]]:
    texts = []
    for value in list(values):
        texts.append(_scalar(value) if type(value) in SCALARS else (yield value))
    return texts


def _pairs(mapping: Mapping[Any, Any]) -> _Steps:
    """Equal dicts can be in different orders, as when they are made from a set."""
    texts = yield from _each([it for pair in list(mapping.items()) for it in pair])
    pairs = sorted(map("{}: {}".format, texts[::2], texts[1::2]))
    return f"{{{', '.join(pairs)}}}"


def _condensed(text: str) -> str:
    """A long text gives way to its digest. Its dates and times stay, as some may be the clock's."""
    if len(text) <= _LONGEST_TEXT:
        return text
    rest, readings = clock.split(text)
    return f"<{'; '.join([f'x{digest(rest)}', *readings])}>"


def _part_of_strands(value: Any) -> Any:
    """What stands for one of Strands' objects, whose other fields differ on each run."""
    if isinstance(value, Agent):
        tools = list(value.tool_registry.registry.values())
        return [value.name, value.agent_id, value.system_prompt_content, tools]
    if isinstance(value, AgentTool) and (function := tool_kinds.callable_of(value)):
        return function
    if isinstance(value, Model):
        return [value.get_config()]
    if isinstance(value, AgentState):
        return value.get()
    if isinstance(value, ToolContext):
        return value.tool_use["input"]
    return str(value) if tool_kinds.is_result(value) else None


def _reduced(value: Any) -> list[Any] | None:
    """The arguments, state and items from which `copy` would build it. None if it could not."""
    with suppress(Exception):
        if isinstance(reduced := value.__reduce_ex__(4), str):
            return [reduced]
        padded: list[Any] = [*reduced, None, None, None]
        make, arguments, state, items, pairs = padded[:5]
        if isinstance(value, Set) and arguments and type(arguments[0]) is list:
            arguments = (frozenset(arguments[0]),)
        if getattr(make, "__name__", "") == "__newobj__":
            arguments = arguments[1:]
            if not (arguments or items or pairs):
                return [state]
        is_ordered = hasattr(value, "move_to_end")
        return [arguments, state, list(items or ()), (list if is_ordered else dict)(pairs or ())]
    return None


def _settings(fields: dict[str, Any]) -> dict[str, Any]:
    """A client's other fields are its pools and caches, which differ on each run."""
    return {
        name: it
        for name, it in fields.items()
        if type(it) in SCALARS
        or isinstance(it, _AS_TEXT)
        or (not name.startswith("_") and _is_plain(it))
    }


def _is_plain(value: Any) -> bool:
    is_a_container = isinstance(value, list | tuple | dict | set)
    return is_a_container or isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
