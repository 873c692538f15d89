"""An operator's clean-up terminates, cancels or deletes the workflows of a conversation."""

from datetime import timedelta

import pytest
from temporalio.client import Client

from strands_belay import Belay, BelayPlugin, ConflictError, NotFoundError
from strands_belay.contract import names
from strands_belay.history import pages
from strands_belay.history.source import Source
from strands_belay.workflows.run import preparation
from tests.conversations.support import prompts_of, recalling, say, turns_of, workflows_of
from tests.support import eventually, expire, next_event, own_worker, unique


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr(preparation, "FIRST_CHECK", timedelta(seconds=0.3))


def own(belay):
    return names.conversation_workflow_id(belay.task_queue, "c")


def page(belay, number=1):
    return names.page_workflow_id(belay.task_queue, "c", number)


async def harm(env, how, id):
    handle = env.client.get_workflow_handle(id)
    await (expire(env, id) if how == "delete" else getattr(handle, how)())


async def logged(belay, prompt):
    """Take a turn, and wait until it is in the log."""
    result = await say(belay, prompt)

    async def is_logged():
        description = await Source(belay.client, own(belay), "conversation").describe()
        return not (await description.memo_value(names.CONVERSATION_MEMO)).get("open")

    await eventually(is_logged)
    return result


async def cold(env, belay):
    """A client that has nothing in its memory."""
    return Belay(await Client.connect(env.server.address), task_queue=belay.task_queue)


async def is_gone(source, run_id):
    return await source.describe(run_id) is None


async def all_is_closed(belay):
    async def check():
        return all(each.close_time for each in await workflows_of(belay))

    await eventually(check)
    description = await Source(belay.client, page(belay), "page").describe()
    assert description is None or description.close_time


async def nothing_is_left(belay):
    async def check():
        return not await workflows_of(belay)

    await eventually(check)


@pytest.mark.parametrize("how", ["terminate", "cancel", "delete"])
async def test_an_ended_conversation_ends_its_queued_turns_and_closes_its_page(env, how):
    async with env.worker({"a": recalling()}) as belay:
        await say(belay, "one")
        running, waiting = [await belay.start("a", it, conversation="c") for it in ("pay", "next")]
        await next_event(running, "waiting")
        await harm(env, how, own(belay))
        result = await waiting.result()
        if how == "cancel":
            assert [result.status, (await running.result()).status] == ["stopped", "stopped"]
        else:
            assert result.status == "failed" and "delete it" in result.error
            await running.respond({"q1": "yes"})
            assert (await running.result()).text == "Paid."
        await all_is_closed(belay)

        with pytest.raises(ConflictError, match=r"is closed.*delete it"):
            await belay.start("a", "two", conversation="c")
        if how != "delete":
            assert [turn.prompt for turn in await turns_of(belay)][:2] == ["one", "pay"]
        assert await belay.conversation("c").delete()
        assert (await say(belay, "afresh")).text == "afresh"


async def test_a_deleted_conversation_is_not_begun_again_while_no_worker_has_closed_its_page(env):
    async with env.worker({"a": recalling()}) as belay:
        await logged(belay, "one")
    await expire(env, own(belay))
    with pytest.raises(ConflictError, match="is closed"):
        await belay.start("a", "two", conversation="c")


async def test_a_queued_turn_outlasts_its_checks(env):
    async with env.worker({"a": recalling()}) as belay:
        running, waiting = [await belay.start("a", it, conversation="c") for it in ("pay", "next")]
        async for event in env.client.get_workflow_handle(waiting.id).fetch_history_events(
            wait_new_event=True
        ):
            if event.timer_started_event_attributes.start_to_fire_timeout.seconds:
                break
        await running.respond({"q1": "yes"})
        assert (await waiting.result()).text == "pay next"


@pytest.mark.parametrize("how", ["terminate", "cancel"])
async def test_a_page_that_was_ended_loses_nothing_when_its_retention_is_over(env, how):
    async with env.worker({"a": recalling()}) as belay:
        first = await logged(belay, "note one")
        source = Source(env.client, page(belay), "page")
        before = await source.describe()
        await harm(env, how, page(belay))
        await logged(belay, "note two")
        if how == "terminate":
            await eventually(lambda: is_gone(source, before.run_id))
        assert (await source.describe()).close_time is None
        assert await prompts_of(reader := await cold(env, belay)) == ["note one", "note two"]
        assert (await say(belay, "note 2", replace=(await turns_of(reader))[1].run_id)).text == (
            "one, 2"
        )
        assert (await turns_of(reader))[0].run_id == first.id
        await belay.conversation("c").delete()
        await nothing_is_left(belay)


async def test_a_copy_of_a_page_that_is_cut_short_hides_nothing_and_is_carried_on(env, monkeypatch):
    send_again, seen = pages._send_again, []

    async def fail_once(source, event, request_id):
        if request_id == "copy-1" and not seen:
            seen.append(await prompts_of(await cold(env, belay)))
            raise OSError("The worker was cut off.")
        await send_again(source, event, request_id)

    monkeypatch.setattr(pages, "_send_again", fail_once)
    async with env.worker({"a": recalling()}) as belay:
        for prompt in "abc":
            await logged(belay, prompt)
        await harm(env, "terminate", page(belay))
        await logged(belay, "d")
        assert seen == [list("abcd")]
        assert await prompts_of(await cold(env, belay)) == list("abcd")


async def test_after_a_page_is_deleted_a_worker_that_remembers_saves_the_conversation(env):
    async with env.worker({"a": recalling()}) as belay:
        await logged(belay, "note one")
        await harm(env, "delete", page(belay))
        await logged(belay, "note two")
        await logged(belay, "note three")
    plugin = BelayPlugin({"a": recalling()})
    async with own_worker(env, plugin, {}, belay.task_queue) as belay:
        assert (await logged(belay, "note four")).text == "one, two, three, four"
        assert await prompts_of(belay) == [f"note {it}" for it in ("one", "two", "three", "four")]
        assert [it.run_id.startswith("imported") for it in await turns_of(belay)] == [1, 0, 0, 0]
        await belay.conversation("c").close()
        await all_is_closed(belay)


async def test_a_conversation_whose_past_is_lost_fails_with_the_way_out(env):
    queue = unique()
    async with own_worker(env, BelayPlugin({"a": recalling()}), {}, queue) as belay:
        await logged(belay, "one")
    await harm(env, "delete", page(belay))
    async with own_worker(env, BelayPlugin({"a": recalling()}), {}, queue) as belay:
        for _ in range(2):
            result = await (await belay.start("a", "two", conversation="c")).result()
            assert result.status == "failed", result
            assert page(belay) in result.error and "delete it" in result.error
        with pytest.raises(NotFoundError, match="delete it"):
            await belay.conversation("c").messages()
        await belay.conversation("c").close()
        await all_is_closed(belay)
        assert await belay.conversation("c").delete()
        assert (await say(belay, "afresh")).text == "afresh"
