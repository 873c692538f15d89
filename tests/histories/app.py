"""The agents behind the recordings. Runs in those are still in flight, so only add to this."""

import asyncio
import os
import random
import re
import traceback
from datetime import timedelta

from strands import Agent, tool
from strands.multiagent import GraphBuilder
from temporalio import activity
from temporalio.converter import DataConverter, DefaultFailureConverter

from strands_belay import (
    AgentSpec,
    BelayPlugin,
    OwnerLimits,
    ToolPolicy,
    Webhooks,
    attach_file,
    once,
    sleep,
)
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from strands_belay.tools import activity_tool
from tests.pipelines.workflows import Countdown, Fan
from tests.support import blocks, needing_approval, result_texts

gate = Gate()
if not os.environ.get("RECORDING"):
    gate.open()
else:
    _format_frame = traceback.StackSummary.format_frame_summary
    # The stack of a failure is stored, and is to name its files without their folders.
    traceback.StackSummary.format_frame_summary = lambda *frame: re.sub(
        r'File ".*/', 'File "', _format_frame(*frame)
    )


class WithoutPaths(DefaultFailureConverter):
    def to_failure(self, exception, payload_converter, failure):
        super().to_failure(exception, payload_converter, failure)
        failure.stack_trace = ""


# A recording holds nothing about the machine that made it.
client_options = {
    "identity": "worker",
    "data_converter": DataConverter(failure_converter_class=WithoutPaths),
}


@tool
async def work(size: int = 1, hold: bool = False) -> str:
    """Work."""
    if hold:
        await gate.wait()
    return "w" * size


@tool
def attach() -> str:
    """Attach a file."""
    return attach_file("notes.txt", b"Notes.").id


def agent(*script):
    return Agent(model=ScriptedModel(*script), tools=[work])


def team():
    builder = GraphBuilder()
    builder.add_node(agent("One."), "a")
    builder.add_node(agent(ToolUse("work"), ["Two ", gate, "done."]), "b")
    builder.add_edge("a", "b", lambda state: True)
    return builder.build()


def talker():
    return agent(ToolUse("work"), ["So far ", gate, "so good."])


@tool
async def nap() -> str:
    """Sleep."""
    await sleep(timedelta(seconds=45))
    return "Slept."


@activity.defn
async def render() -> str:
    """Render."""
    await asyncio.sleep(1.5)
    return "Rendered."


@once
def draw():
    return random.random()


def program(prompt):
    return str(talker()(f"{draw()} {agent('One.')(prompt)}")).strip()


class Basket:
    def __init__(self):
        self.items = []

    @tool
    def add(self, item: str) -> str:
        """Add an item."""
        self.items.append(item)
        return ",".join(self.items)


def shopper():
    script = [ToolUse("add", item="rope"), ToolUse("work"), ToolUse("add", item="chalk")]
    model = ScriptedModel(*script, lambda said: result_texts(said)[-1])
    return needing_approval(Agent(model=model, tools=[Basket().add, work]), "work")


@tool
def read() -> str:
    """Read a long file."""
    return "\n".join("NEEDLE" if n == 3000 else f"line{n}" for n in range(6000))


def archivist():
    def retrieve(said):
        reference = blocks(said, "toolUse")[0]["toolUseId"]
        return ToolUse("retrieve_context", reference=reference, pattern="NEEDLE")

    def report(said):
        return "Found." if "NEEDLE" in str(said[-1]) and "line2999" in str(said[-1]) else "Lost."

    model = ScriptedModel(ToolUse("read"), "Read.", retrieve, report)
    return Agent(model=model, tools=[read], context_manager="auto")


@tool
def delegate() -> str:
    """Ask an agent that is built here."""
    return str(talker()("go")).strip()


plugin = BelayPlugin(
    {
        "talker": talker,
        "leaf": talker,
        "writer": lambda: agent(lambda said: " ".join(blocks(said, "text")[::2])),
        "worker": lambda: agent([ToolUse("work"), ToolUse("work", hold=True)], "Done."),
        "long": lambda: agent(
            ToolUse("work", size=300_000), *[ToolUse("work")] * 7, [gate, "Done."]
        ),
        "asker": lambda: needing_approval(agent(ToolUse("work"), "Done."), "work"),
        "failer": lambda: agent(ValueError("no")),
        "flaky": lambda run: agent(ConnectionError("reset") if run.attempt == 1 else "Done."),
        "team": team,
        "napper": lambda: Agent(model=ScriptedModel(ToolUse("nap"), "Done."), tools=[nap]),
        "sleeper": AgentSpec(
            lambda: Agent(model=ScriptedModel(ToolUse("nap"), "Done."), tools=[nap]),
            tools={"nap": ToolPolicy(on_crash="retry")},
        ),
        "shopper": shopper,
        "archivist": archivist,
        "delegator": AgentSpec(
            lambda: Agent(
                model=ScriptedModel(ToolUse("delegate"), lambda said: result_texts(said)[-1]),
                tools=[delegate],
            ),
            tools={"delegate": ToolPolicy(on_crash="retry")},
        ),
        "renderer": lambda: Agent(
            model=ScriptedModel(ToolUse("render"), "Done."), tools=[activity_tool(render)]
        ),
        "attacher": AgentSpec(
            lambda: Agent(model=ScriptedModel(ToolUse("attach"), "Done."), tools=[attach]),
            tools={"attach": ToolPolicy(read_only=True)},
        ),
        "finder": lambda: agent(ToolUse("locate"), "Done."),
        "ignored": AgentSpec(
            lambda: needing_approval(agent(ToolUse("work"), "Done."), "work"),
            answer_timeout=timedelta(seconds=1),
            default_answer="no",
        ),
    },
    programs={"program": program},
    activities=[render],
    pipelines=[Fan, Countdown],
    rollover_after=5,
    owner_limits=lambda owner: OwnerLimits(tokens=10**6, running=1) if owner == "bea" else None,
    version="1.0",
    webhooks=Webhooks(["http://127.0.0.1:1/hook"], "whsec_a2V5"),
)
