"""Shares the reads of past events among the watchers that join a run late.

Events are read a page at a time. Few reads go on at once, and the pages of all runs together are
bounded, so a crowd of late watchers costs about what one does.
"""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from strands_belay.client import Run
from strands_belay.contract.errors import BelayError
from strands_belay.contract.sizes import MIB
from strands_belay.contract.views.cursors import Cursor
from strands_belay.gateway.frames import BEGINNING, Frame, read

PAGE = 8 * MIB
_KEPT = 64 * MIB
_READERS = 4

RunKey = tuple[str, str]


def key_of(run: Run) -> RunKey:
    """Two owners can use one id, and the operator sees an owner's run under another id."""
    return run.id, run.workflow_id


@dataclass(eq=False)
class _Page:
    run: RunKey
    start: Cursor
    frames: list[Frame]
    size: int

    @property
    def may_be_outdated(self) -> bool:
        """Whether it may end during a reply, whose text a hook can have replaced since."""
        last = self.frames[-1].event.type
        return last == "text" or (self.size < PAGE and last != "finished")


class Backlog:
    def __init__(self) -> None:
        self._pages: list[_Page] = []
        self._queued: dict[tuple[RunKey, Cursor], asyncio.Task[Cursor | BelayError | None]] = {}
        self._reading: dict[RunKey, asyncio.Lock] = {}
        self._watchers: dict[RunKey, int] = {}
        self._readers = asyncio.Semaphore(_READERS)

    async def events(self, run: Run, position: Cursor) -> AsyncGenerator[Frame]:
        """The events past `position`, up to some moment after this call."""
        key, present = key_of(run), None
        self._watchers[key] = self._watchers.get(key, 0) + 1
        self._pages = [it for it in self._pages if it.run != key or not it.may_be_outdated]
        try:
            while present is None or position < present:
                # No page is held across a yield, or each stalled watcher would keep one in memory.
                if frame := self._following(key, position):
                    yield frame
                    position = frame.cursor
                    await asyncio.sleep(0)
                elif isinstance(end := await self._read(run, position), BelayError):
                    raise type(end)(*end.args)
                else:
                    present = end
        finally:
            self._watchers[key] -= 1
            if not self._watchers[key]:
                # The run may be deleted or reset next, so its pages do not outlast its watchers.
                del self._watchers[key]
                self._reading.pop(key, None)
                self.forget(key)

    def forget(self, key: RunKey) -> None:
        """Drop the run's pages. A watcher that needs one reads it again."""
        self._pages = [page for page in self._pages if page.run != key]

    def _following(self, key: RunKey, position: Cursor) -> Frame | None:
        for page in self._pages:
            if page.run == key and page.start <= position < page.frames[-1].cursor:
                return page.frames[bisect_right(page.frames, position, key=lambda it: it.cursor)]
        return None

    async def _read(self, run: Run, position: Cursor) -> Cursor | BelayError | None:
        """Join a read that has not begun yet, since only that one is sure to reach the present."""
        place = (key_of(run), position)
        if place not in self._queued:
            self._queued[place] = asyncio.create_task(self._read_page(run, position))
        return await asyncio.shield(self._queued[place])

    async def _read_page(self, run: Run, position: Cursor) -> Cursor | BelayError | None:
        """The cursor of the run's latest event, or None if the page ends short of that."""
        page, end = _Page(key_of(run), position, [], 0), position
        async with self._reading.setdefault(page.run, asyncio.Lock()), self._readers:
            del self._queued[page.run, position]
            if page.run not in self._watchers:
                self._reading.pop(page.run, None)
                return None
            if self._following(page.run, position):
                return None
            after = None if position == BEGINNING else str(position)
            try:
                async with aclosing(read(run, after, follow=False)) as frames:
                    async for frame in frames:
                        page.frames.append(frame)
                        page.size, end = page.size + frame.size, frame.cursor
                        if page.size >= PAGE:
                            break
            except BelayError as error:
                return error
            if page.frames and page.run in self._watchers:
                self._pages.append(page)
                while len(self._pages) > 1 and sum(it.size for it in self._pages) > _KEPT:
                    del self._pages[0]
        return None if page.size >= PAGE else end
