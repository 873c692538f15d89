"""One invocation of one agent: how it is restored, recorded and finished."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, NoReturn

from strands import Agent
from strands.agent import AgentResult
from strands.telemetry.metrics import EventLoopMetrics

from strands_belay.activities.attempt import failures
from strands_belay.activities.attempt.attempt import ActiveCall, park
from strands_belay.activities.compat import internals
from strands_belay.activities.recording.scope import Scope, path, within
from strands_belay.activities.runtime.threads import ThreadPerJob
from strands_belay.contract import messages, sizes
from strands_belay.contract.entries import Ask, Enter, Entry, Exit
from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.state import InvocationRecord
from strands_belay.contract.wire import Json, decode, encode

if TYPE_CHECKING:
    from strands_belay.activities.calls.model_calls import ModelCall
    from strands_belay.activities.calls.tool_calls import ToolCall

Invoke = Callable[[Any], Any]
"""Strands' own `stream_async`, given a prompt."""


class AgentInvocation:
    """A recorded visit can be carried on by a later attempt. A guest's is watched and stopped."""

    def __init__(self, agent: Agent, outer: Scope) -> None:
        self.agent = agent
        self.tree = outer.tree
        self.attempt = outer.tree.attempt
        self.outer = outer
        self.recorded = outer.recorded and id(agent) in self.tree.sources
        self.source = self.tree.sources[id(agent)] if self.recorded else self._guest_source()
        self.key = outer.next_key(self.source)
        self.scope = Scope(self.tree, self.key, self.source, recorded=False, visit=self)
        self.scope.guests = outer.guests
        self.model_call: ModelCall | None = None
        self.tool_calls: dict[str, ToolCall] = {}
        self.replay: tuple[str, Json] | None = None
        """A recorded reply that Strands had not yet acted on, and its stop reason."""

    def record(self, *entries: Entry, steers: list[str] | None = None) -> None:
        """Add the agent's changes to the journal, and then `entries`."""
        attempt = self.attempt
        with attempt.lock:
            changes = self.changes(steers or [])
            attempt.journal.add(*changes, *entries)

    def changes(self, steers: list[str]) -> list[Entry]:
        if not self.recorded:
            return []
        changes: list[Entry] = [*self.tree.memories[self.source].changes(steers)]
        self.check_room()
        known, handoff = self.attempt.state.checkpoint.invocations.get(self.key), self._handoff()
        if known is None or known.handoff != handoff:
            changes.append(Enter(invocation=self.key, source=self.source, handoff=handoff))
        return changes

    def check_room(self, more: int = 0) -> None:
        if self.attempt.bounded:
            sizes.check_conversation(more + sum(m.size for m in self.tree.memories.values()))

    async def board(self, flight: ActiveCall) -> None:
        if not self.attempt.admit(flight, guest=not self.recorded):
            await self.hold()

    async def hold(self) -> NoReturn:
        """Go no further. A guest holds up a tool call, so it ends that call instead of waiting."""
        if not self.recorded:
            raise asyncio.CancelledError
        await park()

    async def fail(self, error: TooLargeError) -> NoReturn:
        """Fail the run from inside Strands, which would hand an exception to the model."""
        self.attempt.leave("error", urgent=True, failure=failures.describe(error))
        await self.hold()

    async def run(self, invoke: Invoke, prompt: Any) -> AsyncIterator[Any]:
        known = self.attempt.state.checkpoint.invocations.get(self.key) if self.recorded else None
        if known and self.outer.swarm:
            self._restore_handoff(known.handoff)
        if known and known.stop_reason:
            yield {"result": self._recorded_result(known)}
            return
        self._arrive()
        try:
            if known:
                prompt = await self._restore()
            async with aclosing(within(self.scope, invoke(prompt))) as events:
                async for event in events:
                    if isinstance(result := event.get("result"), AgentResult):
                        await self._finish(result)
                    yield event
        except Exception as error:
            failure = failures.describe(error)
            if not self.recorded or not (failure.retryable or isinstance(error, TooLargeError)):
                raise
            # Raised, it would cancel a graph's other branches or become a tool's error result.
            self.attempt.leave("error", failure=failure)
            self._land()
            await park()
        except asyncio.CancelledError:
            # Strands has just cleared this, and its Bedrock thread has yet to see it.
            self.agent.cancel_signal.set()
            raise
        finally:
            self._depart()

    def _arrive(self) -> None:
        with self.attempt.lock:
            self.tree.invocations.add(self)
            if not self.recorded:
                self.outer.guests[self] = asyncio.current_task()
        if not self.recorded:
            # `agent(prompt)` runs on a loop of its own, whose threads a stop must find too.
            asyncio.get_running_loop().set_default_executor(ThreadPerJob())

    def _depart(self) -> None:
        with self.attempt.lock:
            self.tree.invocations.discard(self)
            self.outer.guests.pop(self, None)
        self._land()
        # A graph starts its next nodes a moment later.
        if self.tree.asking and self.recorded:
            asyncio.get_running_loop().call_later(0.15, self.tree.wait_if_stuck)

    def _land(self) -> None:
        if self.model_call:
            self.model_call.end()

    async def _restore(self) -> Any:
        """Put the agent back where it was, and return the prompt that makes it go on."""
        memory, checkpoint = self.tree.memories[self.source], self.attempt.state.checkpoint
        questions = [q for q in checkpoint.questions.values() if q.invocation == self.key]
        if any(question.answer is None for question in questions):
            await self._wait_for_answers()
        expects_responses = memory.restore(resuming=True)
        thread, said = memory.thread, self.agent.messages
        ended = said and said[-1]["role"] == "assistant" and not messages.open_tool_uses(said)
        if ended and thread.stop_reason != "max_tokens":
            reason = "end_turn" if thread.stop_reason == "tool_use" else thread.stop_reason
            self.replay = (reason, memory.take_back_reply())
        if not expects_responses:
            return None
        asked = thread.values.get("interrupts", {}).get("open", {})
        return [
            {"interruptResponse": {"interruptId": q.strands_id, "response": decode(q.answer)}}
            for q in questions
            if q.strands_id in asked
        ]

    async def _finish(self, result: AgentResult) -> None:
        if self.attempt.frozen:
            await self.hold()
        if self.recorded and result.stop_reason == "interrupt":
            self.record(ask(self.key, self.source, result.interrupts or []))
            await self._wait_for_answers()
        said, output = self.agent.messages, result.structured_output
        exit = Exit(invocation=self.key, source=self.source)
        if self.recorded:
            exit = Exit(
                invocation=self.key,
                source=self.source,
                stop_reason=result.stop_reason,
                message=None if said and said[-1] == result.message else encode(result.message),
                output=output and output.model_dump(mode="json", by_alias=True),
            )
        self.record(exit)

    async def _wait_for_answers(self) -> NoReturn:
        # The agents above this one never hear of the interrupt: they are simply replayed.
        self._land()
        self.tree.asking.add(self.source)
        self.tree.wait_if_stuck()
        await park()

    def _recorded_result(self, known: InvocationRecord) -> AgentResult:
        model = internals.structured_output_model(self.agent)
        return AgentResult(
            stop_reason=known.stop_reason,  # type: ignore[arg-type]
            message=decode(known.message),
            metrics=EventLoopMetrics(),
            state={},
            structured_output=(
                model.model_validate(known.output) if model and known.output is not None else None
            ),
        )

    def _handoff(self) -> Any:
        """What the swarm's hand-off tool has changed, which a replay would not change again."""
        if (swarm := self.outer.swarm) is None:
            return None
        node = swarm.state.handoff_node
        shared = encode(swarm.shared_context.context)
        return [node.node_id if node else None, swarm.state.handoff_message, shared]

    def _restore_handoff(self, handoff: Any) -> None:
        swarm = self.outer.swarm
        node, swarm.state.handoff_message, shared = handoff
        swarm.state.handoff_node = swarm.nodes.get(node)
        swarm.shared_context.context = decode(shared)

    def _guest_source(self) -> str:
        outer = self.outer
        base = outer.source if outer.visit is None else path(outer.source, self.agent.name)
        base = base or path("", self.agent.name)
        with self.attempt.lock:
            taken = {visit.source for visit in self.tree.invocations} | set(self.tree.members)
        names = (base if n == 1 else f"{base}#{n}" for n in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)


def ask(visit: str, source: str, interrupts: Any) -> Ask:
    questions = [{"id": i.id, "name": i.name, "reason": encode(i.reason)} for i in interrupts]
    return Ask(invocation=visit, source=source, questions=questions)
