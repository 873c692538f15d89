"""Strands keeps its background tasks where Belay looks, and takes one back under its id."""

import copy

from strands import Agent, tool
from strands.hooks import AfterToolsEvent

from strands_belay.engine.internals import background_tasks
from strands_belay.testing import Gate, ScriptedModel, ToolUse


def agent_with(gate, calls):
    @tool
    async def dig() -> str:
        """Dig."""
        calls.append("dig")
        await gate.wait()
        return "gold"

    model = ScriptedModel(ToolUse("dig"), "Waiting.", "Done.")
    options = {"background_tasks": {"always": ["dig"]}, "callback_handler": None}
    return Agent(model=model, tools=[dig], **options)


async def test_a_task_is_found_by_its_tool_use_and_can_be_loaded_into_another_agent():
    gate, calls, found = Gate(), [], []
    first = agent_with(gate, calls)

    async def look(event: AfterToolsEvent):
        reply = first.messages[1]
        use = reply["content"][0]["toolUse"]
        id = background_tasks.submitted(first, reply["tracking_id"], use["toolUseId"])
        await gate.entered()
        assert not background_tasks.has_ended(first, id)
        found.append((id, use, copy.deepcopy(background_tasks.save(first, id)), event))
        gate.open()

    first.add_hook(look)
    await first.invoke_async("go")
    (id, use, saved, event), *_ = found
    assert (saved["status"], calls) == ("working", ["dig"])

    second = agent_with(gate, calls)
    dig = second.tool_registry.registry["dig"]
    await background_tasks.load(second, saved, use, dig, {}, event.invocation_context)
    assert await background_tasks.wait_for(second, id)
    assert background_tasks.has_ended(second, id)
    assert calls == ["dig", "dig"]


def test_an_agent_with_no_background_tasks_has_no_plugin():
    assert background_tasks.plugin_of(Agent(model=ScriptedModel("Hi."))) is None
