"""The task queues of scripts.

Temporal hands a run to any worker on its queue, and most scripts call their agent `agent`. So a
command that brings a worker for a script uses a queue of its own, which is named after the user's.
"""

import hashlib
import json

from strands_belay.client import Belay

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
    found = await belay.get(run)._reader.source.describe()
    if found and found.task_queue.startswith(f"{belay.task_queue}{_MARK}"):
        return Belay(belay.client, task_queue=found.task_queue, owner=belay.owner)
    return belay
