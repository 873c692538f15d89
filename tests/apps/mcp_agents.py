"""Agents on the test MCP server. A run's context holds the server's folder and the tools to use."""

import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from mcp import StdioServerParameters, stdio_client
from strands import Agent
from strands.tools.mcp import MCPClient

from strands_belay import AgentSpec, BelayPlugin, RunContext, ToolPolicy
from strands_belay.testing import ScriptedModel, ToolUse


def client(run):
    arguments = [str(Path(__file__).with_name("mcp_server.py")), run.context["folder"]]
    server = StdioServerParameters(command=sys.executable, args=arguments)
    return MCPClient(lambda: stdio_client(server, errlog=subprocess.DEVNULL))


def model(run):
    uses = [ToolUse(name, **input) for name, input in run.context["uses"].items()]
    return ScriptedModel(uses, "Done.")


@contextmanager
def opened(run: RunContext):
    with client(run) as server:
        yield Agent(model=model(run), tools=server.list_tools_sync())


def provided(run: RunContext):
    return Agent(model=model(run), tools=[client(run)])


policies = {
    "peek": ToolPolicy(on_crash="report"),
    # A policy that leaves out `on_crash` keeps the default that the server's hint gives.
    "put": ToolPolicy(timeout=timedelta(minutes=5)),
}
plugin = BelayPlugin(
    {factory.__name__: AgentSpec(factory, tools=policies) for factory in (opened, provided)},
    heartbeat_timeout=timedelta(seconds=3),
)
