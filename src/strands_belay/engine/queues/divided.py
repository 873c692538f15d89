"""One worker's part of a rate limit, for when there is no Redis to keep the whole.

Workers are told apart by Temporal's `identity`, so each needs its own. A request that is larger
than a worker's part of the tokens goes alone, and counts for longer.
"""

import math
import time
from contextlib import suppress
from datetime import timedelta

from temporalio.worker import Worker

from strands_belay.app.rate_limits import RateLimit
from strands_belay.contract.errors import BelayError
from strands_belay.history.source import describe_queue

MINUTE = 60.0
CATCH_UP_SECONDS = 0.05
"""A call that began up to this late does not put the next one off, or the rate would fall short."""
_COUNT_AGAIN_SECONDS = 2.0
_POLL_SECONDS = 75
"""A live worker begins a poll at least once a minute. Temporal lists a dead one for five."""


class DividedLimit:
    """Times are those of `time.monotonic`."""

    def __init__(self, limit: RateLimit) -> None:
        self._limit = limit
        self._next_at = -math.inf
        self.open: set[str] = set()
        self._tokens: dict[str, tuple[float, int]] = {}
        """By call: until when its tokens count, and how many they are."""

    def delay(self, tokens: int, workers: int, now: float) -> float:
        """The seconds until a call may begin, unless another ends first."""
        limit, delay = self._limit, max(0.0, self._next_at - now)
        if limit.concurrent and len(self.open) >= max(1, limit.concurrent // workers):
            return math.inf
        if limit.tokens_per_minute:
            counted = [it for it in self._tokens.values() if it[0] > now]
            # A call that is larger than this worker's part goes alone, and counts for longer.
            if (
                counted
                and sum(it[1] for it in counted) + tokens > limit.tokens_per_minute / workers
            ):
                delay = max(delay, min(counted)[0] - now)
        return delay

    def begin(self, id: str, tokens: int, workers: int, now: float) -> None:
        limit = self._limit
        self.open.add(id)
        if limit.requests_per_minute:
            spacing = MINUTE * workers / limit.requests_per_minute
            self._next_at = max(self._next_at, now - CATCH_UP_SECONDS) + spacing
        if limit.tokens_per_minute:
            self._tokens = {id: it for id, it in self._tokens.items() if it[0] > now}
            minutes = max(1.0, tokens * workers / limit.tokens_per_minute)
            self._tokens[id] = (now + minutes * MINUTE, tokens)

    def end(self, id: str, tokens: int) -> None:
        self.open.discard(id)
        if id in self._tokens:
            self._tokens[id] = (self._tokens[id][0], tokens)


class WorkerCount:
    """How many workers poll a task queue. While Temporal does not answer, the count stands."""

    def __init__(self, worker: Worker) -> None:
        self.latest = 1
        self._client, self._counted_at = worker.client, -math.inf
        self._identity = worker.config().get("identity") or worker.client.identity
        self._task_queue = worker.task_queue

    async def refresh(self) -> None:
        if time.monotonic() - self._counted_at < _COUNT_AGAIN_SECONDS:
            return
        with suppress(BelayError):
            # A worker whose activity slots are full still polls for workflow tasks.
            reply = await describe_queue(
                self._client, self._task_queue, "workflow", timeout=timedelta(seconds=1)
            )
            polled = {it.identity: it.last_access_time.seconds for it in reply.pollers}
            latest = max(polled.values(), default=0)
            alive = {who for who, when in polled.items() if latest - when < _POLL_SECONDS}
            self.latest = len(alive | {self._identity})
        self._counted_at = time.monotonic()
