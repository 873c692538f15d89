"""Decides which waiting call is next: owners take turns, and priority weighs the turns.

This is start-time fair queueing. Each owner has a place on one scale, and the owner with the
lowest goes next. A turn moves its owner on, by less for a more urgent call. So an owner who has
been quiet goes first, and no priority shuts another owner out.
"""

import itertools
from bisect import insort
from typing import Generic, TypeVar

from strands_belay.contract.requests.request import DEFAULT_PRIORITY

T = TypeVar("T")


class FairOrder(Generic[T]):
    def __init__(self) -> None:
        self._waiting: dict[str | None, list[tuple[int, int, T]]] = {}
        """Each owner's calls, by priority and then by arrival."""
        self._places: dict[str | None, float] = {}
        self._now = 0.0
        """Where an owner who has been quiet is placed."""
        self._arrivals = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, call: T, owner: str | None, priority: int) -> None:
        if owner not in self._waiting:
            self._places[owner] = max(self._places.get(owner, 0), self._now)
        insort(self._waiting.setdefault(owner, []), (priority, next(self._arrivals), call))

    def first(self) -> T | None:
        def rank(owner: str | None) -> tuple[float, int, int]:
            return self._places[owner], *self._waiting[owner][0][:2]

        return self._waiting[min(self._waiting, key=rank)][0][2] if self._waiting else None

    def remove(self, call: T, owner: str | None, *, had_its_turn: bool) -> None:
        calls = self._waiting[owner]
        priority, _, _ = calls.pop(next(i for i, it in enumerate(calls) if it[2] is call))
        if had_its_turn:
            step = 2.0 ** (priority - DEFAULT_PRIORITY)
            # It always moves on, or a stream of new owners would keep the others waiting for ever.
            self._now = max(self._now + step / (2 * len(self._waiting)), self._places[owner])
            self._places[owner] += step
        if not calls:
            del self._waiting[owner]
        if not self._waiting:
            self._now = max(self._places.values())
        self._places = {
            it: place
            for it, place in self._places.items()
            if place > self._now or it in self._waiting
        }
