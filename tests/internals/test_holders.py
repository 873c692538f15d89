"""Fails when Strands keeps the app's objects, or its own fields, somewhere else."""

import importlib

import pytest
from strands import ToolContext, tool
from strands.hooks import BeforeModelCallEvent
from strands.interventions import InterventionHandler
from strands.middleware import InvokeModelStage
from strands.plugins import Plugin

from strands_belay.engine.internals import holders
from tests.internals.support import agent_of


def test_each_kind_of_extension_is_found():
    class Mine(Plugin):
        name = "mine"

    class Guard(InterventionHandler):
        name = "guard"

    class Basket:
        @tool
        def add(self) -> str:
            """Add."""

    def hook(event: BeforeModelCallEvent): ...

    async def middleware(context, next_fn):
        yield

    plugin, guard, basket = Mine(), Guard(), Basket()
    agent = agent_of(plugins=[plugin], interventions=[guard], tools=[basket.add], hooks=[hook])
    agent.add_middleware(InvokeModelStage, middleware)
    found = {id(it) for _, it in holders.holders_of(agent)}
    assert {id(it) for it in (plugin, guard, basket, hook, middleware)} <= found


async def test_an_invocation_gives_an_agent_no_field_that_would_pass_for_the_apps():
    await (agent := agent_of()).invoke_async("go")
    assert {it for it in vars(agent) if not it.startswith("_belay")} <= holders.strands_fields(
        agent
    )


@pytest.mark.parametrize("module", sorted({*holders._LEFT_ALONE, *holders._SERVICES}))
def test_each_module_that_is_left_alone_exists(module):
    assert importlib.util.find_spec(module)


def test_a_tool_can_be_made_again_from_its_parts():
    @tool(name="other", context="here")
    def original(size: int, here: ToolContext) -> int:
        """Give the size."""
        return size

    made = holders.make_tool(*holders.parts_of_tool(original))
    assert holders.parts_of_tool(made) == (original.__wrapped__, original.tool_spec, "here")
    assert made.tool_name == "other"
