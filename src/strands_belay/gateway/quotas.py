"""How much of the gateway one owner may use."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, fields
from weakref import WeakValueDictionary

from starlette.exceptions import HTTPException

from strands_belay.client import Belay, listing
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.history.source import Source

_BURST_SECONDS = 2
_LISTING_LAG_SECONDS = 10
_RETRY_SECONDS = 5

Key = tuple[str | None, bool]
"""An owner, and whether the request is a stop. Stops are counted apart, so nothing blocks one."""


@dataclass(frozen=True)
class Quotas:
    """Caps on each owner. A request past one gets 429 and `Retry-After`. None lifts a cap.

    Args:
        open_streams: Event streams, sockets and other requests that are open on one replica.
        requests_per_second: On one replica, socket messages included. A burst can be twice that.
        active_runs: Runs that have not ended, over all replicas. Each start then lists them.
    """

    open_streams: int | None = 200
    requests_per_second: int | None = 200
    active_runs: int | None = None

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
        self._started: dict[tuple[str | None, str], tuple[float, str | None]] = {}
        """The time and conversation of recent runs, which a listing may not show yet."""
        self._starting = WeakValueDictionary[str | None, asyncio.Lock]()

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

    @asynccontextmanager
    async def starting(self, belay: Belay, id: str, supersedes: str | None) -> AsyncIterator[None]:
        """Neither a repeat of a start nor the turns that a run supersedes count against it."""
        if (cap := self._quotas.active_runs) is None:
            yield
            return
        async with self._starting.setdefault(belay.owner, asyncio.Lock()):
            runs = await self._maybe_active(belay)
            others = [it for it, chat in runs.items() if not supersedes or chat != supersedes]
            if len(others) >= cap and await _is_active(belay, id) is None:
                # A listing trails the runs, so each is looked at before anyone is refused.
                active = await asyncio.gather(*(_is_active(belay, it) for it in others))
                if active.count(True) >= cap:
                    raise _refusal(f"You may have {cap} active runs. Stop one, or wait for one.")
            yield
            self._started.pop((belay.owner, id), None)
            self._started[belay.owner, id] = (time.monotonic(), supersedes)

    async def _maybe_active(self, belay: Belay) -> dict[str, str | None]:
        """The conversation of each run, by its id."""
        oldest = time.monotonic() - _LISTING_LAG_SECONDS
        self._started = {key: it for key, it in self._started.items() if it[0] > oldest}
        rows = await listing.open_runs(belay.client, belay.task_queue, belay.owner)
        recent = self._started.items()
        own = {id: chat for (owner, id), (_, chat) in recent if owner == belay.owner}
        return own | {row.id: row.conversation for row in rows}


async def _is_active(belay: Belay, id: str) -> bool | None:
    """None if there is no such run."""
    found = await Source(belay.client, belay.get(id).workflow_id, "run").describe()
    return None if found is None else found.close_time is None


def _refusal(message: str, seconds: float = _RETRY_SECONDS) -> HTTPException:
    return HTTPException(429, message, {"Retry-After": str(math.ceil(seconds))})
