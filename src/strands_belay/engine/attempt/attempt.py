"""One attempt at a run on one worker: its phase, and the calls that it has under way.

The worker's loop, the agents' loop and tools' threads all use it, under the journal's lock. The
worker's loop sends the heartbeats, so no code of the app's may run while that lock is held.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple, NoReturn

from temporalio import activity

from strands_belay.app.spec import AgentSpec
from strands_belay.contract.journal.entries import Enter, Result, TakeStop, Wait
from strands_belay.contract.journal.state import Failure
from strands_belay.contract.requests.marked_answers import mark_a_typed_no
from strands_belay.contract.wire import Json, encode
from strands_belay.engine.attempt import clock, failures
from strands_belay.engine.attempt.budget import AttemptBudget
from strands_belay.engine.attempt.journal import Journal
from strands_belay.engine.attempt.lifecycle import (
    Attachment,
    AttemptLifecycle,
    AttemptPhase,
    Event,
    ExitReason,
    ExitRequested,
    Standing,
    transition,
)
from strands_belay.engine.attempt.replaying import Replaying
from strands_belay.engine.queues.model_queue import current_model_queues

logger = logging.getLogger("strands_belay")


class HeldResult(NamedTuple):
    """A tool's result, with what its call had changed. They must be recorded together."""

    entry: Result
    values: Json
    """All of its agent's values at that moment."""
    handoff: Enter | None
    """The state of its agent's swarm at that moment."""


class ActiveCall:
    """An invocation, a model call or a tool call that has begun and has not ended.

    They form a tree. The defaults suit an invocation, which only runs hooks between its calls.
    """

    def __init__(self, attempt: "Attempt", name: str, parent: "ActiveCall | None") -> None:
        self.attempt = attempt
        self.name = name
        """What `still_running` calls it."""
        self.parent = parent
        self.children: set[ActiveCall] = set()
        self.can_carry_on = False
        """It is an invocation that a later attempt comes back to by itself."""

    @property
    def standing(self) -> Standing:
        return Standing.IDLE if self.children else Standing.WORKING

    @property
    def ancestors(self) -> "list[ActiveCall]":
        """The calls that it is inside, innermost first."""
        return [self.parent, *self.parent.ancestors] if self.parent else []

    def notice_answers(self) -> None:
        """The workflow has sent answers. The journal's lock is held."""

    def notice_shared_state(self, state: Json) -> None:
        """An answer has changed the top agent's record. The journal's lock is held."""

    @property
    def is_cancelled(self) -> bool:
        """It, or a call that it is inside, was told to end."""
        return self.parent is not None and self.parent.is_cancelled

    @property
    def has_threads(self) -> bool:
        return False

    @property
    def has_exited(self) -> bool:
        """Nothing of it is running any more."""
        return not self.has_threads

    @property
    def may_run_elsewhere(self) -> bool:
        """It was cancelled here, and an outside system has not confirmed that."""
        return False

    @property
    def can_be_repeated(self) -> bool:
        """If it were cut short now, a later attempt could make it again or take it up."""
        return True

    def notice_attachment(self) -> None:
        """The attempt has just left its activity or got another. The journal's lock is held."""

    def interrupt(self) -> None:
        """Begin to end it, but spare protected calls inside it. Any thread may call this."""

    def cancel(self) -> None:
        """End it, with all that is inside it. Any thread may call this, and more than once."""
        self.interrupt()

    def record_unfinished(self) -> None:
        """Record what became of it, when the attempt ends before it does."""


class _WaitForAnActivity(ActiveCall):
    def __init__(self, caller: ActiveCall, may_go_on: Future[None]) -> None:
        super().__init__(caller.attempt, caller.name, caller)
        self._may_go_on = may_go_on

    @property
    def standing(self) -> Standing:
        # Its task may be yet to wake, and the attempt must not detach again before it has.
        return Standing.WORKING if self._may_go_on.done() else Standing.IDLE


class Attempt:
    def __init__(
        self,
        journal: Journal,
        spec: AgentSpec,
        heartbeat_seconds: float,
        task_queue: str,
        *,
        move_after_every_step: bool = False,
    ) -> None:
        self.journal = journal
        self.state = journal.state
        self.lock = journal.lock
        self.spec = spec
        self.heartbeat_seconds = heartbeat_seconds
        self.task_queue = task_queue
        """That of the run's workflow."""
        self.replay: Replaying | None = None
        """Set if a recording stands in for the models, the tools and the workflow."""
        self.attachment = Attachment.ATTACHED
        self._may_go_on: Future[None] | None = None
        """Steps wait for this while the attempt is not attached."""
        self.has_size_limits = activity.client().data_converter.external_storage is None
        self.lifecycle = AttemptLifecycle()
        self.calls: set[ActiveCall] = set()
        self.cancelled: set[ActiveCall] = set()
        """Calls that were told to end, and are named in the result if they have not."""
        self.calls_left_open = {
            key: call.tool.status for key, call in self.state.checkpoint.calls.items()
        }
        """The recorded status of each tool call that an earlier attempt did not finish."""
        self.unconfirmed_results: dict[str, HeldResult] = {}
        """Results that may not be written yet, by the keys of their calls."""
        self.awaited: set[str] = set()
        """The ids of the questions at which parts of the run are held up."""
        self.replies_due = 0
        """Model calls that will count as steps, so that parallel agents keep to the budget."""
        self.model_queues = current_model_queues.get()
        self.budget = AttemptBudget(journal, spec.limits, self.fail)
        self.worker_loop = asyncio.get_running_loop()
        self._move_after_every_step = move_after_every_step
        self._changed = asyncio.Event()

    def advance(self, event: Event) -> None:
        with self.lock:
            self.lifecycle = transition(self.lifecycle, event)
            self._let_steps_go_on()
            if self.journal.on_need:
                self.journal.on_need()
        self.notify()

    def now(self) -> float:
        """The time by Temporal's clock, which is the one that the workflow's timers follow."""
        return clock.now()

    def set_attachment(self, attachment: Attachment) -> None:
        with self.lock:
            self.attachment = attachment
            if attachment is Attachment.ATTACHED:
                self.budget.attach()
                self._let_steps_go_on()
            elif self._may_go_on is None and self.lifecycle.exit is None:
                self._may_go_on = Future()
                self._may_go_on.set_running_or_notify_cancel()
            for call in list(self.calls):
                call.notice_attachment()
        self.notify()

    async def wait_for_an_activity(self, caller: ActiveCall, *, asks_for_one: bool = True) -> None:
        """Wait until the attempt is attached, or has a reason to exit. Call it before new work."""
        while may_go_on := self._may_go_on:
            waiting = _WaitForAnActivity(caller, may_go_on)
            try:
                with self.lock:
                    self.begin_call(waiting)
                    # A rollover waits for a call that blocks an exit, so that call must go on.
                    if self.attachment is Attachment.DETACHING and any(
                        it.standing.blocks_exit for it in [caller, *caller.ancestors]
                    ):
                        return
                    if asks_for_one and self.journal.on_need:
                        self.journal.on_need()
                await asyncio.wrap_future(may_go_on)
            finally:
                self.end_call(waiting)

    def _let_steps_go_on(self) -> None:
        may_go_on, self._may_go_on = self._may_go_on, None
        if may_go_on:
            may_go_on.set_result(None)

    def request_exit(self, exit: ExitReason, *, urgent: bool = False) -> None:
        self.advance(ExitRequested(exit, urgent))

    def fail(self, error: BaseException | Failure, *, urgent: bool = True) -> None:
        failure = error if isinstance(error, Failure) else failures.describe(error)
        exit = ExitReason.TRANSIENT_ERROR if failure.retryable else ExitReason.PERMANENT_ERROR
        self.advance(ExitRequested(exit, urgent, failure))

    def begin_call(self, call: ActiveCall) -> None:
        with self.lock:
            self.calls.add(call)
            if call.parent:
                call.parent.children.add(call)
        self.notify()

    def end_call(self, call: ActiveCall) -> None:
        with self.lock:
            self.calls.discard(call)
            if call.parent:
                call.parent.children.discard(call)
        self.notify()

    @property
    def is_idle(self) -> bool:
        return not any(call.standing.blocks_exit for call in self.calls)

    @property
    def may_leave(self) -> bool:
        """The activity is to return as soon as no call needs it."""
        return bool(self.awaited) or self.attachment is Attachment.DETACHING

    def step_recorded(self) -> None:
        if self._move_after_every_step:
            self.request_exit(ExitReason.TEST_MOVE)

    def stop_after_step(self, stop: TakeStop) -> None:
        with self.lock:
            if not self.lifecycle.stopped:
                self.journal.add(stop)
                self.request_exit(ExitReason.STOPPED)

    def wait_for(self, ids: Iterable[str]) -> None:
        """Tell the workflow that the run waits. People's time to answer starts here."""
        timeout = self.spec.answer_timeout
        expires_at = self.now() + timeout.total_seconds() if timeout else None
        default = encode(mark_a_typed_no(self.spec.default_answer))
        wait = Wait(
            on=sorted(ids),
            expires_at=expires_at,
            default=default,
            answered_by=self.spec.answered_by,
        )
        self.journal.add(wait)

    def notify(self) -> None:
        """Wake `until`. While the attempt simply runs, nothing is waiting for a change."""
        is_to_end = self.lifecycle.phase is not AttemptPhase.RUNNING
        if is_to_end or self.may_leave or self.cancelled:
            with suppress(RuntimeError):  # A tool's thread can outlive the worker's loop.
                self.worker_loop.call_soon_threadsafe(self._changed.set)

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        """Do it on the worker's loop, which no tool can block."""
        with suppress(RuntimeError):
            self.worker_loop.call_soon_threadsafe(self.worker_loop.call_later, seconds, action)

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait on the worker's loop. False if time ran out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    with self.lock:
                        if condition():
                            return True
                        self._changed.clear()
                    await self._changed.wait()
        return False


async def wait_until_cancelled() -> NoReturn:
    """Go no further in this attempt. The next attempt, if there is one, carries on from here."""
    await asyncio.Future()
    raise AssertionError
