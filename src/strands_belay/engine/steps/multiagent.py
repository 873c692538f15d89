"""One invocation of a graph or a swarm.

A later attempt invokes it from its start. Nodes that had finished return their recorded results,
and edge conditions what they had returned, so Strands rebuilds its own state.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from typing import Any

from strands.agent import AgentResult
from strands.interrupt import Interrupt
from strands.multiagent import GraphResult, MultiAgentResult, Status, Swarm, SwarmResult
from strands.multiagent.graph import Graph, GraphEdge

from strands_belay.contract.errors import BelayError
from strands_belay.contract.journal.entries import Decide, Edit, Enter, Entry, Exit
from strands_belay.contract.journal.messages import text_message, text_of
from strands_belay.contract.journal.state import ROOT
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import decode, encode
from strands_belay.engine.attempt.attempt import ActiveCall
from strands_belay.engine.internals import interrupts
from strands_belay.engine.state.forwarding import own
from strands_belay.engine.state.held.data import held_by
from strands_belay.engine.state.hook_log import fire_once
from strands_belay.engine.state.snapshots import own_entry_points
from strands_belay.engine.steps import nodes, results
from strands_belay.engine.steps.agent_invocation import AgentInvocation
from strands_belay.engine.steps.graph_progress import GraphProgress
from strands_belay.engine.steps.invocation import Invocation
from strands_belay.engine.steps.scope import Scope, within


class MultiAgentInvocation(Invocation):
    def __init__(self, multi_agent: Graph | Swarm, outer: Scope) -> None:
        super().__init__(outer, outer.tree.sources[id(multi_agent)])
        self.multi_agent = multi_agent
        swarm = multi_agent if isinstance(multi_agent, Swarm) else None
        self.scope = Scope(self.tree, self.key, self.source, self, has_nodes=True, swarm=swarm)
        self._passes = 0
        """How many interrupts have ended."""
        self._events = Counter[str]()
        self.progress = GraphProgress(self, multi_agent)

    def run(self, invoke: Callable[[Any], Any], task: Any) -> AsyncIterator[Any]:
        """`invoke` is Strands' own `stream_async`, which is yet to be given its task."""
        # The answers to interrupts go on with the invocation that passed them on.
        earlier = self.tree.interrupted.pop(self.source, None)
        is_resumed = earlier and interrupts.ids_in(task)
        invocation: MultiAgentInvocation = earlier if is_resumed else self
        return invocation._run(invoke, task)

    async def _run(self, invoke: Callable[[Any], Any], task: Any) -> AsyncIterator[Any]:
        journal, known, progress = self.attempt.journal, self.known, self.progress
        replayed = known is not None and known.stop_reason is not None
        held = held_by(self.multi_agent.hooks) if own_entry_points(self.multi_agent) else None
        if known is None:
            changes = held.changes() if held else []
            journal.add(*changes, Enter(invocation=self.key, source=self.source, multi_agent=True))
        elif held and self._passes and not self._is_noted(self._key_of_the_pass):
            journal.add(*held.changes())
        elif held:
            # The subclass's code has just run again, and the record has what it did the first time.
            held.undo(self.multi_agent)
        session = self.tree.sessions.by_member.get(id(self.multi_agent))
        graphs = [it for it in self.enclosing if isinstance(it, MultiAgentInvocation)]
        if self._passes:
            task = self.with_own_answers(task)
        else:
            progress.share_task(task, [it.progress for it in graphs])
        self.begin()
        try:
            if session:
                await session.begin()
            with progress.clock.running():
                while True:
                    if self._passes:
                        self._begin_another_pass()
                    async with aclosing(within(self.scope, invoke(task))) as events:
                        async for event in events:
                            if isinstance(event.get("result"), MultiAgentResult):
                                last = event
                            else:
                                yield event
                    result = last["result"]
                    if result.status != Status.INTERRUPTED or self.returns_interrupts:
                        break
                    if (task := await self._responses(result)) is None:
                        self.tree.interrupted[self.source] = self
                        break
            if self.attempt.lifecycle.is_interrupted:
                await self.halt()
            has_ended = self.source not in self.tree.interrupted
            if (
                has_ended
                and not replayed
                and (self.key != ROOT or result.status == Status.COMPLETED)
            ):
                changes = nodes.changed_fields(self.multi_agent, self.tree, self.source)
                changes += self.until_stored(session)
                journal.add(*changes, exit_entry(self.key, self.source, result))
            if has_ended and session and session.source == self.source:
                await self.store_session(session, at_the_end=True)
        finally:
            self.end()
        yield last

    def changes_with(self, inner: AgentInvocation) -> list[Edit]:
        self.progress.notice_step(inner)
        return self.progress.changes()

    async def notice_restored(self, inner: AgentInvocation) -> None:
        await self.progress.notice_restored(inner)

    def check_edge(self, edge: GraphEdge, state: Any, condition: Callable[[], object]) -> bool:
        ends = f"{edge.from_node.node_id}>{edge.to_node.node_id}"
        key = f"{self.key}/{ends}@{len(state.execution_order)}"
        decisions = self.attempt.state.checkpoint.decisions
        if (value := decisions.get(key)) is None:
            value = bool(condition())
            self.attempt.journal.add(self.tree.add_for_replay(Decide(key=key, value=value)))
        return value

    async def fire_hooks(self, event: Any) -> list[Interrupt]:
        """Fire an event's hooks, or repeat what they decided if an earlier attempt fired them."""
        attempt, name = self.attempt, f"{type(event).__name__}:{getattr(event, 'node_id', '')}"
        with attempt.lock:
            if attempt.lifecycle.is_moving:
                return []
            # Other nodes may all be waiting, and an orderly exit must not cut these hooks short.
            attempt.begin_call(firing := ActiveCall(attempt, name, self))
        self._events[name] += 1
        key = f"{Values.fired_hooks.prefix}{self.key}/{name}#{self._events[name]}"
        record = attempt.state.checkpoint.record_of(self.source)
        earlier = decode(record.values.get(key, {}))
        task_before = self.progress.task_before_hooks()
        try:
            fired, asked = await fire_once(
                event,
                self.multi_agent.hooks,
                earlier.get("fired"),
                attempt.state.id,
                watch=self._replayed_state,
            )
            asked = [Interrupt(**fields) for fields in earlier.get("asked", [])] or asked
            if cancel := earlier.get("cancel"):
                event.cancel_node = cancel
            self.progress.after_hooks(event, task_before)
            if attempt.lifecycle.is_interrupted:
                return asked
            is_new, changes = fired and not earlier, self.progress.changes()
            # An edit to the task is also an edit to the messages of the agents that have finished.
            if is_new or (self.progress.task and changes):
                changes += self._idle_agents_changes()
            if is_new:
                outcome = {
                    "fired": fired,
                    "asked": [interrupt.to_dict() for interrupt in asked],
                    "cancel": getattr(event, "cancel_node", False),
                }
                edit = Edit(source=self.source, put={key: encode(outcome)})
                self.tree.add_for_replay(edit)
                changes.append(edit)
            if changes:
                attempt.journal.add(*changes, *(self.ask_early(name, asked) if is_new else []))
        finally:
            attempt.end_call(firing)
        return asked

    def _replayed_state(self) -> object:
        """What a hook could change that a replay would build again without that change."""
        state = self.multi_agent.state
        shared = self.scope.swarm.shared_context.context if self.scope.swarm else None
        return repr(state.task), repr(shared), [str(result) for result in state.results.values()]

    def _idle_agents_changes(self) -> list[Edit]:
        """What hooks did to agents that are not in an invocation, and so record nothing."""
        trackers = map(self.tree.trackers.get, self._node_sources(self.multi_agent))
        return [
            edit
            for tracker in trackers
            if tracker and not Values(tracker.record.values).is_in_an_invocation
            if not tracker.agent.is_invoking
            for edit in tracker.changes({})
        ]

    def _node_sources(self, multi_agent: Graph | Swarm) -> Iterator[str]:
        """A graph or a swarm that is a node looks after its own nodes, but only while it runs."""
        running = {it.source for it in list(self.children) if isinstance(it, Invocation)}
        for member in (own(node.executor) for node in multi_agent.nodes.values()):
            yield (source := self.tree.sources[id(member)])
            if isinstance(member, Graph | Swarm) and source not in running:
                yield from self._node_sources(member)

    async def _responses(self, result: MultiAgentResult) -> list[Any] | None:
        """The answers to the interrupts that ended a pass, or None if it is to pass them on."""
        key = self._key_of_the_pass
        self._passes += 1
        if answers := await self.answers(key):
            return interrupts.responses(answers)
        if self.attempt.lifecycle.is_interrupted:
            await self.halt()
        if not self.passes_on:
            self.attempt.journal.add(self.ask(key, result.interrupts))
        elif not self._is_noted(f"{key}/asked"):
            self._note(f"{key}/asked", self.ask(key, result.interrupts))
        return None if self.passes_on else interrupts.responses(await self.answers(key))

    @property
    def _key_of_the_pass(self) -> str:
        return f"{self.key}?{self._passes}"

    def _is_noted(self, key: str) -> bool:
        """An earlier attempt has come this far."""
        return key in self.attempt.state.checkpoint.decisions

    def _note(self, key: str, *entries: Entry) -> None:
        self.attempt.journal.add(self.tree.add_for_replay(Decide(key=key, value=True)), *entries)

    def _begin_another_pass(self) -> None:
        self.progress.begin_another_pass()
        has_ended = (known := self.known) and known.stop_reason
        if not (self.key == ROOT or has_ended or self._is_noted(self._key_of_the_pass)):
            self._note(self._key_of_the_pass, Enter(invocation=self.key, source=self.source))


def failure_of(result: MultiAgentResult) -> BaseException:
    for node in result.results.values():
        if isinstance(node.result, Exception):
            return node.result
        if isinstance(node.result, MultiAgentResult) and node.status == Status.FAILED:
            return failure_of(node.result)
    return BelayError(
        "The graph or swarm gave up before it finished: it reached its own limit on node "
        "executions, hand-offs or time, or a hook cancelled a node."
    )


def exit_entry(key: str, source: str, result: AgentResult | MultiAgentResult) -> Exit:
    answers = _answers(result) if key == ROOT else []
    text = "\n\n".join(filter(None, (text_of(answer.message) for answer in answers)))
    unusual = [answer.stop_reason for answer in answers if answer.stop_reason != "end_turn"]
    return Exit(
        invocation=key,
        source=source,
        stop_reason=unusual[0] if unusual else "end_turn",
        message=text_message("assistant", text),
        output=results.output_of(answers[0]) if len(answers) == 1 else None,
    )


def _answers(result: Any) -> list[AgentResult]:
    """The answer is what the last nodes said: those whose words went to no other node."""
    if isinstance(result, AgentResult):
        return [result]
    if not isinstance(result, MultiAgentResult):
        return []
    last = list(result.results)
    if isinstance(result, SwarmResult):
        last = [node.node_id for node in result.node_history[-1:]]
    elif isinstance(result, GraphResult):
        place = {node.node_id: index for index, node in enumerate(result.execution_order)}
        passed_on = {
            a.node_id for a, b in result.edges if place.get(b.node_id, -1) > place.get(a.node_id, 0)
        }
        last = sorted(set(place) - passed_on)
    return [answer for id in last for answer in _answers(result.results[id].result)]
