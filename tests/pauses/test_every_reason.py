"""Each reason to pause works in each shape of agent, beside another call, and through moves."""

import asyncio
from datetime import timedelta
from functools import partial

import pytest
from strands import Agent
from temporalio.worker import Worker

from strands_belay import Limits
from strands_belay.contract import names
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.pauses.reasons import REASONS, Budget
from tests.pauses.support import (
    LOCATE,
    SHAPES,
    calling,
    fire,
    gated_activity,
    paused,
    pending_activities,
    plugin_of,
)
from tests.processes import Fleet
from tests.support import Counted, assert_valid, eventually, segments

QUICK_CANCELS = {"max_heartbeat_throttle_interval": timedelta(seconds=0.1)}
each_reason = pytest.mark.parametrize("kind", REASONS, ids=lambda reason: reason.kind)


@each_reason
@pytest.mark.parametrize("shape", SHAPES)
async def test_a_pause_frees_the_worker_and_outlasts_a_stop_and_a_resume(env, shape, kind):
    reason, work = kind(), Counted()

    def build():
        return reason.prepare(calling(reason.name, "work", tools=[*reason.tools, work.tool]))

    plugin = plugin_of(shape, build, reason.activities, **reason.spec)
    async with env.worker(plugin, **QUICK_CANCELS) as belay:
        run = await reason.bring_about(await belay.start("a", "go", **reason.start))
        [first] = (await paused(run)).pauses
        assert first.kind == reason.kind
        assert names.AGENT_ACTIVITY not in await pending_activities(env, run)
        await run.stop()
        stopped = await run.result()
        assert (stopped.status, stopped.stop.still_running) == ("stopped", [])
        assert_valid(await run.messages())

        run = await run.resume()
        # A resume has a new budget, which is enough for a lone agent's last reply.
        if kind is not Budget or shape in ("sub-agent", "graph"):
            [again] = (await paused(run)).pauses
            assert again.kind == reason.kind
            assert again.until == first.until or reason.kind == "interrupt"
            await reason.let_pass(env, run, again)
        result = await run.result()
    # After an interrupt, Strands puts the results that it already had first.
    assert set(result.text.strip().split(", ")) == {reason.result, "work 1"}


@each_reason
async def test_a_pause_outlasts_a_rollover_that_another_branch_brings_on(env, kind):
    reason, work = kind(), Counted()
    model = ScriptedModel(*[ToolUse("work")] * 12, "worked")

    def build():
        busy = Agent(model=model, tools=[work.tool]).as_tool(name="busy")
        uses = reason.name, ToolUse("busy", input="go")
        return reason.prepare(calling(*uses, tools=[*reason.tools, busy]))

    plugin = plugin_of("agent", build, reason.activities, rollover_after=5, **reason.spec)
    async with env.worker(plugin) as belay:
        run = await belay.start("a", "go", **reason.start)
        if reason.kind == "unknown_outcome":
            await reason.gate.entered()
            await run.stop()
            await run.result()
            run = await run.resume()

        async def waits():
            progress = await run.progress()
            # An activity holds the rollover back, and with it the other branch.
            return (progress.status == "waiting" or reason.kind == "activity") and progress.pauses

        [pause] = await eventually(waits, 60)
        await reason.let_pass(env, run, pause)
        result = await run.result()
    assert (set(result.text.split(", ")), work.calls) == ({reason.result, "worked"}, 12)
    assert len(await segments(env, run.id)) > 1


@pytest.mark.slow
async def test_every_reason_at_once_outlasts_a_crash_in_every_shape(env):
    render = gated_activity(gate := Gate())
    async with Fleet(env, "tests.pauses.app") as fleet:
        queue = f"{fleet.belay.task_queue}-render"
        async with Worker(env.client, task_queue=queue, activities=[render]):
            worker = await fleet.start(RENDER_QUEUE=queue)
            options = {"client_tools": [LOCATE], "limits": Limits(steps=3, on_limit="ask")}
            runs = [await fleet.belay.start(shape, "go", **options) for shape in SHAPES]

            async def all_have_begun(run):
                progress = await run.progress()
                return "pay" in [it.name for it in progress.tools] and len(progress.pauses) == 2

            for run in runs:
                await eventually(partial(all_have_begun, run), 60)
            timers = [[it for it in (await run.progress()).pauses if it.until] for run in runs]
            await worker.kill()
            await fleet.start(RENDER_QUEUE=queue)
            for run, [timer] in zip(runs, timers, strict=True):
                pauses = (await paused(run)).pauses
                assert (timer in pauses, len(pauses)) == (True, 5)
                await fire(env, run, timer)
            gate.open()
            results = await asyncio.gather(*map(answer_all, runs))
    expected = {"slept", "page 1", "Oslo", "sent", "paid"}
    assert [set(it.text.strip().split(", ")) for it in results] == [expected] * len(SHAPES)
    assert gate.calls == len(SHAPES)


async def answer_all(run):
    answers = {
        "interrupt": "yes",
        "client_tool": "Oslo",
        "unknown_outcome": {"result": "paid"},
        "budget": {"steps": 9},
    }
    async for event in run.events():
        if event.type == "waiting" and (open := (await run.progress()).interrupts):
            await run.respond({it.id: answers[it.kind] for it in open})
    return await run.result()
