"""Fails when Strands changes the parts of `MCPClient` that `internals/mcp_clients.py` reads."""

import asyncio
import subprocess
import sys
import threading
from functools import partial

import pytest
from mcp import StdioServerParameters, stdio_client
from strands.tools.mcp import MCPAgentTool, MCPClient

from strands_belay.engine.internals import mcp_clients
from tests.internals.support import ask
from tests.processes import ROOT


@pytest.fixture
def server(tmp_path):
    arguments = [str(ROOT / "tests/apps/mcp_server.py"), str(tmp_path)]
    return StdioServerParameters(command=sys.executable, args=arguments)


def test_only_a_closed_stdio_server_is_known_to_have_ended(server):
    with MCPClient(lambda: stdio_client(server, errlog=subprocess.DEVNULL)) as client:
        found = client.list_tools_sync()[0]
        assert mcp_clients.server_may_be_running(found)
    by_partial, elsewhere = (
        MCPAgentTool(found.mcp_tool, MCPClient(transport))
        for transport in (partial(stdio_client, server), lambda: None)
    )
    tools = [found, by_partial, elsewhere, ask]
    assert [mcp_clients.server_may_be_running(it) for it in tools] == [False, False, True, False]


async def test_the_wait_ends_once_a_cancelled_task_on_the_clients_thread_has(server):
    cancelled, ended = threading.Event(), threading.Event()

    async def call():
        asyncio.current_task().cancel()
        cancelled.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.1)  # This stands for telling the server.
            ended.set()

    with MCPClient(lambda: stdio_client(server, errlog=subprocess.DEVNULL)) as client:
        asyncio.run_coroutine_threadsafe(call(), client._background_thread_event_loop)
        await asyncio.to_thread(cancelled.wait)
        await mcp_clients.wait_for_cancelled_calls(client)
        assert ended.is_set()
    await mcp_clients.wait_for_cancelled_calls(client)
