"""Fails when Strands changes how the tools and events in `tool_kinds.py` are told apart."""

import pytest
from pydantic import BaseModel
from strands import tool
from strands.middleware import ExecuteToolStage
from strands.multiagent import Swarm
from strands.tools.tools import PythonAgentTool

from strands_belay.engine.internals import tool_kinds
from strands_belay.testing import ToolUse
from tests.internals.support import agent_of, ask
from tests.support import Counted


async def seen_by_middleware(agent):
    """The contexts and the events of the agent's tool calls."""
    contexts, events = [], []

    async def note(context, next_fn):
        contexts.append(context)
        async for event in next_fn(context):
            events.append(event)
            yield event

    agent.add_middleware(ExecuteToolStage, note)
    await agent.invoke_async("go")
    return contexts, events


def test_the_agent_behind_a_tool_is_found():
    helper = agent_of(name="helper")
    implicit = agent_of(tools=[helper]).tool_registry.registry["helper"]
    tools = [helper.as_tool(), helper.as_tool(delegate=True), implicit, ask, None]
    assert [tool_kinds.agent_of(it) for it in tools] == [helper, helper, helper, None, None]


async def test_the_tool_for_structured_output_is_told_from_others():
    class Answer(BaseModel):
        number: int

    replies = ToolUse("work"), ToolUse("Answer", number=7)
    agent = agent_of(*replies, tools=[Counted().tool], structured_output_model=Answer)
    contexts, _ = await seen_by_middleware(agent)
    assert [tool_kinds.is_structured_output(it.tool) for it in contexts] == [False, True]


def test_the_one_tool_that_a_swarm_adds_is_its_handoff():
    Swarm([member := agent_of(name="a"), agent_of(name="b")])
    assert [tool_kinds.is_swarm_handoff(name) for name in member.tool_names] == [True]


@pytest.mark.parametrize("name", ["ask", "work"])
async def test_a_tools_interrupt_is_told_from_its_result(name):
    agent = agent_of(ToolUse(name), "Done.", tools=[ask, Counted().tool])
    _, events = await seen_by_middleware(agent)
    assert [tool_kinds.is_interrupt(event) for event in events] == [name == "ask"]


def test_the_function_behind_a_tool_is_found():
    def work() -> str:
        """Work."""

    decorated = tool(work)
    in_a_module = PythonAgentTool("work", decorated.tool_spec, work)
    tools = [decorated, in_a_module, agent_of(name="helper").as_tool()]
    assert [tool_kinds.function_of(it) for it in tools] == [work, work, None]
