"""A response of server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress

from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

MEDIA_TYPE = "text/event-stream"
KEEPALIVE_SECONDS = 15.0


class EventStream(StreamingResponse):
    """Unlike `StreamingResponse`, it can tell a client that left from a server shutdown."""

    media_type = MEDIA_TYPE

    def __init__(
        self,
        events: AsyncGenerator[bytes],
        on_disconnect: Callable[[], Awaitable[None]] | None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        # Without the header, nginx holds events back until its buffer is full.
        super().__init__((), headers={"X-Accel-Buffering": "no", **(headers or {})})
        self._events = events
        self._on_disconnect = on_disconnect
        self._left = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(chunk: bytes) -> None:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        try:
            await write(format_sse_event(retry=1000))
            async with asyncio.TaskGroup() as tasks:
                relay = tasks.create_task(self._relay(write))
                watch = tasks.create_task(self._keep_alive(receive, write))
                relay.add_done_callback(lambda _: watch.cancel())
                watch.add_done_callback(lambda _: relay.cancel())
        except* OSError:
            self._left = True
        if not self._left:
            await send({"type": "http.response.body"})
        elif self._on_disconnect:
            await self._on_disconnect()

    async def _relay(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        async with aclosing(self._events) as events:
            async for event in events:
                await write(event)

    async def _keep_alive(
        self, receive: Receive, write: Callable[[bytes], Awaitable[None]]
    ) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(KEEPALIVE_SECONDS):
                    await self.listen_for_disconnect(receive)
                self._left = True
                return
            await write(KEEPALIVE_COMMENT)
