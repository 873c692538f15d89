"""What a conversation stores, with the default manager and data that does not compress."""

import base64
import os

import pytest
from strands import Agent
from temporalio.client import Client

from strands_belay import Belay, BelayPlugin
from strands_belay.contract import names, sizes
from strands_belay.history.conversations import memo_of
from strands_belay.history.source import Source
from strands_belay.testing import ScriptedModel, ToolUse
from tests.conversations.support import note, prompts_of, recalling, say, turns_of
from tests.converters import storing
from tests.support import blocks, eventually, own_worker, said, scripted, sized, stored_bytes


def noise(size):
    return base64.b64encode(os.urandom(size))[:size].decode()


def photo(size):
    return [{"text": "Look."}, {"image": {"format": "png", "source": {"bytes": os.urandom(size)}}}]


def chatter(run):
    return Agent(model=ScriptedModel(noise(run.context or 10)))


async def pages_of(belay):
    ids = [names.page_workflow_id(belay.task_queue, "c", page) for page in range(1, 20)]
    return [id for id in ids if await Source(belay.client, id, "page").describe()]


async def stored(env, belay, results):
    """The bytes of these turns and of the conversation, once the last turn is in its log."""
    own = names.conversation_workflow_id(belay.task_queue, "c")

    async def is_logged():
        description = await env.client.get_workflow_handle(own).describe()
        return not (await memo_of(description)).open

    await eventually(is_logged)
    ids = [own, *await pages_of(belay), *(result.id for result in results)]
    return sum([len(await stored_bytes(env, id)) for id in ids])


async def test_twenty_turns_store_five_times_what_was_said_and_later_ones_no_more(env):
    async with env.worker({"a": chatter}) as belay:
        results = []
        for _ in range(2):
            results += [await say(belay, noise(4000), context=4000) for _ in range(20)]
            assert await stored(env, belay, results) < 5 * 8000 * len(results)


@pytest.mark.parametrize("moves", [False, True])
async def test_a_reply_that_refers_to_its_streamed_text_reads_back_the_same(env, moves):
    first, halves = "é🙂 " + noise(100), [noise(100) + "\ud83d", "\ude00"]

    def agent():
        thinking = [first, ToolUse("note", text="a"), " and more"]
        failing_once = [first, ConnectionError("Reset.")]
        model = ScriptedModel(thinking, lambda _: [first, first] if tried.pop(0) else failing_once)
        return Agent(model=model, tools=[note])

    tried = [False, True]
    agents = {"a": agent, "halves": scripted(halves)}
    async with env.worker(agents, move_after_every_step=moves) as belay:
        result = await say(belay, "go")
        assert result.text == first * 2
        messages = await belay.conversation("c").messages()
        assert said(messages, "assistant") == [first, " and more", first * 2]
        assert b"$streamed" in await stored_bytes(env, result.id)
        assert (await say(belay, "go", None, "halves")).text.startswith(halves[0][:-1])


async def test_text_turns_do_not_store_an_earlier_photo_again(env):
    async with env.worker({"a": chatter}) as belay:
        results = [await say(belay, prompt := photo(10**6))]
        before = await stored(env, belay, results)
        results += [await say(belay, noise(100)) for _ in range(3)]
        assert await stored(env, belay, results) - before < 150_000
        assert (await belay.get(results[-1].id).messages())[0]["content"] == prompt


@pytest.mark.slow
async def test_a_conversation_takes_more_photos_than_one_page_holds(env):
    async with env.worker({"a": chatter}) as belay:
        prompts = [photo(10**6) for _ in range(sized(10, 30))]
        for prompt in prompts:
            await say(belay, prompt)
    cold = Belay(await Client.connect(env.server.address), task_queue=belay.task_queue)
    kept = blocks(await cold.conversation("c").messages(), "image")
    assert kept == [prompt[1]["image"] for prompt in prompts[-20:]]
    assert [turn.prompt for turn in await turns_of(cold)] == prompts
    assert len(await pages_of(belay)) > 1
    await belay.conversation("c").delete()
    assert await pages_of(belay) == []


@pytest.mark.slow
async def test_external_storage_holds_a_conversation_past_the_limit(env, tmp_path):
    options, prompts = {"data_converter": storing(tmp_path)}, [photo(9 * 10**6) for _ in range(3)]
    assert sizes.CONVERSATION_IN_LOG < 3 * 9 * 10**6 * 4 / 3
    async with own_worker(env, BelayPlugin({"a": chatter}), options) as belay:
        results = [await say(belay, prompt) for prompt in [*prompts, "And?"]]
        assert await stored(env, belay, results) < 10**6
    cold = Belay(await Client.connect(env.server.address, **options), task_queue=belay.task_queue)
    kept = blocks(await cold.conversation("c").messages(), "image")
    assert kept == [prompt[1]["image"] for prompt in prompts]


async def test_a_snapshot_changes_neither_the_turns_nor_what_an_edit_restores(env, monkeypatch):
    monkeypatch.setattr("strands_belay.history.log._SNAPSHOT_EVERY", 5000)
    monkeypatch.setattr("strands_belay.history.log._SNAPSHOT_RATIO", 1)
    async with env.worker({"a": recalling()}) as belay:
        results = [await say(belay, text) for text in "abcdefg"]
        [page] = await pages_of(belay)
        assert b'"snapshot"' in await stored_bytes(env, page)
        cold = Belay(await Client.connect(env.server.address), task_queue=belay.task_queue)
        assert await prompts_of(cold) == list("abcdefg")
        assert said(await cold.get(results[3].id).messages()) == list("abcd")
        assert (await say(belay, "x", replace=results[4].id)).text == "a b c d x"
