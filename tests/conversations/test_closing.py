"""`close()`, and the idle timeout."""

from datetime import timedelta

import pytest

from strands_belay import BelayPlugin, ConflictError
from strands_belay.contract import names
from tests.conversations.support import exchange, prompts_of, recalling, say, workflows_of
from tests.support import eventually, next_event, unique

IDLE = timedelta(seconds=1)


async def ended(belay, name="c"):
    id = names.conversation_workflow_id(belay.task_queue, name)
    await belay.client.get_workflow_handle(id).result()


@pytest.mark.parametrize("stop", [False, True])
async def test_a_close_lets_open_turns_run_unless_told_to_stop_them(env, stop):
    async with env.worker({"a": recalling()}) as belay:
        runs = [await belay.start("a", text, conversation="c") for text in ("pay", "next")]
        await next_event(runs[0], "waiting")
        await belay.conversation("c").close(stop=stop)
        if not stop:
            late = await belay.start("a", "late", conversation="c")
            assert "is closed" in (await late.result()).error
            await runs[0].respond({"q1": "yes"})
        results = [await run.result() for run in runs]
        assert {result.status for result in results} == {"stopped" if stop else "completed"}
        await ended(belay)
        assert await prompts_of(belay) == (["pay"] if stop else ["pay", "next"])
        await belay.conversation("c").close(stop=stop)

        async def retention_applies_to_all():
            return all(each.close_time for each in await workflows_of(belay))

        await eventually(retention_applies_to_all)


async def test_an_idle_conversation_closes_and_one_with_an_open_turn_does_not(env):
    async with env.worker(BelayPlugin({"a": recalling()}, conversation_idle_timeout=IDLE)) as belay:
        waiting = await belay.start("a", "pay", conversation="busy")
        await next_event(waiting, "waiting")
        await say(belay, "a")
        await belay.conversation("unused").create(exchange("a", "A"))
        for name in ("c", "unused"):
            await ended(belay, name)
            with pytest.raises(ConflictError, match="is closed"):
                await belay.start("a", "b", conversation=name)
            assert await prompts_of(belay, name) == ["a"]
        following = await belay.start("a", "next", conversation="busy")
        await waiting.respond({"q1": "yes"})
        assert (await following.result()).text == "pay next"


async def test_a_deploy_that_removes_the_timeout_spares_a_conversation_whose_timer_is_set(env):
    queue, plugin = unique(), BelayPlugin({"a": recalling()}, conversation_idle_timeout=3 * IDLE)
    handle = env.client.get_workflow_handle(names.conversation_workflow_id(queue, "c"))

    async def last_events():
        return [event.WhichOneof("attributes") for event in (await handle.fetch_history()).events]

    async def timer_is_set():
        return "timer_started_event_attributes" in await last_events()

    async def timer_was_handled():
        _, fired, after = " ".join(await last_events()).partition("timer_fired")
        return fired and "activity_task_completed" in after

    async with env.worker(plugin, task_queue=queue) as belay:
        await belay.conversation("c").create()
        await eventually(timer_is_set)
    async with env.worker({"a": recalling()}, task_queue=queue) as belay:
        await eventually(timer_was_handled)
        assert (await say(belay, "a")).text == "a"
