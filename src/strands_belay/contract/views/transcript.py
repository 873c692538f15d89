"""The text so far, as both the journal and a watcher of events build it."""

from pydantic import BaseModel, ConfigDict

from strands_belay.contract.views.models import Event

KEPT_CHARACTERS = 100_000
BREAK = "\n\n"
# A pipeline can have thousands of sources, and only those that spoke lately can be rewritten.
_REWRITABLE = 200


class Transcript(BaseModel):
    """Feed it a run's events, and `text` is the `text` of the run's result.

    The one exception is a run that completes: its result holds the answer alone.
    """

    model_config = ConfigDict(defer_build=True)

    said: str = ""
    """The tail of the recorded replies."""
    drafts: dict[str, str] = {}
    """Replies that are still streaming, by source."""
    latest: dict[str, list[int]] = {}
    """Where in `said` each source's latest recorded reply starts and ends."""

    @property
    def text(self) -> str:
        return BREAK.join(filter(None, [self.said, *self.drafts.values()]))

    def feed(self, event: Event) -> None:
        if event.type == "text":
            self.add(event.source, event.text or "")
        elif event.type == "step":
            self.keep(event.source)
        elif event.type == "retrying":
            self.drop(event.source)
        elif event.type == "rewritten":
            self.rewrite(event.source, event.text or "")

    def add(self, source: str, text: str) -> None:
        self.drafts[source] = self.drafts.get(source, "") + text

    def keep(self, source: str) -> None:
        """Make the source's draft its latest recorded reply."""
        self.latest.pop(source, None)
        self.rewrite(source, self.drafts.pop(source, ""))

    def rewrite(self, source: str, text: str) -> None:
        """Replace the source's latest recorded reply. If that had no text, add it at the end."""
        start, end = self.latest.pop(source, [len(self.said)] * 2)
        if start == end and not text:
            return
        before, after = self.said[:start], self.said[end:]
        if start == end and before:
            before += BREAK
        elif not text and before:
            before = before.removesuffix(BREAK)
        elif not text:
            after = after.removeprefix(BREAK)
        said = before + text + after
        moved, cut = len(said) - len(self.said), max(0, len(said) - KEPT_CHARACTERS)
        spans = {
            other: (a + moved, b + moved) if a >= end else (a, b)
            for other, (a, b) in self.latest.items()
        }
        if text:
            spans[source] = (len(before), len(before) + len(text))
        self.said = said[cut:]
        self.latest = {
            other: [max(0, a - cut), b - cut]
            for other, (a, b) in list(spans.items())[-_REWRITABLE:]
            if b > cut
        }

    def drop(self, source: str) -> None:
        self.drafts = {it: text for it, text in self.drafts.items() if not takes_back(source, it)}


def takes_back(retried: str, source: str) -> bool:
    """Whether a retry discards the source's draft. The empty source stands for the whole run."""
    return retried in ("", source)
