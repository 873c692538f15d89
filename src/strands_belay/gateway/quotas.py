"""How much of the gateway one owner may use."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

from starlette.exceptions import HTTPException

from strands_belay.client import Belay, listing
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.history.source import Source

_BURST_SECONDS = 2
_LISTING_LAG_SECONDS = 1
_OWNERS_REMEMBERED = 10_000
_RETRY_SECONDS = 5

Key = tuple[str | None, bool]
"""An owner, and whether the request is a stop. Stops are counted apart, so nothing blocks one."""


@dataclass(frozen=True)
class Quotas:
    """Caps on each owner. A request past one gets 429 and `Retry-After`. None lifts a cap.

    If the owner's `OwnerLimits.running` is lower than `active_runs`, that applies. Children count
    as active runs, and a run is queued whether it waits for a place, its turn or a worker.

    Args:
        open_streams: Event streams, sockets and other requests that are open on one replica.
        requests_per_second: On one replica, socket messages included. A burst can be twice that.
        active_runs: Runs that are at work, over all replicas. Further runs are queued, not refused.
        queued_runs: Runs that are queued, for any reason. Each replica can let this many through.
    """

    open_streams: int | None = 200
    requests_per_second: int | None = 200
    active_runs: int | None = None
    queued_runs: int | None = 500

    def __post_init__(self) -> None:
        for field in fields(self):
            cap = getattr(self, field.name)
            if cap is not None and (type(cap) is not int or cap < 1):
                raise InvalidRequestError(f"{field.name} must be at least 1, not {cap!r}.")


class Tally:
    """What each owner is using now."""

    def __init__(self, quotas: Quotas) -> None:
        self._quotas = quotas
        self._open = Counter[Key]()
        self._paid_until: dict[Key, float] = {}
        """When each owner's requests so far would be over, at the allowed rate. Oldest first."""
        self._queues: dict[str | None, _Queue] = {}
        """The owner who started a run longest ago comes first."""

    def count_request(self, key: Key) -> None:
        if (rate := self._quotas.requests_per_second) is None:
            return
        now = time.monotonic()
        until = max(self._paid_until.get(key, now), now) + 1 / rate
        if until - now > _BURST_SECONDS + 1e-6:
            raise _refusal(f"You may send {rate} requests a second.", until - now - _BURST_SECONDS)
        self._paid_until.pop(key, None)
        self._paid_until[key] = until
        while self._paid_until[oldest := next(iter(self._paid_until))] < now:
            del self._paid_until[oldest]

    @contextmanager
    def open_request(self, key: Key) -> Iterator[None]:
        self.count_request(key)
        if (cap := self._quotas.open_streams) is not None and self._open[key] >= cap:
            raise _refusal(f"You may have {cap} streams and requests open. Close one.")
        self._open[key] += 1
        try:
            yield
        finally:
            self._open[key] -= 1
            if not self._open[key]:
                del self._open[key]

    @property
    def active_runs(self) -> int | None:
        return self._quotas.active_runs

    async def count_start(self, belay: Belay, id: str) -> None:
        """A listing is slow, so the owner's runs are listed only once they could be at the cap."""
        if (cap := self._quotas.queued_runs) is None:
            return
        queue = self._queues.pop(belay.owner, None) or _Queue()
        self._queues[belay.owner] = queue
        if len(self._queues) > _OWNERS_REMEMBERED:
            del self._queues[next(iter(self._queues))]
        async with queue.lock:
            if len(queue.runs) >= cap and time.monotonic() - queue.listed_at > _LISTING_LAG_SECONDS:
                await queue.drop_those_not_queued(belay)
            if len(queue.runs) >= cap and id not in queue.runs and not await _exists(belay, id):
                raise _refusal(f"You may have {cap} queued runs. Stop some, or wait for them.")
            queue.runs[id] = time.monotonic()


class _Queue:
    """The runs of one owner that may be queued, each with the time when that was last known."""

    def __init__(self) -> None:
        self.runs: dict[str, float] = {}
        self.listed_at = -math.inf
        self.lock = asyncio.Lock()

    async def drop_those_not_queued(self, belay: Belay) -> None:
        """This also adds those that came by other replicas."""
        unlisted_since = time.monotonic() - _LISTING_LAG_SECONDS
        rows = await listing.open_runs(belay)
        listed = {row.id for row in rows}
        new = {id: at for id, at in self.runs.items() if at > unlisted_since and id not in listed}
        self.runs = new | {row.id: -math.inf for row in rows if row.status == "queued"}
        self.listed_at = time.monotonic()


async def _exists(belay: Belay, id: str) -> bool:
    """A repeat of a start adds no run, so it is never refused."""
    return await Source(belay.client, belay.get(id).workflow_id, "run").describe() is not None


def _refusal(message: str, seconds: float = _RETRY_SECONDS) -> HTTPException:
    return HTTPException(429, message, {"Retry-After": str(math.ceil(seconds))})
