"""Where in a run's tree of agents the current code is running."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from strands import Agent

from strands_belay.app.toolcall import current_call
from strands_belay.contract import sizes
from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.journal import repairs
from strands_belay.contract.journal.entries import Entry, Forget
from strands_belay.contract.journal.state import ROOT
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import Json, encode, size_of
from strands_belay.engine.attempt.attempt import ActiveCall, Attempt
from strands_belay.engine.attempt.lifecycle import AttemptPhase, ExitReason
from strands_belay.engine.runtime.branches import Branch, current_branch
from strands_belay.engine.runtime.context_variables import setting
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.engine.state.call_records import CallRecords, recorded_calls
from strands_belay.engine.state.forwarding import own
from strands_belay.engine.state.sessions import Sessions
from strands_belay.engine.state.shared_agents import SharedAgents
from strands_belay.engine.state.snapshots import SnapshotTracker, replace_state
from strands_belay.engine.steps.policies import may_run_again
from strands_belay.engine.steps.tool_call import ActiveToolCall, CallKind, ToolPhase

_MAX_OPEN_CHILDREN = 5000


class Tree:
    """The agents, graphs, swarms and nodes of a factory, or of one call by the app's own code.

    The trees of one attempt differ only in `sources`, since a program can call an agent many times.
    """

    def __init__(self, attempt: Attempt, outer: "Tree | None" = None) -> None:
        self.attempt = attempt
        self.sources: dict[int, str] = {}
        """By the `id` of the member."""
        self.interrupted: dict[str, Any] = {}
        """By source: the invocations that have passed interrupts on in this attempt."""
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
            self._opened: set[str] = set()
            """The keys of the scopes that this attempt may have recorded calls under."""
            self._names = Counter[str]()

    def source_of(self, member: Any) -> str | None:
        return self.sources.get(id(own(member)))

    def has_calls(self, key: str) -> bool:
        return key in self._root._recorded_calls or key in self._root._opened

    def calls_of(self, key: str) -> CallRecords:
        """The recorded calls of the program, tool call or hook whose scope has this key."""
        root = self._root
        with self.attempt.lock:
            known = recorded_calls(self.attempt) if key in root._opened else root._recorded_calls
            root._opened.add(key)
            return CallRecords(self.attempt, key, known.pop(key, []))

    def forget(self, key: str, calls: Iterable[str]) -> Forget:
        """The entry that drops all that is under `key`, and the calls that have these sources."""
        with self.attempt.lock:
            self._root._opened.discard(key)
            sources = repairs.sources_of_calls(self.attempt.state.checkpoint, among=calls)
            for source in sources:
                self._root._names.pop(source, None)  # The next such call can have the plain name.
        return Forget(key=key, sources=sorted(sources))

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
        if (size := self._size_if_over(self._limit - more)) is None:
            return
        for tracker in list(self.trackers.values()):
            _check_state(tracker.agent, size + more, self._limit)
        sizes.check_conversation(size + more, self._limit)

    def has_room(self, more: int) -> bool:
        return self._size_if_over(self._limit - more) is None

    @property
    def is_half_full(self) -> bool:
        return self._size_if_over(self._limit // 2) is not None

    @property
    def _limit(self) -> int:
        return sizes.CONVERSATION_IN_LOG if self.attempt.state.base else sizes.CONVERSATION

    def _size_if_over(self, bound: int) -> int | None:
        live, root = sum(tracker.size for tracker in list(self.trackers.values())), self._root
        if not self.attempt.has_size_limits or live + root._replay_size <= bound:
            return None
        # The count only rises, and the records inside a tool call go when that call ends.
        root._replay_size = self._measure_replay()
        return live + root._replay_size if live + root._replay_size > bound else None

    def _measure_replay(self) -> int:
        with self.attempt.lock:
            checkpoint = self.attempt.state.checkpoint
            calls = repairs.sources_of_calls(checkpoint) - set(self.trackers)
            fields: Any = {"invocations": True, "decisions": True, "agents": calls}
            replayed = checkpoint.model_dump(include=fields)
        return size_of(replayed)


def _check_state(agent: Agent, size: int, limit: int) -> None:
    """Trimming the messages is no remedy if `agent.state` is most of what the run holds."""
    held = {key: size_of(encode(value)) for key, value in agent.state.get().items()}
    if 2 * sum(held.values()) > size:
        raise TooLargeError(
            f"With the agent.state of {agent.name!r}, whose largest key is "
            f"{max(held, key=held.__getitem__)!r}, the run holds {sizes.describe(size, limit)}. "
            "Keep a reference to the data there instead, or configure ExternalStorage on "
            "Temporal's data converter."
        )


class ScopedCall(ActiveCall):
    """A call whose hooks can invoke agents of their own."""

    def __init__(self, attempt: Attempt, name: str, parent: ActiveCall | None) -> None:
        super().__init__(attempt, name, parent)
        self.source = name
        self.has_halted = False
        """It, or an agent that it waits for, goes no further in this attempt."""
        self.hook_scopes: dict[str, Scope] = {}
        """By key: those whose calls are still recorded."""

    def forget_calls_of_hooks(self, *, sparing: str | None = None) -> list[Entry]:
        """The entries that drop the records of calls that hooks have made and had returned.

        Add them together with what the hooks did, or a later firing would be given those results.
        """
        with self.attempt.lock:
            scopes = self.hook_scopes
            ended = [key for key, it in scopes.items() if key != sparing and not it.open_calls]
            entries = [entry for key in ended for entry in scopes.pop(key).forget_calls()]
        return entries


@dataclass(eq=False)
class Scope:
    """The inside of one invocation of an agent, graph or swarm, of one tool call, or of a hook."""

    tree: Tree
    key: str = ROOT
    source: str = ROOT
    call: ActiveCall | None = None
    """The invocation or tool call itself."""
    recorded: bool = True
    """Strands invokes the tree's own members from here. Elsewhere the app's code is running."""
    has_nodes: bool = False
    """It is the inside of a graph or a swarm."""
    swarm: Any = None
    """The swarm whose nodes are invoked from here."""
    counts: Counter[str] = field(default_factory=Counter)
    first_keys: dict[str, str] = field(default_factory=dict)
    """By source: the `first_key` of each node that is interrupted."""
    calls: CallRecords | None = None
    """The calls that the app's code has made here. Most scopes make none, and never get this."""
    invocation_state: Json | None = None
    """The run's, for the invocations at the root."""
    returns_interrupts: bool = False
    """An agent that is invoked from here gives its interrupts to its caller, and not to people."""
    runs_again: bool = False
    """This code runs again from its top after a move. A scope that starts with `calls` does."""
    open_calls: int = 0
    _has_ended: bool = False
    _as_found: dict[int, tuple[Agent, Any, Json]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.runs_again = self.runs_again or self.calls is not None

    @property
    def can_carry_on(self) -> bool:
        """A later attempt would come back to this code by itself, so it may be left half way."""
        call = self.call.parent if isinstance(self.call, ActiveToolCall) else self.call
        return (self.recorded or self.runs_again) and (call is None or call.can_carry_on)

    @property
    def takes_interrupts(self) -> bool:
        """Strands takes the interrupts of what it invokes from here to the invocation above."""
        return self.has_nodes or (self.recorded and isinstance(self.call, ActiveToolCall))

    def new_source(self, name: str, *, is_agent: bool) -> str:
        """The source for a new call that is made here. Call it with the attempt's lock held."""
        in_a_tool = is_agent and self.source != ROOT and isinstance(self.call, ActiveToolCall)
        return self.tree.new_source(self.source if in_a_tool else path(self.source, name))

    def records(self, member: Any) -> bool:
        return self.recorded and self.tree.source_of(member) is not None

    def of_hooks(self, name: str) -> "Scope":
        """The scope for the hooks of one event of this invocation."""
        key = f"{self.key}/{name}"
        return Scope(self.tree, key, self.source, self.call, False, returns_interrupts=True)

    @contextmanager
    def making_a_call(self, member: Any = None) -> Iterator["Scope"]:
        """The scope that is to record a call which the app's code makes here, of `member`."""
        scope, call = self, self.call
        with self.tree.attempt.lock:
            if isinstance(call, ScopedCall) and not self.runs_again:
                # Middleware, edge conditions and custom nodes count as hooks.
                scope = self if self.returns_interrupts else self.of_hooks("code")
                scope = call.hook_scopes.setdefault(scope.key, scope)
            scope.calls = scope.calls or self.tree.calls_of(scope.key)
            scope.open_calls += 1
        if isinstance(member, Agent) and self.runs_again and isinstance(call, ActiveToolCall):
            found = (member, list(member.messages), member.state.get())
            self._as_found.setdefault(id(member), found)
        try:
            yield scope
        finally:
            with self.tree.attempt.lock:
                scope.open_calls -= 1
            # Code that need not run again can do without its records, rather than fail the run.
            if scope._has_ended or (not scope.runs_again and self.tree.is_half_full):
                self.tree.attempt.journal.add(*scope._forget_ended_calls())

    def _forget_ended_calls(self) -> list[Entry]:
        attempt, forgotten = self.tree.attempt, list[Entry]()
        if self.calls is None or attempt.lifecycle.is_interrupted:
            return []
        with attempt.lock:
            # A call that is being replayed has an outcome too, and is still reading its record.
            in_use = {it.source for it in attempt.calls if isinstance(it, ScopedCall)}
            for record in list(self.calls.records):
                is_needed = record in self.calls.unclaimed or record.source in in_use
                outcome = Values.of(attempt.state.checkpoint, record.source).outcome
                if outcome is not None and not is_needed:
                    self.calls.records.remove(record)
                    forgotten.append(self.tree.forget(f"{self.key}/{record.id}", [record.source]))
            if self._has_ended and not self.open_calls:
                self.tree.shared.release(self.calls)
        return forgotten

    def with_invocation_state(self, options: Json) -> Json:
        if self.invocation_state is None:
            return options
        given = options.get("invocation_state") or {}
        return options | {"invocation_state": self.invocation_state | given}

    def enter(self) -> None:
        """Make this the scope of the current task or thread."""
        current_scope.set(self)
        current_branch.set(Branch() if self.runs_again else None)
        current_call.set(self.call if isinstance(self.call, ActiveToolCall) else None)

    def forget_calls(self) -> list[Entry]:
        """The entries that drop the records of the calls made here, once this code has ended."""
        with self.tree.attempt.lock:
            calls, had_ended, self._has_ended = self.calls, self._has_ended, True
            if calls is None and not had_ended and self.tree.has_calls(self.key):
                calls = self.tree.calls_of(self.key)
            if calls is None:
                return []
            if self.open_calls and not (self.call and self.call.is_cancelled):
                # It has left an agent at work in a thread or a task, which needs its record.
                self.tree.forget(self.key, [])
                return self._forget_ended_calls()
            self.tree.shared.release(calls)
            made, calls.records = [record.source for record in calls.records], []
            self.calls = calls if self.runs_again else None
            entry = self.tree.forget(self.key, made)
        return [entry] if made else []

    def keep_calls(self) -> None:
        """This code has ended, and is to find its records if it runs again on the live agent.

        An agent that outlives it goes back to how it was found, as after a move. Otherwise the
        same call would find that agent with other messages, and not match its record.
        """
        for agent, messages, state in self._as_found.values():
            agent.messages[:] = messages
            replace_state(agent.state, state)
        if self.calls:
            self.tree.shared.release(self.calls)

    def next_key(self, source: str) -> str:
        """The key of the next invocation of `source`. A replay arrives at the same keys."""
        if self.call is None:
            return ROOT
        self.counts[source] += 1
        return key_of(self.key, source, self.counts[source])


def key_of(scope: str, source: str, count: int) -> str:
    """The key of that invocation of `source`, counted from one, in the scope with this key."""
    return f"{scope}/{source.rpartition('/')[2]}#{count}"


current_scope: ContextVar[Scope | None] = ContextVar("belay_scope", default=None)


def scope_of_call(tree: Tree, call: ActiveToolCall, source: str) -> Scope:
    # A call that is in no reply is not made again, and a protected one is not left half way.
    runs_again = call.kind is CallKind.LOCAL and may_run_again(call.policy)
    is_sub_agent = call.kind is CallKind.SUB_AGENT
    # A `once` function that runs again is a part of its program, whose agents ask people.
    is_of_a_program = runs_again and call.tool is None
    return Scope(
        tree,
        call.scope_key,
        source,
        call,
        is_sub_agent,
        calls=tree.calls_of(call.scope_key) if runs_again else None,
        returns_interrupts=not (is_sub_agent or is_of_a_program),
    )


def active_scope() -> Scope | None:
    """The current scope, unless it is only left over in a task that has outlived its run.

    A shared client can start a task during one run's tool call, and serve other runs from it.
    """
    scope = current_scope.get()
    if scope is None or scope.tree.attempt.lifecycle.phase is not AttemptPhase.CLOSED:
        return scope
    if scope.tree.attempt.lifecycle.exit is ExitReason.DONE:
        return None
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
            try:
                with setting(current_scope, scope):
                    event = await anext(events)
            except StopAsyncIteration:
                return
            yield event
    finally:
        with setting(current_scope, scope):
            await events.aclose()
