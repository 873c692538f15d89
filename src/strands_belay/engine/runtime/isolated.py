"""The program that an isolated tool runs in. `isolation.py` starts it and kills it."""

import asyncio
import importlib
import os
import pickle
import signal
import socket
import sys
import threading
from typing import Any

from strands_belay.app.toolcall import current_call


class Channel:
    def __init__(self, connection: socket.socket, key: str) -> None:
        self.key = key
        self._connection = connection
        self._lock = threading.Lock()

    def report(self, message: str, done: float | None, total: float | None) -> None:
        self.send("progress", (str(message), done, total))

    def send(self, kind: str, value: Any) -> None:
        data = pickle.dumps((kind, value))
        with self._lock:
            self._connection.sendall(len(data).to_bytes(8) + data)


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    connection.setblocking(True)
    _die_with_the_worker(connection)
    sys.path[:], portable, tool_use, key = pickle.load(connection.makefile("rb"))
    channel = Channel(connection, key)
    current_call.set(channel)
    try:
        result = asyncio.run(_call(pickle.loads(portable), tool_use))
    except Exception as error:
        text = f"Error: {type(error).__name__} - {error}"
        result = {
            "toolUseId": tool_use["toolUseId"],
            "status": "error",
            "content": [{"text": text}],
        }
    sys.stdout.flush()
    channel.send("result", result)


async def _call(portable: Any, tool_use: Any) -> Any:
    import strands

    if isinstance(portable, tuple):
        tool = getattr(importlib.import_module(portable[0]), portable[1])
    else:
        tool = strands.tool(portable)
    async for event in tool.stream(tool_use, {}):
        result = event.get("tool_result")
    return result


def _die_with_the_worker(connection: socket.socket) -> None:
    """A process, not a thread, because C code in the tool can keep threads from running."""
    if os.fork():
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        return
    connection.close()
    try:
        # The worker holds the other end and never writes, so this returns when it dies.
        os.read(0, 1)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
