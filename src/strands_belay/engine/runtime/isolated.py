"""The program that an isolated tool runs in. `isolation.py` starts it and kills it."""

import asyncio
import importlib
import pickle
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


if __name__ == "__main__":
    main()
