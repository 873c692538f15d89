"""A stop of many runs and then a resume of them lose nothing, and repeat nothing."""

from datetime import timedelta

import pytest

from strands_belay import BelayPlugin, ConflictError
from strands_belay.testing import Gate, ToolUse
from tests.pipelines.budgeted import Fan, Outer
from tests.support import Counted, eventually, said, scripted, unique


async def select(belay, kind, runs, **filters):
    """The selection, once the listing has caught up and it holds exactly these runs."""

    async def caught_up():
        selection = await belay.select(**filters)
        return {row.id for row in getattr(selection, kind)} == {it.id for it in runs} and selection

    return await eventually(caught_up)


async def stop_all(belay, runs, **filters):
    selection = await select(belay, "stoppable", runs, **filters)
    assert [it.error async for it in selection.stop()] == [None] * len(runs)
    assert [(await run.result()).status for run in runs] == ["stopped"] * len(runs)


async def resume_all(belay, runs, **filters):
    selection = await select(belay, "resumable", runs, **filters)
    outcomes = {it.id: it async for it in selection.resume()}
    assert [it.error for it in outcomes.values()] == [None] * len(runs)
    return [belay.get(outcomes[run.id].resumed_as) for run in runs]


async def test_queued_turns_and_deadlines_carry_on_through_two_rounds(env):
    gate, contexts = Gate(), {}
    answer = scripted(lambda messages: [gate, f"Re {said(messages)[-1]}"])

    def agent(run):
        contexts[run.run_id] = run.context
        return answer()

    async with env.worker({"a": agent}) as operator:
        belay, name, prompts = operator.as_owner("ann"), unique(), ["one", "two", "three"]
        turns = [
            await belay.start("a", it, conversation=name, context=it, timeout=timedelta(hours=1))
            for it in prompts
        ]
        for round in (1, 2):
            await gate.entered(round)
            await stop_all(belay, turns)
            turns = await resume_all(belay, turns)
        gate.open()
        assert [(await it.result()).text for it in turns] == [f"Re {it}" for it in prompts]
        assert said(await belay.conversation(name).messages()) == prompts
        assert [contexts[it.id] for it in turns] == prompts
        for progress in [await it.progress() for it in turns]:
            assert (progress.deadline - progress.started_at).total_seconds() == pytest.approx(3600)
        await select(belay, "resumable", [])


async def test_turns_that_were_replaced_or_refused_are_left_out(env):
    gate, ship = Gate(), Counted("ship")
    agents = {"a": scripted([gate, ToolUse("ship")], tools=[ship.tool]), "b": scripted("No.")}
    async with env.worker(agents) as belay:
        first = await belay.start("a", "ship it", conversation=(name := unique()))
        await gate.entered()
        dropped, called_off = [await belay.start("a", it, conversation=name) for it in "xy"]
        await called_off.stop()
        with pytest.raises(ConflictError, match="is busy"):
            await belay.start("a", "now", conversation=name, if_busy="reject")
        await (await belay.start("b", "wait", conversation=name, replace=first.id)).result()
        alone = await belay.start("a", "go")
        await alone.stop()

        async def all_have_ended():
            return [row.ended_at is not None async for row in belay.list()] == [True] * 6

        await eventually(all_have_ended)
        assert (await dropped.result()).stop.cause == "superseded"
        assert [row.id for row in (await belay.select()).resumable] == [alone.id]


@pytest.mark.parametrize("filters", [{}, {"agent": "worker"}])
async def test_a_pipeline_takes_the_place_of_its_children(env, filters):
    gate, work = Gate(), Counted()
    worker = scripted(ToolUse("work"), [gate, "Done."], tools=[work.tool])
    async with env.worker(BelayPlugin({"worker": worker}, pipelines=[Fan, Outer])) as belay:
        run = await belay.start("outer", "a b,c")
        await gate.entered(3)
        await stop_all(belay, [run], **filters)
        gate.open()
        [resumed] = await resume_all(belay, [run], **filters)
        assert (await resumed.result()).output == [["Done."] * 2, ["Done."]]
    assert work.calls == 3


async def test_a_pipeline_takes_the_result_of_a_child_that_was_resumed_by_hand(env):
    gate, work = Gate(), Counted()
    worker = scripted([gate, ToolUse("work")], "Done.", tools=[work.tool])
    async with env.worker(BelayPlugin({"worker": worker}, pipelines=[Fan])) as belay:
        run = await belay.start("fan", "a")
        await gate.entered()
        await stop_all(belay, [run])
        gate.open()
        [child] = await run.child_results()
        await (await belay.get(child.id).resume()).result()
        assert (await (await run.resume()).result()).output == ["Done."]
    assert work.calls == 1
