"""Keeps an app's worker from a task queue that has another app's worker or runs.

On the embedded server, a second app on a queue that is being served is refused, and so is `dev
script.py:name` on a queue where another app has left a run open. `run` and `chat` refuse any queue
that has an open run of an agent that their app lacks.
"""

import json
import os
from collections.abc import Container, Sequence

from strands_belay.cli.runtime.queues import digest
from strands_belay.cli.runtime.session import CommandSession
from strands_belay.client import Belay
from strands_belay.contract.errors import ConflictError
from strands_belay.contract.views.models import RunSummary, Status
from strands_belay.worker import App

_NEEDS_A_WORKER: tuple[Status, ...] = ("queued", "running")
_OWN_QUEUE = "Give this app a queue of its own, with --task-queue NAME"


async def claim_queue(session: CommandSession, app: App) -> None:
    """Temporal hands a run to any worker on its queue, and one that lacks the agent holds it up."""
    if session.server is None:
        return
    queue, name = session.belay.task_queue, f"{app.file}:{app.agent}" if app.agent else app.file
    if other := await session.server.claim(queue, name):
        raise ConflictError(f"{other} is being served on the task queue {queue!r}. {_OWN_QUEUE}.")
    # Scripts give their agents the same names, so only this file tells whose an open run is.
    record = session.server.folder / f"served-{digest(queue)}.json"
    last, was_a_script = json.loads(record.read_bytes()) if record.exists() else (name, False)
    is_another = last != name and (app.agent or was_a_script)
    if is_another and (run := await _find_run(session, (*_NEEDS_A_WORKER, "waiting"))):
        raise ConflictError(
            f"{last} has left the run {run.id!r} open on the task queue {queue!r}. "
            f"{_OWN_QUEUE}, or stop that run."
        )
    draft = record.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps([name, bool(app.agent)]))
    draft.replace(record)


async def check_open_runs(session: CommandSession, app: App) -> None:
    known = {"", *(info.name for info in app.plugin.agents)}
    if run := await _find_run(session, _NEEDS_A_WORKER, except_of=known):
        raise ConflictError(
            f"The run {run.id!r} on the task queue {session.belay.task_queue!r} needs the agent "
            f"{run.agent!r}, which {app.target} lacks. {_OWN_QUEUE}, or stop that run."
        )


async def _find_run(
    session: CommandSession, statuses: Sequence[Status], except_of: Container[str] = ()
) -> RunSummary | None:
    """A run that has one of `statuses`, and whose agent is not one of `except_of`."""
    # A worker takes every owner's runs, so it looks at them as the operator.
    belay = Belay(session.belay.client, task_queue=session.belay.task_queue)
    for status in statuses:
        for row in (await belay.list_page(status=status))[0]:
            # A listing shows a stop only once a worker has seen it, so read the run too.
            if (
                row.agent not in except_of
                and (await belay.get(row.id).progress()).status in statuses
            ):
                return row
    return None
