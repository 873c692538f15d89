"""Agents that hold live things, which no record could bring back."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from mcp import StdioServerParameters, stdio_client
from strands import Agent, tool
from strands.tools.mcp import MCPClient

from strands_belay import BelayPlugin
from strands_belay.testing import ScriptedModel, ToolUse
from tests.support import needing_approval


@tool
def ship() -> str:
    """Ship it."""
    return "shipped"


def approved(tools, *replies):
    return needing_approval(Agent(model=ScriptedModel(*replies), tools=[*tools, ship]), "ship")


def shopper():
    """Its MCP server holds the cart."""
    script = str(Path(__file__).with_name("cart_server.py"))
    server = StdioServerParameters(command=sys.executable, args=[script])
    client = MCPClient(lambda: stdio_client(server, errlog=subprocess.DEVNULL))
    uses = [ToolUse("add", item="rope"), ToolUse("ship"), ToolUse("add", item="nuts")]
    return approved([client], *uses, "Done.")


@contextmanager
def analyst():
    """Its first tool call starts an interpreter, which holds the variables."""
    started = []

    @tool
    def python(line: str) -> str:
        """Run a line of Python that prints one line."""
        if not started:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [sys.executable, "-iqu"]
            started.append(subprocess.Popen(command, stderr=subprocess.STDOUT, **pipes))
        print(line, file=started[0].stdin, flush=True)
        return started[0].stdout.readline().strip("> \n")

    define = ToolUse("python", line="squares = (n * n for n in range(2, 9)); next(squares)")
    yield approved([python], define, ToolUse("ship"), ToolUse("python", line="next(squares)"), ".")
    for process in started:
        process.communicate()


def coder(run):
    """Its folder is on its worker's own disk."""
    folder = Path(os.environ["DISK"], run.conversation)
    folder.mkdir(parents=True, exist_ok=True)

    @tool
    def write(name: str) -> str:
        """Write a file, and list the folder."""
        (folder / name).touch()
        return " ".join(sorted(it.name for it in folder.iterdir()))

    first = [ToolUse("write", name="a.py"), ToolUse("ship"), ToolUse("write", name="b.py"), "Done."]
    return approved([write], *first, ToolUse("write", name="c.py"), "Done again.")


plugin = BelayPlugin({"coder": coder})
