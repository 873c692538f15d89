"""Follows, in the fold's events, the replies whose text readers can get ahead of the journal.

A reader follows up to 16 replies of one run at once, and further ones reach it when one of those
ends, or whole. One that has had text which was never stored gets one more `retrying`, so that its
transcript ends equal to the result's text. A later reader gets a rewritten reply as the hook left
it, without its reasoning, and nothing of a reply that was dropped.
"""

from dataclasses import dataclass

from strands_belay.contract.journal.state import State
from strands_belay.contract.views.transcript import takes_back
from strands_belay.contract.wire import Json
from strands_belay.live.pieces import length

OPENED, ABANDONED = "live", "live_abandoned"
"""Types of the fold's events that people never get."""
IF_AHEAD = "if_ahead"
"""Marks an event that only a reader who has more text than the journal is to get."""

_LOST = "The reply's worker was lost before it had stored the text."


@dataclass
class OpenReply:
    channel: str
    source: str
    message_id: str
    stored: int = 0
    """The `length` of its text that the journal has."""


class OpenReplies:
    def __init__(self) -> None:
        self.by_source: dict[str, OpenReply] = {}

    def feed(self, event: Json) -> list[OpenReply]:
        """Gives the replies that the event closes."""
        kind, source = event["type"], event.get("source", "")
        if kind in ("text", "reasoning") and source in self.by_source:
            self.by_source[source].stored += length(event["text"])
        if kind in ("step", OPENED):
            closed = [source] if source in self.by_source else []
        elif kind in ("retrying", ABANDONED):
            closed = [it for it in self.by_source if takes_back(source, it)]
        else:
            return []
        replies = [self.by_source.pop(it) for it in closed]
        if kind == OPENED:
            self.by_source[source] = OpenReply(event["id"], source, event["message_id"])
        return replies


def abandonment(state: State) -> list[Json]:
    """Events that bring a reader back to the journal's drafts, once no more text can follow."""
    events: list[Json] = [{"type": "retrying", "attempt": state.attempt, "reason": _LOST}]
    events += [
        {"type": "text", "source": source, "text": text, "message_id": state.drafts.get(source)}
        for source, text in state.checkpoint.transcript.drafts.items()
    ]
    return [*(it | {IF_AHEAD: True} for it in events), {"type": ABANDONED}]
