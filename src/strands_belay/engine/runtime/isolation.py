"""Runs a tool in a process group of its own, which a stop can kill whatever the tool is doing."""

import asyncio
import inspect
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import cloudpickle
from strands.middleware import ToolResultEvent
from strands.tools.decorator import DecoratedFunctionTool
from strands.types.tools import AgentTool, ToolContext, ToolUse

from strands_belay.app.toolcall import idempotency_key, report_progress
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.engine.runtime.described_tool import DescribedTool


def check_isolable(tool: AgentTool) -> None:
    problem = None
    if not hasattr(os, "killpg"):
        problem = "this system has no process groups"
    elif not isinstance(tool, DecoratedFunctionTool):
        problem = "only @tool functions can be"
    elif any(
        name == "agent" or ToolContext.__name__ in str(parameter.annotation)
        for name, parameter in inspect.signature(inspect.unwrap(tool)).parameters.items()
    ):
        problem = "it takes the agent or its ToolContext, which stay in the worker"
    else:
        try:
            _portable(tool)
        except Exception as error:
            problem = f"it cannot be pickled ({error}). Define it at the top of a module"
    if problem:
        raise InvalidRequestError(f"The tool {tool.tool_name!r} cannot be isolated: {problem}.")


class IsolatedTool(DescribedTool):
    def __init__(self, tool: AgentTool) -> None:
        super().__init__(tool.tool_name, tool.tool_spec, tool.tool_type)
        self._tool = tool

    async def stream(
        self, tool_use: ToolUse, invocation_state: dict[str, Any], **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        job = pickle.dumps((sys.path, _portable(self._tool), dict(tool_use), idempotency_key()))
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                # Not a fork: this process has threads, and Temporal's are not Python's.
                process = subprocess.Popen(
                    [
                        sys.executable,
                        "-m",
                        "strands_belay.engine.runtime.isolated",
                        str(theirs.fileno()),
                    ],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            result = None
            try:
                result = await _converse(ours, job)
            finally:
                # What a tool that has finished left running is meant to go on.
                with suppress(ProcessLookupError, PermissionError):
                    (os.killpg if result is None else os.kill)(process.pid, signal.SIGKILL)
                await asyncio.shield(asyncio.to_thread(process.wait))
        if result is None:
            raise RuntimeError(f"The tool's process ended with code {process.returncode}.")
        yield ToolResultEvent(result)


async def _converse(channel: socket.socket, job: bytes) -> Any:
    reader, writer = await asyncio.open_connection(sock=channel.dup())
    try:
        writer.write(job)
        while True:
            size = int.from_bytes(await reader.readexactly(8))
            kind, value = pickle.loads(await reader.readexactly(size))
            if kind == "result":
                return value
            report_progress(value[0], done=value[1], total=value[2])
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
    finally:
        writer.close()


def _portable(tool: Any) -> bytes:
    """By name if the child can import it, so that its module's globals need not be pickled."""
    function = tool.__wrapped__
    module = sys.modules.get(function.__module__)
    if function.__module__ != "__main__" and getattr(module, function.__name__, None) is tool:
        return pickle.dumps((function.__module__, function.__name__))
    return bytes(cloudpickle.dumps(function))
