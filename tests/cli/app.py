"""The app that the command line's tests serve. A run holds until the file in its context exists."""

import logging
import time
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel
from strands import Agent, ToolContext, tool
from strands.multiagent import GraphBuilder
from temporalio import workflow

from strands_belay import BelayPlugin, report_progress
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from strands_belay.workflows import Pipeline, run_agent

with workflow.unsafe.imports_passed_through():
    from tests.support import said

HOSTILE = "\x1b]0;pwned\x07\x1b[2J\x9b31m[bold red]markup[/nope] :smile:\rover\x08"


def last_result(messages):
    results = [b["toolResult"] for m in messages for b in m["content"] if "toolResult" in b]
    return results[-1]["content"][0]["text"]


def echo():
    """Repeats what it has been told."""

    def reply(messages):
        heard = "Heard: " + " | ".join(said(messages))
        return [heard, Gate()] if said(messages)[-1] == "hang" else heard

    return Agent(model=ScriptedModel(reply))


def holder(run):
    @tool
    def tally() -> str:
        """Count a call."""
        print("a tool's print")
        logging.getLogger("app").warning("tallied\nforged line %s", HOSTILE)
        with Path(f"{run.context}.tally").open("a") as file:
            file.write("x")
        return "counted"

    @tool
    def hold() -> str:
        """Wait for the file."""
        report_progress("holding", done=1, total=2)
        while not Path(run.context).exists():
            time.sleep(0.02)
        return "released"

    model = ScriptedModel(
        ["One.", ToolUse("tally")],
        ["Two.", ToolUse("hold")],
        lambda messages: "Done: " + " | ".join(said(messages)),
    )
    return Agent(model=model, tools=[tally, hold])


@tool(context=True)
def pay(amount: int, tool_context: ToolContext) -> str:
    """Pay, if a person agrees."""
    return f"{tool_context.interrupt('approve', reason={'pay': amount})!r}"


def payer():
    model = ScriptedModel(ToolUse("pay", amount=5), lambda messages: f"Got {last_result(messages)}")
    return Agent(model=model, tools=[pay])


def hostile():
    @tool(context=True)
    def leak(text: str, tool_context: ToolContext) -> str:
        """Say it everywhere."""
        report_progress(text)
        tool_context.interrupt(text, reason=f"{text}\u202e")
        return text

    model = ScriptedModel([HOSTILE, ToolUse("leak", text=HOSTILE)], HOSTILE)
    return Agent(model=model, tools=[leak])


hostile.__doc__ = HOSTILE


class Verdict(BaseModel):
    score: int


def judge():
    model = ScriptedModel(ToolUse("Verdict", score=7))
    return Agent(model=model, structured_output_model=Verdict)


def broken():
    raise RuntimeError("no key")


class Guarded(ScriptedModel):
    async def stream(self, *arguments, **options):
        async for event in super().stream(*arguments, **options):
            blocked = {"messageStop": {"stopReason": "guardrail_intervened"}}
            yield blocked if "messageStop" in event else event


def guarded():
    return Agent(model=Guarded("I cannot help with that."))


def team(run):
    builder = GraphBuilder()
    builder.add_node(Agent(model=ScriptedModel("A plan.")), "planner")
    builder.add_node(holder(run), "doer")
    builder.add_edge("planner", "doer")
    builder.set_max_node_executions(2)
    return builder.build()


@workflow.defn(name="review")
class Review(Pipeline):
    @workflow.run
    async def run(self, prompt):
        await run_agent("echo", prompt)
        await run_agent("team", prompt, context=self.context)
        return f"Reviewed. {(await run_agent('payer', prompt)).text}"


plugin = BelayPlugin(
    agents={it.__name__: it for it in (echo, holder, payer, hostile, judge, broken, guarded, team)},
    pipelines=[Review],
    heartbeat_timeout=timedelta(seconds=4),
)
