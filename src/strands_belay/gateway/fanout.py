"""Shares one reader of a run's events among all its watchers.

A shared reader keeps a bounded window of recent events and has no queue for each watcher. A watcher
that is behind the window reads the backlog, at its own pace, until it is back inside. One that
comes from another gateway in mid-reply reads for itself until the two readers agree.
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
    def __init__(self, run: Run, after: str | None, backlog: Backlog) -> None:
        self.watchers, self._backlog = 0, backlog
        self.start = _position(after)
        """The window holds every event after this one that has been read."""
        self.window: deque[Frame] = deque()
        self.dropped = 0
        """How many frames have left the window. A frame's number is that plus its index."""
        self.replaced_before = BEGINNING
        """Frames before this may hold text that has been taken back, so no watcher joins there."""
        self.changed = asyncio.Event()
        self.task = asyncio.create_task(self._fill(run, after))
        self.task.add_done_callback(lambda _: self.changed.set())

    @property
    def first_to_join(self) -> Cursor:
        return max(self.start.stored, self.replaced_before)

    @property
    def latest(self) -> Cursor:
        return self.window[-1].cursor if self.window else self.start

    def contains(self, position: Cursor) -> bool:
        """Whether `position` is known to be in the run, and short of its end."""
        if not self.window or self.task.done():
            return False
        last, stored = self.window[-1], position.stored
        return self.start.stored <= stored < last.cursor.stored or (
            stored == last.cursor.stored and last.event.type != "finished"
        )

    def number_after(self, position: Cursor) -> int | None:
        """The number of the frame that a watcher at `position` needs next, if it can join here.

        Two readers can meet live text and stored events in different orders. So a watcher that
        has been reading elsewhere joins only where this reader had had exactly the same.
        """
        if not self.first_to_join <= position.stored <= self.latest.stored:
            return None
        end = bisect_right(self.window, position.stored, key=lambda frame: frame.cursor.stored)
        for index in range(end, -1, -1):
            before = self.window[index - 1].cursor if index else self.start
            if before == position or (index == end and not (before.live or position.live)):
                return self.dropped + index
            if before.stored != position.stored:
                break
        return None

    async def _fill(self, run: Run, after: str | None) -> BelayError | None:
        size = 0
        try:
            async for frame in read(run, after, follow=True):
                while self.window and size + frame.size > WINDOW:
                    oldest = self.window.popleft()
                    self.start, size = oldest.cursor, size - oldest.size
                    self.dropped += 1
                self.window.append(frame)
                size += frame.size
                if frame.event.type in ("rewritten", "retrying"):
                    self.replaced_before = frame.cursor.stored
                    self._backlog.forget(key_of(run))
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
        if follow:
            return self._follow(run, after)
        position = _position(after)
        return (
            read(run, after, follow=False) if position.live else self._backlog.events(run, position)
        )

    async def _follow(self, run: Run, after: str | None) -> AsyncGenerator[Frame]:
        position, shared = _position(after), self._readers.get(key_of(run))
        if shared is None or shared.task.done():
            shared = self._readers[key_of(run)] = _SharedReader(run, after, self._backlog)
        shared.watchers += 1
        try:
            number = shared.number_after(position)
            while True:
                if number is None or number < shared.dropped:
                    async with aclosing(self._catch_up(run, shared, position)) as missed:
                        async for late in missed:
                            if late is None:
                                return
                            yield late
                            position = late.cursor
                    number = shared.number_after(position)
                elif number - shared.dropped < len(shared.window):
                    frame = shared.window[number - shared.dropped]
                    yield frame
                    position, number = frame.cursor, number + 1
                    if number - shared.dropped < len(shared.window):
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

    async def _catch_up(
        self, run: Run, shared: _SharedReader, position: Cursor
    ) -> AsyncGenerator[Frame | None]:
        """The frames until the watcher can join the shared reader. None is the run's end."""
        if not position.live and position < shared.first_to_join:
            async with aclosing(self._backlog.events(run, position)) as frames:
                async for frame in frames:
                    yield frame
                    if (position := frame.cursor) >= shared.first_to_join:
                        break
        while shared.latest.stored < position.stored and not shared.task.done():
            await shared.changed.wait()
        if shared.number_after(position) is not None:
            return
        after = None if position == BEGINNING else str(position)
        async with aclosing(read(run, after, follow=True)) as frames:
            async for frame in frames:
                # By now the shared reader has had the time to get as far as the frame before.
                if shared.number_after(position) is not None:
                    return
                yield frame
                position = frame.cursor
        yield None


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
