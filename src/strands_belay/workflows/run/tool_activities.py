"""Runs the activities that a run's tools ask for. They outlast the attempt that asked."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError

from strands_belay.contract.journal.entries import Answer
from strands_belay.contract.journal.pauses import CUT_SHORT
from strands_belay.contract.journal.state import ActivityCall
from strands_belay.contract.wire import Json, decode
from strands_belay.history import outcomes
from strands_belay.workflows.core import RunCore
from strands_belay.workflows.run import activities
from strands_belay.workflows.run.lifecycle import RunLifecycle, RunPhase


class ToolActivities:
    def __init__(self, core: RunCore, lifecycle: Callable[[], RunLifecycle]) -> None:
        self._core, self._lifecycle = core, lifecycle
        self._running: dict[str, activities.Activity] = {}
        self._following: dict[str, asyncio.Task[None]] = {}

    @property
    def have_ended(self) -> bool:
        return not self._running

    def start_those_asked_for(self) -> None:
        for question in self._core.state.checkpoint.open_questions:
            if question.activity and (id := question.interrupt.id) not in self._running:
                self._running[id] = _start(id, question.activity)
                self._following[id] = asyncio.create_task(self._follow(id))

    async def wind_down(self) -> None:
        """Wait for those that may finish, and give the others a few seconds to end."""
        if self._running:
            await workflow.wait_condition(lambda: all(map(self._is_unwanted, self._running)))
            await activities.wait_at_most(activities.STOP_GRACE, lambda: self.have_ended)

    async def _follow(self, id: str) -> None:
        activity = self._running[id]
        await workflow.wait_condition(lambda: activity.done() or self._is_unwanted(id))
        activity.cancel()
        answer = await _outcome(activity)
        del self._running[id], self._following[id]
        self._core.apply(Answer(answers={id: answer}))

    def _is_unwanted(self, id: str) -> bool:
        checkpoint, lifecycle = self._core.state.checkpoint, self._lifecycle()
        if (question := checkpoint.questions.get(id)) is None:
            return True  # Its call has ended, as after a timeout.
        call = checkpoint.calls.get(question.invocation.partition("/")[0])
        if lifecycle.stop_mode == "now" or (
            lifecycle.phase is RunPhase.CLOSING and not lifecycle.stop_mode
        ):
            return not (call and call.protected)
        return False


def _start(id: str, call: ActivityCall) -> activities.Activity:
    timeouts: dict[str, Any] = {name: timedelta(seconds=it) for name, it in call.seconds.items()}
    retry: dict[str, Any] = {
        name: timedelta(seconds=it) if name.endswith("interval") and it is not None else it
        for name, it in call.retry.items()
    }
    return workflow.start_activity(
        call.name,
        args=decode(call.args),
        activity_id=id,
        task_queue=call.task_queue,
        result_type=RawValue,
        retry_policy=RetryPolicy(**retry),
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        **timeouts,
    )


async def _outcome(activity: activities.Activity) -> Json:
    try:
        raw = await activity
    except ActivityError as error:
        return outcomes.of_failure(error.cause)
    except asyncio.CancelledError:
        if not activity.cancelled():
            raise
        return CUT_SHORT
    try:
        # Some SDKs send no payload for an activity that returns nothing.
        payloads = [raw.payload] if raw else []
        return outcomes.of_result(workflow.payload_converter().from_payloads(payloads))
    except Exception:
        return outcomes.of_result(None)
