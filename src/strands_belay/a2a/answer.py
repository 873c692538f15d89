"""A run's text, arranged so that it nearly always grows only at its end."""

from collections import deque
from dataclasses import dataclass

from strands_belay.contract.views.models import Event
from strands_belay.contract.views.transcript import BREAK, KEPT_CHARACTERS, takes_back


@dataclass
class _Reply:
    text: str


class TaskText:
    """One source streams until its reply is recorded. Replies of parallel sources follow it whole.

    To interleave them, the whole text would have to be sent again for every word.
    """

    def __init__(self, said: str = "") -> None:
        self._shown: deque[_Reply] = deque([_Reply(said)] if said else [])
        """The most recent recorded replies that are in `text`."""
        self._shown_size = len(said)
        self._queued: list[_Reply] = []
        """Recorded replies that wait for the streaming one to end."""
        self._latest: dict[str, _Reply] = {}
        """The last recorded reply of each source, if it had any text."""
        self._drafts: dict[str, str] = {}
        """Replies that are not recorded yet, by source."""
        self._streaming: str | None = None
        """The source whose draft is in `text`."""

    @property
    def text(self) -> str:
        draft = "" if self._streaming is None else self._drafts[self._streaming]
        return BREAK.join(filter(None, [*(reply.text for reply in self._shown), draft]))

    def feed(self, event: Event) -> str | None:
        """What the event adds to the end of `text`, or None if it changed what was there."""
        match event.type:
            case "text" if event.text:
                return self._add(event.source, event.text)
            case "step":
                return self._record(event.source)
            case "retrying":
                return self._discard(event.source)
            case "rewritten":
                return self._rewrite(event.source, event.text or "")
        return ""

    def _add(self, source: str, text: str) -> str:
        self._drafts[source] = self._drafts.get(source, "") + text
        if self._streaming is None:
            self._streaming = source
            return self._as_paragraph(self._drafts[source])
        return text if source == self._streaming else ""

    def _record(self, source: str) -> str:
        if source not in self._drafts:
            self._latest.pop(source, None)
            return ""
        reply = self._latest[source] = _Reply(self._drafts.pop(source))
        if source == self._streaming:
            self._streaming = None
            self._show(reply)
        else:
            self._queued.append(reply)
        return self._show_queued()

    def _discard(self, source: str) -> str | None:
        self._drafts = {s: draft for s, draft in self._drafts.items() if not takes_back(source, s)}
        if self._streaming is None or self._streaming in self._drafts:
            return ""
        self._streaming = None
        self._show_queued()
        return None

    def _rewrite(self, source: str, text: str) -> str | None:
        if source not in self._latest:
            self._latest[source] = _Reply(text)
            self._queued.append(self._latest[source])
            return self._show_queued()
        self._latest[source].text = text
        self._shown_size = sum(len(reply.text) for reply in self._shown)
        return None

    def _show_queued(self) -> str:
        added = ""
        while self._queued and self._streaming is None:
            reply = self._queued.pop(0)
            added += self._as_paragraph(reply.text)
            self._show(reply)
        return added

    def _show(self, reply: _Reply) -> None:
        self._shown.append(reply)
        self._shown_size += len(reply.text)
        while self._shown_size - len(self._shown[0].text) >= KEPT_CHARACTERS:
            self._shown_size -= len(self._shown.popleft().text)

    def _as_paragraph(self, text: str) -> str:
        return BREAK + text if text and self._shown_size else text
