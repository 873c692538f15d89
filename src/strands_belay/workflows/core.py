"""What every run has, agent or pipeline: state, `stop`, `progress`, a deadline and one ending."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from strands_belay.contract import fold, names, sizes, views
from strands_belay.contract.entries import End, Entry, TakeStop
from strands_belay.contract.protocol import (
    CARRIED,
    LARGE_TASK_TIMEOUT_SECONDS,
    TASK_TIMEOUT_SECONDS,
    Memo,
    open_state,
)
from strands_belay.contract.request import Request, StopRequest
from strands_belay.contract.state import FORMAT, State
from strands_belay.contract.wire import size_of
from strands_belay.payloads import in_order


class RunCore:
    # No __init__, so that a user's pipeline need not remember to call it.
    _opened = False
    _listed: object = None

    @cached_property
    def _state(self) -> State:
        return State(id=workflow.info().workflow_id, format=FORMAT)

    @cached_property
    def _early(self) -> list[Entry]:
        """Temporal delivers the signals of the first task before it starts the run method."""
        return []

    @workflow.signal(name=names.STOP, description="Stop the run and keep its work.")
    def _on_stop(self, *args: Any) -> None:
        self._apply(TakeStop(**StopRequest.from_signal(args).model_dump()))

    @workflow.query(name=names.PROGRESS, description="Status, steps, running tools and text.")
    def _on_progress(self, *args: Any) -> Any:
        return in_order(views.progress(self._state).wire())

    def _apply(self, entry: Entry) -> None:
        if not self._opened:
            self._early.append(entry)
            return
        self._state.updated_at = workflow.time()
        fold.apply(self._state, entry)
        self._publish()

    def _publish(self) -> None:
        state = self._state
        workflow.set_current_details(views.details(state))
        cause = state.stop.cause if state.stop else None
        memo = Memo(
            agent=state.agent, status=state.status, conversation=state.conversation, cause=cause
        ).wire()
        if memo != self._listed:
            self._listed = memo
            workflow.upsert_memo({names.MEMO: memo})

    async def _supervise(
        self, args: Sequence[Any], work: Callable[[Request | None], Awaitable[End]]
    ) -> Any:
        info = workflow.info()
        self._state, request = open_state(
            info.workflow_id, info.workflow_type, args, info.workflow_start_time.timestamp()
        )
        state, self._opened = self._state, True
        self._listed = workflow.memo_value(names.MEMO, None)
        if state.failure and not state.segment:
            return self._conclude(End(status="failed", failure=state.failure))
        for entry in self._early:
            self._apply(entry)
        self._take_cancel()
        self._publish()
        deadline = asyncio.create_task(self._keep_deadline())
        working = asyncio.ensure_future(work(request))
        while not working.done():
            try:
                await workflow.wait_condition(working.done)
            except asyncio.CancelledError:
                if not self._take_cancel():
                    raise
        deadline.cancel()
        return self._conclude(working.result())

    def _next_segment(self, workflow_type: str, **changes: Any) -> NoReturn:
        carried = self._state.model_copy(update={"segment": self._state.segment + 1, **changes})
        seconds = TASK_TIMEOUT_SECONDS if carried.loaded else LARGE_TASK_TIMEOUT_SECONDS
        workflow.continue_as_new(
            args=[in_order({CARRIED: carried.wire()})],
            workflow=workflow_type,
            task_timeout=timedelta(seconds=seconds),
            memo=dict(workflow.memo()),
        )

    def _take_cancel(self) -> bool:
        reason = workflow.cancellation_reason()
        if reason is not None:
            self._apply(TakeStop(cause="cancel", reason=reason or None))
        return reason is not None

    async def _keep_deadline(self) -> None:
        if self._state.deadline is None:
            return
        if (left := self._state.deadline - workflow.time()) > 0:
            await workflow.sleep(left, summary="deadline")
        self._apply(TakeStop(cause="deadline"))

    def _conclude(self, end: End) -> Any:
        """Whoever was told that a stop was taken sees a stopped run, however late it came."""
        state = self._state
        if stop := state.stop:
            end = End(
                status="timed_out" if stop.cause == "deadline" else "stopped", cause=stop.cause
            )
        self._apply(end)
        self._count(end)
        if end.cause == "cancel":
            raise asyncio.CancelledError
        result = views.result(state)
        journaled = workflow.info().workflow_type == names.RUN_WORKFLOW
        if journaled and size_of([result.text, result.output]) > sizes.INLINE:
            clip = {"text": result.text[: sizes.NOTE], "output": None, "clipped": True}
            result = result.model_copy(update=clip)
        if failure := end.failure:
            # Codecs cover a failure's details and not its message.
            message = f"{failure.type}; see the details" if failure.private else failure.message
            raise ApplicationError(
                message, in_order(result.wire()), type=failure.type, non_retryable=True
            )
        return in_order(result.wire())

    def _count(self, end: End) -> None:
        state = self._state
        meter = workflow.metric_meter()
        labels = {"status": end.status, "cause": end.cause or ""}
        meter.create_counter("belay_runs", "Runs that ended").add(1, labels)
        if state.unknown:
            unknown = meter.create_counter("belay_unknown_calls", "Tool calls of unknown outcome")
            unknown.add(len(state.unknown))
