"""The time by Temporal's clock, which the workflow's timers follow, on a worker whose own is wrong.

Each activity says when Temporal started it. That time has passed by an unknown delay when the
worker sees it, so of the latest activities the one that came soonest is believed.
"""

import time
from collections import deque
from datetime import datetime

_LEAST_SKEW_SECONDS = 5.0
"""A smaller gap between the clocks may be only that delay, and the worker's own clock is used."""

_leads: deque[float] = deque(maxlen=100)
"""How far Temporal's time was ahead of `time.monotonic()`, less each activity's delay."""
_lead: float | None = None
"""The greatest of those."""


def note(started_at: datetime) -> None:
    global _lead
    _leads.append(started_at.timestamp() - time.monotonic())
    _lead = max(_leads.copy())


def now() -> float:
    own = time.time()
    temporals = own if _lead is None else time.monotonic() + _lead
    return temporals if abs(temporals - own) > _LEAST_SKEW_SECONDS else own
