"""Where in a run's tree of agents the current code is running."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from strands_belay.app.toolcall import current_call
from strands_belay.contract import sizes
from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.journal import repairs
from strands_belay.contract.journal.entries import Entry, Forget
from strands_belay.contract.journal.state import ROOT
from strands_belay.contract.wire import Json, size_of
from strands_belay.engine.attempt.attempt import ActiveCall, Attempt
from strands_belay.engine.attempt.lifecycle import AttemptPhase
from strands_belay.engine.runtime.branches import Branch, current_branch
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.engine.state.call_records import CallRecords, recorded_calls
from strands_belay.engine.state.forwarding import own
from strands_belay.engine.state.sessions import Sessions
from strands_belay.engine.state.shared_agents import SharedAgents
from strands_belay.engine.state.snapshots import SnapshotTracker
from strands_belay.engine.steps.tool_call import ActiveToolCall, CallKind, ToolPhase

_MAX_OPEN_CHILDREN = 5000


class Tree:
    """The recorded agents, graphs, swarms and nodes: a factory's, or those of a program's call.

    The trees of one attempt differ only in `sources`, since a program can call an agent many times.
    """

    def __init__(self, attempt: Attempt, outer: "Tree | None" = None) -> None:
        self.attempt = attempt
        self.sources: dict[int, str] = {}
        """By the `id` of the member."""
        self.members: dict[str, Any] = outer.members if outer else {}
        """By source."""
        self.trackers: dict[str, SnapshotTracker] = outer.trackers if outer else {}
        self.steers_taken: set[str] = outer.steers_taken if outer else set()
        """Steers that an agent has in its messages, which the journal may not know yet."""
        self.shared: SharedAgents = outer.shared if outer else SharedAgents(attempt, self.trackers)
        self.sessions: Sessions = outer.sessions if outer else Sessions(attempt)
        self._root: Tree = outer._root if outer else self
        if outer is None:
            self._replay_size = self._measure_replay()
            self._recorded_calls = recorded_calls(attempt)
            self._names = Counter[str]()

    def source_of(self, member: Any) -> str | None:
        return self.sources.get(id(own(member)))

    def calls_of(self, key: str, *, has_paused: bool = False) -> CallRecords:
        """The calls that the program, or the tool call with this key, made in earlier attempts.

        A tool call that `has_paused` on an interrupt may have made them in this attempt.
        """
        records = self._root._recorded_calls.pop(key, None)
        if records is None and has_paused:
            records = recorded_calls(self.attempt).get(key)
        return CallRecords(self.attempt, key, records or [])

    def new_source(self, name: str) -> str:
        """`name`, with a number if it is taken. Call it with the attempt's lock held."""
        names, records = self._root._names, self.attempt.state.checkpoint.agents
        while True:
            names[name] += 1
            source = name if names[name] == 1 else f"{name}#{names[name]}"
            if source not in records and source not in self.members:
                return source

    def remove(self, sources: Iterable[str]) -> None:
        """A program's call has ended. Its records stay in the checkpoint, for a replay."""
        for source in sources:
            self.members.pop(source, None)
            if tracker := self.trackers.pop(source, None):
                self._root._replay_size += tracker.size

    def add_for_replay(self, entry: Entry) -> Entry:
        """Count an entry that stays in the checkpoint so that a later attempt can replay it."""
        self._root._replay_size += size_of(entry.wire())
        return entry

    def check_room(self, more: int = 0) -> None:
        """Raise if the run's state, with `more` bytes, is too large to carry to a new segment."""
        if len(self.attempt.state.children) > _MAX_OPEN_CHILDREN:
            raise TooLargeError(f"A run can start at most {_MAX_OPEN_CHILDREN:,} other runs.")
        if not self.attempt.has_size_limits:
            return
        live = more + sum(tracker.size for tracker in list(self.trackers.values()))
        limit = sizes.CONVERSATION_IN_LOG if self.attempt.state.base else sizes.CONVERSATION
        if live + self._root._replay_size > limit:
            # The count only rises, and the records inside a tool call go when that call ends.
            self._root._replay_size = self._measure_replay()
        sizes.check_conversation(live + self._root._replay_size, limit)

    def _measure_replay(self) -> int:
        with self.attempt.lock:
            checkpoint = self.attempt.state.checkpoint
            calls = repairs.sources_of_calls(checkpoint) - set(self.trackers)
            fields: Any = {"invocations": True, "decisions": True, "agents": calls}
            replayed = checkpoint.model_dump(include=fields)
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
    calls: CallRecords | None = None
    """Set if this code runs again from its top after a move. Its calls are then matched."""
    invocation_state: Json | None = None
    """The run's, for the invocations at the root."""
    unrecorded_once: str | None = None
    """The name of a `once` function that was called here, where it could not be recorded."""
    returns_interrupts: bool = False
    """An agent that is invoked from here gives its interrupts to its caller, and not to people."""

    @property
    def runs_again(self) -> bool:
        """This code runs again from its top after a move."""
        return self.calls is not None

    def new_source(self, name: str, *, is_agent: bool) -> str:
        """The source for a new call that is made here. Call it with the attempt's lock held."""
        in_a_tool = is_agent and self.source != ROOT
        return self.tree.new_source(self.source if in_a_tool else path(self.source, name))

    def records(self, member: Any) -> bool:
        return self.recorded and self.tree.source_of(member) is not None

    def matches_calls_of(self, member: Any) -> bool:
        return self.calls is not None and not self.records(member)

    def with_invocation_state(self, options: Json) -> Json:
        if self.invocation_state is None:
            return options
        given = options.get("invocation_state") or {}
        return options | {"invocation_state": self.invocation_state | given}

    def enter(self) -> None:
        """Make this the scope of the current task or thread."""
        current_scope.set(self)
        current_branch.set(Branch() if self.calls else None)
        current_call.set(self.call if isinstance(self.call, ActiveToolCall) else None)

    def forget_calls(self) -> list[Entry]:
        """The entries that drop the records of a tool call's own calls, once it has ended."""
        if self.calls is None or not self.calls.records:
            return []
        self.tree.shared.release(self.calls)
        with self.tree.attempt.lock:
            made = [record.source for record in self.calls.records]
            sources = repairs.sources_of_calls(self.tree.attempt.state.checkpoint, among=made)
        return [Forget(key=self.key, sources=sorted(sources))]

    def next_key(self, source: str) -> str:
        """The key of the next invocation of `source`. A replay arrives at the same keys."""
        if self.call is None:
            return ROOT
        self.counts[source] += 1
        return f"{self.key}/{source.rpartition('/')[2]}#{self.counts[source]}"


current_scope: ContextVar[Scope | None] = ContextVar("belay_scope", default=None)


def scope_of_call(tree: Tree, call: ActiveToolCall, source: str) -> Scope:
    # A call that is in no reply is not made again, and a protected one is not left half way.
    runs_again = call.kind is CallKind.LOCAL and call.policy.on_crash == "retry"
    is_matched = runs_again and call.policy.on_stop != "finish"
    calls = (
        tree.calls_of(call.key, has_paused=call.earlier_status == "paused") if is_matched else None
    )
    return Scope(tree, call.key, source, call, call.kind is CallKind.SUB_AGENT, calls=calls)


def active_scope() -> Scope | None:
    """The current scope, unless it is only left over in a task that has outlived its run.

    A shared client can start a task during one run's tool call, and serve other runs from it.
    """
    scope = current_scope.get()
    if scope is None or scope.tree.attempt.lifecycle.phase is not AttemptPhase.CLOSED:
        return scope
    call = scope.call
    if not (isinstance(call, ActiveToolCall) and call.has_exited):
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
