"""Each reason to pause works in each shape of agent, beside another call, and through moves."""

from datetime import timedelta

import pytest
from strands import Agent

from strands_belay.contract import names
from strands_belay.testing import ScriptedModel, ToolUse
from tests.cases.support import result_of
from tests.pauses.reasons import REASONS, Budget
from tests.pauses.support import SHAPES, calling, paused, pending_activities, plugin_of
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
        result = await result_of(run)
    assert (set(result.text.split(", ")), work.calls) == ({reason.result, "worked"}, 12)
    assert len(await segments(env, run.id)) > 1
