"""A run's text, arranged so that it grows only at its end."""

from strands_belay.contract.models import Event
from strands_belay.contract.transcript import KEPT_CHARACTERS


class Answer:
    """One agent has the floor until its reply is recorded, and those beside it wait their turn.

    Interleaving them would mean sending the whole text again for every word.
    """

    def __init__(self) -> None:
        self._said = ""
        self._speaker: str | None = None
        self._speech = ""
        self._drafts: dict[str, str] = {}
        self._finished: list[str] = []

    @property
    def text(self) -> str:
        return self._said + self._speech

    def feed(self, event: Event) -> str | None:
        """What the event adds to `text`, or None if it took some away."""
        source = event.source
        if event.type == "text":
            if source == self._speaker:
                self._speech += event.text or ""
                return event.text or ""
            self._drafts[source] = self._drafts.get(source, "") + (event.text or "")
            if self._speaker is not None:
                return ""
            self._speaker, self._speech = source, self._paragraph(self._drafts.pop(source))
            return self._speech
        if event.type == "step":
            if source == self._speaker:
                self._said, self._speaker, self._speech = self.text, None, ""
            elif source in self._drafts:
                self._finished.append(self._drafts.pop(source))
            return self._let_the_finished_speak()
        if event.type == "retrying":
            self._drafts = {s: d for s, d in self._drafts.items() if source not in ("", s)}
            if self._speaker is not None and source in ("", self._speaker):
                self._speaker, self._speech = None, ""
                self._let_the_finished_speak()
                return None
        return ""

    def _let_the_finished_speak(self) -> str:
        if self._speaker is not None:
            return ""
        added = self._paragraph("\n\n".join(self._finished)) if self._finished else ""
        self._said, self._finished = (self._said + added)[-KEPT_CHARACTERS:], []
        return added

    def _paragraph(self, text: str) -> str:
        return f"\n\n{text}" if self._said else text
