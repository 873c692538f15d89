"""Copies an agent, a graph or a swarm, which Strands has no way to do.

| What it holds                                          | In the copy                          |
|--------------------------------------------------------|--------------------------------------|
| Messages, state, and Strands' own registries and locks | copied                               |
| Hook providers, plugins, interventions and managers    | copied: these are its "extensions"   |
| Data, tool objects and closures that only it leads to  | copied, and so recorded              |
| Other agents, graphs and swarms                        | the same objects (see forwarding.py) |
| Models, clients, and all that something else refers to | the same objects                     |
"""

import copy
import enum
import functools
import sys
import threading
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from strands import Agent
from strands.agent.base import AgentBase
from strands.interventions import InterventionHandler
from strands.models import Model
from strands.multiagent import MultiAgentBase
from strands.plugins import MultiAgentPlugin, Plugin
from strands.sandbox import Sandbox
from strands.session import SessionManager
from strands.telemetry.metrics import MetricsClient
from strands.tools import ToolProvider
from strands.tools.decorator import DecoratedFunctionTool
from strands.tools.registry import ToolRegistry
from strands.tools.watcher import ToolWatcher
from strands.types.tools import AgentTool

from strands_belay.contract.sizes import MIB
from strands_belay.engine.internals import agent_internals, holders, session_internals, tool_kinds
from strands_belay.engine.internals.deep_copies import deep_copy
from strands_belay.engine.state.held import shapes
from strands_belay.engine.state.held.ownership import Survey, is_member, may_hold_data
from strands_belay.engine.state.held.shapes import SCALARS, Shape

TEMPLATE = "_belay_template"
_EXTENSIONS = (Plugin, MultiAgentPlugin, InterventionHandler)
_SHARED = (Model, ToolProvider, Sandbox, MetricsClient, ToolWatcher, enum.Enum, BaseException)
_NEW_LOCKS: dict[type, Any] = {
    type(make()): make for make in (threading.Lock, threading.RLock, threading.Event)
}
_LARGEST_BUFFER = 16 * MIB
_CONTAINERS = (Shape.MAPPING, Shape.SET, Shape.SEQUENCE)
# Two threads that counted the references to one object would each take the other's for the app's.
_counting = threading.RLock()


@dataclass
class MemberCopy:
    """The fields of one agent, graph or swarm, and of its extensions."""

    original: Any
    fields: dict[str, Any]
    extensions: list[tuple[Any, dict[str, Any]]] = field(default_factory=list)


@dataclass
class Template:
    """Some agents as they were at one moment. They are copied together, so their aliases hold."""

    parts: list[MemberCopy]
    own: dict[int, Any]
    """By `id`: the objects in it of which each copy gets its own."""
    faults: list[str]
    """Why some of what they hold cannot be copied."""

    def part_of(self, member: Any) -> MemberCopy | None:
        return next((part for part in self.parts if part.original is member), None)


def take_template(original: Any, includes: Callable[[Any], bool] = lambda member: True) -> Template:
    """`includes` says which of the agents, graphs and swarms that it leads to are to go with it."""
    with _counting:
        members, own, faults = _survey(original, includes)
        copier, parts = _Copier({}, own), []
        for member in members:
            done = len(copier.extensions)
            parts.append(part := MemberCopy(member, copier.fields(member, vars(member))))
            while done < len(copier.extensions):
                extension, done = copier.extensions[done], done + 1
                fields = dict(shapes.fields_of(extension))
                part.extensions.append((extension, copier.fields(extension, fields)))
        return Template(parts, copier.made, [*faults, *copier.faults])


def _survey(
    original: Any, includes: Callable[[Any], bool]
) -> tuple[list[Any], set[int], list[str]]:
    """The members, the `id` of each object that only they lead to, and any fault."""
    members, providers, left_out = [], set[int](), set[int]()

    def enters(value: Any) -> bool:
        if id(value) in left_out:
            return False
        if is_member(value):
            if is_included := value is original or includes(value):
                members.append(value)
                providers.update(id(it) for _, it in holders.holders_of(value))
                left_out.update(map(id, holders.growing_parts(value)))
            else:
                left_out.add(id(value))
            return is_included
        left_out.update(map(id, holders.stores_of(value)))
        if id(value) in providers and shapes.shape_of(value) is Shape.CLOSABLE:
            return True
        return _is_extension(type(value)) or may_hold_data(value)

    enters(original)
    survey = Survey([original], enters, lambda it: is_member(it) or _is_extension(type(it)))
    own = {key for key, value in survey.found.items() if survey.is_own(value)} - left_out
    return members, own, ["it holds too many objects to copy"] * survey.is_cut_short


def make_copies(template: Template, made: dict[int, Any]) -> list[Any]:
    """`made` holds the run's copies by the `id` of their originals. Return those that it gains."""
    every = [
        (part, it, fields)
        for part in template.parts
        if id(part.original) not in made
        for it, fields in [(part.original, part.fields), *part.extensions]
    ]
    new = [(part, it, fields) for part, it, fields in every if id(it) not in made]
    for _, it, _ in new:
        made[id(it)] = object.__new__(type(it))
    extensions = {id(it): made[id(it)] for _, it, _ in every if not is_member(it)}
    copier = _Copier(extensions, template.own)
    for part, it, fields in new:
        # Other members stay as they are. A run gets its copy of one when it first uses that one.
        copier.copies[id(part.original)] = made[id(part.original)]
        for name, value in copier.fields(it, fields).items():
            shapes.set_field(made[id(it)], name, value)
        del copier.copies[id(part.original)]
        if isinstance(it, Agent):
            agent_internals.renew_session_id(made[id(it)])
    return [it for _, it, _ in new]


def copy_tool(tool: AgentTool) -> AgentTool:
    """The tool behind `agent.as_tool()` has a lock, which would make runs refuse each other."""
    copied: AgentTool = _Copier({}, ()).copy(tool, is_strands=False)
    return copied


class _Copier:
    def __init__(self, copies: dict[int, Any], own: Any) -> None:
        """`own` has the `id` of each object of the app's that is to be copied."""
        self.extensions: list[Any] = []
        self.faults: list[str] = []
        self.copies = copies
        self.made: dict[int, Any] = {}
        self._own = own

    def fields(self, owner: Any, fields: dict[str, Any]) -> dict[str, Any]:
        copied, kind = {}, type(owner)
        of_strands = holders.strands_fields(owner) if is_member(owner) else ()
        for name, value in list(fields.items()):
            if shapes.is_belays(name):
                continue
            copied[name] = value
            if issubclass(kind, SessionManager) and name in session_internals.STORES:
                continue
            is_kept_by_strands = name in of_strands if of_strands else _is_strands(kind)
            try:
                copied[name] = self.copy(value, is_strands=is_kept_by_strands)
            except Exception as error:
                # Data may be nested too deeply, and the app's `__hash__` may raise.
                self.faults.append(f"copying {kind.__name__}.{name} raised {type(error).__name__}")
        if issubclass(kind, ToolRegistry):
            copied[agent_internals.TOOL_PROVIDERS] = []  # Only the original may close them.
        return copied

    def copy(self, value: Any, *, is_strands: bool) -> Any:
        """With `is_strands`, Strands keeps the value, so a container is copied whoever has it."""
        kind = type(value)
        if kind in SCALARS:
            return value
        if id(value) in self.copies:
            return self.copies[id(value)]
        if is_member(value) or issubclass(kind, type):
            return value
        if _is_extension(kind):
            return self._extension(value)
        if kind is weakref.ref:
            target = self.copies.get(id(value()))
            return value if target is None else weakref.ref(target)
        if kind in _NEW_LOCKS:
            # An app's own lock or event may be how it reaches all its runs.
            return _NEW_LOCKS[kind]() if is_strands else value
        shape, is_own = shapes.shape_of(value), id(value) in self._own
        if shape is Shape.WRAPPER:
            return self._wrapper(value, is_strands)
        if shape in _CONTAINERS:
            return self._container(value, shape, is_strands) if is_own or is_strands else value
        if _is_strands(kind):
            return self._strands_object(value)
        if is_own and shape is Shape.SEALED:
            return self._sealed(value)
        if is_own and shape in (Shape.FIELDS, Shape.CLOSABLE):
            return self._object(value, is_strands)
        return value

    def _keep(self, value: Any, copied: Any) -> Any:
        self.copies[id(value)] = self.made[id(copied)] = copied
        return copied

    def _container(self, value: Any, shape: Shape, is_strands: bool) -> Any:
        kind = type(value)
        if kind in (dict, list) and SCALARS.issuperset(map(type, shapes.read(value, shape))):
            return self._keep(value, value.copy())
        copied = self._keep(value, shapes.empty(kind, shapes.argument_of(value)))
        items = [self.copy(it, is_strands=is_strands) for it in shapes.read(value, shape)]
        if shape is Shape.SEQUENCE:
            shapes.replace_items(copied, items)
        else:
            for key, item in zip(items[::2], items[1::2], strict=True):
                shapes.put(copied, shape, key, item)
        if extra := shapes.extra_attributes(value, shape):
            vars(copied).update(self.fields(value, extra))
        return copied

    def _object(self, value: Any, is_strands: bool) -> Any:
        kind = type(value)
        if hasattr(kind, "__del__"):
            self.faults.append(f"a copy of its {kind.__name__} would close what the others use")
            return value
        copied = self._keep(value, shapes.empty(kind))
        # Its hash may be needed before its fields are copied, if they lead back to it from a set.
        for name, item in (fields := shapes.fields_of(value)):
            shapes.set_field(copied, name, item)
        for name, item in fields:
            is_a_cell = kind is types.CellType
            shapes.set_field(copied, name, self.copy(item, is_strands=is_strands and is_a_cell))
        return copied

    def _strands_object(self, value: Any) -> Any:
        kind = type(value)
        is_a_tool = issubclass(kind, AgentTool)
        if is_a_tool and not tool_kinds.agent_of(value) and id(value) not in self._own:
            return value
        if issubclass(kind, _SHARED) or holders.is_service(kind) or not hasattr(value, "__dict__"):
            return value
        copied = self._keep(value, object.__new__(kind))
        # A graph's nodes refer to each other from sets, so their hashes must work at once.
        vars(copied).update(vars(value))
        vars(copied).update(self.fields(value, vars(value)))
        return copied

    def _sealed(self, value: Any) -> Any:
        try:
            if max(sys.getsizeof(value), getattr(value, "nbytes", 0)) <= _LARGEST_BUFFER:
                return self._keep(value, copy.deepcopy(value))
        except TypeError:
            pass
        self.faults.append(f"its {type(value).__name__} cannot be copied")
        return value

    def _wrapper(self, value: Any, is_strands: bool) -> Any:
        if isinstance(value, tuple | frozenset):
            items = [self.copy(it, is_strands=is_strands) for it in value]
            base: Any = tuple if isinstance(value, tuple) else frozenset
            is_same = all(one is other for one, other in zip(items, value, strict=True))
            return value if is_same else base.__new__(type(value), items)
        if isinstance(value, types.MethodType):
            parts = (value.__func__, value.__self__)
            return types.MethodType(*(self.copy(it, is_strands=False) for it in parts))
        if id(value) not in self._own:
            self._find_extensions(value)
            return value
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, DecoratedFunctionTool):
            copied = self._keep(value, object.__new__(type(value)))
            function = holders.parts_of_tool(value)[0]
            own = self.copy(function, is_strands=False)
            vars(copied).update({k: own if it is function else it for k, it in vars(value).items()})
            copied.tool_spec = deep_copy(value.tool_spec)
            return copied
        function, args, keywords = (
            self.copy(it, is_strands=False) for it in (value.func, value.args, value.keywords)
        )
        return self._keep(value, functools.partial(function, *args, **keywords))

    def _function(self, value: types.FunctionType) -> Any:
        """A closure may hold the function itself, so its variables are filled last."""
        cells, is_strands = value.__closure__ or (), str(value.__module__).startswith("strands.")
        new = [it for it in cells if id(it) in self._own and id(it) not in self.copies]
        for cell in new:
            self._keep(cell, types.CellType())
        closure = tuple(self.copies.get(id(cell), cell) for cell in cells)
        copied = types.FunctionType(value.__code__, value.__globals__, None, None, closure)
        for name in functools.WRAPPER_ASSIGNMENTS:
            setattr(copied, name, getattr(value, name))
        self._keep(value, copied)
        copied.__defaults__ = self.copy(value.__defaults__, is_strands=False)
        copied.__kwdefaults__ = self.copy(value.__kwdefaults__, is_strands=False)
        vars(copied).update(self.fields(value, vars(value)))
        for cell in new:
            for _, item in shapes.fields_of(cell):
                self.copies[id(cell)].cell_contents = self.copy(item, is_strands=is_strands)
        self._find_extensions(value)
        return copied

    def _extension(self, value: Any) -> Any:
        self.copies[id(value)] = value
        if shapes.is_plain(type(value)):
            self.extensions.append(value)
        else:
            self.faults.append(f"its {type(value).__name__} keeps data outside its attributes")
        return value

    def _find_extensions(self, function: Any) -> None:
        """A hook provider may be held by nothing but a shared function that it registered."""
        held = [getattr(getattr(function, "func", None), "__self__", None)]
        for cell in getattr(function, "__closure__", None) or ():
            held += [item for _, item in shapes.fields_of(cell)]
        for value in held:
            if _is_extension(type(value)) and id(value) not in self.copies:
                self._extension(value)


@holders.by_class
def _is_extension(kind: type) -> bool:
    is_node = issubclass(kind, AgentBase) and not issubclass(kind, Agent | MultiAgentBase)
    return issubclass(kind, _EXTENSIONS) or hasattr(kind, "register_hooks") or is_node


def _is_strands(kind: type) -> bool:
    return str(kind.__module__).startswith("strands.")
