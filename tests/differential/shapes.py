"""How a story's agents are put together. Each shape takes a `Cast` and builds what is invoked."""

import asyncio
import copy
from itertools import cycle

from strands import Agent
from strands.hooks import (
    AfterMultiAgentInvocationEvent,
    AfterNodeCallEvent,
    BeforeMultiAgentInvocationEvent,
    BeforeNodeCallEvent,
)
from strands.multiagent import GraphBuilder, Swarm

from tests.differential.agents import Plan

SHAPES = {}


def shape(function):
    SHAPES[function.__name__] = function
    return function


class Cast:
    """Builds agents from a story's scripts, and graphs and swarms whose events are noted."""

    def __init__(self, story, world):
        self.world, self._story, self._scripts = world, story, cycle(story.scripts)

    def agent(self, name, last_use=None):
        script, is_alone = next(self._scripts), self._story.shape == "agent"
        plan = Plan(self.world, name, script, self._story.helper, last_use, is_alone=is_alone)
        return plan.build()

    def graph(self, name, nodes, *edges, reset_on_revisit=False):
        """A node that is None is an agent. The first node is the entry point."""
        builder = GraphBuilder()
        for node_id, node in nodes.items():
            builder.add_node(node or self.agent(node_id), node_id)
        for edge in edges:
            builder.add_edge(*edge)
        builder.set_entry_point(next(iter(nodes)))
        builder.set_max_node_executions(10)
        builder.reset_on_revisit(reset_on_revisit)
        return self._watched(name, builder.build())

    def swarm(self, name, first, second):
        hand_off = {"agent_name": second, "message": "Yours.", "context": {"z": 1.0, "a": [True]}}
        agents = [self.agent(first, ("handoff_to_agent", hand_off)), self.agent(second)]
        return self._watched(name, Swarm(agents))

    def _watched(self, name, multi_agent):
        def note(event):
            sequence = f"{name}, node {event.node_id}" if hasattr(event, "node_id") else name
            self.world.note(sequence, type(event).__name__)

        for event_type in (
            BeforeMultiAgentInvocationEvent,
            BeforeNodeCallEvent,
            AfterNodeCallEvent,
            AfterMultiAgentInvocationEvent,
        ):
            multi_agent.hooks.add_callback(event_type, note)
        return multi_agent


@shape
def agent(cast):
    return cast.agent("a")


@shape
def graph(cast):
    return cast.graph("graph", dict.fromkeys("ab"), "ab")


@shape
def graph_with_conditions(cast):
    def is_even(state):
        return len(state.results["a"].result.message["content"]) % 2 == 0

    edges = [("a", "b", is_even), ("a", "c", lambda state: not is_even(state))]
    return cast.graph("graph", dict.fromkeys("abc"), *edges)


@shape
def graph_with_branches(cast):
    def both(state):
        return {"b", "c"} <= set(state.results)

    return cast.graph(
        "graph", dict.fromkeys("abcd"), "ab", "ac", ("b", "d", both), ("c", "d", both)
    )


@shape
def graph_with_cycle(cast, reset_on_revisit=False):
    again = ("b", "a", lambda state: len(state.execution_order) < 4)
    return cast.graph("graph", dict.fromkeys("ab"), "ab", again, reset_on_revisit=reset_on_revisit)


@shape
def graph_that_resets_nodes(cast):
    return graph_with_cycle(cast, reset_on_revisit=True)


@shape
def graph_that_asks_before_a_node(cast):
    def ask(event):
        if event.node_id == "b":
            cast.world.note("graph", "answer", answer=event.interrupt("go on?"))

    built = graph(cast)
    built.hooks.add_callback(BeforeNodeCallEvent, ask)
    return built


@shape
def nested_graph(cast):
    inner = cast.graph("inner", dict.fromkeys("ab"), "ab")
    return cast.graph("graph", {"i": inner, "c": None}, "ic")


@shape
def graph_in_a_later_node(cast):
    first, inner = cast.agent("c"), cast.graph("inner", dict.fromkeys("ab"), "ab")
    return cast.graph("graph", {"c": first, "i": inner}, "ci")


@shape
def swarm(cast):
    return cast.swarm("swarm", "a", "b")


@shape
def swarm_in_graph(cast):
    return cast.graph("graph", {"s": swarm(cast), "c": None}, "sc")


async def _call(cast, member, prompt):
    """A program gets each result as an object, whether the call ran or was replayed."""
    result = await member.invoke_async(prompt)
    while result.interrupts:
        result = await member.invoke_async(await cast.world.answer(result.interrupts))
    return str(result) if isinstance(member, Agent) else sorted(map(str, result.results))


@shape
def program_in_sequence(cast):
    async def program(prompt):
        first, second = cast.agent("a"), cast.agent("b")
        said = [await _call(cast, first, prompt)]
        said += [await _call(cast, second, f"Read {said!a}.")]
        said += [await _call(cast, first, f"Read {said!a}.")]
        return ascii([said, first.state.get(), len(first.messages)])

    return program


@shape
def program_that_reuses_its_prompt(cast):
    async def program(prompt):
        first, second = cast.agent("a"), cast.agent("b")
        said = [await _call(cast, it, prompt) for it in (first, second)]
        said += [await _call(cast, first, "Again.")]
        return ascii([said, prompt, [it["content"] for it in second.messages[:1]]])

    return program


@shape
def program_that_reuses_a_graphs_blocks(cast):
    async def program(prompt):
        blocks = prompt if isinstance(prompt, list) else [{"text": prompt}]
        said = [await _call(cast, it, [*blocks]) for it in (graph(cast), cast.agent("c"))]
        return ascii([said, blocks])

    return program


@shape
def program_in_parallel(cast):
    async def program(prompt):
        # With one list between them, each would see the other's edits at no fixed point.
        calls = [_call(cast, it, copy.deepcopy(prompt)) for it in (cast.agent("c"), graph(cast))]
        return ascii(await asyncio.gather(*calls))

    return program
