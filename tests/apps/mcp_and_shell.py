"""Agents whose tools start processes. A run's context holds the folder that they log in."""

import os
import shlex

from strands import Agent
from strands.vended_tools.shell import shell

from strands_belay import BelayPlugin, RunContext
from strands_belay.testing import ScriptedModel, ToolUse
from tests.apps.mcp_agents import client


def both(run: RunContext):
    calls = shlex.quote(os.path.join(run.context["folder"], "calls"))
    uses = [ToolUse("wedge"), ToolUse("shell", command=f"echo shell >> {calls}; sleep 120")]
    return Agent(model=ScriptedModel(uses, "Done."), tools=[client(run), shell])


plugin = BelayPlugin({"both": both})
