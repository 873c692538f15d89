"""`delete()`: what it removes, what it leaves, and that it can be repeated."""

import asyncio
from itertools import count

import pytest
from strands import Agent

from strands_belay import Belay, BelayPlugin, ConflictError, NotFoundError, UnavailableError
from strands_belay.contract import names
from strands_belay.history.source import Source
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from strands_belay.tools import background_tools
from tests.conversations.support import (
    exchange,
    listed,
    prompts_of,
    recalling,
    say,
    workflows_of,
)
from tests.pipelines.workflows import Fan
from tests.support import eventually, expire, next_event, scripted, segments, unique


async def workflows_once_listed(belay, number):
    async def found():
        workflows = await workflows_of(belay)
        ids = {each.id for each in workflows if each.workflow_type != names.WATCHER_WORKFLOW}
        return workflows if len(ids) == number else None

    return await eventually(found)


async def assert_gone(belay, workflows):
    for each in workflows:
        assert await Source(belay.client, each.id, "workflow").describe(each.run_id) is None


def family(gate):
    """A turn starts a pipeline, whose two children wait at `gate`, and then rolls over."""

    def reply(messages):
        start = ToolUse("start_run", agent_name="fan", prompt="2")
        return (
            start
            if len(messages) == 1
            else "Started."
            if len(messages) > 12
            else ToolUse("list_runs")
        )

    def boss():
        return Agent(model=ScriptedModel(reply), tools=background_tools(["fan"]))

    agents = {"a": recalling(gate), "boss": boss, "leaf": scripted([gate, "Leaf."])}
    return BelayPlugin(agents, pipelines=[Fan], rollover_after=5)


@pytest.mark.parametrize("owner", [None, "ann"])
async def test_a_delete_leaves_no_workflow_of_any_turn_or_child(env, owner):
    gate = Gate()
    async with env.worker(family(gate)) as operator:
        belay = operator.as_owner(owner) if owner else operator
        parent = await say(belay, "go", agent="boss")
        await say(belay, "note a", replace=parent.id)
        assert len(await segments(env, belay.get(parent.id).workflow_id)) > 1
        running = await belay.start("a", "hold", conversation="c")
        await belay.start("a", "queued", conversation="c")
        with pytest.raises(ConflictError, match="busy"):
            await belay.start("a", "refused", conversation="c", if_busy="reject")
        await gate.entered(3)
        # Five turns, a pipeline with two children, the conversation and its page.
        before = await workflows_once_listed(belay, 10)
        assert await belay.conversation("c").delete()
        await assert_gone(belay, before)
        assert await workflows_of(belay) == []
        for read in (running.result, belay.conversation("c").messages):
            with pytest.raises(NotFoundError):
                await read()
        await listed(belay, 0)
        assert not await belay.conversation("c").delete()
        assert (await say(belay, "new")).text == "new"


async def test_a_child_is_found_after_its_turn_has_left_retention(env):
    gate = Gate()
    async with env.worker(family(gate)) as belay:
        parent = await say(belay, "go", agent="boss")
        await say(belay, "next")
        await gate.entered(2)
        before = await workflows_once_listed(belay, 7)
        for each in before:
            if each.id == parent.id:
                await expire(env, each.id, each.run_id)
        await belay.conversation("c").delete()
        await assert_gone(belay, before)


async def test_a_delete_spares_other_conversations_and_a_run_that_reuses_an_id(env):
    async with env.worker({"a": recalling()}) as belay:
        first = await say(belay, "a")
        await say(belay, "b")
        await expire(env, first.id)
        await say(belay, "unrelated", None, id=first.id)
        await say(belay, "other", "c2")
        await say(belay.as_owner("ann"), "hers")
        await belay.conversation("c").delete()
        assert (await belay.get(first.id).result()).text == "unrelated"
        assert await prompts_of(belay, "c2") == ["other"]
        assert await prompts_of(belay.as_owner("ann")) == ["hers"]


async def test_a_delete_that_fails_at_any_removal_can_be_repeated(env, monkeypatch):
    remove = Source.delete
    gate = Gate()
    gate.open()
    async with env.worker(family(gate)) as belay:
        await say(belay, "go", agent="boss")
        await say(belay, "next")
        before = await workflows_once_listed(belay, 7)
        for tries in count(1):
            removed = []

            async def fail_after_one(source, run_id="", removed=removed):
                if removed:
                    raise UnavailableError("Temporal did not answer.")
                removed.append(run_id)
                await remove(source, run_id)
                await eventually(lambda: is_gone(source, run_id))

            async def is_gone(source, run_id):
                return await source.describe(run_id) is None

            monkeypatch.setattr(Source, "delete", fail_after_one)
            try:
                await belay.conversation("c").delete()
                break
            except UnavailableError:
                if tries > 1:
                    continue
            with pytest.raises(NotFoundError):
                await belay.conversation("c").messages()
            with pytest.raises(ConflictError, match="is closed"):
                await belay.start("a", "late", conversation="c")
        assert tries >= len(before)
        await assert_gone(belay, before)


async def test_two_deletes_at_once_and_turns_that_race_them_leave_nothing_behind(env):
    async with env.worker({"a": recalling()}) as belay:
        await say(belay, "a")
        chat, ids = belay.conversation("c"), [unique() for _ in range(3)]
        starts = [belay.start("a", "late", id=id, conversation="c") for id in ids]
        outcomes = await asyncio.gather(
            *starts, chat.delete(), chat.delete(), return_exceptions=True
        )
        assert {type(it) for it in outcomes if isinstance(it, Exception)} <= {ConflictError}
        # A turn that came after the delete began a new conversation of that name.
        await chat.delete()

        async def nothing_is_left():
            return not await workflows_of(belay)

        await eventually(nothing_is_left)
        for id in ids:
            await eventually(lambda id=id: is_missing(belay, id))


async def is_missing(belay, id):
    return await Source(belay.client, id, "run").describe() is None


async def test_a_delete_needs_no_worker(env, monkeypatch):
    monkeypatch.setattr("strands_belay.client.deleting.STOP_SECONDS", 0.1)
    belay = Belay(env.client, task_queue=unique())
    await belay.conversation("c").create(exchange("a", "A"))
    await belay.start("a", "never taken", conversation="c")
    before = await workflows_once_listed(belay, 3)
    assert await belay.conversation("c").delete()
    await assert_gone(belay, before)


async def test_a_closed_conversation_and_one_that_waits_for_approval_can_be_deleted(env):
    async with env.worker({"a": recalling()}) as belay:
        await say(belay, "a", "closed")
        await belay.conversation("closed").close()
        id = names.conversation_workflow_id(belay.task_queue, "closed")
        await env.client.get_workflow_handle(id).result()
        await next_event(await belay.start("a", "pay", conversation="waiting"), "waiting")
        before = await workflows_once_listed(belay, 5)
        for name in ("closed", "waiting"):
            assert await belay.conversation(name).delete()
        await assert_gone(belay, before)


async def test_a_delete_takes_forks_and_their_resumes_and_spares_other_runs(env):
    async with env.worker({"a": scripted("Yes.")}) as belay:
        turn, other = await belay.start("a", "one", conversation="c"), await belay.start("a", "two")
        await asyncio.gather(turn.result(), other.result())
        await (fork := await turn.resume("fork", fork=True)).result()
        await (resumed := await fork.resume("go on")).result()

        async def are_listed():
            return {turn.id, fork.id, resumed.id} <= {it.id for it in await workflows_of(belay)}

        await eventually(are_listed)
        assert await belay.conversation("c").delete()

        async def only_the_other_is_left():
            return {it.id for it in await workflows_of(belay)} == {other.id}

        await eventually(only_the_other_is_left)
