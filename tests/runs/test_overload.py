"""A worker whose writes are late leaves new runs on the task queue."""

import asyncio
import math
import time

import pytest
from temporalio.client import Interceptor, OutboundInterceptor

from strands_belay import BelayPlugin
from strands_belay.contract import names
from strands_belay.engine.attempt import overload
from strands_belay.testing import Gate
from tests.support import eventually, own_worker, scripted, unique


class LateWrites(Interceptor):
    """Holds back the journal writes of each run whose id starts with `late`."""

    def __init__(self):
        self.released = asyncio.Event()

    def intercept_client(self, next):
        released = self.released

        class Outbound(OutboundInterceptor):
            async def start_workflow_update(self, input):
                if input.update == names.COMMIT and input.id.startswith("late"):
                    await released.wait()
                return await super().start_workflow_update(input)

        return Outbound(next)


async def is_left_on_the_queue(env, run):
    described = await env.client.get_workflow_handle(run.id).describe()
    return any(
        not it.HasField("last_started_time") and it.scheduled_time.seconds < time.time() - 2
        for it in described.raw_description.pending_activities
    )


@pytest.mark.parametrize("relief", ["the writes go through", "the writes count as stuck"])
async def test_new_runs_queue_and_say_so_and_stops_go_on(env, caplog, monkeypatch, relief):
    monkeypatch.setattr(overload, "_STUCK_SECONDS", math.inf)
    gate, writes = Gate(), LateWrites()
    plugin = BelayPlugin({"slow": scripted([gate, "Done."]), "quick": scripted("Done.")})
    async with own_worker(env, plugin, {"interceptors": [writes]}) as belay:
        earlier = await belay.start("slow", "go")
        await gate.entered()
        late = []
        while "new runs wait on the task queue" not in caplog.text:
            late.append(await belay.start("slow", "go", id=unique("late")))
        # Each of Temporal's five pollers may have reserved a slot already.
        later = [await belay.start("quick", "go") for _ in range(8)]

        async def those_left():
            return [run for run in later if await is_left_on_the_queue(env, run)]

        queued = (await eventually(those_left))[0]
        assert (await queued.progress()).status == "queued"
        for run in (earlier, queued):
            await run.stop()
            assert (await run.result()).status == "stopped"
        later.remove(queued)
        if relief == "the writes go through":
            writes.released.set()
        else:
            monkeypatch.setattr(overload, "_STUCK_SECONDS", 1)
        assert {(await run.result()).status for run in later} == {"completed"}
        writes.released.set()
        gate.open()
        for run in [*late, *later]:
            assert ((await run.result()).text, (await run.progress()).attempt) == ("Done.", 1)


async def test_a_workers_own_limits_hold(env):
    gate = Gate()
    options = {"max_concurrent_activities": 2, "max_concurrent_workflow_tasks": 4}
    async with env.worker({"a": scripted([gate, "Done."])}, **options) as belay:
        runs = [await belay.start("a", "go") for _ in range(2)]
        await gate.entered(2)
        runs.append(third := await belay.start("a", "go"))
        await eventually(lambda: is_left_on_the_queue(env, third))
        assert gate.calls == 2
        gate.open()
        assert {(await run.result()).status for run in runs} == {"completed"}
