"""Where in a run's tree of agents the current code is running."""

from collections import Counter
from collections.abc import AsyncGenerator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from strands_belay.activities.attempt.attempt import ActiveCall, Attempt
from strands_belay.activities.attempt.lifecycle import Phase
from strands_belay.activities.calls.tool_call import ToolCall
from strands_belay.activities.calls.tool_phases import ToolPhase
from strands_belay.activities.recording.snapshots import SnapshotTracker
from strands_belay.activities.runtime.loop import agent_loop
from strands_belay.contract import sizes
from strands_belay.contract.entries import Entry
from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.state import ROOT
from strands_belay.contract.wire import size_of

_MAX_OPEN_CHILDREN = 5000


class Tree:
    """The agents, graphs, swarms and nodes that a factory returned. These are recorded."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.members: dict[str, Any] = {}
        """By source."""
        self.sources: dict[int, str] = {}
        """By the `id` of the member."""
        self.trackers: dict[str, SnapshotTracker] = {}
        self.steers_taken: set[str] = set()
        """Steers that an agent has in its messages, which the journal may not know yet."""
        self._replay_size = self._measure_replay()

    def add_for_replay(self, entry: Entry) -> Entry:
        """Count an entry that stays in the checkpoint so that a later attempt can replay it."""
        self._replay_size += size_of(entry.wire())
        return entry

    def check_room(self, more: int = 0) -> None:
        """Raise if the run's state, with `more` bytes, is too large to carry to a new segment."""
        if len(self.attempt.state.children) > _MAX_OPEN_CHILDREN:
            raise TooLargeError(f"A run can start at most {_MAX_OPEN_CHILDREN:,} other runs.")
        if not self.attempt.has_size_limits:
            return
        live = more + sum(tracker.size for tracker in list(self.trackers.values()))
        if live + self._replay_size > sizes.CONVERSATION:
            # The count only rises, and the records inside a tool call go when that call ends.
            self._replay_size = self._measure_replay()
        sizes.check_conversation(live + self._replay_size)

    def _measure_replay(self) -> int:
        with self.attempt.lock:
            replayed = self.attempt.state.checkpoint.model_dump(
                include={"invocations", "decisions"}
            )
        return size_of(replayed)


@dataclass
class Scope:
    """The inside of one invocation of an agent, graph or swarm, or of one tool call."""

    tree: Tree
    key: str = ROOT
    source: str = ROOT
    call: ActiveCall | None = None
    """The invocation or tool call itself."""
    recorded: bool = True
    """Whether members of the tree that are invoked from here can carry on after a move."""
    swarm: Any = None
    """The swarm whose nodes are invoked from here."""
    counts: Counter[str] = field(default_factory=Counter)

    def next_key(self, source: str) -> str:
        """The key of the next invocation of `source`. A replay arrives at the same keys."""
        if self.call is None:
            return ROOT
        self.counts[source] += 1
        return f"{self.key}/{source.rpartition('/')[2]}#{self.counts[source]}"


current_scope: ContextVar[Scope | None] = ContextVar("belay_scope", default=None)


def active_scope() -> Scope | None:
    """The current scope, unless it is only left over in a task that has outlived its run.

    A shared client can start a task during one run's tool call, and serve other runs from it.
    """
    scope = current_scope.get()
    if scope is None or scope.tree.attempt.lifecycle.phase is not Phase.CLOSED:
        return scope
    call = scope.call
    if not (isinstance(call, ToolCall) and call.has_exited):
        return scope
    returned = call.phase is ToolPhase.RECORDED and not scope.tree.attempt.lifecycle.stopped
    return None if returned or agent_loop().is_current else scope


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
        token = current_scope.set(scope)
        try:
            await events.aclose()
        finally:
            current_scope.reset(token)
