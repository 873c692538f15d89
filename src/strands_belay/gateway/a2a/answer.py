"""A run's text, arranged so that it grows only at its end."""

from strands_belay.contract.models import Event
from strands_belay.contract.transcript import KEPT_CHARACTERS


class Answer:
    """One agent has the start until its reply is recorded, and those beside it wait their turn.

    Interleaving them would mean sending the whole text again for every word.
    """

    def __init__(self) -> None:
        self._recorded = ""
        self._streaming_source: str | None = None
        self._streaming_text = ""
        self._drafts: dict[str, str] = {}
        self._finished: list[str] = []

    @property
    def text(self) -> str:
        return self._recorded + self._streaming_text

    def feed(self, event: Event) -> str | None:
        """What the event adds to `text`, or None if it took some away."""
        source = event.source
        if event.type == "text":
            if source == self._streaming_source:
                self._streaming_text += event.text or ""
                return event.text or ""
            self._drafts[source] = self._drafts.get(source, "") + (event.text or "")
            if self._streaming_source is not None:
                return ""
            self._streaming_source, self._streaming_text = (
                source,
                self._paragraph(self._drafts.pop(source)),
            )
            return self._streaming_text
        if event.type == "step":
            if source == self._streaming_source:
                self._recorded, self._streaming_source, self._streaming_text = self.text, None, ""
            elif source in self._drafts:
                self._finished.append(self._drafts.pop(source))
            return self._append_finished()
        if event.type == "retrying":
            self._drafts = {s: d for s, d in self._drafts.items() if source not in ("", s)}
            if self._streaming_source is not None and source in ("", self._streaming_source):
                self._streaming_source, self._streaming_text = None, ""
                self._append_finished()
                return None
        return ""

    def _append_finished(self) -> str:
        if self._streaming_source is not None:
            return ""
        added = self._paragraph("\n\n".join(self._finished)) if self._finished else ""
        self._recorded, self._finished = (self._recorded + added)[-KEPT_CHARACTERS:], []
        return added

    def _paragraph(self, text: str) -> str:
        return f"\n\n{text}" if self._recorded else text
