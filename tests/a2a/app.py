"""Agents for worker processes that tests kill."""

import os
from datetime import timedelta

from strands import Agent

from strands_belay import AgentSpec, BelayPlugin, RunContext, ToolPolicy
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from strands_belay.tools import remote_agent
from tests.a2a.support import echo


def writer(run: RunContext):
    return Agent(model=ScriptedModel(["Draft ", Gate()] if run.attempt == 1 else "The essay."))


def caller(run: RunContext):
    headers = {"Authorization": f"Bearer {os.environ['REMOTE_TOKEN']}"}
    remote = remote_agent(run.context["url"], name="remote", headers=headers)
    model = ScriptedModel(ToolUse("remote", message=run.context["message"]), echo)
    return Agent(model=model, tools=[remote])


repeating = AgentSpec(caller, tools={"remote": ToolPolicy(on_crash="retry")})
plugin = BelayPlugin(
    {"writer": writer, "caller": caller, "repeating": repeating},
    heartbeat_timeout=timedelta(seconds=3),
)
