"""Gives each run its own copy of every agent, graph and swarm that it did not build itself.

An app's code names the original: a tool calls a module-level helper, or reads its messages. So
inside a run, each attribute of the original is forwarded to the run's copy. Outside a run nothing
is forwarded.
"""

import copy
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any, TypeVar

from strands import Agent
from strands.agent.state import AgentState
from strands.multiagent import MultiAgentBase

from strands_belay.engine.internals import patches, session_internals
from strands_belay.engine.state.copying import TEMPLATE, Template, make_copy, take_template

T = TypeVar("T")

_AS_BUILT = "_belay_as_built"
_class_lock = threading.RLock()


class Copies:
    """The copies of one attempt."""

    def __init__(self, on_copy: Callable[[Any, Any], None]) -> None:
        """`on_copy` is given each original with its new copy."""
        self.built: set[int] = set()
        """The `id` of each agent, graph and swarm that the attempt built or copied."""
        self.made: dict[int, Any] = {}
        """By the `id` of the original. Extensions are here too."""
        self._making: dict[int, Any] = {}
        self._originals: list[Any] = []
        self._on_copy = on_copy
        self._lock = threading.RLock()

    def of(self, original: Any) -> Any:
        if (made := self.made.get(id(original))) is not None:
            return made
        with self._lock:
            if id(original) not in self._making:
                self._copy(original)
            return self._making[id(original)]

    def _copy(self, original: Any) -> None:
        with _outside_a_run():
            template = vars(original).get(TEMPLATE) or take_template(original)
            made = make_copy(original, template, self._making)
            vars(made)[TEMPLATE] = template
        self.built.add(id(made))
        self._originals.append((original, template))
        for extension, _ in template.extensions:
            kind: type = type(extension)
            _forward_extensions_of(kind)
            self.made[id(extension)] = self._making[id(extension)]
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
    """Make later copies of `member` start from how it is now."""
    with _outside_a_run():
        template = vars(member)[TEMPLATE] = take_template(member)
    return template


def keep_before_first_use(member: Any) -> None:
    """An agent that one run built may be cached, and met by the next. That run must not see it."""
    if TEMPLATE not in vars(member):
        as_built = vars(member).pop(_AS_BUILT, {})
        keep_as_it_is(member).fields.update(as_built)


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
            on_build(agent)

    def delete(agent: Agent) -> None:
        # The garbage collector calls this in whichever run happens to be at work. It must not set
        # a variable in that run's context: Python 3.11 crashes if it was setting one already.
        Context().run(release, agent)

    setattr(Agent, "__init__", init)  # noqa: B010
    setattr(Agent, "__del__", delete)  # noqa: B010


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


@contextmanager
def _outside_a_run() -> Iterator[None]:
    token = current_copies.set(None)
    try:
        yield
    finally:
        current_copies.reset(token)
