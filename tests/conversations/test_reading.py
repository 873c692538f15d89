"""`turns()` and `conversations()`."""

import pytest
from strands import Agent
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.multiagent import Swarm

from strands_belay import BelayPlugin, InvalidRequestError, NotFoundError
from strands_belay.testing import Gate, ScriptedModel
from tests.conversations.support import exchange, listed, recalling, say, turns_of, workflows_of
from tests.converters import scrambling
from tests.support import (
    eventually,
    expire,
    next_event,
    own_worker,
    said,
    scripted,
    stored_bytes,
)


async def test_turns_outlive_the_window_and_the_retention_of_their_runs(env):
    def factory():
        return recalling(conversation_manager=SlidingWindowConversationManager(window_size=2))()

    async with env.worker({"a": factory, "broken": scripted(ValueError("No."))}) as belay:
        results = [await say(belay, "note a")]
        results.append(await (await belay.start("broken", "b", conversation="c")).result())
        results += [await say(belay, text) for text in "cd"]
    for result in results[:3]:
        await expire(env, result.id)
    assert said(await belay.conversation("c").messages()) == ["d"]
    turns = await turns_of(belay)
    assert [(it.run_id, it.status, it.answer, it.error, it.usage) for it in turns] == [
        (it.id, it.status, it.text, it.error, it.usage) for it in results
    ]
    assert [turn.prompt for turn in turns] == ["note a", "b", "c", "d"]
    assert [turn.agent for turn in turns] == ["a", "broken", "a", "a"]
    assert [(call.name, call.status) for call in turns[0].tool_calls] == [("note", "success")]
    assert turns[0].started_at < turns[0].ended_at < turns[-1].started_at


async def test_open_turns_are_listed_with_their_text_so_far(env):
    async with env.worker({"a": recalling(Gate())}) as belay:
        with pytest.raises(NotFoundError):
            await turns_of(belay)
        await say(belay, "a")
        running = await belay.start("a", "hold", conversation="c")
        await next_event(running, "text")
        queued = await belay.start("a", "b", conversation="c")

        async def all_three():
            return turns if len(turns := await turns_of(belay)) == 3 else None

        assert [(it.prompt, it.status, it.answer) for it in await eventually(all_three)] == [
            ("a", "completed", "a"),
            ("hold", "running", "Holding "),
            ("b", "queued", ""),
        ]
        await running.stop()
        await queued.result()
        assert [it.status for it in await turns_of(belay)] == ["completed", "stopped", "completed"]


async def test_pages_of_turns_go_back_with_no_gap_while_turns_are_added(env):
    async with env.worker({"a": recalling()}) as belay:
        chat, pages, token = belay.conversation("c"), [], None
        await chat.create(exchange(*"aAbBcC"))
        for text in "de":
            await say(belay, text)
        while token or not pages:
            turns, token = await chat.turns_page(size=2, token=token)
            pages.append("".join(turn.prompt for turn in turns))
            await say(belay, "later")
        assert pages == ["ed", "cb", "a"]
        for options in ({"size": 0}, {"size": 1001}, {"token": "nonsense"}):
            with pytest.raises(InvalidRequestError, match="page"):
                await chat.turns_page(**options)


async def test_conversations_are_listed_with_their_agent_owner_and_times(env):
    async with env.worker({"a": recalling(), "b": recalling()}) as belay:
        odd, ann = 'it\'s "名前"/' + "é" * 100, belay.as_owner("ann")
        await say(belay, "x", odd)
        await say(ann, "x", "first")
        await say(ann, "x", "second", agent="b")
        await say(ann, "x", "first")
        await say(belay, "not in a conversation", None)
        await ann.conversation("second").close()

        async def settled():
            rows = await listed(ann, 2)
            is_newer = rows["first"].updated_at > rows["second"].updated_at
            return rows if is_newer and rows["second"].status == "closed" else None

        rows = await eventually(settled)
        assert sorted((it.name, it.agent, it.status, it.owner) for it in rows.values()) == [
            ("first", "a", "open", "ann"),
            ("second", "b", "closed", "ann"),
        ]
        assert rows["first"].created_at < rows["second"].created_at
        assert list(await listed(ann, 1, agent="b")) == ["second"]

        async def open_one_comes_first():
            # A row says "closed" before its workflow has ended, and the order follows the workflow.
            [row], token = await ann.conversations_page(size=1)
            rest, _ = await ann.conversations_page(size=1, token=token)
            return [it.name for it in (row, *rest)] == ["first", "second"]

        await eventually(open_one_comes_first)
        everyones = await listed(belay, 3)
        assert everyones[odd].owner is None
        for name in everyones:
            assert (await turns_of(belay, name))[0].prompt == "x"


async def test_a_swarms_conversation_lists_its_turns_without_replaced_ones(env):
    def swarm():
        model = ScriptedModel(lambda messages: f"Reply {heard(messages)}")
        return Swarm([Agent(name="only", model=model)])

    def heard(messages):
        return [word for word in ("apple", "berry", "cherry") if word in str(messages)]

    async with env.worker({"a": swarm}) as belay:
        await say(belay, "apple")
        second = await say(belay, "berry")
        assert second.text.strip() == "Reply ['berry']"
        edit = await say(belay, "cherry", replace=second.id)
        assert edit.text.strip() == "Reply ['cherry']"
        turns = await turns_of(belay)
        assert [turn.prompt for turn in turns] == ["apple", "cherry"]
        assert turns[-1].answer == edit.text


async def test_a_codec_covers_all_that_a_conversation_stores(env):
    plugin = BelayPlugin({"a": recalling()})
    async with own_worker(env, plugin, {"data_converter": scrambling()}) as operator:
        belay = operator.as_owner("secret-owner")
        await belay.conversation("c").create(exchange("secret-a", "secret-b"))
        first = await say(belay, "secret-c")
        await say(belay, "secret-d", replace=first.id)
        assert [turn.prompt for turn in await turns_of(belay)] == ["secret-a", "secret-d"]
        assert (await listed(belay, 1))["c"].owner == "secret-owner"

        async def all_five():
            """Two runs, the conversation, its page and its watcher."""
            return found if len(found := await workflows_of(belay)) == 5 else None

        for each in await eventually(all_five):
            assert b"secret" not in await stored_bytes(env, each.id)
        await belay.conversation("c").delete()
        assert await workflows_of(belay) == []
