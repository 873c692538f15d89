"""An agent with an archive and a hook that holds a list, for a worker that gets killed."""

import asyncio
import os
from datetime import timedelta

from strands.hooks import AfterModelCallEvent, AfterToolCallEvent
from strands.middleware import ExecuteToolStage

from strands_belay import AgentSpec, BelayPlugin, ToolPolicy
from tests.state.test_stores import librarian


class Log:
    def __init__(self):
        self.calls, self.finds = [], 0

    def register_hooks(self, registry):
        registry.add_callback(AfterToolCallEvent, self.note)
        registry.add_callback(AfterModelCallEvent, self.sign)

    def note(self, event):
        name = event.tool_use["input"].get("name")
        self.calls.append(name or str(self.finds))
        self.finds += not name
        print("<read>" if name else "<found>", flush=True)

    def sign(self, event):
        if event.stop_response.stop_reason == "end_turn":
            event.stop_response.message["content"][0]["text"] += " after " + " ".join(self.calls)


async def hold(context, next_fn):
    """A call is permitted only once all before it is recorded, and then its tool yields."""
    async for event in next_fn(context):
        if os.environ.get("HOLD") and context.tool_use["name"] != "read":
            print("<held>", flush=True)
            await asyncio.Future()
        yield event


def build():
    agent = librarian(context_manager="auto", hooks=[Log()])
    agent.add_middleware(ExecuteToolStage, hold)
    return agent


policies = {"retrieve_context": ToolPolicy(on_crash="retry")}
plugin = BelayPlugin(
    {"a": AgentSpec(build, tools=policies)}, heartbeat_timeout=timedelta(seconds=4)
)
