"""Keeps a worker from taking more runs than it, or Temporal, has time for.

A run costs almost nothing while its model thinks and much while it takes quick steps, so no fixed
number of slots is right. What overload always does is make journal writes slow, and a stop travels
the same way as a write. So while several writes are late, the worker takes no new activity. Those
wait on Temporal's task queue, where any worker with room can take them.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import worker

logger = logging.getLogger("strands_belay")

_LATE_SECONDS = 0.25
_STUCK_SECONDS = 5.0
"""A write this old waits for its own workflow, as after a bad deploy. It says nothing of load."""
_SEVERAL = 6
_CAUTION_SECONDS = 2.0
_PACE_SECONDS = 0.05
"""Just after an overload, slots are this far apart, since a new run's load shows only later."""
_WARN_AGAIN_SECONDS = 60

_open_writes: dict[object, float] = {}
"""When each began, for every worker of this process."""


@contextmanager
def timing_a_write() -> Iterator[None]:
    _open_writes[key := object()] = time.monotonic()
    try:
        yield
    finally:
        del _open_writes[key]


def _is_overloaded() -> bool:
    now = time.monotonic()
    ages = (now - began for began in _open_writes.copy().values())
    return sum(_LATE_SECONDS < age < _STUCK_SECONDS for age in ages) >= _SEVERAL


class ActivitySlots(worker.CustomSlotSupplier):
    """Temporal calls the methods that are not async from threads of its own."""

    def __init__(self, most: int) -> None:
        self._free = threading.Semaphore(most)
        self._overloaded_at = self._reserved_at = self._warned_at = -math.inf

    async def reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit:
        while (permit := self.try_reserve_slot(ctx)) is None:
            await asyncio.sleep(_PACE_SECONDS)
        return permit

    def try_reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit | None:
        now = time.monotonic()
        if _is_overloaded():
            self._overloaded_at = now
            self._warn(ctx.task_queue)
            return None
        pace = _PACE_SECONDS if now - self._overloaded_at < _CAUTION_SECONDS else 0
        if now - self._reserved_at < pace or not self._free.acquire(blocking=False):
            return None
        self._reserved_at = now
        return worker.SlotPermit()

    def mark_slot_used(self, ctx: worker.SlotMarkUsedContext) -> None:
        """A slot counts from when it is reserved."""

    def release_slot(self, ctx: worker.SlotReleaseContext) -> None:
        self._free.release()

    def _warn(self, task_queue: str) -> None:
        if time.monotonic() - self._warned_at > _WARN_AGAIN_SECONDS:
            self._warned_at = time.monotonic()
            logger.warning(
                "Writes to Temporal take over %d ms, so new runs wait on the task queue %r. "
                "If this lasts, add a worker, or check the server and the network.",
                _LATE_SECONDS * 1000,
                task_queue,
            )
