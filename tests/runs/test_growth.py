"""What a run keeps besides its messages is bounded, or counts towards its size limit."""

import pytest
from strands import Agent
from strands.agent import AgentResult
from strands.multiagent import GraphBuilder, MultiAgentResult, Status
from strands.multiagent.base import MultiAgentBase, NodeResult
from strands.telemetry import EventLoopMetrics

from strands_belay.contract import sizes
from strands_belay.contract.journal import fold
from strands_belay.contract.journal.entries import ChildRun, Enter, Exit
from strands_belay.contract.journal.state import FORMAT, State
from strands_belay.contract.views.models import Child
from strands_belay.contract.wire import size_of
from strands_belay.engine.steps import scope
from strands_belay.testing import ScriptedModel, ToolUse
from strands_belay.tools import background_tools
from tests.endings import result_of
from tests.support import scripted

REPLY = "x" * 10_000


class CustomNode(MultiAgentBase):
    async def invoke_async(self, task, invocation_state=None, **options):
        message = {"role": "assistant", "content": [{"text": REPLY}]}
        result = NodeResult(AgentResult("end_turn", message, EventLoopMetrics(), {}))
        return MultiAgentResult(Status.COMPLETED, {"only": result})


@pytest.mark.parametrize(
    "node", [lambda: Agent(model=ScriptedModel(REPLY)), CustomNode], ids=["agent", "custom_node"]
)
async def test_the_finished_nodes_of_a_cyclic_graph_count_towards_the_limit(env, monkeypatch, node):
    """Each node forgets its messages on every round, so only the graph's records grow."""
    monkeypatch.setattr(sizes, "CONVERSATION", 20 * len(REPLY))
    rounds = set()

    def factory():
        builder = GraphBuilder()
        builder.add_node(node(), "a")
        builder.add_edge("a", "a", lambda state: rounds.add(len(state.execution_order)) or True)
        builder.set_entry_point("a")
        builder.reset_on_revisit()
        builder.set_max_node_executions(60)
        return builder.build()

    async with env.worker({"a": factory}) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert (result.status, result.error_type) == ("failed", "TooLargeError")
    assert 5 < max(rounds) <= 20


def run_child(state, name, status):
    fold.apply(state, ChildRun(child=Child(id=name, source=name, agent="a", status=status)))


def agent_child(state, name, status):
    entry = Enter if status == "running" else Exit
    fold.apply(state, entry(invocation=name, source=name, message={"content": []}))
    state.checkpoint.invocations.clear()


@pytest.mark.parametrize("mark", [run_child, agent_child])
def test_ended_children_are_forgotten_and_open_ones_are_not(mark):
    state = State(id="run", format=FORMAT)
    mark(state, "still-open", "running")
    for number in range(6000):
        mark(state, f"child-{number}", "running")
        mark(state, f"child-{number}", "completed")
    sources = [child.source for child in state.children.values()]
    assert (sources[0], sources[-1]) == ("still-open", "child-5999")
    assert size_of(state.wire()) < sizes.INLINE


async def test_a_run_that_starts_too_many_others_fails_and_says_so(env, monkeypatch):
    monkeypatch.setattr(scope, "_MAX_OPEN_CHILDREN", 2)
    start, worker = ToolUse("start_run", agent_name="b", prompt="Work."), scripted("Done.")
    agents = {"a": scripted(start, tools=background_tools(["b"])), "b": worker}
    async with env.worker(agents) as belay:
        run = await belay.start("a", "go")
        result, children = await result_of(run), (await run.progress()).children
        for child in children:
            await result_of(belay.get(child.id))
    assert (result.status, result.error_type) == ("failed", "TooLargeError")
    assert "at most 2 other runs" in result.error and len(children) <= 3
