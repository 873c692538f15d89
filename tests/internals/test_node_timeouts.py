"""Strands reports the end of a replaced timer as it does the end of its own."""

import asyncio

import pytest
from strands import Agent
from strands.multiagent import Status, Swarm

from strands_belay.engine.internals import node_timeouts
from strands_belay.testing import Gate, ScriptedModel
from tests.endings import chain


def graph_of(agent):
    return chain(a=agent)


async def outcome(build, model, seconds, limit=None):
    built = build(Agent(name="a", model=model, callback_handler=None))
    built.node_timeout = seconds
    try:
        if limit is None:
            return (await built.invoke_async("go")).status
        with node_timeouts.replaced(built, limit):
            return (await built.invoke_async("go")).status
    except Exception as error:
        return str(error)


@pytest.mark.parametrize("build", [graph_of, lambda agent: Swarm([agent])])
async def test_only_the_replacement_ends_a_node(build):
    nodes = []

    def short(node_id):
        nodes.append(node_id)
        return asyncio.timeout(0.01)

    plain = await outcome(build, ScriptedModel(Gate()), 0.01)
    assert await outcome(build, ScriptedModel(Gate()), 0.01, short) == plain != Status.COMPLETED
    assert nodes == ["a"]
    slow = ScriptedModel("Done.", delay=0.05)
    assert await outcome(build, slow, 0.01, lambda _: asyncio.timeout(None)) == Status.COMPLETED
