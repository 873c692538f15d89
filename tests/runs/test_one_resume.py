"""A run is resumed once, whoever asks and however they ask."""

import asyncio

import pytest

from strands_belay import Belay, BelayPlugin, ConflictError
from strands_belay.client.resuming import is_resumable
from strands_belay.contract import names
from strands_belay.history import lineage
from strands_belay.testing import Gate, ToolUse
from tests.support import Counted, eventually, expire, said, scripted, unique


class Shop:
    """Its agent waits at a gate, and then pays."""

    def __init__(self):
        self.gate, self.pay = Gate(), Counted("pay")
        self.agents = {"a": scripted([self.gate, ToolUse("pay")], "Paid.", tools=[self.pay.tool])}

    async def stopped(self, belay, **options):
        calls = self.gate.calls
        run = await belay.start("a", "go", **options)
        await self.gate.entered(calls + 1)
        await run.stop()
        await run.result()
        return run


@pytest.fixture
def shop():
    return Shop()


async def start_by_hand(belay, **input):
    """As Temporal's own CLI starts a run, with none of a Belay client's checks."""
    id = unique()
    await belay.client.start_workflow(names.RUN_WORKFLOW, input, id=id, task_queue=belay.task_queue)
    return belay.get(id)


@pytest.mark.parametrize("in_conversation", [False, True])
async def test_resumes_that_arrive_at_once_give_one_run(env, shop, in_conversation):
    async with env.worker(shop.agents) as operator:
        belay = operator.as_owner("ann")
        run = await shop.stopped(belay, conversation=unique() if in_conversation else None)
        assert await run.resumed_as() is None
        shop.gate.open()
        *own, operators = await asyncio.gather(
            run.resume(),
            run.resume(),
            run.resume(id=unique()),
            run.resume(id=unique(), context="other"),
            operator.get(run.workflow_id).resume(),
        )
        assert {it.id for it in own} == {await run.resumed_as()}
        assert operators.id == own[0].workflow_id
        assert (await own[0].result()).text == "Paid."
        assert (await run.resume()).id == own[0].id
        with pytest.raises(ConflictError, match=f"resumed already, as '{own[0].id}'"):
            await run.resume("again")
    assert shop.pay.calls == 1


async def test_the_workflow_holds_to_one_resume_with_no_belay_client(env, shop):
    async with env.worker(shop.agents) as belay:
        run = await shop.stopped(belay)
        shop.gate.open()
        tries = await asyncio.gather(*(start_by_hand(belay, resume=run.id) for _ in range(3)))
        results = [await it.result() for it in tries]
        [first] = [it.id for it in results if it.status == "completed"]
        refusals = [it for it in results if it.id != first]
        assert all(it.error_type == "ConflictError" and first in it.error for it in refusals)
        assert (await run.resume()).id == first
        with pytest.raises(ConflictError, match=first):
            await belay.get(refusals[0].id).resume()
        assert shop.pay.calls == 1

        fork = await start_by_hand(belay, resume=run.id, fork=True)
        assert ((await fork.result()).text, shop.pay.calls) == ("Paid.", 2)
        assert await eventually(run.forks) == [fork.id]


async def test_forks_do_not_use_up_the_resume(env, shop):
    async with env.worker(shop.agents) as operator:
        run = await shop.stopped(operator.as_owner("ann"))
        shop.gate.open()
        forks = [await run.resume(fork=True), await run.resume(from_step=0)]
        assert await run.resumed_as() is None
        resumed = await run.resume()
        assert [(await it.result()).text for it in (*forks, resumed)] == ["Paid."] * 3

        async def has_both():
            return await run.forks() == [it.id for it in forks]

        await eventually(has_both)
    assert shop.pay.calls == 3


@pytest.mark.parametrize("how", ["followed", "replaced"])
async def test_a_turn_that_is_not_the_last_can_only_be_forked(env, shop, how):
    async with env.worker(shop.agents | {"b": scripted("Fine.")}) as belay:
        run = await shop.stopped(belay, conversation=(name := unique()))
        shop.gate.open()
        outside = await (await start_by_hand(belay, resume=run.id)).result()
        assert f"a turn of the open conversation {name!r}" in outside.error
        assert not await is_resumable(env.client, belay.task_queue, outside.id)
        replace = run.id if how == "replaced" else None
        await (later := await belay.start("b", "no", conversation=name, replace=replace)).result()
        with pytest.raises(ConflictError, match=f"followed or replaced by the turn '{later.id}'"):
            await run.resume()
        for where in ({}, {"conversation": name}):
            result = await (await start_by_hand(belay, resume=run.id, **where)).result()
            assert later.id in result.error
        assert (shop.pay.calls, await run.resumed_as()) == (0, None)
        fork = await run.resume(fork=True)
        assert ((await fork.result()).text, (await fork.progress()).conversation) == ("Paid.", None)


async def test_a_resume_that_is_ended_before_it_begins_is_no_dead_end(env):
    plugin, queue = BelayPlugin({"a": scripted("One.", "Two.")}), unique()
    async with env.worker(plugin, task_queue=queue) as belay:
        await (run := await belay.start("a", "one")).result()
    unbegun = await run.resume("two", context={"user": 7})
    await env.client.get_workflow_handle(unbegun.id).terminate()
    async with env.worker(plugin, task_queue=queue):
        by_hand = await (await start_by_hand(belay, resume=unbegun.id)).result()
        assert "must give these again: context, prompt" in by_hand.error
        assert (await (again := await unbegun.resume()).result()).text == "Two."
    assert said(await again.messages()) == ["one", "two"]


async def test_a_deleted_resume_is_not_made_again_and_a_new_run_can_take_an_old_id(env, shop):
    async with env.worker(shop.agents) as belay:
        run = await shop.stopped(belay, id=unique())
        await (first := await run.resume()).stop()
        await first.result()
        await expire(env, first.id)
        with pytest.raises(ConflictError, match="resumed already"):
            await run.resume()
        await expire(env, run.id)
        namesake = await shop.stopped(belay, id=run.id)
        shop.gate.open()
        assert (await (await namesake.resume()).result()).text == "Paid."


async def test_a_resume_by_a_release_with_no_markers_counts(env, shop, monkeypatch):
    monkeypatch.setattr("strands_belay.history.resumes._FIRST_FORMAT_WITH_MARKERS", 99)
    async with env.worker(shop.agents) as belay:
        run = await shop.stopped(belay)

    async def as_released(**fields):
        await env.client.start_workflow(
            names.RUN_WORKFLOW,
            {"resume": run.id, **fields},
            id=(id := unique()),
            task_queue=belay.task_queue,
            memo={names.RESUMES_MEMO: run.id},
        )
        return id

    fork = await as_released(from_step=0)
    assert (await eventually(run.forks), await run.resumed_as()) == ([fork], None)
    first = await as_released()
    assert await eventually(run.resumed_as) == first
    assert (await Belay(env.client, task_queue=belay.task_queue).get(run.id).resume()).id == first


async def test_a_conversation_s_copies_are_found_after_the_runs_between_have_gone(env):
    async with env.worker({"a": scripted("Fine.")}) as belay:
        await (turn := await belay.start("a", "one", conversation=(name := unique()))).result()
        await (fork := await turn.resume("two", fork=True)).result()
        await (last := await fork.resume("three")).result()
        await (other := await belay.start("a", "one")).result()
        await (await other.resume("two")).result()
        await asyncio.gather(expire(env, turn.id), expire(env, fork.id))

    async def only_the_last():
        found = await lineage.copies_of(env.client, belay.task_queue, name, [turn.id], None)
        return found == [last.id]

    await eventually(only_the_last)
