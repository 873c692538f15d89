"""A run's events, encoded once for all who watch it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import cast

from strands_belay.client import Run
from strands_belay.contract.sizes import KIB
from strands_belay.contract.views.cursors import Cursor
from strands_belay.contract.views.models import Event
from strands_belay.contract.wire import to_json
from strands_belay.gateway.schemas import public_event

BEGINNING = Cursor(0, 0, 0)


@dataclass(frozen=True)
class Frame:
    """An event, encoded once for all its watchers."""

    cursor: Cursor
    event: Event
    json: str

    @property
    def size(self) -> int:
        """Roughly how many bytes the frame takes in memory."""
        return 2 * len(self.json) + KIB


async def read(run: Run, after: str | None, *, follow: bool) -> AsyncGenerator[Frame]:
    """Each call is a read of Temporal's history."""
    source: AsyncIterator[Event] = run.events(after=after, follow=follow)
    async with aclosing(cast(AsyncGenerator[Event], source)) as events:
        async for event in events:
            yield Frame(Cursor.parse(event.cursor), event, to_json(public_event(event)))
            # A whole page of history can be decoded and sent with no await, so let others run.
            await asyncio.sleep(0)
