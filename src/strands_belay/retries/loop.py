"""Repeats a request that does no harm when it is made twice."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from strands_belay.retries.judge import is_retryable

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.1


class Backoff:
    """Pauses that grow by half each time. Jitter keeps many callers from retrying together."""

    def __init__(self, longest_pause: float = 5.0) -> None:
        self._longest_pause = longest_pause
        self.reset()

    def reset(self) -> None:
        self._pause, self._since = _FIRST_PAUSE_SECONDS, time.monotonic()

    def exceeds(self, seconds: float) -> bool:
        """Whether the next pause would end more than `seconds` after the last reset."""
        return time.monotonic() + self._pause - self._since > seconds

    async def pause(self) -> None:
        await asyncio.sleep(self._pause * random.uniform(0.75, 1))
        self._pause = min(self._pause * 1.5, self._longest_pause)


async def retry(
    request: Callable[[], Awaitable[T]],
    *,
    give_up_after: float = math.inf,
    longest_pause: float = 5.0,
    when: Callable[[BaseException], bool] = is_retryable,
) -> T:
    """Make the request until it works, fails for good, or `give_up_after` seconds have passed."""
    backoff = Backoff(longest_pause)
    while True:
        try:
            return await request()
        except Exception as error:
            # Temporal's client reports the cancellation of this very task as an RPC error.
            if isinstance(error.__cause__, asyncio.CancelledError) and _is_being_cancelled():
                raise error.__cause__ from None
            if not when(error) or backoff.exceeds(give_up_after):
                raise
        await backoff.pause()


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
