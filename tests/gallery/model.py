"""A model behind Bedrock's Converse API, on loopback, which can hold requests unanswered.

An answer ends in a digest of all that the model was sent. So an app that is given a wrong or a
stale result anywhere prints something else in the end.
"""

import asyncio
import json
import re
import zlib
from contextlib import suppress

# Some tools report how long they took, and Strands gives a direct tool call a random id.
_VARYING = re.compile(r'"(Metrics: |Execution Summary:|tooluse_)(\\.|[^"\\])*"')


class Model:
    def __init__(self, plans, longest=None):
        """`plans` gives, for a label without its step, the tools to use before the answer.

        A conversation of more than `longest` messages is refused as too long.
        """
        self.answered, self.held = [], []
        self.holds = None
        """A pattern. A request whose label it matches, such as `guide: Hi #1`, gets no answer."""
        self._plans, self._longest, self._connections = plans, longest, set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections)

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                length = int(re.search(r"content-length: (\d+)", head)[1])
                text = _VARYING.sub('""', (await reader.readexactly(length)).decode())
                if response := self._respond(json.loads(text)):
                    status, body = response[0], json.dumps(response[1]).encode()
                    writer.write(
                        b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n" % (status, len(body))
                    )
                    writer.write(body)
        writer.close()

    def _respond(self, request):
        role, prompt, step = _read(request)
        label = f"{role}: {prompt} #{step}"
        if self.holds and re.fullmatch(self.holds, label):
            self.held.append(label)
            return None
        self.answered.append((label, json.dumps(request, sort_keys=True)))
        if self._longest and len(request["messages"]) > self._longest:
            message = "Input is too long for requested model."
            return 400, {"__type": "ValidationException", "message": message}
        digest = f"{zlib.crc32(self.answered[-1][1].encode()):08x}"
        plan = self._plan(request, f"{role}: {prompt}", digest)
        if step < len(plan):
            use = {"toolUseId": f"use-{digest}", "name": plan[step][0], "input": plan[step][1]}
            block, reason = {"toolUse": use}, "tool_use"
        else:
            block, reason = {"text": f"The {role} says {digest}."}, "end_turn"
        return 200, {
            "output": {"message": {"role": "assistant", "content": [block]}},
            "stopReason": reason,
            "usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15},
            "metrics": {"latencyMs": 1},
        }

    def _plan(self, request, label, digest):
        for start, plan in self._plans.items():
            if label.startswith(start):
                return plan
        tools = [it["toolSpec"]["name"] for it in request.get("toolConfig", {}).get("tools", [])]
        return [("search", {"query": digest})] if "search" in tools else []


def _read(request):
    """Who is asked, their latest prompt, and how many replies they have given to it."""
    role = re.search(r"You are an? (\w+)", request["system"][0]["text"])[1]
    step = 0
    for message in reversed(request["messages"]):
        if message["role"] == "assistant":
            step += 1
        elif "text" in message["content"][0]:
            text = " ".join(block.get("text", "") for block in message["content"])
            return role, " ".join(text.split()), step
    return role, "", step
