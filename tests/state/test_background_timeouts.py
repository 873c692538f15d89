"""Strands' timeout for a background task goes on through a move."""

import asyncio
import time
from datetime import timedelta

from strands import tool

from strands_belay import AgentSpec, BelayPlugin, ToolPolicy
from strands_belay.engine.internals import background_tasks
from tests.endings import result_of
from tests.steps.test_background_tasks import delivered, starting
from tests.support import eventually, unique


async def test_the_next_worker_gives_a_task_only_what_is_left_of_its_timeout(env, monkeypatch):
    began, queue = [], unique()

    @tool
    async def work() -> str:
        """Work."""
        began.append(time.monotonic())
        return await asyncio.Future()

    def plugin(factory):
        spec = AgentSpec(factory, tools={"work": ToolPolicy(on_crash="retry")})
        return BelayPlugin({"a": spec}, drain_timeout=timedelta(seconds=0.1))

    # The recorded deadline is in a second, and a timer that began again would outlast the test.
    monkeypatch.setattr(background_tasks, "timeout_of", lambda agent: 1)
    factory = starting(work, timeout=3600)
    async with env.worker(plugin(factory), task_queue=queue) as belay:
        run = await belay.start("a", "go")
        await eventually(lambda: began)
    async with env.worker(plugin(factory), task_queue=queue):
        assert (await result_of(run)).status == "completed"
    [(status, told)] = delivered(factory.model.last_messages)
    assert status == "failed" and "Timed out" in told
