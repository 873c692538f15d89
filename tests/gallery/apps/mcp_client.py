"""An MCP client that is open for the length of a `with` block."""

import sys
from pathlib import Path

from common import model
from mcp import StdioServerParameters, stdio_client
from strands import Agent
from strands.tools.mcp import MCPClient

server = StdioServerParameters(
    command=sys.executable, args=[str(Path(__file__).with_name("mcp_server.py"))]
)

with MCPClient(lambda: stdio_client(server)) as client:
    agent = Agent(model=model, system_prompt="You are a guide.", tools=client.list_tools_sync())
    agent("Which knot?")
    print(f"\n{agent('Which rope?')}")
