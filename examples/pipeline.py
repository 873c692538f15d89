"""Plan, fan out, review with a person's approval, and write. It needs no API key.

    belay run examples/pipeline.py report "Should we move to Postgres 17?"

Its models are scripted. Put a real one in `model` and the rest stays as it is.
"""

import asyncio

from pydantic import BaseModel
from strands import Agent, tool
from strands.models import Model
from strands.types.tools import ToolContext
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from strands_belay import BelayPlugin, RunResult
from strands_belay.testing import ScriptedModel, ToolUse
from strands_belay.workflows import Pipeline, run_agent


class Plan(BaseModel):
    topics: list[str]


class Verdict(BaseModel):
    approved: bool


@workflow.defn(name="report")
class Report(Pipeline):
    """Researches a question from several sides, and writes it up once a person approves."""

    @workflow.run
    async def run(self, prompt: str) -> str:
        plan = needed(await run_agent("planner", prompt, output=Plan)).output
        results = await asyncio.gather(*(run_agent("researcher", topic) for topic in plan.topics))
        # A researcher that failed or was stopped still hands in what it had.
        notes = "\n".join(result.text for result in results if result.text) or "No findings."
        verdict = needed(await run_agent("reviewer", notes, output=Verdict)).output
        if not verdict.approved:
            return "The findings were not approved, so nothing was written."
        return needed(await run_agent("writer", notes)).text


def needed(result: RunResult) -> RunResult:
    if result.status != "completed":
        raise ApplicationError(f"The run {result.id} ended as {result.status}: {result.error}")
    return result


@tool(context=True)
def ask_editor(findings: str, tool_context: ToolContext) -> str:
    """Ask a person whether the findings may be published."""
    return str(tool_context.interrupt("publish", reason=f"Write these up?\n{findings}"))


def model(*script: object) -> Model:
    return ScriptedModel(*script, delay=0.05)


def said(messages: list) -> str:
    block = messages[-1]["content"][0]
    return block["toolResult"]["content"][0]["text"] if "toolResult" in block else block["text"]


def planner() -> Agent:
    """Splits a question into topics."""
    plan = ToolUse("Plan", topics=["cost", "risk", "speed"])
    return Agent(model=model(plan), structured_output_model=Plan)


def researcher() -> Agent:
    """Looks into one topic."""
    return Agent(model=model(lambda messages: f"On {said(messages)}, I found nothing against it."))


def reviewer() -> Agent:
    """Puts findings before a person."""
    script = model(
        lambda messages: ToolUse("ask_editor", findings=said(messages)),
        lambda messages: ToolUse("Verdict", approved=said(messages).lower() in ("y", "yes")),
    )
    return Agent(model=script, tools=[ask_editor], structured_output_model=Verdict)


def writer() -> Agent:
    """Turns findings into a report."""
    return Agent(model=model(lambda messages: f"Report\n\n{said(messages)}\n\nGo ahead."))


plugin = BelayPlugin(
    agents={each.__name__: each for each in (planner, researcher, reviewer, writer)},
    pipelines=[Report],
)
