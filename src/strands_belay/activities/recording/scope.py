"""Where in a run's tree of agents the current code is running."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from strands_belay.activities.attempt.attempt import Attempt
from strands_belay.activities.recording.snapshots import SnapshotTracker
from strands_belay.contract.state import ROOT

if TYPE_CHECKING:
    from strands_belay.activities.recording.invocation import AgentInvocation


@dataclass
class Tree:
    """The agents that a factory's result holds. Any other agent is a guest."""

    attempt: Attempt
    sources: dict[int, str] = field(default_factory=dict)
    """By the `id` of the agent, graph or swarm."""
    members: dict[str, Any] = field(default_factory=dict)
    memories: dict[str, SnapshotTracker] = field(default_factory=dict)
    invocations: set["AgentInvocation"] = field(default_factory=set)
    """Those under way."""
    asking: set[str] = field(default_factory=set)
    """The sources that are parked on a question."""

    def wait_if_stuck(self) -> None:
        """End the attempt if every agent that is still at work is waiting on a question."""
        if not self.asking:
            return
        with self.attempt.lock:
            sources = [visit.source for visit in self.invocations if visit.recorded]
        for source in sources:
            inside = f"{source}/" if source else ""
            if source not in self.asking and not any(s.startswith(inside) for s in self.asking):
                return
        self.attempt.leave("waiting")


@dataclass
class Scope:
    """An invocation of an agent, graph or swarm, or one tool call."""

    tree: Tree
    key: str = ROOT
    source: str = ROOT
    recorded: bool = True
    """False inside an ordinary tool, where nothing can be carried on after a crash."""
    visit: "AgentInvocation | None" = None
    caller: "AgentInvocation | None" = None
    """The visit that made this tool call."""
    swarm: Any = None
    """The swarm whose nodes are visited from here."""
    guests: "dict[AgentInvocation, asyncio.Task[Any] | None]" = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def next_key(self, source: str) -> str:
        """The key of the next visit to `source`. A replay arrives at the same keys."""
        if source == ROOT:
            return ROOT
        self.counts[source] += 1
        return f"{self.key}/{source.rpartition('/')[2]}#{self.counts[source]}"


current_scope: ContextVar[Scope | None] = ContextVar("belay_scope", default=None)


def path(parent: str, name: str) -> str:
    name = name.replace("/", "%2F") or "%00"
    return f"{parent}/{name}" if parent else name


async def within(scope: Scope, events: Any) -> AsyncGenerator[Any, None]:
    """Iterate an async generator in `scope`, which must not leak to whoever iterates this."""
    try:
        while True:
            token = current_scope.set(scope)
            try:
                event = await anext(events)
            except StopAsyncIteration:
                return
            finally:
                current_scope.reset(token)
            yield event
    finally:
        await events.aclose()


def visit_of(agent: object) -> "AgentInvocation | None":
    """The visit that `agent` is on. None outside Belay, since guests can be used there too."""
    scope = current_scope.get()
    for visit in (scope.visit, scope.caller) if scope else ():
        if visit and visit.agent is agent:
            return visit
    return None
