"""The stored form of one value inside held data, and the way back.

A scalar stands for itself. Anything else is an object with one key, which says how to get it:

    at        a watched or named object, by its name
    given     something in `invocation_state`, by its path there
    global    a class, a function or another object that a module has, by its name there
    value     a date, a decimal or the like, as `typed_values` stores it
    tuple, frozenset, method, partial, function, tool, hint, lock    built again from its parts

Nothing is imported or unpickled on the way back, and no code is stored.
"""

import functools
import sys
import threading
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from strands.tools.decorator import DecoratedFunctionTool

from strands_belay.contract.wire import decode, encode
from strands_belay.engine.internals import holders
from strands_belay.engine.state.held.shapes import Shape, shape_of
from strands_belay.engine.state.held.watch import NEW, Watcher, codes_in
from strands_belay.engine.state.held.withheld import Withheld
from strands_belay.engine.state.typed_values import UnstorableError, freeze, thaw

_LOCKS: dict[str, Any] = {"Lock": threading.Lock, "RLock": threading.RLock}
_LOCK_NAMES = {type(make()): name for name, make in _LOCKS.items()}
_OVERHEAD = 8
_LARGEST_NUMBER = 2**63


@dataclass
class Cost:
    """What some stored forms add up to."""

    size: int = 0
    made: list[str] = field(default_factory=list)
    """The names of the objects that the run has made, and that they refer to."""
    is_given: bool = False
    """They refer to something in `invocation_state`."""


class Forms:
    def __init__(self, watcher: Watcher, withheld: Withheld) -> None:
        self._watcher, self._withheld = watcher, withheld
        self._arguments: set[str] | None = None
        self._in_the_history: set[str] = set()
        """Texts that were loaded from the record, or were found among the models' arguments."""

    def look_at_messages_again(self) -> None:
        self._arguments = None

    def is_in_the_history(self, value: Any) -> bool:
        """Then nothing is gained by leaving it out, whatever its name and whatever it equals."""
        if type(value) is not str:
            return False
        if value not in self._in_the_history:
            if self._arguments is None:
                self._arguments = self._watcher.arguments()
            self._in_the_history |= self._arguments & {value}
        return value in self._in_the_history

    def store(self, value: Any, tally: Cost) -> Any:
        """Raises `UnstorableError` for what is live or secret, or shared and has no name."""
        kind = type(value)
        tally.size += _OVERHEAD
        if (name := self._watcher.names.get(id(value))) is not None:
            tally.size += len(name) + _OVERHEAD
            if name.startswith(NEW):
                tally.made.append(name)
            return {"at": name}
        if (given := self._withheld.reference_to(value)) and not self.is_in_the_history(value):
            tally.is_given = True
            return {"given": given}
        if kind is str:
            tally.size += len(value) if value.isascii() else len(value.encode(errors="replace"))
            return value
        if kind is int and abs(value) >= _LARGEST_NUMBER:
            tally.size += value.bit_length() // 4
            return {"number": hex(value)}
        if value is None or kind in (int, float, bool):
            return value
        if shape_of(value) is Shape.VALUE:
            tally.size += len(repr(frozen := freeze(value)))
            return {"value": frozen}
        if kind in _LOCK_NAMES:
            return {"lock": _LOCK_NAMES[kind]}
        if shape_of(value) is Shape.WRAPPER:
            return self._as_global(value) or self._store_wrapper(value, tally)
        if origin := typing.get_origin(value):
            origin = typing.Union if origin is types.UnionType else origin
            return {"hint": self._store_all([origin, *typing.get_args(value)], tally)}
        if form := self._as_global(value) or self._as_class(value) or self._as_variable(value):
            return form
        raise UnstorableError(value)

    def is_given(self, value: Any) -> bool:
        """Whether it is stored as a reference to `invocation_state`."""
        return self._withheld.reference_to(value) is not None

    def _store_all(self, values: Any, tally: Cost) -> list[Any]:
        return [self.store(it, tally) for it in values]

    def _store_pairs(self, values: dict[str, Any] | None, tally: Cost) -> dict[str, Any]:
        return {key: self.store(it, tally) for key, it in (values or {}).items()}

    def _store_wrapper(self, value: Any, tally: Cost) -> Any:
        if isinstance(value, tuple | frozenset):
            base = "tuple" if isinstance(value, tuple) else "frozenset"
            kind = None if type(value) in (tuple, frozenset) else type(value)
            return {base: self._store_all([kind, *value], tally)}
        if isinstance(value, types.MethodType):
            return {"method": self._store_all([value.__func__, value.__self__], tally)}
        if isinstance(value, functools.partial):
            keywords = self._store_pairs(value.keywords, tally)
            return {"partial": [*self._store_all([value.func, value.args], tally), keywords]}
        if isinstance(value, DecoratedFunctionTool):
            function, spec, context = holders.parts_of_tool(value)
            tally.size += len(repr(spec))
            return {"tool": [self.store(function, tally), encode(spec), context]}
        code = value.__code__
        place = [value.__globals__.get("__name__"), code.co_qualname, list(code.co_freevars)]
        if [it for it, _ in self._codes(*place)] != [code]:
            raise UnstorableError(value)
        parts = [value.__closure__, value.__defaults__, value.__name__, value.__doc__]
        tables = [value.__kwdefaults__, value.__annotations__, vars(value)]
        stored = [self._store_pairs(it, tally) for it in tables]
        return {"function": [place, *self._store_all(parts, tally), *stored]}

    def _as_global(self, value: Any) -> Any:
        """For what knows its own name, as a class, a function and a tool do."""
        is_named = isinstance(value, type | types.BuiltinFunctionType | DecoratedFunctionTool)
        if value is Ellipsis or value is types.NoneType or value is types.CellType:
            return {"global": next(f"types:{k}" for k, it in _NAMELESS.items() if it is value)}
        if not (
            is_named or type(value) is types.FunctionType or type(value).__module__ == "typing"
        ):
            return None
        name = f"{value.__module__}:{getattr(value, '__qualname__', '')}"
        for form in ({"global": name}, {"inside_tool": name}):
            try:
                if self.load(form) is value:
                    return form
            except (LookupError, AttributeError):
                continue
        return None

    def _as_class(self, value: Any) -> Any:
        """A class that a function defines is found through an object that the factory built."""
        if isinstance(value, type):
            for name, it in self._watcher.by_name.items():
                if type(it) is value and not name.startswith(NEW):
                    return {"class_of": name}
        return None

    def _as_variable(self, value: Any) -> Any:
        """A shared object that is a global of one of the agent's tools or hooks."""
        for namespace in self._namespaces:
            for name, it in list(namespace.items()):
                if it is value and namespace.get("__name__") in sys.modules:
                    return {"global": f"{namespace['__name__']}:{name}"}
        return None

    @functools.cached_property
    def _functions(self) -> list[types.FunctionType]:
        return [it for it in self._watcher.by_name.values() if type(it) is types.FunctionType]

    @functools.cached_property
    def _namespaces(self) -> list[dict[str, Any]]:
        return list({id(it.__globals__): it.__globals__ for it in self._functions}.values())

    def _codes(self, module: Any, name: Any, variables: Any) -> list[tuple[Any, dict[str, Any]]]:
        """The code of an inner function, with its globals. It is part of the outer one's code."""
        outer = list(self._functions)
        with suppress(LookupError, AttributeError):
            outer.append(self.load({"inside_tool": f"{module}:{name.partition('.<locals>')[0]}"}))
        found = {
            id(code): (code, function.__globals__)
            for function in outer
            if type(function) is types.FunctionType
            if function.__globals__.get("__name__") == module
            for code in codes_in(function.__code__)
            if code.co_qualname == name and list(code.co_freevars) == variables
        }
        return list(found.values())

    def load(self, form: Any, made: dict[str, Any] | None = None) -> Any:
        """Undo `store`. `made` has the objects that the run made. Raises if a part is missing."""
        if type(form) is str:
            self._in_the_history.add(form)
        if not isinstance(form, dict):
            return form

        def load_all(forms: list[Any]) -> list[Any]:
            return [self.load(it, made) for it in forms]

        def load_pairs(forms: dict[str, Any]) -> dict[str, Any]:
            return {key: self.load(it, made) for key, it in forms.items()}

        [(how, data)] = form.items()
        match how:
            case "at":
                return (made or {})[data] if data.startswith(NEW) else self._watcher.by_name[data]
            case "class_of":
                return type(self._watcher.by_name[data])
            case "given":
                return self._withheld.find(*data)
            case "global":
                module, _, name = data.partition(":")
                if module == "types" and name in _NAMELESS:
                    return _NAMELESS[name]
                return functools.reduce(getattr, name.split("."), sys.modules[module])
            case "inside_tool":
                found = self.load({"global": data})
                is_tool = isinstance(found, DecoratedFunctionTool)
                return holders.parts_of_tool(found)[0] if is_tool else found
            case "number":
                return int(data, 16)
            case "value":
                return thaw(data)
            case "lock":
                return _LOCKS[data]()
            case "tuple" | "frozenset":
                base: Any = tuple if how == "tuple" else frozenset
                kind, *items = load_all(data)
                return base.__new__(kind or base, items)
            case "hint":
                origin, *arguments = load_all(data)
                return origin[tuple(arguments) if len(arguments) > 1 else arguments[0]]
            case "method":
                return types.MethodType(*load_all(data))
            case "partial":
                function, arguments = load_all(data[:2])
                return functools.partial(function, *arguments, **load_pairs(data[2]))
            case "tool":
                return holders.make_tool(self.load(data[0], made), decode(data[1]), data[2])
        [(code, namespace)] = self._codes(*data[0])
        closure, defaults, name, doc = load_all(data[1:5])
        function = types.FunctionType(code, namespace, name, defaults, closure)
        function.__doc__, function.__kwdefaults__ = doc, load_pairs(data[5]) or None
        function.__annotations__ = load_pairs(data[6])
        vars(function).update(load_pairs(data[7]))
        return function


_NAMELESS: dict[str, Any] = {
    "Ellipsis": Ellipsis,
    "NoneType": types.NoneType,
    "CellType": types.CellType,
}


def made_in(form: Any) -> Iterator[str]:
    """The names of the objects that the run made, and that a stored form refers to."""
    if isinstance(form, list):
        for item in form:
            yield from made_in(item)
    elif isinstance(form, dict):
        if isinstance(name := form.get("at"), str) and len(form) == 1 and name.startswith(NEW):
            yield name
        else:
            yield from made_in(list(form.values()))
