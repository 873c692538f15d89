"""Belay's side: the defaults, with every guarantee on."""

import asyncio
import json
import time
import warnings
from datetime import timedelta
from typing import Any

from strands import Agent, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from temporalio import workflow

from strands_belay import AgentSpec, BelayPlugin, RunContext, ToolPolicy, once, sleep
from strands_belay.testing import ScriptedModel, ToolUse
from strands_belay.workflows import Pipeline, run_agent

with workflow.unsafe.imports_passed_through():
    from benchmarks.work import BenchModel, Job, fetch, mark, noise

FETCH = tool(fetch)


def plain() -> Agent:
    return Agent(model=BenchModel(), tools=[FETCH], callback_handler=None)


def bounded() -> Agent:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        window = SlidingWindowConversationManager(window_size=20, per_turn=True)
        return Agent(model=BenchModel(), tools=[FETCH], conversation_manager=window)


def chat(run: RunContext) -> Agent:
    """It has Strands' default conversation manager. The run's context describes its reply."""
    reply = noise(run.context["size"])
    model = ScriptedModel(reply, delay=run.context["seconds"] / len(reply.split()))
    return Agent(model=model, callback_handler=None)


@workflow.defn(name="fan")
class Fan(Pipeline):
    @workflow.run
    async def run(self, prompt: str) -> None:
        await asyncio.gather(*(run_agent("plain", prompt) for _ in range(self.context)))


def many_calls(prompt: str, run: RunContext) -> str:
    """Make short calls, of one agent or of a new one each time, and then do the job."""
    agent = plain()
    for number in range(run.context["calls"]):
        (agent if run.context["reuse"] else plain())(json.dumps({"words": 20, "id": str(number)}))
    return str(plain()(prompt))


def recorded_calls(prompt: str) -> list[float]:
    """The seconds from the end of each function until its call returns, with its record."""
    read_the_clock, waits = once(key=int, read_only=True)(lambda _: time.perf_counter()), []
    for number in range(int(prompt)):
        ended = read_the_clock(number)
        waits.append(time.perf_counter() - ended)
    return waits


@tool
async def nap(seconds: float) -> str:
    """Sleep."""
    await sleep(timedelta(seconds=seconds))
    return "Slept."


def pausing(run: RunContext) -> Agent:
    """It sleeps for the seconds in the run's context, or else calls the caller's tool."""

    def answer(messages: Any) -> str:
        if (job := Job(**json.loads(messages[0]["content"][0]["text"]))).marks:
            mark("begin", job.id)
        return "Done."

    use = ToolUse("nap", seconds=run.context) if run.context else ToolUse("caller")
    return Agent(model=ScriptedModel(use, answer), tools=[nap], callback_handler=None)


plugin = BelayPlugin(
    {
        "plain": plain,
        "bounded": bounded,
        "chat": chat,
        "object": plain(),
        "pausing": AgentSpec(pausing, tools={"nap": ToolPolicy(on_crash="retry")}),
        "bounded_reading": AgentSpec(bounded, tools={"fetch": ToolPolicy(read_only=True)}),
        "reading": AgentSpec(plain, tools={"fetch": ToolPolicy(read_only=True)}),
    },
    programs={"many_calls": many_calls, "recorded_calls": recorded_calls},
    pipelines=[Fan],
)
