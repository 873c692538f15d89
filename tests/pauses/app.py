"""For a worker that is killed: an agent that comes to every reason to pause in one reply."""

import asyncio
import os
from datetime import timedelta

from strands import tool

from strands_belay import AgentSpec, BelayPlugin, ToolPolicy
from strands_belay.testing import ToolUse
from strands_belay.tools import activity_tool
from tests.pauses.reasons import Approval
from tests.pauses.support import SHAPES, calling, gated_activity, nap


@tool
async def pay() -> str:
    """It never returns, so the attempt is still at work when its worker is killed."""
    await asyncio.Event().wait()


def build():
    render = activity_tool(gated_activity(None), task_queue=os.environ["RENDER_QUEUE"])
    asker = Approval().prepare(calling("send", tools=Approval.tools)).as_tool(name="helper")
    uses = "nap", "render", "locate", "pay", ToolUse("helper", input="go")
    return calling(*uses, tools=[nap, render, pay, asker])


specs = {
    name: AgentSpec(shape(build), tools={"pay": ToolPolicy(on_crash="ask")})
    for name, shape in SHAPES.items()
}
program = specs.pop("program")
plugin = BelayPlugin(specs, programs={"program": program}, heartbeat_timeout=timedelta(seconds=5))
