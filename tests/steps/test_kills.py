"""A worker process is killed while an agent in a tool, or a background task, is in a call."""

import asyncio

import pytest

from tests.processes import Fleet
from tests.support import assert_valid, next_event


@pytest.mark.parametrize(
    ("agent", "unknown", "third"),
    [("by_hand", ["research", "research/work"], 0), ("in_the_background", ["work"], 1)],
)
async def test_only_the_call_under_way_is_unknown_and_none_is_repeated(env, agent, unknown, third):
    async with Fleet(env, "tests.steps.app") as fleet:
        worker = await fleet.start(HOLD="second")
        run = await fleet.belay.start(agent, "go")
        await asyncio.gather(worker.logged("<second>"), next_event(run, "tool_finished"))
        await worker.kill()
        await fleet.start()
        result = await run.result()
    assert (result.text[-5:], [call.path for call in result.unknown_calls]) == ("Done.", unknown)
    assert [fleet.count(f"<{it}>") for it in ("first", "second", "third")] == [1, 1, third]
    assert_valid(await run.messages())
