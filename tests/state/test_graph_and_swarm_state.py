"""What a graph's nodes and a swarm hold is the same after a move."""

import pytest
from pydantic import BaseModel, Field, field_validator
from strands import Agent, tool
from strands.agent import AgentResult
from strands.multiagent import GraphBuilder, MultiAgentBase, MultiAgentResult, Status, Swarm
from strands.multiagent.base import NodeResult
from strands.telemetry.metrics import EventLoopMetrics

from strands_belay.engine.state.held.data import HeldData
from strands_belay.engine.steps import nodes
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import Provider, chain, in_plain_strands, result_of
from tests.support import Counted, needing_approval, unique


class InCents(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def to_cents(cls, amount):
        return amount * 100


class WithExcludedField(BaseModel):
    amount: int = Field(exclude=True)


class WithAlias(BaseModel):
    total: int = Field(validation_alias="amount")


def approver(model=None, pay=None):
    model = model or ScriptedModel(ToolUse("pay"), "Paid.")
    tools = [(pay or Counted("pay")).tool]
    return needing_approval(Agent(name="approver", model=model, tools=tools), "pay")


@pytest.mark.parametrize("output", [InCents, WithExcludedField, WithAlias])
async def test_a_nodes_output_is_the_same_after_a_later_node_has_waited(env, output):
    def build(seen):
        def look(state):
            seen.add(repr(state.results["quote"].result.structured_output))
            return True

        model = ScriptedModel(ToolUse(output.__name__, amount=5))
        builder = GraphBuilder()
        builder.add_node(Agent(model=model, structured_output_model=output), "quote")
        builder.add_node(approver(), "approve")
        builder.add_node(Agent(model=ScriptedModel("Booked.")), "book")
        builder.add_edge("quote", "approve")
        builder.add_edge("approve", "book", look)
        return builder.build()

    expected, seen = set(), set()
    await in_plain_strands(build(expected))
    async with env.worker({"g": lambda: build(seen)}) as belay:
        result = await result_of(await belay.start("g", "go"))
    assert (result.error, result.text, seen) == (None, "Booked.", expected)


async def test_a_runs_own_output_is_validated_once(env):
    def factory():
        model = ScriptedModel(ToolUse("InCents", amount=5))
        return Agent(model=model, structured_output_model=InCents)

    expected = (await in_plain_strands(factory())).structured_output.model_dump()
    async with env.worker({"a": factory}, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert result.output == expected == {"amount": 500}


class Tally(MultiAgentBase):
    def __init__(self):
        super().__init__()
        self.rounds, self.trail, self.seen, self.by_round = 0, "", [], {}

    async def invoke_async(self, task, invocation_state=None, **options):
        self.rounds += 1
        self.trail += "x"
        self.seen.append(self.rounds / 2)
        self.by_round[f"round {9 - self.rounds}"] = True
        text = f"{self.rounds} {self.trail} {self.seen} {self.by_round}"
        message = {"role": "assistant", "content": [{"text": text}]}
        said = NodeResult(AgentResult("end_turn", message, EventLoopMetrics(), {}))
        return MultiAgentResult(status=Status.COMPLETED, results={"tally": said})


@pytest.mark.parametrize("move", ["approval", "every step"])
async def test_a_custom_node_keeps_its_plain_data_attributes(env, move):
    def build(model, pay):
        builder, tally = GraphBuilder(), Tally()
        builder.add_node(tally, "tally")
        builder.add_node(approver(model, pay), "check")
        builder.add_edge("tally", "check")
        builder.add_edge("check", "tally", lambda state: tally.rounds < 3)
        builder.set_entry_point("tally")
        builder.set_max_node_executions(10)
        return builder.build()

    script = [ToolUse("pay"), "Paid."] * 5 if move == "approval" else ["Checked."]
    plain, model = Provider(*script), Provider(*script)
    assert len((await in_plain_strands(build(plain, Counted("pay")))).execution_order) == 6
    pay = Counted("pay")
    agents = {"g": lambda: build(model, pay)}
    async with env.worker(agents, move_after_every_step=move == "every step") as belay:
        result = await result_of(await belay.start("g", "go"))
    assert (result.status, model.requests) == ("completed", plain.requests)


async def test_a_custom_nodes_attributes_load_as_format_2_stored_them(env, monkeypatch):
    name, texts = unique(), []
    async with env.worker({"g": lambda: chain(tally=Tally())}) as belay:
        with monkeypatch.context() as as_format_2:
            as_format_2.setattr(HeldData, "changes", lambda self: [])
            as_format_2.setattr(
                nodes, "_fields", lambda it: {"rounds": it.rounds} if type(it) is Tally else {}
            )
            texts.append((await result_of(await belay.start("g", "go", conversation=name))).text)
        for _ in range(2):
            texts.append((await result_of(await belay.start("g", "go", conversation=name))).text)
    assert [text.split()[0] for text in texts] == ["1", "2", "3"]


@pytest.mark.parametrize("writer", ["hand-off", "tool"])
async def test_a_swarm_keeps_its_shared_context(env, writer):
    def build(last, seen):
        @tool
        def note() -> str:
            """Note something for the others."""
            swarm.shared_context.add_context(swarm.nodes["first"], "noted", {"z": 1, "a": 2.0})
            return "noted"

        @tool
        def read() -> str:
            """Read what the others noted."""
            seen.append(repr(swarm.shared_context.context))
            return "read"

        def hand_to(name, **context):
            return ToolUse("handoff_to_agent", agent_name=name, message="Yours.", context=context)

        opening = [ToolUse("note")] if writer == "tool" else []
        first = ScriptedModel(*opening, hand_to("approver", z=1, a=2), "Handed.")
        second = ScriptedModel(ToolUse("pay"), hand_to("last"), "Handed.")
        swarm = Swarm(
            [
                Agent(name="first", model=first, tools=[note]),
                approver(second),
                Agent(name="last", model=last, tools=[read]),
            ]
        )
        return swarm

    plain, last = (Provider(ToolUse("read"), "Done.") for _ in range(2))
    expected, seen = [], []
    await in_plain_strands(build(plain, expected))
    async with env.worker({"s": lambda: build(last, seen)}) as belay:
        result = await result_of(await belay.start("s", "go"))
    assert (result.text, seen, last.requests) == ("Done.", expected, plain.requests)
