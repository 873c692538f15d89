"""The task queues of scripts.

Temporal hands a run to any worker on its queue, and most scripts call their agent `agent`. So a
command that brings a worker for a script uses a queue of its own, which is named after the user's.
"""

import hashlib
import json
from contextlib import suppress

from strands_belay.client import Belay
from strands_belay.contract.errors import NotFoundError
from strands_belay.history.source import RPC_TIMEOUT, translate_rpc_errors

_MARK = "@script-"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def script_queue(queue: str, *identity: str | None) -> str:
    """`queue` may be a script's already, since the commands that Belay suggests name it."""
    return f"{queue.partition(_MARK)[0]}{_MARK}{digest(identity)[:12]}"


def is_a_scripts(queue: str) -> bool:
    return _MARK in queue


async def on_the_queue_of(belay: Belay, run: str) -> Belay:
    """A client for the script's queue, if the run is on one that is named after `belay`'s."""
    with suppress(NotFoundError), translate_rpc_errors("run"):
        handle = belay.client.get_workflow_handle(belay.get(run).workflow_id)
        queue = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).task_queue
        if queue.startswith(f"{belay.task_queue}{_MARK}"):
            return Belay(belay.client, task_queue=queue, owner=belay.owner)
    return belay
