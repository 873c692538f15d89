"""A worker for `instructions.py`. It uses only what every release of Belay has."""

import asyncio
import gc
import selectors
import sys
import time
from datetime import timedelta

from strands import Agent, tool
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.work import BenchModel, fetch
from strands_belay import BelayPlugin

SLOWER = 200
FETCH = tool(fetch)


def slow_the_clock() -> None:
    """Valgrind makes a step so slow that the journal's timers would add writes in its middle."""
    monotonic, select = time.monotonic, selectors.DefaultSelector.select
    began = monotonic()
    time.monotonic = lambda: began + (monotonic() - began) / SLOWER
    selectors.DefaultSelector.select = lambda it, timeout: select(it, timeout and timeout * SLOWER)


def plain() -> Agent:
    return Agent(model=BenchModel(), tools=[FETCH], callback_handler=None)


async def main(address: str, queue: str) -> None:
    plugin = BelayPlugin({"plain": plain}, heartbeat_timeout=timedelta(minutes=10))
    client = await Client.connect(address)
    worker = Worker(client, task_queue=queue, plugins=[plugin], debug_mode=True)
    gc.disable()
    await worker.run()


if __name__ == "__main__":
    slow_the_clock()
    asyncio.run(main(*sys.argv[1:]))
