"""Tells workers that are full from workers that are gone. Neither polls for activities."""

import uuid
from datetime import timedelta
from typing import Literal

from strands_belay.cli.runtime.queues import is_a_scripts
from strands_belay.cli.runtime.session import CommandSession
from strands_belay.contract import names
from strands_belay.history.source import RPC_TIMEOUT, Source, describe_queue, translate_rpc_errors

Shortage = Literal["absent", "full", "pinned"]

_PROBE_TIMEOUT = timedelta(seconds=3)


def describe_shortage(session: CommandSession, shortage: Shortage) -> str:
    queue = f"the task queue {session.belay.task_queue!r} of {session.where}"
    if shortage == "pinned":
        return (
            "This run was begun with --worker, and no other worker takes it. To carry it on, give "
            "its id to `belay resume`, with --worker APP."
        )
    if shortage == "absent" and is_a_scripts(session.belay.task_queue):
        return (
            "This run is a script's, and no command is running that script. To carry it on, give "
            "its `belay exec` or `belay run` command again, with the same --id."
        )
    if shortage == "absent":
        return f"No worker is taking work from {queue}. Start one with `belay worker APP`."
    return (
        f"Every worker on {queue} is full, so new work waits for an activity slot. "
        "Add a worker. If they have time to spare, raise max_concurrent_activities in the app's "
        "worker_options."
    )


async def explain_silence(session: CommandSession) -> str:
    """Why no worker answered when it was asked for its agents, which takes an activity slot."""
    return describe_shortage(session, "full" if await a_worker_is_alive(session) else "absent")


async def a_worker_is_alive(session: CommandSession) -> bool:
    """Whether any worker runs the first task of a new workflow. A full worker still does."""
    client, queue = session.belay.client, session.belay.task_queue
    described = await describe_queue(client, queue, "workflow", retry=True, timeout=RPC_TIMEOUT)
    if not described.pollers:
        return False
    with translate_rpc_errors("task queue"):
        probe = await client.start_workflow(
            names.CATALOG_WORKFLOW,
            id=f"belay-catalog:{uuid.uuid4().hex}",
            task_queue=queue,
            execution_timeout=_PROBE_TIMEOUT,
            rpc_timeout=RPC_TIMEOUT,
        )
        async for event in Source(client, probe.id, "probe").events(follow=True, probe=True):
            if event.HasField("workflow_task_completed_event_attributes"):
                return True
    return False
