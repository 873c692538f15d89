"""Gives each run its own copy of every agent, graph and swarm that it did not build itself.

An app's code names the original: a tool calls a module-level helper, or reads its messages. So
inside a run, each attribute of the original is forwarded to the run's copy. Outside a run nothing
is forwarded.
"""

import copy
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any, TypeVar

from strands import Agent
from strands.agent.state import AgentState
from strands.multiagent import MultiAgentBase

from strands_belay.engine.internals import patches, session_internals
from strands_belay.engine.runtime.context_variables import setting
from strands_belay.engine.runtime.garbage import collect_young
from strands_belay.engine.state.copying import TEMPLATE, Template, make_copies, take_template

T = TypeVar("T")

_AS_BUILT = "_belay_as_built"
BUILT_IN = "_belay_built_in"
"""On an agent that a run built: the names of the modules whose code built it."""
_CALLERS = 4
_RUNNERS = ("asyncio.", "concurrent.", "strands.", "strands_belay.", "threading")
_class_lock = threading.RLock()


class Copies:
    """The copies of one attempt."""

    def __init__(self, on_copy: Callable[[Any, Any], None]) -> None:
        """`on_copy` is given each original with its new copy."""
        self.built: set[int] = set()
        """The `id` of each agent, graph and swarm that the attempt built, and of each copy."""
        self.made: dict[int, Any] = {}
        """By the `id` of the original. Extensions are here too."""
        self.configs: dict[int, tuple[Any, dict[str, Any]]] = {}
        """By the `id` of a model: a weak reference to it, and the run's own configuration of it."""
        self._making: dict[int, Any] = {}
        self._begun: set[int] = set()
        self._originals: list[Any] = []
        self._on_copy = on_copy
        self._lock = threading.RLock()

    def of(self, original: Any) -> Any:
        if (made := self.made.get(id(original))) is not None:
            return made
        with self._lock:
            if id(original) not in self._making:
                self._copy(original)
            if id(original) not in self._begun:
                self._begun.add(id(original))
                self._finish(original, self._making[id(original)])
            return self._making[id(original)]

    def _copy(self, original: Any) -> None:
        """The agents in its template are copied with it. Each is finished when it is first used."""
        with setting(current_copies, None):
            template = vars(original).get(TEMPLATE) or take_template(original, _has_no_template)
            originals = make_copies(template, self._making)
        self._originals += originals
        for it in originals:
            self.built.add(id(made := self._making[id(it)]))
            if isinstance(made, Agent | MultiAgentBase):
                vars(made)[TEMPLATE] = template
            else:
                kind: type = type(it)
                _forward_extensions_of(kind)
                self.made[id(it)] = made

    def _finish(self, original: Any, made: Any) -> None:
        session_internals.restore_again(made)
        self._on_copy(original, made)
        # Other threads read `made` without the lock, so the copy goes in only when it is whole.
        self.made[id(original)] = made


current_copies: ContextVar[Copies | None] = ContextVar("belay_copies", default=None)


def own(member: T) -> T:
    """The current run's copy of an object, or the object itself if the run may use that."""
    copies = current_copies.get()
    if copies is None or id(member) in copies.built:
        return member
    if issubclass(type(member), Agent | MultiAgentBase):
        return copies.of(member)  # type: ignore[no-any-return]
    return copies.made.get(id(member), member)  # type: ignore[no-any-return]


def keep_as_it_is(member: Any) -> Template:
    """Make later copies of `member`, and of the agents in it, start from how they are now."""
    return _keep(member, lambda other: True)


def keep_before_first_use(member: Any) -> None:
    """An agent that one run built may be cached, and met by the next. That run must not see it."""
    if TEMPLATE not in vars(member):
        # Building an agent leaves garbage that refers to its tools, and makes them look shared.
        collect_young()
        built = copies.built if (copies := current_copies.get()) else ()
        for part in _keep(member, lambda it: id(it) in built and _has_no_template(it)).parts:
            part.fields.update(vars(part.original).pop(_AS_BUILT, {}))


def _keep(member: Any, includes: Callable[[Any], bool]) -> Template:
    with setting(current_copies, None):
        template = take_template(member, includes)
        for part in template.parts:
            vars(part.original)[TEMPLATE] = template
    return template


def _has_no_template(member: Any) -> bool:
    return TEMPLATE not in vars(member)


@functools.cache
def forward_agents(on_build: Callable[[Agent], None]) -> None:
    """`on_build` is given each agent that a run builds."""
    for kind in (Agent, MultiAgentBase):
        _forward(kind, _copy_of_member)
        setattr(kind, "__new__", staticmethod(_new_member))  # noqa: B010
    patches.wrap_plugin_discovery(_discover_safely)
    build, release = Agent.__init__, Agent.__del__

    @functools.wraps(build)
    def init(agent: Agent, *args: Any, **kwargs: Any) -> None:
        build(agent, *args, **kwargs)
        if current_copies.get():
            messages, state = copy.deepcopy(agent.messages), AgentState(agent.state.get())
            vars(agent)[_AS_BUILT] = {"messages": messages, "state": state}
            vars(agent)[BUILT_IN] = _calling_modules()
            on_build(agent)

    def delete(agent: Agent) -> None:
        # The garbage collector calls this in whichever run happens to be at work. It must not set
        # a variable in that run's context: Python 3.11 crashes if it was setting one already.
        Context().run(release, agent)

    setattr(Agent, "__init__", init)  # noqa: B010
    setattr(Agent, "__del__", delete)  # noqa: B010


def _calling_modules() -> set[str]:
    names: set[str] = set()
    frame: Any = sys._getframe(2)
    for _ in range(_CALLERS):
        if frame is not None:
            names.add(frame.f_globals.get("__name__", ""))
            frame = frame.f_back
    return {name for name in names if not name.startswith(_RUNNERS)}


def _new_member(kind: type, *args: Any, **kwargs: Any) -> Any:
    member: Any = object.__new__(kind)
    if copies := current_copies.get():
        copies.built.add(id(member))
        weakref.finalize(member, copies.built.discard, id(member))
    return member


def _copy_of_member(copies: Copies, member: Any) -> Any:
    return member if id(member) in copies.built else copies.of(member)


@functools.cache
def _forward_extensions_of(kind: type) -> None:
    _forward(kind, lambda copies, extension: copies.made.get(id(extension), extension))


def _forward(kind: Any, copy_of: Callable[[Copies, Any], Any]) -> None:
    get, set_, delete = kind.__getattribute__, kind.__setattr__, kind.__delattr__
    current = current_copies.get

    def get_attribute(self: Any, name: str) -> Any:
        copies = current()
        if copies is None or id(self) in copies.built or name == "__class__":
            return get(self, name)
        return get(copy_of(copies, self), name)

    def set_attribute(self: Any, name: str, value: Any) -> None:
        set_(copy_of(copies, self) if (copies := current()) else self, name, value)

    def delete_attribute(self: Any, name: str) -> None:
        delete(copy_of(copies, self) if (copies := current()) else self, name)

    with _class_lock:
        kind.__getattribute__, kind.__setattr__ = get_attribute, set_attribute
        kind.__delattr__ = delete_attribute


def _discover_safely(discover: Callable[..., Any], plugin: Any, *args: Any, **kwargs: Any) -> Any:
    """Strands loops over the dicts of a plugin's classes, which no other thread may then change."""
    with _class_lock:
        for kind in type(plugin).__mro__:
            getattr(kind, "__annotations__", None)  # Python adds this key when it is first read.
        return discover(plugin, *args, **kwargs)
