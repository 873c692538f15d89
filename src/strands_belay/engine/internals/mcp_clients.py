"""Looks inside the client of an MCP tool, to learn what has become of a cancelled call."""

import asyncio
import inspect
import sys
import traceback
from contextlib import suppress
from typing import Any

from strands.types.tools import AgentTool

from strands_belay.engine.internals import manifest


def client_of(tool: AgentTool | None) -> Any:
    """The `MCPClient` of an MCP tool, and None for any other tool."""
    mcp = sys.modules.get("strands.tools.mcp")
    return tool.mcp_client if mcp and isinstance(tool, mcp.MCPAgentTool) else None


def server_may_be_running(tool: AgentTool | None) -> bool:
    """Whether this is an MCP tool whose server could still be working on a cancelled call.

    MCP has no reply to a cancellation, so the only proof is that the server's process has ended.
    """
    if (client := client_of(tool)) is None:
        return False
    if manifest.missing("MCP tools"):  # The tool was added after its agent had been checked.
        return True
    return bool(client._is_session_active()) or not _opens_stdio(client._transport_callable)


def is_starting_a_server() -> bool:
    """Whether the caller is inside MCP's stdio transport.

    A client starts its server for whichever call first needs it, and may then serve other runs.
    """
    modules = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return "mcp.client.stdio" in modules


async def wait_for_cancelled_calls(client: Any) -> None:
    """Wait until the client's own thread has told its server of each call that was cancelled.

    A client that is closed sooner sends no such notice, and takes 2 s longer to close.
    """

    async def wait() -> None:
        if cancelled := [task for task in asyncio.all_tasks() if task.cancelling()]:
            await asyncio.wait(cancelled)

    loop = getattr(client, "_background_thread_event_loop", None)
    if loop and loop.is_running():
        with suppress(RuntimeError):  # Another thread has just closed the client.
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(wait(), loop))


def _opens_stdio(transport: Any) -> bool:
    function = inspect.unwrap(getattr(transport, "func", transport))
    code = getattr(function, "__code__", None)
    return code is not None and "stdio_client" in (code.co_name, *code.co_names)
