"""Says why a run is not moving, so that a wait never looks like a hang."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState

from strands_belay.cli import output
from strands_belay.cli.runtime.lifetime import first_of
from strands_belay.cli.runtime.session import CommandSession
from strands_belay.cli.runtime.workers import Shortage, a_worker_is_alive, describe_shortage
from strands_belay.contract import names
from strands_belay.contract.errors import NotFoundError, UnavailableError

T = TypeVar("T")

_FIRST_CHECK_SECONDS = 1.5
_LONGEST_PAUSE_SECONDS = 10
_UNTAKEN_SECONDS = 3


async def find_shortage(session: CommandSession, id: str) -> Shortage | None:
    """Whether the run has no worker at all, or waits for a slot on workers that are full."""
    description = await session.belay.get(id)._reader.source.description()
    if description.close_time:
        return None
    pending = description.raw_description
    task = pending.pending_workflow_task
    # Temporal lists a dead worker for five minutes, so a task that nobody takes counts too.
    scheduled = task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED
    if scheduled and _is_overdue(task.scheduled_time):
        return "absent"
    waits_for_a_slot = [
        activity.activity_options.task_queue.name
        for activity in pending.pending_activities
        if activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        and activity.attempt == 1
        and _is_overdue(activity.scheduled_time)
    ]
    if names.pinned_queue(description.id) in waits_for_a_slot:
        return "pinned"
    if not waits_for_a_slot and await session.belay.workers():
        return None
    if not await a_worker_is_alive(session):
        return "absent"
    return "full" if waits_for_a_slot else None


async def report_stalls(
    session: CommandSession, id: str, say: Callable[[str], None], *, has_worker: bool = False
) -> NoReturn:
    """Report each stall once, for as long as the caller waits on the run.

    With `has_worker`, the caller runs a worker itself, which may only be slow to start.
    """
    pause, reported = _FIRST_CHECK_SECONDS, None
    while True:
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, _LONGEST_PAUSE_SECONDS)
        stall = None
        try:
            shortage = await find_shortage(session, id)
            if shortage and not (has_worker and shortage != "full"):
                stall = describe_shortage(session, shortage)
        except UnavailableError:
            stall = f"There is no answer from {session.where}. Still trying."
        except NotFoundError:
            pass
        if stall and stall != reported:
            say(stall)
        reported = stall


async def reporting_stalls(session: CommandSession, id: str, wait: Coroutine[Any, Any, T]) -> T:
    return await first_of(wait, report_stalls(session, id, output.note))


def _is_overdue(scheduled: Timestamp) -> bool:
    return time.time() - scheduled.ToMilliseconds() / 1000 > _UNTAKEN_SECONDS
