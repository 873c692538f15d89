"""Merges the events of several runs into one stream."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi.sse import format_sse_event

from strands_belay.contract.wire import to_json
from strands_belay.gateway.responses import REFUSALS, error_event
from strands_belay.gateway.service import Service


async def events_of_all(
    gateway: Service, ids: list[str], cursors: list[str]
) -> AsyncGenerator[bytes]:
    """Each message is a run's place in `ids` and its event. One run's error spares the others."""
    # With room for one message, a slow page holds the readers back and nothing piles up.
    messages = asyncio.Queue[str | Exception | None](1)

    async def relay(place: int, id: str, after: str | None) -> None:
        try:
            run = await gateway.run("read", id)
            async with aclosing(gateway.fanout.watch(run, after)) as frames:
                async for frame in frames:
                    await messages.put(f"[{place},{frame.json}]")
        except REFUSALS as error:
            await messages.put(to_json([place, error_event(error)]))
        except Exception as error:
            await messages.put(error)
        await messages.put(None)

    after = dict(enumerate(cursors))
    tasks = [asyncio.create_task(relay(n, id, after.get(n) or None)) for n, id in enumerate(ids)]
    try:
        for _ in tasks:
            while (message := await messages.get()) is not None:
                if isinstance(message, Exception):
                    raise message
                yield format_sse_event(data_str=message)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
