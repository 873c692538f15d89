"""One agent, whose prompt says what it is to do."""

import os
from datetime import timedelta
from pathlib import Path

from strands import Agent, ToolContext, tool
from strands.hooks import AfterModelCallEvent
from strands.multiagent import GraphBuilder

from strands_belay import BelayPlugin, attach_file
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import PNG, eventually, needing_approval, result_texts, said

paid = []


class FileGate(Gate):
    """A gate that a test in another process opens, by making a file."""

    def __init__(self, path):
        self.path = Path(path)

    async def wait(self):
        await eventually(self.path.exists, None)


@tool
def pay(cents: int) -> str:
    """Pay."""
    paid.append(cents)
    return f"Paid {cents}."


@tool
def chart() -> str:
    """Draw."""
    attach_file("chart.png", PNG)
    return "x" * 40_000


@tool(context=True)
def count(tool_context: ToolContext) -> str:
    """Count, in the state that the page shares."""
    shared = tool_context.agent.state.get("shared") or {"count": 0}
    tool_context.agent.state.set("shared", {"count": shared["count"] + 1})
    return "Counted."


@tool(context=True)
def ask(tool_context: ToolContext) -> str:
    """Ask a question that is no approval."""
    return tool_context.interrupt("colour", reason="Which colour?")


def reply(messages):
    if results := result_texts(messages[-1:]):
        return f"Got {results[0][:40]}"
    command, _, argument = said(messages)[-1].partition(" ")
    if command == "hold":
        return ["First half, ", FileGate(argument), "second half."]
    if command == "twice":
        return [ToolUse("pay", cents=1234567890123456789), ToolUse("pay", cents=7)]
    if command == "fail":
        raise ValueError("It broke.")
    if command in ("pay", "chart", "count", "ask", "locate", "helper"):
        input = {"pay": {"cents": 5}, "helper": {"input": argument}}.get(command, {})
        return ["On it.", ToolUse(command, **input)]
    return "Heard " + " + ".join(said(messages))


class Thinking(ScriptedModel):
    async def stream(self, messages, *args, **kwargs):
        async for event in super().stream(messages, *args, **kwargs):
            yield event
            if "messageStart" in event and said(messages[-1:]) == ["think"]:
                yield {"contentBlockDelta": {"delta": {"reasoningContent": {"text": "Hmm."}}}}
                yield {"contentBlockStop": {}}


def redact(event: AfterModelCallEvent):
    for block in event.stop_response.message["content"] if event.stop_response else ():
        if "secret" in block.get("text", ""):
            block["text"] = block["text"].replace("secret", "[hidden]")


def assistant():
    helper = Agent(model=ScriptedModel(reply), name="helper", description="Helps.", tools=[pay])
    tools = [pay, chart, count, ask, needing_approval(helper, "pay").as_tool()]
    agent = needing_approval(Agent(model=Thinking(reply), tools=tools), "pay")
    agent.add_hook(redact)
    return agent


def team():
    graph = GraphBuilder()
    for name in ("one", "two"):
        graph.add_node(Agent(model=ScriptedModel(f"I am {name}.")), name)
    graph.add_edge("one", "two")
    return graph.build()


timeout = timedelta(seconds=float(os.environ.get("HEARTBEAT_SECONDS", 10)))
plugin = BelayPlugin({"assistant": assistant, "team": team}, heartbeat_timeout=timeout)
