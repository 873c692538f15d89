"""Fails when Strands keeps something in an agent, a graph or a swarm that a copy would share."""

import pytest
from strands.multiagent import Swarm

from strands_belay.engine.state.copying import copy_tool, make_copies, take_template
from tests.endings import chain
from tests.internals.support import agent_of, ask


def copy_of(original):
    make_copies(take_template(original), made := {})
    return made[id(original)]


async def test_a_copy_has_its_own_conversation_and_the_same_model_and_tools():
    original = agent_of(tools=[ask], state={"seen": []})
    copied = copy_of(original)
    copied.state.set("seen", [1])
    copied.tool_registry.remove("ask")
    await copied.invoke_async("go")
    assert (original.messages, original.state.get()) == ([], {"seen": []})
    assert (original.tool_names, original.event_loop_metrics.cycle_count) == (["ask"], 0)
    assert len(copied.messages) == 2 and copied.model is original.model
    assert copy_of(original).tool_registry.registry["ask"] is ask


@pytest.mark.parametrize(
    "build",
    [agent_of, lambda: chain(a=agent_of(), b=agent_of()), lambda: Swarm([agent_of(name="a")])],
)
def test_a_copy_shares_no_container_with_its_original(build):
    copied = copy_of(original := build())
    containers = {k: v for k, v in vars(original).items() if isinstance(v, list | dict | set)}
    assert containers
    assert [name for name, value in containers.items() if vars(copied)[name] is value] == []


def test_a_copy_of_an_agent_as_a_tool_has_a_lock_of_its_own():
    tool = agent_of(name="helper").as_tool()
    assert copy_tool(tool)._lock is not tool._lock and copy_tool(tool).agent is tool.agent
