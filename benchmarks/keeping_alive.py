"""python -m benchmarks.keeping_alive [RUNS]: what kept runs cost, and what a lost worker adds."""

import asyncio
import gc
import os
import statistics
import sys
import time

import psutil
from strands import Agent, tool
from strands.types.tools import ToolContext

from strands_belay import Belay, BelayPlugin, Run
from strands_belay.testing import Environment, ScriptedModel, ToolUse

built: list[float] = []


@tool(context=True)
def ask(tool_context: ToolContext) -> str:
    """Ask a person."""
    return str(tool_context.interrupt("go-on", reason="Sure?"))


def build() -> Agent:
    built.append(time.time())
    return Agent(model=ScriptedModel(ToolUse("ask"), "Done."), tools=[ask])


async def waiting(belay: Belay, count: int) -> list[Run]:
    async def one() -> Run:
        run = await belay.start("a", "Go.")
        await anext(event async for event in run.events() if event.type == "waiting")
        return run

    runs: list[Run] = []
    while len(runs) < count:
        runs += await asyncio.gather(*(one() for _ in range(10)))
    return runs


def memory() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss


async def seconds_to_end(run: Run, *, stop: bool) -> float:
    began = time.time()
    await (run.stop() if stop else run.respond({"q1": "yes"}))
    await run.result()
    return time.time() - began


async def main(count: int) -> None:
    plugin = BelayPlugin({"a": build}, max_kept_alive=count + 10)
    async with Environment() as env:
        async with env.worker(plugin, task_queue="q", max_cached_workflows=20) as belay:
            await waiting(belay, 10)
            before = memory()
            runs = await waiting(belay, count)
            each = (memory() - before) / count / 1e3
            print(f"Memory for each of {count:,} kept runs: {each:.0f} kB")

            async def events_and_activities() -> tuple[int, int]:
                found = [await env.client.get_workflow_handle(it.id).describe() for it in runs]
                activities = sum(len(it.raw_description.pending_activities) for it in found)
                return sum(it.history_length for it in found), activities

            events, _ = await events_and_activities()
            await asyncio.sleep(15)
            later, activities = await events_and_activities()
            print(f"Their activities: {activities}. Events that they add in 15 s: {later - events}")
            builds = len(built)
            samples = [await seconds_to_end(runs.pop(), stop=False) for _ in range(10)]
            assert len(built) == builds
            print(f"From an answer to the result: {statistics.median(samples) * 1e3:.0f} ms")
        async with env.worker(BelayPlugin({"a": build}), task_queue="q"):
            for what, stop in [("an answer", False), ("a stop", True)]:
                samples = [await seconds_to_end(runs.pop(), stop=stop) for _ in range(5)]
                median = statistics.median(samples)
                print(f"With its worker gone, {what}: {median:.2f} s, at most {max(samples):.2f}")


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1000))
