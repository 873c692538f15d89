"""Shares one reader of a run's events among all its watchers.

A shared reader keeps a bounded window of recent events and has no queue for each watcher. A watcher
that is behind the window reads the backlog, at its own pace, until it is back inside.
"""

import asyncio
from bisect import bisect_right
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

from strands_belay.client import Run
from strands_belay.contract.errors import BelayError
from strands_belay.contract.sizes import MIB
from strands_belay.contract.views.cursors import Cursor
from strands_belay.contract.views.models import ENDINGS
from strands_belay.gateway.backlog import Backlog, RunKey, key_of
from strands_belay.gateway.frames import BEGINNING, Frame, read

WINDOW = 4 * MIB


class _SharedReader:
    def __init__(self, run: Run, after: str | None) -> None:
        self.watchers = 0
        self.start = _position(after)
        """The window holds every event after this one that has been read."""
        self.window: deque[Frame] = deque()
        self.changed = asyncio.Event()
        self.task = asyncio.create_task(self._fill(run, after))
        self.task.add_done_callback(lambda _: self.changed.set())

    def contains(self, position: Cursor) -> bool:
        """Whether `position` is known to be in the run, and short of its end."""
        if not self.window or self.task.done():
            return False
        last = self.window[-1]
        return self.start <= position < last.cursor or (
            position == last.cursor and last.event.type != "finished"
        )

    def following(self, position: Cursor) -> Frame | None:
        index = bisect_right(self.window, position, key=lambda frame: frame.cursor)
        return self.window[index] if index < len(self.window) else None

    async def _fill(self, run: Run, after: str | None) -> BelayError | None:
        size = 0
        try:
            async for frame in read(run, after, follow=True):
                while self.window and size + frame.size > WINDOW:
                    oldest = self.window.popleft()
                    self.start, size = oldest.cursor, size - oldest.size
                self.window.append(frame)
                size += frame.size
                self.changed.set()
                self.changed = asyncio.Event()
        except BelayError as error:
            return error
        return None


class EventFanout:
    def __init__(self) -> None:
        self._readers: dict[RunKey, _SharedReader] = {}
        self._backlog = Backlog()
        self._checks: dict[tuple[RunKey, str | None], asyncio.Task[bool | BelayError]] = {}

    async def has_more(self, run: Run, after: str | None) -> bool:
        """False if the run ended at `after`. Raises for an unknown run or a bad cursor."""
        shared, key = self._readers.get(key_of(run)), (key_of(run), after)
        position = _position(after)
        if shared and shared.contains(position):
            return True
        # After a restart, all the watchers of a run reconnect at once. They share one check.
        if key not in self._checks:
            self._checks[key] = asyncio.create_task(_has_more(run, after))
            self._checks[key].add_done_callback(lambda _: self._checks.pop(key))
        answer = await asyncio.shield(self._checks[key])
        if isinstance(answer, BelayError):
            raise type(answer)(*answer.args)
        return answer

    def watch(
        self, run: Run, after: str | None = None, *, follow: bool = True
    ) -> AsyncGenerator[Frame]:
        """Every event past `after`, once and in order, to the run's end or else to the present."""
        return self._follow(run, after) if follow else self._backlog.events(run, _position(after))

    async def _follow(self, run: Run, after: str | None) -> AsyncGenerator[Frame]:
        position, shared = _position(after), self._readers.get(key_of(run))
        if shared is None or shared.task.done():
            shared = self._readers[key_of(run)] = _SharedReader(run, after)
        shared.watchers += 1
        try:
            while True:
                if position < shared.start:
                    async with aclosing(self._backlog.events(run, position)) as missed:
                        async for late in missed:
                            yield late
                            if (position := late.cursor) >= shared.start:
                                break
                        else:
                            return  # Only a reset can leave the present short of the window.
                elif frame := shared.following(position):
                    yield frame
                    position = frame.cursor
                    if shared.following(position):
                        await asyncio.sleep(0)
                elif not shared.task.done():
                    await shared.changed.wait()
                elif error := shared.task.result():
                    raise type(error)(*error.args)
                else:
                    return
        finally:
            shared.watchers -= 1
            if not shared.watchers:
                shared.task.cancel()
                if self._readers.get(key_of(run)) is shared:
                    del self._readers[key_of(run)]


async def _has_more(run: Run, after: str | None) -> bool | BelayError:
    try:
        # Read the status first, or the last events of a run that ends in between would be missed.
        ended = after is not None and (await run.progress()).status in ENDINGS
        async with aclosing(read(run, after, follow=False)) as frames:
            return await anext(frames, None) is not None or not ended
    except BelayError as error:
        return error


def _position(after: str | None) -> Cursor:
    return BEGINNING if after is None else Cursor.parse(after)
