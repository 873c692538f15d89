"""Starts a run's activities, and folds what they return."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, CancelledError, TimeoutType

from strands_belay.contract import names
from strands_belay.contract.journal.entries import Entry
from strands_belay.contract.journal.state import WORKER_LOST
from strands_belay.contract.protocol import OPERATOR_HOLD, AttemptResult, read_result
from strands_belay.contract.wire import Wire
from strands_belay.history.payloads import in_order
from strands_belay.workflows import patches
from strands_belay.workflows.activity_errors import describe

Activity = workflow.ActivityHandle[RawValue]

STOP_GRACE = timedelta(seconds=6)
"""Longer than a live activity takes to give up on what it cannot stop."""

_OWN_QUEUE_TIMEOUT = timedelta(milliseconds=800)
"""This is what a dead worker adds to an answer or a stop. Temporal's timers add a little more."""

# The workflow does the retrying, so that each retry is counted and shown. Temporal still holds an
# activity that an operator has paused, and runs it again afterwards, unless its worker was lost.
ONCE = RetryPolicy(maximum_attempts=1, non_retryable_error_types=["TemporalTimeout:Heartbeat"])


def start(
    name: str,
    input: Wire,
    timeout: timedelta,
    summary: str | None = None,
    *,
    retry_policy: RetryPolicy | None = ONCE,
    own_queue: str = "",
    pinned_to: str = "",
) -> Activity:
    """With `own_queue`, only one worker can take the activity, and only for a moment.

    With `pinned_to`, only one can, and the activity waits for it.
    """
    own_queue = "" if pinned_to else own_queue
    # The plugin's interceptor sets the heartbeat timeout, which is the worker's to choose.
    return workflow.start_activity(
        name,
        in_order(input.wire()),
        result_type=RawValue,
        task_queue=pinned_to or own_queue or None,
        schedule_to_start_timeout=_OWN_QUEUE_TIMEOUT if own_queue else None,
        start_to_close_timeout=timeout,
        retry_policy=retry_policy,
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        summary=summary,
    )


async def value_of(activity: Activity) -> Any:
    """What the activity returned, or None if that cannot be converted.

    If Temporal did the converting, such a result would fail the workflow task again and again.
    """
    raw = await activity
    try:
        return workflow.payload_converter().from_payload(raw.payload)
    except Exception:
        return None


async def fold_result(activity: Activity, apply: Callable[[Entry], None]) -> AttemptResult:
    """Wait for an activity that writes to the journal, and apply the entries in its result."""
    try:
        result, entries = read_result(await value_of(activity))
    except ActivityError as error:
        if isinstance(error.cause, CancelledError):
            return AttemptResult(kind="stopped")
        if getattr(error.cause, "type", None) is TimeoutType.SCHEDULE_TO_START:
            return AttemptResult(kind="handover", cause="away")
        failure = describe(error)
        if failure.type == OPERATOR_HOLD:
            return AttemptResult(kind="handover", cause="operator")
        if failure.type != WORKER_LOST and not workflow.patched(patches.COUNT_ACTIVITY_FAILURES):
            failure = failure.model_copy(update={"retryable": False})
        return AttemptResult(kind="error", failure=failure)
    for entry in entries:
        apply(entry)
    return result


async def release(queue: str) -> None:
    """Have a worker close the attempt that it keeps alive. One that has gone has none to close."""
    with suppress(ActivityError):
        await workflow.start_activity(
            names.RELEASE_ACTIVITY,
            task_queue=queue,
            schedule_to_start_timeout=_OWN_QUEUE_TIMEOUT,
            start_to_close_timeout=STOP_GRACE,
            retry_policy=ONCE,
        )


async def wait_at_most(
    timeout: timedelta, condition: Callable[[], bool], summary: str | None = None
) -> None:
    """Wait for `condition` or the timeout. It sets no timer if the condition holds already."""
    if not condition():
        with suppress(TimeoutError):
            await workflow.wait_condition(condition, timeout=timeout, timeout_summary=summary)
