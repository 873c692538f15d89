"""A stdio MCP server whose tools write to the ledger. It takes the ledger's path and a run's id."""

import asyncio
import random
import sys
from pathlib import Path

from mcp.types import ToolAnnotations

from tests.chaos.ledger import Ledger

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    # This is the same class in mcp 1.x.
    from mcp.server.fastmcp import FastMCP as MCPServer

ledger, run = Ledger(Path(sys.argv[1])), sys.argv[2]
server = MCPServer("chaos", log_level="ERROR")


async def work(name, call):
    ledger.write("call", run=run, tool=name, call=call, key=f"mcp:{call}")
    await asyncio.sleep(random.Random(call).choice([0, 0.2, 0.6]))
    ledger.write("return", call=call, heard=[])
    return call


@server.tool()
async def mcp_send(call: str) -> str:
    """It says nothing of its effects, so it must not run twice."""
    return await work("mcp_send", call)


@server.tool(annotations=ToolAnnotations(idempotentHint=True))
async def mcp_put(call: str) -> str:
    """It is idempotent, so it runs again after a crash."""
    return await work("mcp_put", call)


if __name__ == "__main__":
    ledger.note_process(of=run)
    server.run()
