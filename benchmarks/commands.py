"""The loop of a worker that has no server to give it work, and reads commands from a pipe."""

import asyncio
import json
import os
import sys
import traceback
from collections.abc import Awaitable, Callable

from benchmarks.work import Job, mark
from strands_belay.worker import calm_collector

Handler = Callable[..., Awaitable[object]]


async def serve(**handlers: Handler) -> None:
    """Run each command as a task. A handler that sees a job to its end returns the steps done."""

    async def obey(command: str, prompt: str, options: dict[str, object]) -> None:
        job, steps = Job(**json.loads(prompt)), None
        try:
            steps = await handlers[command](job, **options)
        except Exception:
            traceback.print_exc()
        finally:
            if steps == job.steps:
                mark("completed", job.id)
            if command in ("start", "resume"):
                mark("ended", job.id)

    calm_collector()  # As `belay worker` does.
    lines, tasks = asyncio.StreamReader(), set[asyncio.Task[None]]()
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    mark("ready", str(os.getpid()))
    async for line in lines:
        tasks.add(task := asyncio.create_task(obey(**json.loads(line))))
        task.add_done_callback(tasks.discard)
