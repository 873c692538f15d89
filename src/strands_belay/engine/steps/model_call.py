"""One call of a model: its phases, its streamed text, its reply, and how it is interrupted."""

import asyncio
from collections.abc import AsyncGenerator
from contextvars import Context
from enum import Enum, auto
from typing import Any

from strands import Agent
from strands.middleware import InvokeModelContext, ModelStopReason
from strands.models import Model

from strands_belay.contract.errors import InvalidRequestError, ModelTimeoutError
from strands_belay.contract.journal.entries import Discard, Step
from strands_belay.contract.journal.messages import text_of
from strands_belay.contract.views.models import Usage
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.attempt import ActiveCall, Attempt, wait_until_cancelled
from strands_belay.engine.attempt.lifecycle import Standing
from strands_belay.engine.internals.botocore_sockets import Sockets, current_sockets
from strands_belay.engine.runtime.threads import Threads, current_threads
from strands_belay.engine.steps.meter import Meter
from strands_belay.engine.steps.model_tries import ModelTry
from strands_belay.engine.steps.model_turns import QueuedCall


class ModelPhase(Enum):
    NEW = auto()
    """The agent's hooks are running, and the model has not been asked yet."""
    SUBSTITUTED = auto()
    """A hook or middleware has given a reply in the model's place."""
    STREAMING = auto()
    REPLIED = auto()
    """The reply is whole. The agent's hooks may still change it, or ask for another."""
    ACCEPTED = auto()
    """The reply is in the agent's messages, and not yet in the journal."""
    FAILED = auto()
    """The model raised. The agent's hooks hear of that, and it may shorten its messages."""
    RECORDED = auto()
    DISCARDED = auto()


class ModelEvent(Enum):
    REQUEST_SENT = auto()
    REPLY_SUBSTITUTED = auto()
    REPLY_ENDED = auto()
    ERROR_RAISED = auto()
    MESSAGE_ADDED = auto()
    STEP_RECORDED = auto()
    ABANDONED = auto()
    """The agent has gone on to another call, or has ended."""


_P, _E = ModelPhase, ModelEvent
_NEXT = {
    (_P.NEW, _E.REQUEST_SENT): _P.STREAMING,
    (_P.NEW, _E.REPLY_SUBSTITUTED): _P.SUBSTITUTED,
    (_P.NEW, _E.ABANDONED): _P.DISCARDED,
    (_P.SUBSTITUTED, _E.ABANDONED): _P.DISCARDED,
    (_P.STREAMING, _E.REPLY_ENDED): _P.REPLIED,
    (_P.STREAMING, _E.ERROR_RAISED): _P.FAILED,
    (_P.STREAMING, _E.ABANDONED): _P.DISCARDED,
    (_P.REPLIED, _E.MESSAGE_ADDED): _P.ACCEPTED,
    (_P.REPLIED, _E.ERROR_RAISED): _P.FAILED,
    (_P.REPLIED, _E.ABANDONED): _P.DISCARDED,
    (_P.ACCEPTED, _E.STEP_RECORDED): _P.RECORDED,
    (_P.ACCEPTED, _E.ABANDONED): _P.DISCARDED,
    (_P.FAILED, _E.ABANDONED): _P.DISCARDED,
}


def transition(phase: ModelPhase, event: ModelEvent) -> ModelPhase:
    """An event that is not listed for a phase leaves it as it is."""
    return _NEXT.get((phase, event), phase)


def is_due(phase: ModelPhase) -> bool:
    """Whether the call is on its way to becoming a step."""
    return phase in (_P.NEW, _P.STREAMING, _P.REPLIED, _P.ACCEPTED)


# A model's thread is given time to see the cancel signal and close its connection.
_THREAD_GRACE_SECONDS = 1.0
_CANCEL_POLL_SECONDS = 0.05


class ModelCall(ActiveCall):
    standing = Standing.WORKING

    def __init__(self, attempt: Attempt, parent: ActiveCall, agent: Agent, source: str) -> None:
        super().__init__(attempt, f"{source or 'the agent'}'s model stream", parent)
        self.phase = ModelPhase.NEW
        self.reply: ModelStopReason | None = None
        self.message: Any = None
        """The reply as it stands in the agent's messages."""
        self.meter: Meter | None = None
        self.wraps_up: str | None = None
        """The key of its invocation, if this is the last reply that the budget allows that."""
        self.tried = ModelTry(attempt, source)
        self._agent, self.source = agent, source
        self._queued: QueuedCall | None = None
        self._streamed: list[str] = []
        self._streams = self._has_streamed = False
        self._threads, self._sockets = Threads(attempt.notify), Sockets()
        with attempt.lock:
            attempt.replies_due += 1
            attempt.begin_call(self)

    @property
    def streamed_text(self) -> str:
        """The text that watchers have been sent."""
        return "".join(self._streamed)

    @property
    def waits_for_the_last_hooks(self) -> bool:
        """None of its text is stored, so the hooks at the invocation's end may still redact it."""
        if self.attempt.spec.text_interval is None:
            return True
        # Once a hook has changed it, only the record takes the earlier text back from readers.
        is_unchanged = text_of(self.message) == self.streamed_text
        return is_unchanged and self.attempt.journal.holds_text(self.source)

    @property
    def has_threads(self) -> bool:
        return bool(self._threads)

    def advance(self, event: ModelEvent) -> None:
        with self.attempt.lock:
            before, self.phase = self.phase, transition(self.phase, event)
            self.attempt.replies_due += is_due(self.phase) - is_due(before)
            if self.phase in (ModelPhase.RECORDED, ModelPhase.DISCARDED):
                self.record_unfinished()
                self.attempt.end_call(self)
        if self._queued and self.phase is not ModelPhase.STREAMING:
            self._queued.leave()

    async def wait_for_a_turn(self, request: InvokeModelContext) -> None:
        """This comes before `stream`, so the wait counts towards no `model_timeout`."""
        self._streams = self.attempt.spec.text_interval is not None and not _redacts(request.model)
        self._queued = QueuedCall(self.attempt, request.model, self.source)
        await self._queued.wait(request.projected_input_tokens or 0, self._agent.cancel_signal)

    async def stream(self, events: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        """Pass the model's events on, and send its text to the journal."""
        attempt, streams = self.attempt, self._streams
        if streams and not attempt.replay:
            attempt.journal.begin_reply(self.source)
        assert self._queued
        self.advance(ModelEvent.REQUEST_SENT)
        self._threads.task = asyncio.current_task()
        outer = current_threads.get(), current_sockets.get()
        current_threads.set(self._threads)
        current_sockets.set(self._sockets)
        try:
            async for event in self._queued.watch(_unless_silent(events, attempt)):
                if attempt.lifecycle.is_interrupted:
                    await wait_until_cancelled()
                if isinstance(event, ModelStopReason):
                    self.reply = event
                    self.advance(ModelEvent.REPLY_ENDED)
                elif streams and (text := event.get("data") or event.get("reasoningText")):
                    self._has_streamed = True
                    self._streamed += [text] if "data" in event else []
                    attempt.journal.add_text(self.source, text, reasoning="data" not in event)
                yield event
        except Exception as error:
            self.advance(ModelEvent.ERROR_RAISED)
            if isinstance(error, ModelTimeoutError):
                self._sockets.close()
                attempt.later(_THREAD_GRACE_SECONDS, self._threads.interrupt)
            if (cause := failures.real_cause(error)) is not error:
                raise cause from None
            raise
        finally:
            self._queued.leave()
            if self.reply is None and self.phase is not ModelPhase.FAILED:
                self._sockets.close()
            current_threads.set(outer[0])
            current_sockets.set(outer[1])

    def step(self) -> Step:
        assert self.reply
        reason = self.reply.stop_reason
        fields = {"wraps_up": self.wraps_up, **self.tried.of_the_step(self.message)}
        return Step.of(self._take_usage(), source=self.source, stop_reason=reason, **fields)

    def discard(self) -> None:
        """The agent has gone on without this reply, so watchers must drop its text."""
        if self.phase in (ModelPhase.RECORDED, ModelPhase.DISCARDED):
            return
        with self.attempt.lock:
            if self._has_streamed or self.reply:
                discard = Discard(source=self.source, usage=self._take_usage(), at=self.tried.at)
                self.attempt.journal.add(discard)
            self.advance(ModelEvent.ABANDONED)

    def record_unfinished(self) -> None:
        if self.meter:
            self.meter.close()

    def interrupt(self) -> None:
        self._agent.cancel()
        self._sockets.close()
        self.attempt.later(_THREAD_GRACE_SECONDS, self._threads.interrupt)

    def _take_usage(self) -> Usage:
        return self.meter.take() if self.meter else Usage()


class BackOff(ActiveCall):
    """The wait before a failed call is made again. It can last minutes, so a move cuts it short."""

    standing = Standing.BETWEEN_CALLS

    async def wait(self, until: float, agent: Agent) -> None:
        if self.attempt.replay and not self.attempt.replay.is_live:
            return
        self.attempt.begin_call(self)
        try:
            # Strands' cancel signal is a `threading.Event`, which asyncio cannot wait for.
            while (left := until - self.attempt.now()) > 0 and not agent.cancel_signal.is_set():
                await asyncio.sleep(min(left, _CANCEL_POLL_SECONDS))
        finally:
            self.attempt.end_call(self)


async def auxiliary_call(
    attempt: Attempt, model: Any, events: AsyncGenerator[Any, None], messages: Any = ()
) -> AsyncGenerator[Any, None]:
    """Count a call that Strands makes for a summary or the like. It is no step."""
    queued = QueuedCall(attempt, model)
    tokens = await Model.count_tokens(model, list(messages))
    meter = Meter(attempt, model, tokens, is_a_step=False)
    try:
        await meter.reserve_or_raise()
        await queued.wait(tokens, None)
        async for event in queued.watch(_unless_silent(meter.counting(events), attempt)):
            if isinstance(event, ModelStopReason):
                meter.close()
            yield event
    except InvalidRequestError as error:
        attempt.fail(error)  # Strands would go on without the summary.
        raise
    finally:
        meter.close()


def _redacts(model: Any) -> bool:
    """Bedrock's guardrail gives its verdict after the text, so none of that may leave before."""
    config = model.get_config()
    return isinstance(config, dict) and bool(config.get("guardrail_redact_output"))


async def _unless_silent(
    events: AsyncGenerator[Any, None], attempt: Attempt
) -> AsyncGenerator[Any, None]:
    limit = attempt.spec.model_timeout
    seconds, loop = limit.total_seconds() if limit else None, asyncio.get_running_loop()
    while True:
        try:
            async with asyncio.timeout(None) as silence:
                if seconds is not None:
                    # A loop can hold a cancelled timer for long, and with it the timer's context.
                    Context().run(silence.reschedule, loop.time() + seconds)
                event = await anext(events)
        except StopAsyncIteration:
            return
        except TimeoutError:
            if silence.expired():
                raise ModelTimeoutError(f"The model sent nothing for {seconds:g} s.") from None
            raise
        yield event
