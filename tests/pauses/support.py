"""Every reason to pause, and every shape of agent in which a pause can happen."""

import asyncio
from datetime import timedelta

from strands import Agent, tool
from strands.vended_plugins.cost_estimator import ModelPrice
from temporalio import activity

from strands_belay import AgentSpec, BelayPlugin, sleep
from strands_belay.contract import names
from strands_belay.contract.journal.entries import Answer
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import chain
from tests.support import eventually, result_texts

DAY = timedelta(days=1)
LOCATE = {"name": "locate", "description": "Where the user is."}
PRICES = [ModelPrice(model_id="scripted", input_per_million=1e4, output_per_million=2e4)]
"""With a scripted model's ten tokens in and five out, a reply costs 20 cents."""


@tool
async def nap(seconds: float = DAY.total_seconds()) -> str:
    """Sleep."""
    await sleep(timedelta(seconds=seconds))
    return "slept"


# Only a tool that may run again leaves its worker to sleep, and this hint makes that its policy.
nap.tool_spec["annotations"] = {"idempotentHint": True}


def gated_activity(gate):
    """It heartbeats, so that a cancellation reaches it. `ended` has how each call ended."""

    @activity.defn
    async def render(page: int = 1) -> str:
        """Render a page."""
        waiting = asyncio.ensure_future(gate.wait())
        try:
            while not (await asyncio.wait([waiting], timeout=0.1))[0]:
                activity.heartbeat()
        except asyncio.CancelledError:
            render.ended.append("cancelled")
            waiting.cancel()
            raise
        render.ended.append("completed")
        return f"page {page}"

    render.ended = []
    return render


def results(messages):
    """A reply that repeats the results of the last tool calls."""
    return ", ".join(result_texts(messages[-1:])).replace("\n", "")


def calling(*uses, tools=(), **options):
    """An agent that makes these calls at once, and then repeats their results."""
    model = ScriptedModel([ToolUse(it) if isinstance(it, str) else it for it in uses], results)
    return Agent(model=model, tools=list(tools), **options)


def in_a_sub_agent(build):
    return lambda: calling(ToolUse("helper", input="go"), tools=[build().as_tool(name="helper")])


def in_a_graph(build):
    return lambda: chain(first=Agent(model=ScriptedModel("Ready.")), second=build())


def in_a_program(build):
    return lambda prompt: str(build()(prompt)).strip()


SHAPES = {
    "agent": lambda build: build,
    "sub-agent": in_a_sub_agent,
    "graph": in_a_graph,
    "program": in_a_program,
}


def plugin_of(shape, build, activities=(), rollover_after=500, **options):
    specs = {"a": AgentSpec(SHAPES[shape](build), **options)}
    kind = "programs" if shape == "program" else "agents"
    return BelayPlugin(**{kind: specs}, activities=activities, rollover_after=rollover_after)


async def paused(run):
    """Wait until the run has left its worker, and return its progress."""

    async def has_left():
        progress = await run.progress()
        assert progress.status not in ("completed", "failed", "stopped"), await run.result()
        return progress if progress.status == "waiting" else None

    return await eventually(has_left, 60)


async def pending_activities(env, run):
    description = await env.client.get_workflow_handle(run.workflow_id).describe()
    return [it.activity_type.name for it in description.raw_description.pending_activities]


async def fire(env, run, timer):
    """Stands in for the passing of a day."""
    # With an id, the workflow keeps an answer that it takes before it has seen the pause begin.
    answer = Answer(id=f"fire {timer.id}", answers={timer.id: True}).wire()
    await env.client.get_workflow_handle(run.workflow_id).signal(names.DELIVER, answer)
