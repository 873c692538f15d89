"""Many runs on one worker."""

import asyncio
import gc
import threading

import psutil
import pytest
from strands import tool

from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.testing import Gate, ToolUse
from tests.support import eventually, scripted, sized

pytestmark = [pytest.mark.slow, *sized([], [pytest.mark.alone])]


async def gather(jobs, at_once=20):
    room = asyncio.Semaphore(at_once)

    async def limited(job):
        async with room:
            return await job

    return await asyncio.gather(*map(limited, jobs))


async def test_a_worker_holds_many_waiting_runs_and_stops_any_one(env):
    # The small size is past the 100 activities that Temporal's worker takes by default.
    gate, count = Gate(), sized(110, 500)
    async with env.worker({"a": scripted([gate, "Done."])}) as belay:
        runs = await gather(belay.start("a", "go") for _ in range(count))
        await gate.entered(count)
        await runs[count // 2].stop()
        assert (await runs[count // 2].result()).status == "stopped"
        gate.open()
        results = await gather(run.result() for run in runs)
    assert [result.status for result in results].count("completed") == count - 1
    assert gate.calls == count


async def test_many_sync_tools_overlap(env):
    # The small size is past the 32 threads that Python's default executor has at most.
    count = sized(40, 200)
    together = threading.Barrier(count, timeout=150)

    @tool
    def meet() -> str:
        """Return only once all the calls are running."""
        return str(together.wait())

    async with env.worker({"a": scripted(ToolUse("meet"), "Done.", tools=[meet])}) as belay:
        runs = await gather(belay.start("a", "go") for _ in range(count))
        results = await gather(run.result() for run in runs)
    assert {result.text for result in results} == {"Done."} and not together.broken


async def test_nothing_leaks_in_many_runs_of_which_half_are_stopped(env, request):
    gates, count = {}, sized(60, 1000)

    @tool
    def work(key: str) -> str:
        """Work."""
        gates[key].block()
        return "worked"

    def first(messages):
        return ToolUse("work", key=messages[0]["content"][0]["text"])

    async def one(belay, number):
        gate = gates[str(number)] = Gate()
        run = await belay.start("a", str(number))
        await gate.entered()
        if number % 2:
            await run.stop()
        else:
            gate.open()
        return (await run.result()).status

    def census():
        gc.collect()
        me = psutil.Process()
        return {
            "threads": sum(thread.name == "belay" for thread in threading.enumerate()),
            "tasks": len(asyncio.all_tasks()) + len(asyncio.all_tasks(agent_loop().loop)),
            "processes": len(me.children(recursive=True)),
            "descriptors": me.num_fds(),
            "attempts": sum(type(thing) is Attempt for thing in gc.get_objects()),
        }

    # Among as many live timers as a busy worker has, asyncio keeps the cancelled ones for long.
    loop, timers = agent_loop().loop, []
    loop.call_soon_threadsafe(lambda: timers.extend(loop.call_later(60, int) for _ in range(5000)))
    request.addfinalizer(lambda: [loop.call_soon_threadsafe(timer.cancel) for timer in timers])
    factory = scripted(first, "Done.", tools=[work])
    async with env.worker({"a": factory}) as belay:
        await gather(one(belay, number) for number in range(20))
        before = census()
        endings = await gather(one(belay, number) for number in range(count))
        try:
            await eventually(lambda: all(n <= before[kind] for kind, n in census().items()))
        except TimeoutError:
            raise AssertionError(f"{before} grew to {census()}") from None
    assert endings == ["completed", "stopped"] * (count // 2)
