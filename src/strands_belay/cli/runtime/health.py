"""Answers a liveness probe from the worker's own event loop.

The metrics cannot stand in for this. Temporal's core serves them from threads that are not
Python's, so they answer even when the worker can send no heartbeat.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.devserver.process import HOST

_REQUEST_SECONDS = 5
_ALIVE = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\nConnection: close\r\n\r\nok\n"


@asynccontextmanager
async def answering_probes(address: str | None) -> AsyncIterator[None]:
    """`address` is `[IP:]PORT`. Temporal is not asked, since a restart mends no outage."""
    if not address:
        yield
        return
    host, _, port = address.rpartition(":")
    try:
        server = await asyncio.start_server(_answer, host.strip("[]") or HOST, int(port))
    except (ValueError, OverflowError, OSError) as error:
        raise InvalidRequestError(
            f"Cannot answer probes at {address!r} ({error}). Give --health a free [IP:]PORT."
        ) from error
    try:
        yield
    finally:
        server.close()


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                await reader.readuntil(b"\r\n\r\n")
            writer.write(_ALIVE)
    finally:
        writer.close()
