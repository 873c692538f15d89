"""How soon a stop ends a tool's processes. The worker is this module, run by `belay worker`."""

import asyncio
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
from strands import Agent, tool

from benchmarks.measures import Arena, Row, Rows
from strands_belay import Belay, BelayPlugin, RunContext
from strands_belay.testing import ScriptedModel, ToolUse

_TREE = """
for branch in 1 2 3; do
  sh -c 'for leaf in 1 2; do sleep 600 & echo $! >> pids; done; echo $$ >> pids; wait' &
done
echo $$ >> pids; wait
"""
_SIZE = 10


@tool
def build(folder: str, first: str) -> str:
    """Wait for a tree of processes."""
    return str(subprocess.run(f"{first}\n{_TREE}", shell=True, cwd=folder).returncode)


def builder(run: RunContext) -> Agent:
    return Agent(model=ScriptedModel(ToolUse("build", **run.context)), tools=[build])


plugin = BelayPlugin({"builder": builder})


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def _stop_a_tree(belay: Belay, first: str) -> tuple[float, float]:
    """Milliseconds from calling `stop` until the last process has gone, and until the result."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "pids")).touch()
        run = await belay.start("builder", "go", context={"folder": folder, "first": first})
        while len(pids := file.read_text().split()) < _SIZE:
            await asyncio.sleep(0.02)
        tree, began = [psutil.Process(int(pid)) for pid in pids], time.perf_counter()
        await run.stop()
        while any(map(_is_alive, tree)):
            await asyncio.sleep(0.002)
        gone = time.perf_counter()
        result = await run.result()
        assert result.stop and not result.stop.still_running, result
        return (gone - began) * 1000, (time.perf_counter() - began) * 1000


async def processes(arena: Arena) -> Rows:
    belay = Belay(arena.ours.client, task_queue=uuid.uuid4().hex)
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "strands_belay", "worker", __name__, "--log-level", "error"),
        *("--address", arena.ours.address, "--task-queue", belay.task_queue),
    )
    try:
        for kind, first, times in [("", ":", 5), (" that ignore SIGTERM", "trap '' TERM", 1)]:
            samples = [await _stop_a_tree(belay, first) for _ in range(arena.rounds * times)]
            gone, result = map(list, zip(*samples, strict=True))
            yield Row(f"Stop to the end of {_SIZE} processes{kind}", "ms", {"Belay": gone})
            yield Row("The same, to the run's result", "ms", {"Belay": result})
    finally:
        worker.kill()
        await worker.wait()


MEASURES = {processes.__name__: processes}
