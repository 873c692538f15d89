"""Fails when Strands stops passing through a method that `internals/patches.py` wraps."""

import inspect
from contextvars import ContextVar

import pytest
from strands import Agent
from strands.hooks import HookRegistry
from strands.multiagent import GraphBuilder, Swarm
from strands.multiagent.graph import Graph, GraphEdge

from strands_belay.engine.internals.patches import patch_strands
from strands_belay.testing import ToolUse
from tests.internals.support import agent_of
from tests.support import Counted

PATCHED = (Agent, Graph, Swarm, GraphEdge, HookRegistry)
watching = ContextVar("watching", default=True)


@pytest.fixture
def calls():
    """Each call that reaches a wrapper: its name, its object and its other arguments."""
    seen, before = [], {kind: dict(vars(kind)) for kind in PATCHED}

    def wrapper(name):
        def note(original, this, *arguments, **options):
            seen.append((name, this, arguments, options))
            return original(*arguments, **options)

        return note

    names = list(inspect.signature(patch_strands).parameters)[2:]
    patch_strands(watching.get, lambda it: it, **{name: wrapper(name) for name in names})
    yield seen
    for kind, attributes in before.items():
        for name, value in attributes.items():
            if vars(kind)[name] is not value:
                setattr(kind, name, value)


def objects(calls, wrapper):
    return [this for name, this, *_ in calls if name == wrapper]


async def test_every_way_to_invoke_an_agent_passes_through_its_wrappers_once(calls):
    called, invoked, helper = agent_of(), agent_of(), agent_of(name="helper")
    parent = agent_of(ToolUse("helper", input="Help."), "Done.", tools=[helper.as_tool()])
    called("go")
    await invoked.invoke_async("go")
    await parent.invoke_async("go")
    for wrapper in ("invoke_agent", "run_event_loop"):
        assert objects(calls, wrapper) == [called, invoked, parent, helper]


async def test_the_event_loop_gets_its_three_arguments_by_position(calls):
    await agent_of().invoke_async("go")
    [(arguments, options)] = [call[2:] for call in calls if call[0] == "run_event_loop"]
    kinds = [type(argument).__name__ for argument in arguments]
    assert (kinds, options) == (["dict", "StructuredOutputContext", "InvocationContext"], {})


async def test_graphs_swarms_their_nodes_and_their_edges_pass_through(calls):
    first, member, builder, asked = agent_of(), agent_of(name="member"), GraphBuilder(), []
    builder.add_node(first, "a")
    builder.add_node(swarm := Swarm([member]), "b")
    builder.add_edge("a", "b", lambda state: asked.append(state) or True)
    builder.set_max_node_executions(2)
    await (graph := builder.build()).invoke_async("go")
    assert objects(calls, "invoke_multi_agent") == [graph, swarm]
    assert objects(calls, "invoke_agent") == [first, member]
    assert [call[2] for call in calls if call[0] == "check_edge"] == [(it,) for it in asked]
    assert asked and all(state is graph.state for state in asked)
    assert {graph.hooks, swarm.hooks} <= set(objects(calls, "fire_hooks"))


async def test_an_invocation_fires_these_events_in_this_order(calls):
    await agent_of(ToolUse("work"), "Done.", tools=[Counted().tool]).invoke_async("go")
    fired = [type(call[2][0]).__name__ for call in calls if call[0] == "fire_hooks"]
    model = "BeforeModelCall AfterModelCall MessageAdded"
    tools = "BeforeTools BeforeToolCall AfterToolCall AfterTools MessageAdded"
    expected = f"BeforeInvocation MessageAdded {model} {tools} {model} AfterInvocation"
    assert [name.removesuffix("Event") for name in fired] == expected.split()


async def test_outside_a_run_no_wrapper_is_called(calls):
    token = watching.set(False)
    try:
        assert str(await agent_of().invoke_async("go")).strip() == "Done."
    finally:
        watching.reset(token)
    assert calls == []
