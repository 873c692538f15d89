"""Agents that ask in every way, and a worker for them."""

from datetime import timedelta

from strands import Agent, tool
from strands.multiagent import GraphBuilder
from strands.vended_interventions.hitl import HumanInTheLoop
from temporalio import workflow

from strands_belay import AgentSpec, BelayPlugin, ToolPolicy, attach_file
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from strands_belay.workflows import Pipeline, run_agent
from tests.support import result_texts

DOT = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63606060000000040001f61738550000000049454e44ae426082"
)


class App:
    def __init__(self):
        self.paid, self.gate = [], Gate()

        @tool
        def pay(cents: int) -> str:
            """Pay."""
            self.paid.append(cents)
            attach_file("receipt.png", DOT)
            return "Paid."

        @tool
        async def wire(cents: int) -> str:
            """Pay, slowly."""
            await self.gate.wait()

        def calling(name, **options):
            model = ScriptedModel(
                ToolUse(name, cents=1250), lambda it: f"Got: {result_texts(it)[0]}"
            )
            return Agent(model=model, tools=[pay, wire], **options)

        def payer():
            return calling("pay", interventions=[HumanInTheLoop()])

        def team():
            graph = GraphBuilder()
            graph.add_node(payer(), "clerk")
            return graph.build()

        self.agents = {
            "payer": AgentSpec(payer, answer_timeout=timedelta(days=1)),
            "direct": lambda: calling("pay"),
            "wirer": lambda: calling("wire"),
            "settler": AgentSpec(
                lambda: calling("wire"), tools={"wire": ToolPolicy(on_crash="ask")}
            ),
            "team": team,
        }

    def plugin(self):
        """A drain cuts a call short at once, as a crash would."""
        return BelayPlugin(
            self.agents, pipelines=[Billing], drain_timeout=timedelta(milliseconds=1)
        )


@workflow.defn(name="billing", sandboxed=False)
class Billing(Pipeline):
    @workflow.run
    async def run(self, prompt):
        return (await run_agent("payer", prompt)).text
