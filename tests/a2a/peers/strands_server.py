"""Strands' own A2A server, on protocol 0.3. Its agent calls the tool that the prompt names."""

import asyncio
import runpy
import sys
from pathlib import Path

import uvicorn
from strands import Agent, ToolContext, tool
from strands.multiagent.a2a import A2AServer

# Belay is not installed here, and this one module of it needs only Strands.
scripting = runpy.run_path("src/strands_belay/testing/model.py")
port, release = int(sys.argv[1]), Path(sys.argv[2])


@tool(context=True)
def confirm(tool_context: ToolContext) -> str:
    """Ask a person."""
    return f"They said {tool_context.interrupt('pay', reason={'amount': 5})}."


@tool
async def wait() -> str:
    """Wait for the test."""
    print("Waiting.", flush=True)
    try:
        while not release.exists():
            await asyncio.sleep(0.02)
    finally:
        print("The wait is over.", flush=True)
    return "It was released."


def build(context_id):
    model = scripting["ScriptedModel"](
        lambda messages: scripting["ToolUse"](messages[0]["content"][0]["text"]),
        lambda messages: messages[-1]["content"][0]["toolResult"]["content"][0]["text"],
    )
    return Agent(model=model, tools=[confirm, wait], description="Old.", callback_handler=None)


server = A2AServer(
    agent_factory=build, port=port, enable_a2a_compliant_streaming=sys.argv[3] == "artifacts"
)
uvicorn.run(server.to_starlette_app(), host="127.0.0.1", port=port)
