"""Copies an agent, a graph or a swarm, which Strands has no way to do.

| What it holds                                          | In the copy                          |
|--------------------------------------------------------|--------------------------------------|
| Messages, state, and Strands' own registries and locks | copied                               |
| Hook providers, plugins, interventions and managers    | copied: these are its "extensions"   |
| Other agents, graphs and swarms                        | the same objects (see forwarding.py) |
| Models, tools, clients, and any other object           | the same objects                     |
"""

import copy
import enum
import functools
import threading
import types
import weakref
from collections import deque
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
from strands.telemetry.tracer import Tracer
from strands.tools import ToolProvider
from strands.tools.registry import ToolRegistry
from strands.tools.watcher import ToolWatcher
from strands.types.tools import AgentTool

from strands_belay.engine.internals import agent_internals, session_internals, tool_kinds

TEMPLATE = "_belay_template"
_SCALARS = {str, int, float, bool, bytes, type(None)}
_EXTENSIONS = (Plugin, MultiAgentPlugin, InterventionHandler)
_SHARED = (
    Model,
    ToolProvider,
    Sandbox,
    Tracer,
    MetricsClient,
    ToolWatcher,
    enum.Enum,
    BaseException,
)
_NEW_LOCKS: dict[type, Any] = {
    type(make()): make for make in (threading.Lock, threading.RLock, threading.Event)
}


@dataclass
class Template:
    """The fields of an object, and of its extensions, as they were at one moment."""

    fields: dict[str, Any]
    extensions: list[tuple[Any, dict[str, Any]]] = field(default_factory=list)
    uncopied: list[Any] = field(default_factory=list)
    """Extensions that keep their fields where they cannot be copied."""


def take_template(original: Any) -> Template:
    copier = _Copier({})
    template = Template(copier.fields(original, vars(original)), uncopied=copier.uncopied)
    for extension in copier.extensions:  # The list grows while it is read.
        template.extensions.append((extension, copier.fields(extension, vars(extension))))
    return template


def make_copy(original: Any, template: Template, made: dict[int, Any]) -> Any:
    """`made` holds the run's copies by the `id` of their originals, and gains the new ones."""
    every = [(original, template.fields), *template.extensions]
    new = [(it, fields) for it, fields in every if id(it) not in made]
    for it, _ in new:
        made[id(it)] = object.__new__(type(it))
    copier = _Copier({id(it): made[id(it)] for it, _ in every})
    for it, fields in new:
        vars(made[id(it)]).update(copier.fields(it, fields))
    result = made[id(original)]
    if isinstance(result, Agent):
        agent_internals.renew_session_id(result)
    return result


def copy_tool(tool: AgentTool) -> AgentTool:
    """The tool behind `agent.as_tool()` has a lock, which would make runs refuse each other."""
    copied: AgentTool = _Copier({}).copy(tool, None)
    return copied


class _Copier:
    def __init__(self, copies: dict[int, Any]) -> None:
        self.extensions: list[Any] = []
        self.uncopied: list[Any] = []
        self._copies = copies

    def fields(self, owner: Any, fields: dict[str, Any]) -> dict[str, Any]:
        copied = {}
        for name, value in list(fields.items()):
            is_store = isinstance(owner, SessionManager) and name in session_internals.STORES
            if name not in (TEMPLATE, "stream_async"):  # Belay sets both for each copy.
                copied[name] = value if is_store else self.copy(value, owner)
        if isinstance(owner, ToolRegistry):
            copied[agent_internals.TOOL_PROVIDERS] = []  # Only the original may close them.
        return copied

    def copy(self, value: Any, owner: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, dict | list | set | deque | weakref.WeakKeyDictionary):
            return self._container(value, owner)
        if kind is tuple:
            return tuple(self.copy(item, owner) for item in value)
        if kind is types.MethodType:
            return types.MethodType(value.__func__, self.copy(value.__self__, owner))
        if kind is weakref.ref:
            target = self._copies.get(id(value()))
            return value if target is None else weakref.ref(target)
        if kind in _NEW_LOCKS:
            # An app's own lock or event may be how it reaches all its runs.
            is_strands = isinstance(owner, Agent) or _is_strands(type(owner))
            return _NEW_LOCKS[kind]() if is_strands else value
        if kind in (types.FunctionType, functools.partial):
            self._find_extensions(value)
            return value
        return self._object(value)

    def _container(self, value: Any, owner: Any) -> Any:
        self._copies[id(value)] = copied = copy.copy(value)
        if isinstance(value, dict | weakref.WeakKeyDictionary):
            items = list(copied.items())
            copied.clear()
            for key, item in items:
                copied[self.copy(key, owner)] = self.copy(item, owner)
        else:
            items = [self.copy(item, owner) for item in list(copied)]
            copied.clear()
            (copied.update if isinstance(value, set) else copied.extend)(items)
        return copied

    def _object(self, value: Any) -> Any:
        kind: type = type(value)
        if isinstance(value, Agent | MultiAgentBase | type):
            return value
        if _is_extension(kind):
            self._copies[id(value)] = value
            has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
            can_copy = hasattr(value, "__dict__") and not has_slots
            (self.extensions if can_copy else self.uncopied).append(value)
            return value
        is_shared_tool = isinstance(value, AgentTool) and not tool_kinds.agent_of(value)
        if is_shared_tool or isinstance(value, _SHARED) or not _is_strands(kind):
            return value
        if not hasattr(value, "__dict__"):
            return value
        copied: Any = object.__new__(kind)
        self._copies[id(value)] = copied
        # A graph's nodes refer to each other from sets, so their hashes must work at once.
        vars(copied).update(vars(value))
        vars(copied).update(self.fields(value, vars(value)))
        return copied

    def _find_extensions(self, function: Any) -> None:
        """A hook provider may be held by nothing but a lambda that it registered."""
        held = [getattr(getattr(function, "func", None), "__self__", None)]
        for cell in getattr(function, "__closure__", None) or ():
            held += [cell.cell_contents] if cell != types.CellType() else []
        for value in held:
            kind: type = type(value)
            if _is_extension(kind) and id(value) not in self._copies:
                self._object(value)


@functools.cache
def _is_extension(kind: type) -> bool:
    is_node = issubclass(kind, AgentBase) and not issubclass(kind, Agent | MultiAgentBase)
    return issubclass(kind, _EXTENSIONS) or hasattr(kind, "register_hooks") or is_node


def _is_strands(kind: type) -> bool:
    return kind.__module__.startswith("strands.")
