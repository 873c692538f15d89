"""A stdio MCP server. It logs its start and its calls in the folder that its argument names."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

from mcp.types import ToolAnnotations

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    # This is the same class in mcp 1.x.
    from mcp.server.fastmcp import FastMCP as MCPServer

folder = Path(sys.argv[1])
server = MCPServer("test", log_level="ERROR")


def log(name, line):
    with (folder / name).open("a") as file:
        file.write(f"{line}\n")


async def held(name):
    log("calls", name)
    while not (folder / "open").exists():
        await asyncio.sleep(0.02)
    return f"{name} done"


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
async def look() -> str:
    """Change nothing."""
    return await held("look")


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
async def peek() -> str:
    """Claim to change nothing, to an app that does not believe it."""
    return await held("peek")


@server.tool(annotations=ToolAnnotations(idempotentHint=True))
async def put() -> str:
    """Have the same effect however often it is called."""
    return await held("put")


@server.tool(annotations=ToolAnnotations(readOnlyHint=False, idempotentHint=False))
async def pay() -> str:
    """Have an effect each time."""
    return await held("pay")


@server.tool()
async def send() -> str:
    """Say nothing of its effects."""
    return await held("send")


@server.tool()
async def wedge() -> str:
    """Stop reading, answering and heeding SIGTERM."""
    # This is async so that it blocks the main thread. In mcp 2, a sync tool gets its own thread.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log("calls", "wedge")
    time.sleep(120)
    return "too late"


if __name__ == "__main__":
    log("pids", os.getpid())
    if (folder / "mute").exists():
        sys.stdin.read()
    else:
        server.run()
