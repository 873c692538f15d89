"""Cursors: positions in a run's events that stay valid across retries and rollovers."""

import re
from typing import NamedTuple

from strands_belay.contract.errors import InvalidRequestError

_FORM = re.compile(r"([0-9]{1,9})-([0-9]{1,9})-([0-9]{1,9})")


class Cursor(NamedTuple):
    """Cursors compare as tuples, in the order of their events."""

    segment: int
    """How many rollovers came before."""
    event_id: int
    """The Temporal history event."""
    offset: int
    """Which of the events that it gave rise to."""

    def __str__(self) -> str:
        return f"{self.segment}-{self.event_id}-{self.offset}"

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        if not (match := _FORM.fullmatch(text)):
            raise InvalidRequestError(
                f"{text[:40]!r} is not a cursor. Pass the cursor of an event of this run."
            )
        return cls(*map(int, match.groups()))
