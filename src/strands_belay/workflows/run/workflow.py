"""The `BelayRun` workflow: its handlers, and what it does in each phase of `lifecycle`."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, FailureError

from strands_belay.contract import names, sizes, stores
from strands_belay.contract.errors import BelayError, TooLargeError
from strands_belay.contract.journal import fold, pauses, signals
from strands_belay.contract.journal.entries import (
    Answer,
    AttemptStarted,
    Batch,
    Claim,
    End,
    Entry,
    Steer,
    TakeStop,
)
from strands_belay.contract.journal.state import MISSING_AGENT, WORKER_LOST, Checkpoint, Failure
from strands_belay.contract.protocol import (
    FENCED,
    STOPPING,
    AttemptInput,
    AttemptResult,
    ParentRun,
    PollReply,
    PollRequest,
    Spender,
    Verdict,
)
from strands_belay.contract.requests import answers, authority, webhooks
from strands_belay.contract.requests.request import Author, Request, StopRequest
from strands_belay.contract.views import readings
from strands_belay.contract.wire import Json, size_of
from strands_belay.history.payloads import in_order
from strands_belay.workflows import patches
from strands_belay.workflows.core import PROGRESS_DESCRIPTION, STOP_DESCRIPTION, RunCore
from strands_belay.workflows.run import activities
from strands_belay.workflows.run.lifecycle import (
    MILD_CAUSES,
    AttemptEnded,
    Ended,
    Event,
    JournalRead,
    RunLifecycle,
    RunPhase,
    StopTaken,
    Tries,
    WaitEnded,
    transition,
)
from strands_belay.workflows.run.preparation import Preparation
from strands_belay.workflows.run.segment import SegmentStart
from strands_belay.workflows.run.tool_activities import ToolActivities

_FOREVER = timedelta(days=3650)
_ABANDON_TIMEOUT = timedelta(seconds=20)
_STEER_DELIVERY_TIMEOUT = timedelta(seconds=1)
_ASK_AGAIN = timedelta(minutes=5)
"""A queued run asks for a place again, in case its owner's limit is higher or its ledger gone."""
_SMALL_STATE = 16 * sizes.KIB


@dataclass
class _OpenAttempt:
    """What the workflow knows of the activity that holds the claim."""

    known_steers: list[str] | None = None
    """None until the activity first polls."""
    idle: bool = True
    """It has written nothing, except that it has started."""


@workflow.defn(name=names.RUN_WORKFLOW, sandboxed=False)
class BelayRun:
    def __init__(self) -> None:
        self._lifecycle = RunLifecycle()
        self._core = RunCore(on_stop=lambda cause, mode: self._advance(StopTaken(cause, mode)))
        self._preparation = Preparation(self._core, lambda: self._lifecycle)
        self._tools = ToolActivities(self._core, lambda: self._lifecycle)
        self._attempt: _OpenAttempt | None = None
        self._missing_since: float | None = None
        """When a worker first said that it lacks the agent, unless one has had it since."""
        self._segment: SegmentStart | None = None
        self._updates = 0
        self._is_admitted = False
        """Its owner's ledger has given it a place, since the last attempt was scheduled."""

    @workflow.run
    async def run(self, *args: Any) -> Any:
        return await self._core.run(args, self._go_through_phases)

    async def _go_through_phases(self, request: Request | None) -> End:
        phases = {
            RunPhase.WAITING_FOR_TURN: self._preparation.wait_for_turn,
            RunPhase.LOADING: self._preparation.load,
            RunPhase.READY: self._read_journal,
            RunPhase.ATTEMPTING: self._run_attempt,
            RunPhase.QUEUED: self._wait_for_a_place,
            RunPhase.PAUSED: self._wait_for_answers,
            RunPhase.BACKING_OFF: self._back_off,
            RunPhase.ROLLING_OVER: self._roll_over,
        }
        self._advance(await self._preparation.start(request))
        while self._lifecycle.end is None:
            self._advance(await phases[self._lifecycle.phase]())
        await self._close()
        return self._lifecycle.end

    def _advance(self, event: Event) -> None:
        self._lifecycle = transition(self._lifecycle, event)

    def _is_closing(self) -> bool:
        return self._lifecycle.phase is RunPhase.CLOSING

    # What people and conversations send.

    @workflow.signal(name=names.STOP, description=STOP_DESCRIPTION)
    def _on_stop(self, *args: Any) -> None:
        self._core.stop(args)

    @workflow.query(name=names.PROGRESS, description=PROGRESS_DESCRIPTION)
    def _on_progress(self, *args: Any) -> Any:
        return self._core.progress()

    @workflow.update(name=names.RESPOND, description='Answer questions: {"q1": "yes"}.')
    def _on_respond(self, *args: Any) -> Json:
        update = workflow.current_update_info()
        assert update
        self._updates += 1
        self._core.apply(Answer(id=update.id, answers=args[0], by=Author.of_update(args).name))
        return {"unanswered": [question.id for question in self._core.state.checkpoint.unanswered]}

    @_on_respond.validator
    def _check_respond(self, *args: Any) -> None:
        with _refusing():
            answers.check_answers(self._core.state, _given(args), workflow.time())
            authority.check_may_answer(self._core.state, args[0], Author.of_update(args))

    @workflow.update(name=names.STEER, description="Give the next model call a line of text.")
    async def _on_steer(self, *args: Any) -> None:
        update = workflow.current_update_info()
        assert update
        self._updates += 1
        self._core.apply(Steer(id=update.id, text=args[0], by=Author.of_update(args).name))

        def is_delivered() -> bool:
            if self._attempt is None or update.id not in self._core.state.steers:
                return True
            return update.id in (self._attempt.known_steers or [])

        # The sender may set off the next model call the moment this returns.
        await activities.wait_at_most(_STEER_DELIVERY_TIMEOUT, is_delivered)

    @_on_steer.validator
    def _check_steer(self, *args: Any) -> None:
        with _refusing():
            answers.check_steer(self._core.state, _given(args), closing=self._is_closing())
            Author.of_update(args)

    @workflow.signal(name=names.DELIVER)
    def _on_delivery(self, *args: Any) -> None:
        self._core.deliver(args)

    @workflow.signal(name=names.TURN)
    def _on_turn(self, *args: Any) -> None:
        def apply(verdict: Verdict) -> None:
            for entry in signals.entries_of(verdict, self._core.state):
                self._core.apply(entry)
            self._preparation.receive_turn(verdict)

        if verdict := signals.read(Verdict, args):
            self._core.when_open(partial(apply, verdict))

    @workflow.signal(name=names.ADMIT)
    def _on_admit(self, *args: Any) -> None:
        self._is_admitted = True

    @workflow.signal(name=names.PART)
    def _on_chunk(self, *args: Any) -> None:
        self._core.take_chunk(args)

    # What the agent activity sends.

    @workflow.update(name=names.COMMIT)
    def _on_commit(self, batch: Any) -> Json:
        state = self._core.state
        self._updates += 1
        self._apply_write(Batch.model_validate(batch))
        rollover = self._segment_start().is_rollover_suggested(state)
        return PollReply(stop=state.stop_mode, rollover=rollover).wire()

    @_on_commit.validator
    def _check_commit(self, batch: Any) -> None:
        entry, state = Batch.model_validate(batch), self._core.state
        fold.check_format(entry.v)
        if not self._is_current(entry.claim) or entry.seq != state.seq:
            raise ApplicationError("Another attempt has the run.", type=FENCED)
        # To accept this write would permit its tool calls.
        if entry.clears and (state.stop or workflow.cancellation_reason() is not None):
            raise ApplicationError("The run is stopping.", type=STOPPING)

    @workflow.update(name=names.WAIT)
    async def _on_poll(self, input: Any) -> Any:
        """Reply when there is a stop, a steer, an answer or a claim that is new to the activity."""
        poll, state = PollRequest.model_validate(input), self._core.state
        self._updates += 1
        if self._attempt:
            self._attempt.known_steers = poll.steers
        await workflow.wait_condition(
            lambda: (
                not self._is_current(poll.claim)
                or state.stop_mode != poll.stop
                or any(id not in poll.steers for id in state.steers)
                or bool(pauses.unsent_answers(state, poll.answered))
            )
        )
        if not self._is_current(poll.claim):
            return PollReply(fenced=True).wire()
        stopped_at = state.updated_at if state.stop else None
        unsent = pauses.unsent_answers(state, poll.answered)
        sent = [id for id in poll.answered or [] if id in state.checkpoint.questions]
        reply = PollReply(
            stop=state.stop_mode,
            stopped_at=stopped_at,
            steers=state.steers,
            answers=unsent,
            answered=[*sent, *unsent],
        )
        return in_order(reply.wire())

    @_on_poll.validator
    def _check_poll(self, input: Any) -> None:
        if not self._is_current(PollRequest.model_validate(input).claim):
            raise ApplicationError("Another attempt has the run.", type=FENCED)

    def _is_current(self, claim: int) -> bool:
        return self._attempt is not None and claim == self._core.state.claim

    def _apply_write(self, entry: Entry) -> None:
        tags = (
            [each.get("t") for each in entry.entries] if isinstance(entry, Batch) else [entry.tag]
        )
        if self._attempt and any(tag != AttemptStarted.tag for tag in tags):
            self._attempt.idle = False
        self._core.apply(entry)
        self._tools.start_those_asked_for()

    # The phases. Each returns the event that ends it.

    async def _read_journal(self) -> Event:
        state, segment = self._core.state, self._segment_start()
        # This lets the last attempt's open poll reply before anything else is begun.
        await workflow.wait_condition(lambda: True)
        has_answer, expired = readings.is_answered(state), pauses.expired(state, workflow.time())
        for question in [] if state.stop or has_answer else expired:
            if isinstance(entry := pauses.after_expiry(question), TakeStop):
                self._core.apply(entry)
        is_waiting = state.waiting and not expired
        if state.stop or is_waiting or has_answer:
            return JournalRead(has_questions=is_waiting, has_answer=has_answer)
        return JournalRead(history_full=segment.is_full(state))

    async def _run_attempt(self) -> Event:
        state, lifecycle = self._core.state, self._lifecycle
        if lifecycle.failure and lifecycle.failure.type == WORKER_LOST:
            workflow.metric_meter().create_counter("belay_recoveries", "Lost workers").add(1)
        is_missing = lifecycle.failure is not None and lifecycle.failure.type == MISSING_AGENT
        self._missing_since = (self._missing_since or state.updated_at) if is_missing else None
        defaults: Json = {}
        for question in pauses.expired(state, workflow.time()):
            if isinstance(entry := pauses.after_expiry(question), Answer):
                defaults |= entry.answers
        claim = Claim(claim=state.claim + 1, after=lifecycle.failure, answers=defaults)
        self._is_admitted = False
        activity = self._start_agent_activity(claim)
        attempt = self._attempt = _OpenAttempt()
        result = AttemptResult(kind="stopped")
        if await self._wait_for_agent_activity(activity, attempt):
            result = await activities.fold_result(activity, self._apply_write)
        self._attempt = None
        if result.workflow and size_of(state.wire()) > sizes.INLINE:
            message = "A pipeline's prompt is limited to 256 KiB."
            failure = Failure(type=TooLargeError.__name__, message=message)
            return Ended(End(status="failed", failure=failure))
        idle = attempt.idle and not (result.failure or result.workflow or state.stop)
        idle = idle and result.cause != "away" and result.kind != "queued"
        if idle and lifecycle.idle_attempts:
            idle = workflow.patched(patches.COUNT_IDLE_ATTEMPTS)
        tries = Tries(state.attempts_without_progress, state.max_attempts)
        return AttemptEnded(result, tries, idle=idle)

    def _start_agent_activity(self, claim: Claim) -> activities.Activity:
        state = self._core.state
        own_queue = state.checkpoint.queue
        self._core.apply(claim)
        # A turn's checkpoint is only an outline here, so its activity reads the whole from history.
        snapshot = None if state.base else state.wire()
        own = None if state.begun else state.webhooks.get(webhooks.OWN)
        parent = workflow.info().parent
        input = AttemptInput(
            parent=ParentRun(id=parent.workflow_id, run_id=parent.run_id) if parent else None,
            spender=Spender.of(state),
            notify=own.url if own else None,
            agent=state.agent,
            claim=claim,
            task_queue=workflow.info().task_queue if own_queue or state.pinned_to else "",
            snapshot=snapshot if size_of(snapshot) <= _SMALL_STATE else None,
            writes=self._updates,
            room=self._segment_start().room(),
            missing_for=workflow.time() - self._missing_since if self._missing_since else 0,
        )
        return activities.start(
            names.AGENT_ACTIVITY,
            input,
            _FOREVER,
            names.summary(state.agent),
            own_queue=own_queue,
            pinned_to=state.pinned_to,
        )

    async def _wait_for_agent_activity(
        self, activity: activities.Activity, attempt: _OpenAttempt
    ) -> bool:
        """Wait for the activity to end. False if it was told to stop and did not reply in time."""
        state = self._core.state
        await workflow.wait_condition(lambda: activity.done() or bool(self._lifecycle.stop_mode))
        if attempt.known_steers is not None or state.seq:
            # The activity has begun, so it has a step to finish unless the stop is for now.
            await workflow.wait_condition(
                lambda: activity.done() or self._lifecycle.stop_mode == "now"
            )
        if activity.done():
            return True
        # The poll's reply has told the activity. This tells it by heartbeat if updates are down.
        activity.cancel()
        await workflow.wait_condition(
            lambda: activity.done() or not readings.protects_a_call(state)
        )
        await activities.wait_at_most(activities.STOP_GRACE, activity.done)
        return activity.done()

    async def _wait_for_answers(self) -> Event:
        state = self._core.state

        def is_over() -> bool:
            return not state.waiting or self._is_closing()

        if times := [it.expires_at for it in state.checkpoint.open_questions if it.expires_at]:
            # Temporal's timers count whole milliseconds.
            left = timedelta(seconds=max(min(times) - workflow.time(), 0) + 0.001)
            await activities.wait_at_most(left, is_over, summary="pause")
        else:
            await workflow.wait_condition(is_over)
        return WaitEnded()

    async def _wait_for_a_place(self) -> Event:
        await activities.wait_at_most(
            _ASK_AGAIN, lambda: self._is_admitted or self._is_closing(), summary="queued"
        )
        return WaitEnded()

    async def _leave_the_queue(self) -> None:
        state = self._core.state
        if state.queued:
            id = names.owners_ledger_id(workflow.info().task_queue, state.owner)
            with suppress(FailureError):
                await workflow.get_external_workflow_handle(id).signal(names.LEAVE, state.id)

    async def _back_off(self) -> Event:
        pause = timedelta(seconds=self._lifecycle.backoff_seconds)
        await activities.wait_at_most(pause, self._is_closing, summary="back-off")
        return WaitEnded()

    async def _roll_over(self) -> Event:
        """Carry the state into a new segment. It returns only if a stop comes first."""
        if not self._tools.have_ended:
            # An activity cannot be carried over.
            await workflow.wait_condition(lambda: self._tools.have_ended or self._is_closing())
        await self._core.notices.have_started()
        await workflow.wait_condition(workflow.all_handlers_finished)
        self._core.take_cancellation()
        if self._is_closing():
            return WaitEnded()
        workflow_type = self._lifecycle.pipeline or workflow.info().workflow_type
        state = self._core.state
        is_outline = state.base is not None and not self._lifecycle.pipeline
        if is_outline or size_of(state.checkpoint.wire()) > sizes.INLINE:
            self._core.continue_as_new(workflow_type, checkpoint=Checkpoint(), loaded=False)
        self._core.continue_as_new(workflow_type)

    def _segment_start(self) -> SegmentStart:
        self._segment = self._segment or SegmentStart.now(self._core.state)
        return self._segment

    async def _close(self) -> None:
        _, told = await asyncio.gather(self._end_what_is_live(), self._stop_background_runs())
        await self._tools.wind_down()
        await self._leave_the_queue()
        await self._preparation.leave_conversation()
        await workflow.wait_condition(workflow.all_handlers_finished)
        self._core.take_cancellation()
        if not told:
            await self._stop_background_runs(late=True)

    async def _end_what_is_live(self) -> None:
        if kept := self._core.state.kept:
            await activities.release(kept.queue)
        await self._abandon_remote_tasks()

    async def _abandon_remote_tasks(self) -> None:
        """Cancel remote tasks and flush memory, if no live attempt has: it died, or was waiting."""
        checkpoint = self._core.state.checkpoint
        has_tasks = any(
            it.note is not None and not it.abandoned for it in checkpoint.calls.values()
        )
        if has_tasks or stores.has_unflushed_memory(checkpoint):
            activity = workflow.start_activity(
                names.ABANDON_ACTIVITY,
                result_type=RawValue,
                schedule_to_close_timeout=_ABANDON_TIMEOUT,
            )
            await activities.fold_result(activity, self._core.apply)

    async def _stop_background_runs(self, *, late: bool = False) -> bool:
        """Background runs outlive a turn, unless it is called off. True if they were told."""
        state = self._core.state
        ids = [child.id for child in state.children.values() if child.id]
        if not (ids and state.stop and self._lifecycle.called_off):
            return False
        follows_another = late or state.stop.cause in MILD_CAUSES
        if follows_another and not workflow.patched(patches.HEED_LATER_STOPS):
            return False
        stop = StopRequest(reason=f"The run that started it was stopped ({state.stop.cause}).")

        async def tell(id: str) -> None:
            with suppress(FailureError):
                await workflow.get_external_workflow_handle(id).signal(names.STOP, stop.wire())

        await asyncio.gather(*map(tell, ids))
        return True


def _given(args: Sequence[Any]) -> Any:
    """The answers or the steer. An author may follow."""
    return args[0] if len(args) in (1, 2) else None


@contextmanager
def _refusing() -> Iterator[None]:
    """An update that its validator refuses leaves no trace in history."""
    try:
        yield
    except BelayError as error:
        raise ApplicationError(str(error), type=type(error).__name__) from None
