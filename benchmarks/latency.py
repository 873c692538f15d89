"""A step's cost when the server is a network away from the worker."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio.client import Client

from benchmarks.contenders import Contender, Ours, Peer
from benchmarks.measures import Arena, Row, Rows, in_turns, timed
from benchmarks.work import Job

_ROUND_TRIP_SECONDS = 0.005


@asynccontextmanager
async def _proxy(target: str) -> AsyncIterator[str]:
    """The proxy has a process of its own, so that the client's work never holds up its bytes."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "benchmarks.proxy", target, str(_ROUND_TRIP_SECONDS)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        assert process.stdout
        address = (await process.stdout.readline()).decode().strip()
        assert address, "The proxy did not start."
        yield address
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def _added_milliseconds(direct: str, proxy: str) -> list[float]:
    """How much longer the server's health check takes through the proxy."""
    near, far = [(await Client.connect(address)).service_client for address in (direct, proxy)]
    return [
        (await timed(far.check_health()) - await timed(near.check_health())) * 1000
        for _ in range(200)
    ]


async def _step(it: Contender) -> float:
    return await timed(it.run(Job(steps=100))) * 10


async def latency(arena: Arena) -> Rows:
    address = arena.ours.address
    async with (
        _proxy(address) as proxy,
        Ours(address, proxy=proxy) as ours,
        Peer(address, proxy=proxy) as peer,
    ):
        added = await _added_milliseconds(address, proxy)
        yield Row("The round trip that the proxy adds", "ms", {"Belay": added})
        near: dict[str, list[float]] = {}
        far: dict[str, list[float]] = {}
        # Both rows are taken in each round, so that a change in the machine's speed affects both.
        for _ in range(arena.rounds):
            for samples, belay, plugin in ((near, arena.ours, arena.peer), (far, ours, peer)):
                turns = await in_turns([belay, belay.read_only(), plugin], _step, 1)
                for name, times in turns.items():
                    samples.setdefault(name, []).extend(times)
    yield Row("A step, in 100, with no proxy", "ms", near)
    yield Row(f"The same, with the server {_ROUND_TRIP_SECONDS * 1000:g} ms away", "ms", far)


MEASURES = {"latency": latency}
