"""Cursors: positions in a run's events that stay valid across retries and rollovers."""

import re
from typing import NamedTuple

from strands_belay.contract.errors import InvalidRequestError

MOST_LIVE_REPLIES = 16
"""A reader follows no more replies ahead of the journal at once, so that cursors stay short."""

_NUMBER = "[0-9]{1,9}"
_LIVE = re.compile(rf"~(m{_NUMBER}-{_NUMBER})\.({_NUMBER})")
_FORM = re.compile(
    rf"({_NUMBER})-({_NUMBER})-({_NUMBER})((?:{_LIVE.pattern}){{0,{MOST_LIVE_REPLIES}}})"
)


class Cursor(NamedTuple):
    """Those with no `live` part compare as tuples, in the order of their events."""

    segment: int
    """How many rollovers came before."""
    event_id: int
    """The Temporal history event."""
    offset: int
    """Which of the events that it gave rise to."""
    live: tuple[tuple[str, int], ...] = ()
    """For each reply of which its reader has more than the journal: the id, and how much."""

    def __str__(self) -> str:
        live = "".join(f"~{id}.{length}" for id, length in self.live)
        return f"{self.segment}-{self.event_id}-{self.offset}{live}"

    @property
    def stored(self) -> "Cursor":
        """The place in the journal alone."""
        return self._replace(live=()) if self.live else self

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        if not (match := _FORM.fullmatch(text)):
            raise InvalidRequestError(
                f"{text[:40]!r} is not a cursor. Pass the cursor of an event of this run."
            )
        live = tuple((id, int(length)) for id, length in _LIVE.findall(match[4]))
        return cls(int(match[1]), int(match[2]), int(match[3]), live)
