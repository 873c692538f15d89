"""Conversations: memory between turns, and one turn at a time."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta

import pytest
from google.protobuf.message import Message
from strands import Agent, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.types.tools import ToolContext
from temporalio.api.common.v1 import Payload
from temporalio.client import Client

from strands_belay import Belay, BelayPlugin, ConflictError, NotFoundError
from strands_belay.testing import Gate, ToolUse
from tests.support import (
    assert_valid,
    blocks,
    eventually,
    expire,
    next_event,
    scripted,
    segments,
    unique,
)


def echoing(gate=None, **options):
    """Repeats the last thing said. Told to "hold", it says a word and waits at `gate`."""

    def reply(messages):
        said = messages[-1]["content"][-1]["text"]
        return ["Holding ", gate, "on."] if said == "hold" else f"Re {said}"

    return scripted(reply, **options)


async def valid_texts(conversation):
    messages = await conversation.messages()
    assert_valid(messages)
    return blocks(messages, "text")


async def test_a_turn_has_the_earlier_messages_and_state_on_another_worker(env):
    @tool(context=True)
    def count(tool_context: ToolContext) -> int:
        """Count."""
        state = tool_context.agent.state
        state.set("n", (state.get("n") or 0) + 1)
        return state.get("n")

    def reply(messages):
        result = messages[-1]["content"][0].get("toolResult")
        return f"Turn {result['content'][0]['text']}" if result else ToolUse("count")

    factory, name, queue = scripted(reply, tools=[count]), unique(), unique()
    for turn in (1, 2, 3):
        async with env.worker({"a": factory}, task_queue=queue) as belay:
            run = await belay.start("a", f"ask {turn}", conversation=name)
            assert (await run.result()).text == f"Turn {turn}"
    conversation = belay.conversation(name)
    assert await valid_texts(conversation) == [
        "ask 1",
        "Turn 1",
        "ask 2",
        "Turn 2",
        "ask 3",
        "Turn 3",
    ]
    assert (await conversation.latest()).id == run.id


@pytest.mark.parametrize("how", ["stop", "cancel", "terminate"])
async def test_a_stopped_turn_is_remembered(env, how):
    name = unique()
    async with env.worker({"a": echoing(Gate())}) as belay:
        run = await belay.start("a", "hold", conversation=name)
        await next_event(run, "text")
        await getattr(run if how == "stop" else env.client.get_workflow_handle(run.id), how)()
        await (await belay.start("a", "next", conversation=name)).result()
        assert await valid_texts(belay.conversation(name)) == [
            "hold",
            "Holding ",
            "next",
            "Re next",
        ]


async def test_queued_turns_run_in_order_and_a_stopped_one_leaves_the_queue(env):
    gate, name = Gate(), unique()
    async with env.worker({"a": echoing(gate)}) as belay:
        runs = [await belay.start("a", text, conversation=name) for text in ("hold", *"abcd")]
        await gate.entered()
        assert (await runs[1].progress()).status == "queued"
        await runs[2].stop()
        assert (await runs[2].result()).status == "stopped"
        gate.open()
        await runs[-1].result()
        expected = ["hold", "Holding on.", "a", "Re a", "c", "Re c", "d", "Re d"]
        assert await valid_texts(belay.conversation(name)) == expected


async def test_turns_that_start_at_the_same_instant_take_turns(env):
    name, factory = unique(), echoing()
    async with env.worker({"a": factory}) as belay:
        other = Belay(await Client.connect(env.server.address), task_queue=belay.task_queue)
        starts = [
            client.start("a", str(n), conversation=name)
            for n, client in enumerate([belay, other] * 4)
        ]
        await asyncio.gather(*(run.result() for run in await asyncio.gather(*starts)))
        texts = await valid_texts(belay.conversation(name))
    assert sorted(texts[::2]) == list("01234567")
    assert texts[1::2] == [f"Re {text}" for text in texts[::2]]


async def test_reject_refuses_while_a_turn_runs_and_not_once_it_has_ended(env):
    gate, name = Gate(), unique()
    async with env.worker({"a": echoing(gate)}) as belay:
        first = await belay.start("a", "hold", conversation=name)
        with pytest.raises(ConflictError, match=f"busy with the run '{first.id}'"):
            await belay.start("a", "no", conversation=name, if_busy="reject")
        gate.open()
        await first.result()
        await (await belay.start("a", "yes", conversation=name, if_busy="reject")).result()
        assert await valid_texts(belay.conversation(name)) == [
            "hold",
            "Holding on.",
            "yes",
            "Re yes",
        ]


async def test_interrupt_supersedes_the_running_turn_which_keeps_its_work(env):
    name = unique()
    async with env.worker({"a": echoing(Gate())}) as belay:
        first = await belay.start("a", "hold", conversation=name)
        await next_event(first, "text")
        second = await belay.start("a", "new", conversation=name, if_busy="interrupt")
        assert (await second.result()).text == "Re new"
        result = await first.result()
        assert await valid_texts(belay.conversation(name)) == ["hold", "Holding ", "new", "Re new"]
    assert (result.status, result.stop.cause, result.text) == ("stopped", "superseded", "Holding ")


async def test_steer_hands_the_prompt_to_the_running_turn_or_starts_one(env):
    gate, name = Gate(), unique()
    async with env.worker({"a": echoing(gate)}) as belay:
        first = await belay.start("a", "hold", conversation=name, if_busy="steer")
        await gate.entered()
        second = await belay.start("a", "also", conversation=name, if_busy="steer")
        gate.open()
        assert (second.id, (await second.result()).text) == (first.id, "Re also")
        assert await valid_texts(belay.conversation(name)) == [
            "hold",
            "Holding on.",
            "also",
            "Re also",
        ]


async def test_a_resume_stays_in_its_conversation_and_a_fork_leaves_it(env):
    gate, name = Gate(), unique()
    async with env.worker({"a": echoing(gate)}) as belay:
        first = await belay.start("a", "hold", conversation=name)
        await gate.entered()
        await first.stop()
        await first.result()
        gate.open()
        await (await first.resume()).result()
        fork = await first.resume("aside", fork=True)
        assert (await fork.result()).text == "Re aside"
        assert await valid_texts(belay.conversation(name)) == ["hold", "Holding on."]


async def test_a_conversation_outlives_its_turns_holds_no_activity_and_can_be_closed(env):
    name = unique()
    async with env.worker({"a": echoing()}) as belay:
        conversation = belay.conversation(name)
        with pytest.raises(NotFoundError, match=name):
            await conversation.messages()
        first = await belay.start("a", "one", conversation=name)
        await first.result()
        await (await belay.start("a", "two", conversation=name)).result()
        await expire(env, first.id)
        await (await belay.start("a", "three", conversation=name)).result()
        handle = env.client.get_workflow_handle(f"belay-conversation:{belay.task_queue}:{name}")

        async def idle():
            return not (await handle.describe()).raw_description.pending_activities

        await eventually(idle)
        await conversation.close()
        await handle.result()
        with pytest.raises(ConflictError, match="is closed"):
            await belay.start("a", "four", conversation=name)
    assert await valid_texts(conversation) == [
        "one",
        "Re one",
        "two",
        "Re two",
        "three",
        "Re three",
    ]


def stored_size(history):
    """Leaves out what Temporal adds for each write, since their number depends on timing."""

    def size_of(message):
        if isinstance(message, Payload):
            return len(message.data)
        fields = [value for field, value in message.ListFields() if field.message_type]
        each = [it.values() if isinstance(it, Mapping) else it for it in fields]
        return sum(
            size_of(it)
            for value in each
            for it in ([value] if isinstance(value, Message) else value)
            if isinstance(it, Message)
        )

    return sum(map(size_of, history.events))


@pytest.mark.slow
async def test_a_late_turn_stores_no_more_than_an_early_one(env):
    def factory():
        manager = SlidingWindowConversationManager(window_size=6)
        return Agent(model=echoing().model, conversation_manager=manager)

    name, sizes = unique(), []
    async with env.worker({"a": factory}) as belay:
        for turn in range(60):
            run = await belay.start("a", f"{turn:03}", conversation=name)
            assert (await run.result()).text == f"Re {turn:03}"
            [history] = await segments(env, run.id)
            sizes.append(stored_size(history))
        assert (await valid_texts(belay.conversation(name)))[::2] == ["057", "058", "059"]
    assert min(sizes[-5:]) < 1.1 * min(sizes[5:10])
    assert len(await segments(env, f"belay-conversation:{belay.task_queue}:{name}")) > 1


async def test_the_same_name_on_another_task_queue_is_another_conversation(env):
    async with env.worker({"a": echoing()}) as one, env.worker({"a": echoing()}) as two:
        for belay, text in [(one, "mine"), (two, "yours")]:
            await (await belay.start("a", text, conversation="shared")).result()
            assert await valid_texts(belay.conversation("shared")) == [text, f"Re {text}"]


async def test_a_turn_that_was_refused_does_not_spoil_the_conversation(env):
    name = unique()
    plugin = BelayPlugin({"a": echoing()}, missing_agent_timeout=timedelta(0))
    async with env.worker(plugin) as belay:
        await (await belay.start("a", "one", conversation=name)).result()
        assert (await (await belay.start("b", "x", conversation=name)).result()).status == "failed"
        await (await belay.start("a", "two", conversation=name)).result()
        assert await valid_texts(belay.conversation(name)) == ["one", "Re one", "two", "Re two"]
