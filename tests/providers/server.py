"""A streaming HTTP server on loopback that follows a script, and sees when a client hangs up.

It refuses with a 400 a conversation that its provider would refuse. A refusal uses up no reply.
"""

import asyncio
import json
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass, field

from tests.providers.dialects import COMPLAINT
from tests.providers.rules import Message


@dataclass
class Reply:
    """Words and then perhaps calls of tools, or an HTTP error."""

    words: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()
    then: str = "end"
    """What follows: end, max_tokens, stall, babble, drop, reset or error. `mute` never replies."""
    status: int = 200
    code: str = ""
    """The provider's name for the error."""
    message: str = COMPLAINT


@dataclass
class Exchange:
    body: dict
    time: float
    messages: list[Message] = field(default_factory=list)
    """All that the model sees, including what the server had stored."""
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)
    """Lets a stalled reply go on to its end."""


class MockServer:
    def __init__(self, dialect, *replies):
        self.exchanges, self.refusals = [], []
        self._stored = {None: []}
        self._dialect, self._replies = dialect, replies
        self._arrived = asyncio.Condition()
        self._connections = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections)

    async def request(self, number):
        async with self._arrived:
            await self._arrived.wait_for(lambda: len(self.exchanges) >= number)
        return self.exchanges[number - 1]

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        exchange = answering = None
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                length = int(head.partition("content-length:")[2].split()[0])
                body = json.loads(await reader.readexactly(length))
                exchange = Exchange(body, asyncio.get_running_loop().time())
                if complaint := self._complaint(exchange):
                    self.refusals.append(complaint)
                    reply = Reply(status=400, code="ValidationException", message=complaint)
                else:
                    reply = self._replies[min(len(self.exchanges), len(self._replies) - 1)]
                    async with self._arrived:
                        self.exchanges.append(exchange)
                        self._arrived.notify_all()
                answering = asyncio.create_task(self._answer(reply, exchange, writer))
        if exchange:
            exchange.closed.set()
            answering.cancel()
        writer.close()

    def _complaint(self, exchange):
        previous = exchange.body.get("previous_response_id")
        if previous not in self._stored:
            return f"Previous response with id {previous!r} not found."
        exchange.messages = [*self._stored[previous], *self._dialect.read(exchange.body)]
        return self._dialect.complaint(exchange.body, exchange.messages)

    async def _answer(self, reply, exchange, writer):
        dialect, id = self._dialect, f"resp_{len(self.exchanges)}"
        calls = {f"call_{id}_{index}": name for index, name in enumerate(reply.calls)}

        def begin(headers):
            lines = [f"HTTP/1.1 {reply.status} Scripted", "Transfer-Encoding: chunked", *headers]
            writer.write("\r\n".join([*lines, "", ""]).encode())

        def send(*chunks):
            writer.write(b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks))

        if reply.then == "mute":
            return
        if reply.status != 200:
            begin(["Content-Type: application/json", f"x-amzn-ErrorType: {reply.code}"])
            send(json.dumps(dialect.error(reply.code, reply.message)).encode(), b"")
            return
        begin([f"Content-Type: {dialect.content_type}"])
        send(*dialect.opening(id), *map(dialect.word, reply.words))
        while reply.then == "babble":
            send(dialect.word("more "))
            await asyncio.sleep(0.002)
        if reply.then == "stall":
            await exchange.released.wait()
        if reply.then == "drop":
            writer.close()
        elif reply.then == "reset":
            reset(writer)
        elif reply.then == "error":
            send(dialect.stream_error(reply.code), b"")
        else:
            # Only a response that reached its end can be continued from.
            blocks = [("text", "".join(reply.words)), *(("use", call) for call in calls)]
            self._stored[id] = [*exchange.messages, Message("assistant", blocks)]
            send(*dialect.closing(id, calls, reply.then == "max_tokens"), b"")


def reset(writer):
    linger = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()
