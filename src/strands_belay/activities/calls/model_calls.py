"""Middleware around each model call: the budget, steers, streamed text and the recorded step."""

from collections.abc import AsyncGenerator
from typing import Any

from strands.hooks import MessageAddedEvent
from strands.middleware import InvokeModelContext, ModelStopReason

from strands_belay.activities.attempt import failures
from strands_belay.activities.attempt.attempt import ActiveCall
from strands_belay.activities.compat.connections import close_sockets
from strands_belay.activities.recording.invocation import AgentInvocation
from strands_belay.activities.recording.scope import visit_of
from strands_belay.activities.recording.snapshots import add_user_text
from strands_belay.activities.runtime.threads import current_threads
from strands_belay.contract.entries import Discard, Step
from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.models import Usage

# A model's thread is given time to see the cancel signal and close its connection.
_THREAD_GRACE_SECONDS = 1.0
_NO_USAGE = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}


class ModelCall(ActiveCall):
    def __init__(self, visit: AgentInvocation) -> None:
        super().__init__(visit.attempt, f"{visit.source or 'the agent'}'s model stream")
        self._visit = visit
        self.due = False
        self.streamed = False
        self.recorded = False
        self.reply: ModelStopReason | None = None

    @property
    def tokens(self) -> list[int]:
        usage: Any = self.reply.usage if self.reply else {}
        return [usage.get(kind) or 0 for kind in _NO_USAGE]

    def interrupt(self) -> None:
        self._visit.agent.cancel_signal.set()
        close_sockets(self.threads)
        if self.threads:
            self.attempt.later(_THREAD_GRACE_SECONDS, self.threads.interrupt)

    def expect_reply(self, due: bool) -> None:
        with self.attempt.lock:
            self.attempt.replies_due += due - self.due
            self.due = due

    def end(self) -> None:
        self.expect_reply(False)
        self.attempt.land(self)


async def call_model(context: InvokeModelContext, next_fn: Any) -> AsyncGenerator[Any, None]:
    if (visit := visit_of(context.agent)) is None:
        async for event in next_fn(context):
            yield event
        return
    if visit.replay:
        (reason, message), visit.replay = visit.replay, None
        usage = message.get("metadata", {}).get("usage", _NO_USAGE)
        metrics = message.get("metadata", {}).get("metrics", {"latencyMs": 0})
        yield ModelStopReason(reason, message, usage, metrics)  # type: ignore[arg-type]
        return
    call, journal = await _begin(visit, context), visit.attempt.journal
    outer_threads = current_threads.get()
    current_threads.set(call.threads)
    try:
        async for event in next_fn(context):
            if visit.attempt.frozen:
                await visit.hold()
            if isinstance(event, ModelStopReason):
                call.reply = event
            elif text := event.get("data") or event.get("reasoningText"):
                call.streamed = True
                journal.add_text(visit.source, text, reasoning="data" not in event)
            yield event
    except Exception as error:
        # Strands may now back off for minutes, which is no reason to hold up a deploy.
        call.end()
        if (cause := failures.unmasked(error)) is not error:
            raise cause from None
        raise
    finally:
        if call.reply is None:
            close_sockets(call.threads)
        current_threads.set(outer_threads)


async def _begin(visit: AgentInvocation, context: InvokeModelContext) -> ModelCall:
    attempt, last = visit.attempt, visit.model_call
    if last:
        last.end()
        if not last.recorded and (last.streamed or last.reply):
            usage = Usage(**dict(zip(Usage.model_fields, last.tokens, strict=True)))
            attempt.journal.add(Discard(source=visit.source, usage=usage))
    visit.model_call = None
    attempt.enforce_budget()
    call = ModelCall(visit)
    await visit.board(call)
    visit.model_call = call
    call.expect_reply(True)
    try:
        with attempt.lock:
            steers = dict(attempt.state.steers) if visit.recorded else {}
            for conversation in (visit.agent.messages, context.messages) if steers else ():
                add_user_text(conversation, list(steers.values()))
            visit.record(steers=list(steers))
    except TooLargeError as error:
        call.end()
        await visit.fail(error)
    return call


async def record_reply(event: MessageAddedEvent) -> None:
    visit = visit_of(event.agent)
    call = visit.model_call if visit else None
    if not visit or not call or not call.reply or call.recorded:
        return
    if event.message["role"] != "assistant" or visit.attempt.frozen:
        return
    call.recorded = True
    reason = call.reply.stop_reason
    try:
        with visit.attempt.lock:
            visit.record(Step(source=visit.source, tokens=call.tokens, stop_reason=reason))
            call.expect_reply(False)
    except TooLargeError as error:
        call.end()
        await visit.fail(error)
    visit.attempt.step_recorded()
    # After a last reply it stays in flight until the visit ends, so that a deploy lets it finish.
    if reason == "tool_use":
        call.end()
