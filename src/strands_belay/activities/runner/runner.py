"""The agent activity: one attempt at a run, from its claim to its outcome."""

import asyncio
import threading
import time
import uuid
import weakref
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from strands_belay.activities.attempt import failures
from strands_belay.activities.attempt.attempt import Attempt, logger
from strands_belay.activities.attempt.journal import LINGER, Journal
from strands_belay.activities.attempt.link import Refused, own_workflow, update
from strands_belay.activities.runner.driver import Driver
from strands_belay.activities.runner.shutdown import halt
from strands_belay.contract import fold, messages, names, sizes
from strands_belay.contract.entries import AttemptStarted, Result, Steer, Wait
from strands_belay.contract.protocol import (
    FENCED,
    AttemptInput,
    AttemptResult,
    PollReply,
    PollRequest,
)
from strands_belay.contract.state import AgentRecord, State
from strands_belay.history.runs import RunReader
from strands_belay.spec import AgentSpec

# A step that gets this near Temporal's limits is cut short, as if its worker had been lost.
_LAST_WRITE = 1950
_LAST_BYTES = 18 * sizes.MIB

_draining: weakref.WeakSet[Attempt] = weakref.WeakSet()
_exiting = threading.Event()


@dataclass(frozen=True)
class Settings:
    heartbeat_timeout: timedelta
    drain_timeout: timedelta
    max_attempts: int
    rollover_after: int
    move_after_every_step: bool = False


async def run_attempt(order: AttemptInput, spec: AgentSpec, settings: Settings) -> AttemptResult:
    info = activity.info()
    if info.attempt > 1 or info.heartbeat_details or activity.is_worker_shutdown():
        # An operator has brought this activity back, and its claim may be half used.
        return AttemptResult(kind="handover")
    state = await _restore(order)
    if (state.claim, state.seq) != (order.claim.claim, 0):
        return AttemptResult(kind="handover")
    if order.claim.after and state.attempts_without_progress >= settings.max_attempts:
        # Every earlier worker died before its first write, which tells the workflow this limit.
        hello = AttemptStarted(max_attempts=settings.max_attempts)
        return AttemptResult(kind="error", entries=[hello.wire()], failure=order.claim.after)
    return await AttemptRunner(order, state, spec, settings).run()


def cut_drains_short() -> None:
    """Make every run that drains in this process, now or later, move on in mid-step."""
    _exiting.set()
    for attempt in _draining:
        attempt.leave("handover", urgent=True)


async def _restore(order: AttemptInput) -> State:
    if order.state is not None:
        fold.check_format(order.state["format"])
        return State.model_validate(order.state)
    info = activity.info()
    return await RunReader(activity.client(), info.workflow_id or "").state(
        info.workflow_run_id or ""
    )


class AttemptRunner:
    """Runs on the worker's loop, where nothing that the agent does can hold it up."""

    def __init__(
        self, order: AttemptInput, state: State, spec: AgentSpec, settings: Settings
    ) -> None:
        self._order, self._settings = order, settings
        self._workflow = own_workflow()
        self._journal = Journal(self._workflow, state, order.writes)
        timeout = activity.info().heartbeat_timeout or settings.heartbeat_timeout
        self._attempt = Attempt(self._journal, spec, timeout.total_seconds())
        self._attempt.move_after_every_step = settings.move_after_every_step
        self._known_steers = set(state.steers)
        self._stopped_at: float | None = None
        self._held = False
        """An operator has paused or reset the activity."""

    async def run(self) -> AttemptResult:
        living = asyncio.create_task(self._live())
        while True:
            try:
                return await asyncio.shield(living)
            except asyncio.CancelledError:
                if living.done():
                    return living.result()
                self._on_cancel()

    async def _live(self) -> AttemptResult:
        attempt, journal = self._attempt, self._journal
        before = attempt.state.usage
        journal.add(
            AttemptStarted(max_attempts=self._settings.max_attempts), *_lost_guest_calls(attempt)
        )
        helpers = [
            asyncio.create_task(self._guard(journal.write(self._on_write))),
            asyncio.create_task(self._guard(self._listen())),
            asyncio.create_task(self._drain_on_shutdown()),
        ]
        try:
            driver = Driver(attempt)
            await attempt.until(lambda: attempt.reason)
            await attempt.until(lambda: attempt.urgent or not any(f.holds for f in attempt.flights))
            await halt(attempt, driver)
            if attempt.reason == "waiting":
                journal.add(Wait())
            if self._held and attempt.reason != "fenced":
                await self._hand_back()
        finally:
            for helper in helpers:
                helper.cancel()
            await asyncio.gather(*helpers, return_exceptions=True)
        self._measure(attempt.state.usage.input_tokens - before.input_tokens, "input")
        self._measure(attempt.state.usage.output_tokens - before.output_tokens, "output")
        return await self._outcome()

    async def _outcome(self) -> AttemptResult:
        attempt = self._attempt
        logger.info("Run %r leaves this worker: %s.", attempt.state.id, attempt.reason)
        if attempt.stopping and self._stopped_at:
            seconds = max(0.0, time.time() - self._stopped_at)
            activity.metric_meter().create_histogram_timedelta(
                "belay_stop_latency", "From a stop being taken to the agent's silence", "duration"
            ).record(timedelta(seconds=seconds))
        if attempt.reason is None or attempt.reason == "fenced":
            return AttemptResult(kind="handover")
        try:
            entries = await self._journal.unsent_entries()
        except Refused:
            return AttemptResult(kind="handover")
        return AttemptResult(kind=attempt.reason, entries=entries, failure=attempt.failure)

    async def _hand_back(self) -> None:
        """Temporal holds a paused activity only if it fails, and a failure carries no entries."""
        attempt = self._attempt
        written = self._journal.barrier()
        written.add_done_callback(lambda _: attempt.changed())
        await attempt.until(
            lambda: written.done() or attempt.draining or attempt.reason == "fenced"
        )
        if attempt.reason == "handover" and written.done() and not attempt.stopping:
            raise ApplicationError(
                "Paused or reset by an operator.", category=ApplicationErrorCategory.BENIGN
            )

    async def _listen(self) -> None:
        """Keep one update open, which returns the moment there is a stop or a steer."""
        await asyncio.sleep(LINGER)  # A run that is over by then is spared the call.
        state = self._attempt.state
        listen = PollRequest(claim=state.claim, steers=list(self._known_steers))
        while True:
            notice = await update(self._workflow, names.WAIT, listen.wire(), uuid.uuid4().hex[:12])
            if notice.fenced:
                raise Refused(FENCED)
            self._journal.writes += 2 if notice.steers else 1
            self._on_notice(notice)
            # Nothing can follow this.
            if notice.stop == "now":
                return
            listen = PollRequest(claim=state.claim, stop=notice.stop, steers=list(notice.steers))

    def _on_notice(self, notice: PollReply) -> None:
        attempt = self._attempt
        if notice.stop:
            self._stopped_at = self._stopped_at or notice.stopped_at
            attempt.leave("stopped", urgent=notice.stop == "now")
        with attempt.lock:
            for id in [id for id in notice.steers if id not in self._known_steers]:
                self._known_steers.add(id)
                fold.apply(attempt.state, Steer(id=id, text=notice.steers[id]))

    def _on_write(self, notice: PollReply) -> None:
        self._on_notice(notice)
        journal, room = self._journal, max(self._order.room, sizes.MIB)
        if journal.writes >= self._settings.rollover_after or journal.written_bytes >= room:
            last = journal.writes >= _LAST_WRITE or journal.written_bytes >= room + _LAST_BYTES
            self._attempt.leave("rollover", urgent=last)

    def _on_cancel(self) -> None:
        details, attempt = activity.cancellation_details(), self._attempt
        if details and details.cancel_requested:
            attempt.leave("stopped", urgent=True)
        elif details and (details.paused or details.reset):
            self._held = True
            self._leave_in_time()
        elif details and details.worker_shutdown:
            self._drain()
        else:
            self._lost = asyncio.create_task(self._lose_the_run())

    async def _guard(self, helper: Coroutine[Any, Any, None]) -> None:
        try:
            await helper
        except Refused as refusal:
            await self._lose_the_run(closed=refusal.type != FENCED)
        except Exception as error:
            failure = failures.describe(error, during="Writing to Temporal raised ")
            retry = failure.model_copy(update={"retryable": True})
            self._attempt.leave("error", urgent=True, failure=retry)

    async def _lose_the_run(self, *, closed: bool = True) -> None:
        """Remote tasks are cancelled only if the run is over, not if another attempt has it."""
        attempt = self._attempt
        if closed and any(
            call.note is not None for call in attempt.state.checkpoint.calls.values()
        ):
            with suppress(RPCError):
                status = (await self._workflow.describe(rpc_timeout=timedelta(seconds=2))).status
                going_on = (
                    WorkflowExecutionStatus.RUNNING,
                    WorkflowExecutionStatus.CONTINUED_AS_NEW,
                )
                attempt.stopping |= status not in going_on
        attempt.leave("fenced", urgent=True)

    async def _drain_on_shutdown(self) -> None:
        await activity.wait_for_worker_shutdown()
        self._drain()

    def _drain(self) -> None:
        attempt = self._attempt
        if attempt in _draining:
            return
        attempt.draining = True
        _draining.add(attempt)
        if _exiting.is_set():
            attempt.leave("handover", urgent=True)
        else:
            self._leave_in_time()
            logger.info("Run %r is finishing its step.", attempt.state.id)

    def _leave_in_time(self) -> None:
        attempt = self._attempt
        attempt.leave("handover")
        seconds = self._settings.drain_timeout.total_seconds()
        attempt.later(seconds, lambda: attempt.leave("handover", urgent=True))

    def _measure(self, tokens: int, direction: str) -> None:
        if tokens > 0:
            counter = activity.metric_meter().create_counter("belay_tokens", "Model tokens")
            counter.add(tokens, {"agent": self._order.agent, "direction": direction})


def _lost_guest_calls(attempt: Attempt) -> list[Result]:
    """Open calls that are in no recorded reply. Nothing will come back to them."""
    checkpoint, results = attempt.state.checkpoint, []
    for key, call in checkpoint.calls.items():
        uses = messages.open_tool_uses(
            checkpoint.agents.get(call.tool.source, AgentRecord()).messages
        )
        if all(use["toolUseId"] != call.tool.id for use in uses):
            running = call.tool.status == "running"
            results.append(Result(key=key, status="unknown" if running else "stopped"))
    return results
