"""The `BelayRun` workflow: it owns the stop, the retries and the result of one agent run."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError
from temporalio.exceptions import TimeoutError as ActivityTimeout

from strands_belay.contract import names, sizes, views
from strands_belay.contract.entries import Claim, End, parse_entry
from strands_belay.contract.errors import InvalidRequestError, TooLargeError
from strands_belay.contract.protocol import OPERATOR_HOLD, AttemptInput, AttemptResult, Load
from strands_belay.contract.request import Request, StopRequest
from strands_belay.contract.state import Checkpoint, Failure
from strands_belay.contract.wire import size_of
from strands_belay.payloads import in_order
from strands_belay.workflows.run.preparation import Turns
from strands_belay.workflows.run.validators import Handlers

# Retries are the workflow's, so that each is counted. Temporal still holds a paused activity.
_ONCE = RetryPolicy(maximum_attempts=1, non_retryable_error_types=["TemporalTimeout:Heartbeat"])
_FOREVER = timedelta(days=3650)
_STOP_PATIENCE = timedelta(seconds=6)
"""Longer than a live activity takes to give up on what it cannot stop."""
_UPLOAD_PATIENCE = timedelta(minutes=5)
_MAX_BACKOFF_SECONDS = 60
_SMALL_STATE = 16 * sizes.KIB
_MAX_HISTORY_EVENTS = 10_000


@workflow.defn(name=names.RUN_WORKFLOW, sandboxed=False)
class BelayRun(Handlers, Turns):
    _full_at = 0
    """The size of history at which this segment should roll over."""

    @workflow.run
    async def run(self, *args: Any) -> Any:
        return await self._supervise(args, self._work)

    async def _work(self, request: Request | None) -> End:
        end = await self._prepare(request) or await self._attempts()
        self._closing = True
        await asyncio.gather(self._abandon_remote_work(), self._stop_children())
        await self._leave_conversation()
        await workflow.wait_condition(workflow.all_handlers_finished)
        return end

    async def _prepare(self, request: Request | None) -> End | None:
        """Get the prompt, a turn in the conversation, and the work to carry on from."""
        state = self._state
        if request is None:
            load = Load(segment=workflow.info().continued_run_id)
        else:
            if request.upload and not await self._receive_prompt():
                return _failed(InvalidRequestError("The prompt did not arrive. Start a new run."))
            if request.conversation and (end := await self._take_turn(request)):
                return end
            load = Load(
                resume=request.resume,
                conversation=request.conversation,
                has_prompt=state.checkpoint.prompt is not None,
            )
        if state.loaded:
            return None
        # A stop waits for this, so that a stopped run holds its whole conversation.
        outcome = await self._fold_result(
            workflow.start_activity(
                names.LOAD_ACTIVITY,
                load.wire(),
                start_to_close_timeout=timedelta(minutes=10),
            )
        )
        return End(status="failed", failure=outcome.failure) if outcome.failure else None

    async def _receive_prompt(self) -> bool:
        state = self._state
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(state.checkpoint.prompt or state.stop), timeout=_UPLOAD_PATIENCE
            )
        return state.checkpoint.prompt is not None

    async def _attempts(self) -> End:
        state, failure, full = self._state, None, False
        size = workflow.info().get_current_history_size()
        self._full_at = min(size + max(size, 8 * sizes.MIB), 28 * sizes.MIB)
        while True:
            await workflow.wait_condition(lambda: not state.waiting or state.stop is not None)
            if state.stop or (state.checkpoint.answer and not views.owes_a_reply(state)):
                return End(status="completed")
            if full or workflow.info().get_current_history_length() > _MAX_HISTORY_EVENTS:
                await self._continue_as(workflow.info().workflow_type)
                continue
            outcome = await self._attempt(failure)
            failure, full = outcome.failure, outcome.kind == "rollover"
            if outcome.workflow:
                if size_of(state.wire()) > sizes.INLINE:
                    return _failed(TooLargeError("A pipeline's prompt is limited to 256 KiB."))
                await self._continue_as(outcome.workflow)
            if failure and (end := await self._before_retry(failure)):
                return end

    async def _attempt(self, after: Failure | None) -> AttemptResult:
        state = self._state
        claim = Claim(claim=state.claim + 1, after=after)
        self._apply(claim)
        snapshot = state.wire()
        order = AttemptInput(
            agent=state.agent,
            claim=claim,
            state=snapshot if size_of(snapshot) <= _SMALL_STATE else None,
            writes=self._writes,
            room=self._full_at - workflow.info().get_current_history_size(),
        )
        del snapshot
        self._claimed, self._heard = True, None
        activity = workflow.start_activity(
            names.AGENT_ACTIVITY,
            in_order(order.wire()),
            start_to_close_timeout=_FOREVER,
            # The plugin's interceptor sets the heartbeat timeout, which is the worker's to choose.
            retry_policy=_ONCE,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=state.agent,
        )
        try:
            if await self._wait_for_activity(activity):
                return await self._fold_result(activity)
            return AttemptResult(kind="stopped")
        finally:
            self._claimed = False

    async def _wait_for_activity(self, activity: workflow.ActivityHandle[Any]) -> bool:
        """Wait for the activity to end. False if it was told to stop and stayed silent."""
        state = self._state
        await workflow.wait_condition(lambda: activity.done() or state.stop is not None)
        if self._heard is not None or state.seq:
            await workflow.wait_condition(lambda: activity.done() or state.stop_mode == "now")
        if activity.done():
            return True
        # The open update has told it already. This reaches it by heartbeat if that path is down.
        activity.cancel()
        await workflow.wait_condition(lambda: activity.done() or not views.protects_a_call(state))
        if not activity.done():
            with suppress(TimeoutError):
                await workflow.wait_condition(activity.done, timeout=_STOP_PATIENCE)
        return activity.done()

    async def _fold_result(self, activity: workflow.ActivityHandle[Any]) -> AttemptResult:
        try:
            outcome = AttemptResult.model_validate(await activity)
        except ActivityError as error:
            if isinstance(error.cause, ActivityTimeout):
                lost = Failure(type="WorkerLost", message="The worker was lost.", retryable=True)
                return AttemptResult(kind="error", failure=lost)
            kind = error.cause.type if isinstance(error.cause, ApplicationError) else None
            if kind == OPERATOR_HOLD:
                return AttemptResult(kind="handover", cause="operator")
            retryable = not self._state.stop and workflow.patched("count-activity-failures")
            failure = Failure(
                type=kind or "ActivityFailed", message=str(error.cause), retryable=retryable
            )
            return AttemptResult(kind="error", failure=failure)
        for entry in outcome.entries:
            self._apply(parse_entry(entry))
        return outcome

    async def _before_retry(self, failure: Failure) -> End | None:
        state = self._state
        if state.stop or not failure.retryable:
            return End(status="failed", failure=failure)
        if state.attempts_without_progress + 1 >= state.max_attempts:
            message = f"Gave up after {state.max_attempts} attempts with no progress. "
            failure = failure.model_copy(update={"message": message + failure.message})
            return End(status="failed", failure=failure)
        if failure.type == "WorkerLost":
            workflow.metric_meter().create_counter("belay_recoveries", "Lost workers").add(1)
            return None
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: state.stop is not None,
                timeout=min(2**state.attempts_without_progress, _MAX_BACKOFF_SECONDS),
                timeout_summary="back-off",
            )
        return None

    async def _continue_as(self, workflow_type: str) -> None:
        """Carry the state into a new segment. Returns only if a stop comes first."""
        state = self._state
        await workflow.wait_condition(workflow.all_handlers_finished)
        self._take_cancel()
        if state.stop:
            return
        if size_of(state.checkpoint.wire()) > sizes.INLINE:
            self._next_segment(workflow_type, checkpoint=Checkpoint(), loaded=False)
        self._next_segment(workflow_type)

    async def _abandon_remote_work(self) -> None:
        """Cancel remote tasks that no live attempt has: its worker died, or the run was waiting."""
        calls = self._state.checkpoint.calls.values()
        if any(call.note is not None and not call.abandoned for call in calls):
            await self._fold_result(
                workflow.start_activity(
                    names.ABANDON_ACTIVITY,
                    schedule_to_close_timeout=timedelta(seconds=20),
                )
            )

    async def _stop_children(self) -> None:
        state = self._state
        # Background runs are meant to outlive a turn, unless someone calls the whole thing off.
        if state.stop is None or state.stop.cause in ("superseded", "budget"):
            return
        stop = StopRequest(reason=f"The run that started it was stopped ({state.stop.cause}).")

        async def tell(id: str) -> None:
            with suppress(FailureError):
                await workflow.get_external_workflow_handle(id).signal(names.STOP, stop.wire())

        await asyncio.gather(*(tell(child.id) for child in state.children.values() if child.id))


def _failed(error: Exception) -> End:
    return End(status="failed", failure=Failure(type=type(error).__name__, message=str(error)))
