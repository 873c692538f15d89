"""Runs whose sub-agents and nodes wait for their own answers, as they did in formats 1 and 2.

The recording was made by the release, with `python -m tests.histories.inner_questions`.
"""

import asyncio
import os
import tempfile
from pathlib import Path

from strands import Agent
from strands.hooks import BeforeNodeCallEvent
from strands.multiagent import GraphBuilder, Swarm

from strands_belay import AgentSpec, BelayPlugin, ToolPolicy
from strands_belay.testing import ScriptedModel, ToolUse
from tests.histories import app
from tests.histories.record import HERE, record
from tests.support import needing_approval, next_event, result_texts

FOLDER = HERE / "inner-questions" / "format-2"
client_options = app.client_options


def payer(hold=False):
    """It asks twice, and its answer is its two results."""
    script = [ToolUse("work", hold=hold), ToolUse("work", size=2)]
    model = ScriptedModel(*script, lambda said: " ".join(result_texts(said)))
    return needing_approval(Agent(name="payer", model=model, tools=[app.work]), "work")


def parent(helper):
    script = [ToolUse(helper.name, input="go"), lambda said: result_texts(said)[-1].strip()]
    return Agent(model=ScriptedModel(*script), tools=[helper])


def graph(**nodes):
    """Each of the other nodes leads to the last."""
    builder, last = GraphBuilder(), list(nodes)[-1]
    for name, node in nodes.items():
        builder.add_node(node, name)
    for name in list(nodes)[:-1]:
        builder.add_edge(name, last)
    return builder.build()


def guarded():
    inner = graph(first=app.agent("One."), payer=payer())
    inner.hooks.add_callback(BeforeNodeCallEvent, lambda it: it.interrupt(f"run {it.node_id}?"))
    return graph(inner=inner)


AGENTS = {
    "sub-agent": lambda: parent(payer()),
    "node": lambda: graph(a=app.agent("One."), b=app.agent("Two."), payer=payer()),
    "swarm": lambda: graph(team=Swarm([payer()])),
    "hook": guarded,
    "answered": AgentSpec(
        lambda: graph(boss=parent(payer(hold=True))), tools={"work": ToolPolicy(on_crash="retry")}
    ),
}
plugin = BelayPlugin(AGENTS)


async def play(fleet):
    await fleet.belay.agents()
    for name in AGENTS:
        run = await fleet.belay.start(name, "go", id=name)
        asked = await next_event(run, "waiting")
        if name in ("hook", "answered"):
            await run.respond({"q1": "yes"})
            await next_event(run, "waiting" if name == "hook" else "answered", after=asked.cursor)
    await next_event(run, "tool_started", where=lambda event: event.tool.name == "work")


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(record(FOLDER, Path(scratch), play, "tests.histories.inner_questions"))
