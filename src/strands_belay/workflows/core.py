"""What every run has, agent or pipeline: its state, the stop, the deadline and one ending."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, FailureError

from strands_belay.contract import budget, names, sizes
from strands_belay.contract.journal import fold, signals
from strands_belay.contract.journal.entries import Answer, End, Entry, TakeStop
from strands_belay.contract.journal.state import FORMAT, Question, State
from strands_belay.contract.protocol import (
    CARRIED,
    LARGE_TASK_TIMEOUT_SECONDS,
    LONG_RUN_STEPS,
    NO_INPUT,
    TASK_TIMEOUT_SECONDS,
    Memo,
    ShareRequest,
    open_state,
)
from strands_belay.contract.requests.request import Request, StopMode, StopRequest
from strands_belay.contract.views import readings
from strands_belay.contract.views.models import Cause, RunResult
from strands_belay.contract.wire import size_of
from strands_belay.history.payloads import in_order
from strands_belay.workflows.notices import Notices

STOP_DESCRIPTION = "Stop the run and keep its work."
PROGRESS_DESCRIPTION = "Status, steps, running tools and text."


class RunCore:
    """A workflow holds one, and gives it its `stop` signal, `progress` query and run method.

    `on_stop` hears of every stop, whether a signal, a cancellation, the deadline or the budget.
    """

    def __init__(self, on_stop: Callable[[Cause, StopMode], None] | None = None) -> None:
        self.state = State(id=workflow.info().workflow_id, format=FORMAT)
        self._on_stop = on_stop or (lambda cause, mode: None)
        self._deferred: list[Callable[[], None]] | None = []
        """What waits for the input to be read. None from then on."""
        self._memo: object = None
        self._segment_has_ended = False
        self.notices = Notices()

    async def run(
        self, args: Sequence[Any], work: Callable[[Request | None], Awaitable[End]]
    ) -> RawValue:
        """Read the input, do `work` under the deadline, and end the workflow as it says."""
        info = workflow.info()
        self.state, request = open_state(
            info.workflow_id, info.workflow_type, args, info.workflow_start_time.timestamp()
        )
        deferred, self._deferred = self._deferred or [], None
        self._memo = workflow.memo_value(names.MEMO, None)
        if self.state.failure and not self.state.segment:
            return self._conclude(End(status="failed", failure=self.state.failure))
        for action in deferred:
            action()
        self.take_cancellation()
        self.publish()
        self.notices.start_those_due(self.state)
        deadline = asyncio.create_task(self._stop_at_deadline())
        sharing = asyncio.create_task(self._ask_for_shares())
        # The work is a task of its own, so that Temporal's cancellation reaches it as a stop.
        working = asyncio.ensure_future(self._with_notices(work(request)))
        while not working.done():
            try:
                await workflow.wait_condition(working.done)
            except asyncio.CancelledError:
                if not self.take_cancellation():
                    raise
        self._segment_has_ended = True
        deadline.cancel()
        sharing.cancel()
        return self._conclude(working.result())

    async def _with_notices(self, work: Awaitable[End]) -> End:
        end = await work
        await self.notices.have_started()
        return end

    def stop(self, signal_args: Sequence[Any]) -> None:
        self.apply(TakeStop(**StopRequest.from_signal(signal_args).model_dump()))

    def deliver(self, signal_args: Sequence[Any]) -> None:
        if entry := signals.read_delivery(signal_args):
            self.apply(entry)

    def take_chunk(self, signal_args: Sequence[Any]) -> None:
        def apply() -> None:
            if entry := signals.read_part(self.state, signal_args):
                self.apply(entry)

        self.when_open(apply)

    def take_cancellation(self) -> bool:
        """Record Temporal's own cancellation as a stop. False if there has been none."""
        reason = workflow.cancellation_reason()
        if reason is not None:
            self.apply(TakeStop(cause="cancel", reason=reason or None))
        return reason is not None

    def progress(self) -> RawValue:
        return in_order(readings.progress(self.state).wire())

    def apply(self, entry: Entry) -> None:
        self.when_open(partial(self._apply, entry))

    def when_open(self, action: Callable[[], None]) -> None:
        """Temporal delivers the signals of the first task before it starts the run method."""
        if self._deferred is None:
            action()
        else:
            self._deferred.append(action)

    def publish(self) -> None:
        """Show the state in Temporal's UI, and in the memo that listings read."""
        state = self.state
        workflow.set_current_details(readings.details(state))
        cause = state.stop.cause if state.stop else None
        memo = Memo(
            agent=state.agent,
            status=state.status,
            conversation=state.conversation,
            cause=cause,
            owner=state.owner,
            # Format 1 replays only because these two never change there unless the status does.
            paused=state.status == "waiting" and not readings.shown_questions(state),
            unknown_calls=len(state.unknown) if state.ending else 0,
            cost=state.usage.cost if state.ending else None,
            labels=state.labels,
            version=state.version,
        ).wire()
        if memo != self._memo:
            self._memo = memo
            workflow.upsert_memo({names.MEMO: memo})

    def continue_as_new(self, workflow_type: str, **changes: Any) -> NoReturn:
        """Start the next segment from this state, with `changes` to its fields."""
        changes |= {"segment": self.state.segment + 1, "format": FORMAT}
        carried = self.state.model_copy(update=changes)
        seconds = TASK_TIMEOUT_SECONDS if carried.loaded else LARGE_TASK_TIMEOUT_SECONDS
        workflow.continue_as_new(
            args=[in_order({CARRIED: carried.wire()})],
            workflow=workflow_type,
            task_timeout=timedelta(seconds=seconds),
            memo=dict(workflow.memo()),
        )

    def _apply(self, entry: Entry) -> None:
        state, earlier_stop = self.state, self.state.stop
        state.updated_at = workflow.time()
        fold.apply(state, entry)
        self.publish()
        self.notices.start_those_due(state)
        if isinstance(entry, TakeStop):
            self._on_stop(entry.cause, entry.mode)
        elif state.stop and state.stop is not earlier_stop and not state.ending:
            # The activity stops a run at its budget with an entry inside a batch.
            self._on_stop(state.stop.cause, state.stop_mode or "now")

    async def _stop_at_deadline(self) -> None:
        if self.state.deadline is None:
            return
        if (left := self.state.deadline - workflow.time()) > 0:
            await workflow.sleep(left, summary="deadline")
        self.apply(TakeStop(cause="deadline"))

    async def _ask_for_shares(self) -> None:
        """Pass each request for more budget on to the pipeline, which answers by signal."""
        parent, sent = workflow.info().parent, None

        def unsent() -> Question | None:
            it = self.state.checkpoint.question(budget.SHARE)
            return it if it and it.answer is None and it is not sent and self.state.loaded else None

        while self.state.share is not None or any(it.asks for it in self.state.budgets):
            await workflow.wait_condition(lambda: unsent() is not None)
            if (asked := unsent()) is None:
                continue
            sent, id = asked, asked.interrupt.id
            request = ShareRequest(run=self.state.id, question=id, **asked.interrupt.reason)
            try:
                if parent is None:
                    raise FailureError("It has no pipeline.")
                await workflow.get_external_workflow_handle(parent.workflow_id).signal(
                    names.SHARE, request.wire()
                )
            except FailureError:
                if self._segment_has_ended:
                    # The signal was cancelled with this task, and the next segment asks again.
                    # Temporal would refuse the whole workflow task for a command after its last.
                    return
                self.apply(Answer(answers={id: budget.STOP}))

    def _conclude(self, end: End) -> RawValue:
        if stop := self.state.stop:
            # Whoever was told that a stop was taken sees a stopped run, however late it came.
            end = End(
                status="timed_out" if stop.cause == "deadline" else "stopped",
                cause=stop.cause,
                failure=end.failure if end.status == "stopped" else None,
            )
        self.apply(end)
        self._count(end)
        if end.cause == "cancel":
            raise asyncio.CancelledError
        is_long = self.state.steps > LONG_RUN_STEPS
        marks = {NO_INPUT: True} if is_long and not readings.has_had_input(self.state) else {}
        result = in_order(self._result().wire() | marks)
        if end.status == "failed" and (failure := end.failure):
            # A codec covers a failure's details and not its message. The stack is in the details.
            message = f"{failure.type}; see the details" if failure.private else failure.message
            raise ApplicationError(message, result, type=failure.type, non_retryable=True)
        return result

    def _result(self) -> RunResult:
        """The result, marked as clipped if a reader has to fold the journal for the whole of it."""
        state, result = self.state, readings.result(self.state)
        if workflow.info().workflow_type != names.RUN_WORKFLOW:
            return result
        in_previous_segment = state.segment and not state.loaded
        if in_previous_segment or size_of([result.text, result.output]) > sizes.INLINE:
            clip = {"text": result.text[: sizes.NOTE], "output": None, "clipped": True}
            return result.model_copy(update=clip)
        return result

    def _count(self, end: End) -> None:
        meter = workflow.metric_meter()
        labels = {"status": end.status, "cause": end.cause or ""}
        meter.create_counter("belay_runs", "Runs that ended").add(1, labels)
        if self.state.unknown:
            unknown = meter.create_counter("belay_unknown_calls", "Tool calls of unknown outcome")
            unknown.add(len(self.state.unknown))
