"""A TCP proxy on loopback between one process and Temporal, which can be made to misbehave."""

import asyncio
import time
from contextlib import contextmanager, suppress

OUT, BACK = "to the server", "from the server"


class Link:
    """TCP loses no bytes of a connection that lives on. So a loss is a delay, or else a reset."""

    def __init__(self, target):
        self.latency = 0
        self._host, _, self._port = target.rpartition(":")
        self._passes = {OUT: asyncio.Event(), BACK: asyncio.Event()}
        self._writers = set()
        for event in self._passes.values():
            event.set()

    async def open(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        return f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def close(self):
        self._server.close()
        self.reset()

    @contextmanager
    def holding(self, *directions):
        for direction in directions:
            self._passes[direction].clear()
        try:
            yield
        finally:
            for direction in directions:
                self._passes[direction].set()

    def reset(self):
        """End every connection. What was being held never arrives."""
        for writer in list(self._writers):
            writer.transport.abort()

    async def _connect(self, reader, writer):
        writers = [writer]
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(self._host, self._port)
            writers.append(far_writer)
            self._writers.update(writers)
            pumps = [self._pump(reader, far_writer, OUT), self._pump(far_reader, writer, BACK)]
            pumps = [asyncio.create_task(pump) for pump in pumps]
            for pump in (await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED))[1]:
                pump.cancel()
        for each in writers:
            self._writers.discard(each)
            each.close()

    async def _pump(self, reader, writer, direction):
        async def read():
            with suppress(OSError):
                while data := await reader.read(1 << 16):
                    chunks.put_nowait((time.monotonic() + self.latency, data))
            chunks.put_nowait(None)

        chunks = asyncio.Queue()
        reading = asyncio.create_task(read())
        try:
            while chunk := await chunks.get():
                if (delay := chunk[0] - time.monotonic()) > 0:
                    await asyncio.sleep(delay)
                await self._passes[direction].wait()
                if writer.is_closing():
                    return
                writer.write(chunk[1])
        finally:
            reading.cancel()
