"""Fails when Strands changes the interrupt state or ids that `interrupts.py` relies on."""

import copy
import dataclasses
import json

import pytest
from strands.hooks import BeforeToolCallEvent, BeforeToolsEvent
from strands.middleware import ExecuteToolStage

from strands_belay.engine.internals import interrupts
from strands_belay.testing import ToolUse
from tests.internals.support import agent_of, ask
from tests.support import Counted, blocks, result_texts


def move(first, second):
    second.messages = copy.deepcopy(first.messages)
    saved = json.loads(json.dumps([interrupts.save(first), interrupts.pending_tools(first)]))
    interrupts.load(second, *saved)


def test_the_interrupt_state_has_no_field_that_belay_does_not_know():
    fields = {field.name for field in dataclasses.fields(agent_of()._interrupt_state)}
    assert fields == {"interrupts", "context", "activated", "pending_tool_execution", "_version"}


def test_an_agent_that_was_never_interrupted_has_nothing_to_save():
    assert (interrupts.save(agent_of()), interrupts.pending_tools(agent_of())) == (None, None)


async def test_interrupt_state_can_be_rebuilt_so_that_only_unfinished_tools_run():
    work = Counted()
    first, second = (
        agent_of([ToolUse("work"), ToolUse("ask")], "Done.", tools=[work.tool, ask]) for _ in "12"
    )
    [question] = (await first.invoke_async("go")).interrupts
    move(first, second)
    await second.invoke_async(interrupts.responses({question.id: "Ann"}))
    assert (result_texts(second.messages), work.calls) == (["work 1", "Ann"], 1)
    assert (second.model.calls, interrupts.save(second)) == (1, None)


def in_a_hook(event_type):
    return lambda agent: agent.add_hook(lambda event: event.interrupt("sure") and None, event_type)


def in_middleware(agent):
    async def check(context, next_fn):
        context.interrupt("sure")
        async for event in next_fn(context):
            yield event

    agent.add_middleware(ExecuteToolStage, check)


@pytest.mark.parametrize("still_asks", [True, False])
@pytest.mark.parametrize(
    ("add_question", "prefix_for"),
    [
        (in_a_hook(BeforeToolsEvent), lambda id: interrupts.BEFORE_TOOLS),
        (in_a_hook(BeforeToolCallEvent), interrupts.before_tool_call),
        (in_middleware, interrupts.tool_middleware),
    ],
    ids=["before_tools", "before_tool_call", "middleware"],
)
async def test_an_answer_is_unread_unless_what_asked_asks_again(
    add_question, prefix_for, still_asks
):
    unread = []

    async def look(context, next_fn):
        [use] = blocks(first.messages, "toolUse")
        unread.append(
            interrupts.unread_answers(second, [question.id], prefix_for(use["toolUseId"]))
        )
        async for event in next_fn(context):
            yield event

    first, second = (agent_of(ToolUse("work"), "Done.", tools=[Counted().tool]) for _ in "12")
    for agent in [first, second] if still_asks else [first]:
        add_question(agent)
    second.add_middleware(ExecuteToolStage, look)
    [question] = (await first.invoke_async("go")).interrupts
    move(first, second)
    await second.invoke_async(interrupts.responses({question.id: "no"}))
    assert unread == [[] if still_asks else ["no"]]
