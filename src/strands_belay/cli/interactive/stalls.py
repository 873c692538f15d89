"""Says why nothing is happening, so that a wait never looks like a hang."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState

from strands_belay.cli import output
from strands_belay.cli.runtime.lifetime import first_of
from strands_belay.cli.runtime.session import Session
from strands_belay.contract.errors import NotFoundError, UnavailableError
from strands_belay.history.source import RPC_TIMEOUT, translate_rpc_errors

T = TypeVar("T")

_FIRST_CHECK_SECONDS = 1.5
_LONGEST_PAUSE_SECONDS = 10
_UNTAKEN_SECONDS = 3


def no_worker(session: Session) -> str:
    return (
        f"No worker is taking work from the task queue {session.belay.task_queue!r} of "
        f"{session.where}. Start one with `belay worker APP`."
    )


async def lacks_a_worker(session: Session, id: str) -> bool:
    """Temporal lists a dead worker for five minutes, so a task that nobody takes counts too."""
    handle = session.belay.client.get_workflow_handle(id)
    with translate_rpc_errors(f"run with the id {id!r}"):
        description = await handle.describe(rpc_timeout=RPC_TIMEOUT)
    if description.close_time:
        return False
    pending = description.raw_description
    task = pending.pending_workflow_task
    offered = [
        activity.scheduled_time
        for activity in pending.pending_activities
        if activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        and activity.attempt == 1
    ]
    if task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED:
        offered.append(task.scheduled_time)
    stale = any(time.time() - since.ToMilliseconds() / 1000 > _UNTAKEN_SECONDS for since in offered)
    return stale or not await session.belay.workers()


async def report_stalls(
    session: Session, id: str, say: Callable[[str], None], *, has_worker: bool = False
) -> NoReturn:
    """Say each stall once, for as long as the caller waits on the run."""
    pause, said = _FIRST_CHECK_SECONDS, None
    while True:
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, _LONGEST_PAUSE_SECONDS)
        try:
            lacking = await lacks_a_worker(session, id) and not has_worker
            stall = no_worker(session) if lacking else None
        except UnavailableError:
            stall = f"There is no answer from {session.where}. Still trying."
        except NotFoundError:
            stall = None
        if stall and stall != said:
            say(stall)
        said = stall


async def reporting_stalls(session: Session, id: str, wait: Coroutine[Any, Any, T]) -> T:
    return await first_of(wait, report_stalls(session, id, output.note))
