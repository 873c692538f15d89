"""Sends the text of replies in flight ahead of the journal, and says what the journal must get.

Readers learn of a reply's channel from a `LiveReply` entry. That puts the text in its place among
the other events, and keeps the text of a fenced attempt from every reader.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby

from temporalio import activity

from strands_belay.contract.journal.entries import Discard, Entry, LiveReply, Rewrite, Step, Text
from strands_belay.live.channels import ChannelPhase, Publisher, TextChannel, has_readers_in_process
from strands_belay.live.redis_link import redis_link


class Route(Enum):
    REDIS = auto()
    """The text is held back from the journal until the reply is recorded, or the attempt ends."""
    JOURNAL = auto()
    """The journal gets the text as it streams. Only readers in this process get it sooner."""


@dataclass(eq=False)
class _ReplyInFlight:
    source: str
    route: Route
    channel: TextChannel = field(default_factory=TextChannel)

    @property
    def opening(self) -> LiveReply:
        return LiveReply(id=self.channel.id, source=self.source)

    def held(self) -> list[Text]:
        pieces = self.channel.pieces if self.route is Route.REDIS else []
        return [
            Text(source=self.source, text="".join(it.text for it in run), reasoning=is_reasoning)
            for is_reasoning, run in groupby(pieces, lambda it: it.is_reasoning)
        ]


class LiveText:
    """The journal calls every method with its lock held."""

    def __init__(self, run_id: str) -> None:
        link = redis_link()
        self._publisher = Publisher(link, activity.client(), run_id) if link else None
        self._has_local_readers = has_readers_in_process.get()
        self._replies: dict[str, _ReplyInFlight] = {}

    def open(self, source: str, on_failure: Callable[[str], None]) -> LiveReply | None:
        """None if no reader could get it sooner. `on_failure` is given the channel's id."""
        publisher = self._publisher if self._publisher and self._publisher.link.is_up else None
        if not (publisher or self._has_local_readers):
            return None
        reply = self._replies[source] = _ReplyInFlight(
            source, Route.REDIS if publisher else Route.JOURNAL
        )
        if publisher:
            publisher.publish(reply.channel, lambda: on_failure(reply.channel.id))
        return reply.opening

    def holds(self, source: str) -> bool:
        """Whether the journal is to get the source's reply only when that is recorded."""
        return source in self._replies and self._replies[source].route is Route.REDIS

    def add(self, source: str, text: str, *, reasoning: bool) -> LiveReply | None:
        """For a reply's first piece, it gives the entry that readers now need."""
        if (reply := self._replies.get(source)) is None:
            return None
        reply.channel.add(text, is_reasoning=reasoning)
        return reply.opening if len(reply.channel.pieces) == 1 else None

    def fall_back(self, id: str) -> list[Text]:
        """Redis has failed that channel. Gives its text so far."""
        for reply in self._replies.values():
            if reply.channel.id == id:
                held, reply.route = reply.held(), Route.JOURNAL
                return held
        return []

    def close(self, source: str | None = None) -> list[Text]:
        """Give up on the source's reply, or on all. Gives their text so far."""
        held: list[Text] = []
        for reply in [it for it in self._replies.values() if source in (None, it.source)]:
            held += reply.held()
            self._replies.pop(reply.source).channel.close(ChannelPhase.ENDED)
        return held

    def before(self, entries: Sequence[Entry]) -> list[Text]:
        """Close the replies that these entries record or drop. Gives the text to write first."""
        if not self._replies:
            return []
        texts: list[Text] = []
        rewritten = {it.source: it.text for it in entries if isinstance(it, Rewrite)}
        for entry in entries:
            if not isinstance(entry, Step | Discard) or entry.source not in self._replies:
                continue
            if isinstance(entry, Step) and entry.source not in rewritten:
                texts += self.close(entry.source)
                continue
            reply = self._replies.pop(entry.source)
            reply.channel.close(ChannelPhase.WITHDRAWN)
            if isinstance(entry, Step) and reply.route is Route.REDIS and rewritten[entry.source]:
                texts.append(Text(source=entry.source, text=rewritten[entry.source]))
        return texts
