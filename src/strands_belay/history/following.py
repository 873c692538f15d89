"""Makes one reader's events from the fold's, and from the text that comes ahead of the journal.

Two things differ between readers of one run. Some have had part of a reply live, and must get
only the rest from the journal. And one that comes late must not get text that has been replaced
or dropped since. A cursor says how much live text its reader has, so any process can carry on
from it, with or without Redis.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from strands_belay.contract.views.cursors import MOST_LIVE_REPLIES, Cursor
from strands_belay.contract.views.models import Event
from strands_belay.contract.views.transcript import takes_back
from strands_belay.contract.wire import Json
from strands_belay.history.events import make_event
from strands_belay.history.live_replies import ABANDONED, IF_AHEAD, OPENED, OpenReplies, OpenReply
from strands_belay.live.channels import Subscriber
from strands_belay.live.pieces import Piece

T = TypeVar("T")

STREAMED = ("text", "reasoning")


@dataclass
class StoredEvent:
    cursor: Cursor
    time: datetime
    fields: Json
    replacement: str | None = None
    """The text that stands in for this event's, now that a later event has taken that back."""


class Replacements:
    """Feed it events in order. It marks the earlier ones whose text no longer stands."""

    def __init__(self) -> None:
        self._drafts: dict[str, list[StoredEvent]] = {}
        self._recorded: dict[str, list[StoredEvent]] = {}
        """The events of each source's latest recorded reply."""

    def feed(self, event: StoredEvent) -> None:
        kind, source = event.fields["type"], event.fields.get("source", "")
        if IF_AHEAD in event.fields:
            return
        if kind in STREAMED:
            self._drafts.setdefault(source, []).append(event)
        elif kind == "step":
            self._recorded[source] = self._drafts.pop(source, [])
        elif kind == "retrying":
            for dropped in [it for it in self._drafts if takes_back(source, it)]:
                for earlier in self._drafts.pop(dropped):
                    earlier.replacement = ""
        elif kind == "rewritten":
            reply, text = self._recorded.setdefault(source, []), event.fields["text"]
            first = next((it for it in reply if it.fields["type"] == "text"), None)
            for earlier in reply:
                is_whole = earlier is first or earlier.fields["type"] == "rewritten"
                earlier.replacement = text if is_whole else ""
            reply.append(event)


def count_settled(events: list[StoredEvent]) -> int:
    """How many, from the first, can be given out before the read has reached the present.

    A hook can rewrite a reply just after a rollover, so a segment's text waits for the next step.
    """
    stepped = (it.cursor.segment for it in reversed(events) if it.fields["type"] == "step")
    segment = next(stepped, 0)
    for index, event in enumerate(events):
        may_change = event.fields["type"] in (*STREAMED, "rewritten", OPENED)
        if may_change and event.cursor.segment >= segment:
            return index
    return len(events)


class Merge:
    """What one reader has had, and so what it is to get of each stored event and live piece."""

    def __init__(self, start: Cursor | None) -> None:
        self._open = OpenReplies()
        self._start = start.stored if start else None
        self._at = self._start
        self._ahead = dict(start.live) if start else {}
        """By message id: the `length` that the reader has, where the journal has less."""
        self._is_at_its_start = start is None

    @property
    def followed(self) -> list[OpenReply]:
        """None until the fold has reached the cursor, or old text could be sent again."""
        replies = self._open.by_source.values() if self._is_at_its_start else ()
        return sorted(replies, key=lambda it: it.message_id not in self._ahead)[:MOST_LIVE_REPLIES]

    def stored(self, event: StoredEvent) -> Event | None:
        fields, is_marked = event.fields, IF_AHEAD in event.fields
        reply = self._open.by_source.get(fields.get("source", ""))
        before = reply.stored if reply else 0
        closed = [] if is_marked else self._open.feed(fields)
        if self._start is not None and event.cursor <= self._start:
            self._is_at_its_start = event.cursor == self._start
            return None
        self._at, self._is_at_its_start = event.cursor, True
        for each in closed:
            self._ahead.pop(each.message_id, None)
        if fields["type"] in (OPENED, ABANDONED) or (is_marked and not self._ahead):
            return None
        if event.replacement is not None:
            fields = fields | {"text": event.replacement}
        if fields["type"] in STREAMED and not is_marked:
            if reply and (had := self._ahead.get(reply.message_id)):
                # The reader's part of a replaced reply stands until `rewritten` or `retrying`.
                stands = event.replacement is None
                rest = Piece(before, fields["text"], False).after(had) if stands else ""
                fields = fields | {"text": rest}
                if stands and had <= reply.stored:
                    del self._ahead[reply.message_id]
            if not fields["text"] and event.fields["text"]:
                return None
        return self._event({k: it for k, it in fields.items() if k != IF_AHEAD}, event.time)

    def live(self, reply: OpenReply, pieces: list[Piece]) -> Iterator[Event]:
        """A piece that follows a gap is left to the journal."""
        for piece in pieces if reply in self.followed else ():
            had = self._ahead.get(reply.message_id, reply.stored)
            if piece.start <= had < piece.end:
                self._ahead[reply.message_id] = piece.end
                fields = {
                    "type": "reasoning" if piece.is_reasoning else "text",
                    "source": reply.source,
                    "text": piece.after(had),
                    "message_id": reply.message_id,
                }
                yield self._event(fields, datetime.now(UTC))

    def _event(self, fields: Json, time: datetime) -> Event:
        assert self._at
        cursor = self._at._replace(live=tuple(sorted(self._ahead.items())))
        return make_event(fields, str(cursor), time)


async def merged(
    stored: AsyncGenerator[list[StoredEvent]], start: Cursor | None, live: Subscriber | None
) -> AsyncGenerator[Event]:
    """`stored` gives an event only when it has read all that could have replaced its text."""
    if live:
        live.prepare()
    merge = Merge(start)
    reading: dict[str, tuple[AsyncGenerator[list[Piece]], asyncio.Future[list[Piece] | None]]] = {}
    exhausted: set[str] = set()
    next_stored: asyncio.Future[list[StoredEvent] | None] | None = None
    try:
        while True:
            followed = {it.channel: it for it in merge.followed} if live else {}
            exhausted &= followed.keys()
            await _close([reading.pop(id) for id in reading.keys() - followed.keys()])
            for id in followed.keys() - reading.keys() - exhausted:
                assert live
                reading[id] = (pieces := live.follow(id), _next_of(pieces))
            if not reading:
                events = await (next_stored or anext(stored, None))
            else:
                next_stored = next_stored or _next_of(stored)
                waits: list[asyncio.Future[Any]] = [
                    next_stored,
                    *(it[1] for it in reading.values()),
                ]
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                # The journal goes first, since it may take back what the channels still hold.
                if not next_stored.done():
                    for id in [id for id, it in reading.items() if it[1].done()]:
                        pieces, arrived = reading.pop(id)
                        if (batch := arrived.result()) is None:
                            exhausted.add(id)
                            continue
                        reading[id] = (pieces, _next_of(pieces))
                        for event in merge.live(followed[id], batch):
                            yield event
                    continue
                events = next_stored.result()
            next_stored = None
            if events is None:
                return
            for each in events:
                if made := merge.stored(each):
                    yield made
    finally:
        await _close([*reading.values(), (stored, next_stored)])


def _next_of(source: AsyncGenerator[T]) -> asyncio.Future[T | None]:
    return asyncio.ensure_future(anext(source, None))


async def _close(readers: list[tuple[AsyncGenerator[Any], asyncio.Future[Any] | None]]) -> None:
    pending = [future for _, future in readers if future]
    for future in pending:
        future.cancel()
    await asyncio.gather(*pending, return_exceptions=True)
    for source, _ in readers:
        await source.aclose()
