"""The text so far, as both the journal and a watcher of events build it."""

from pydantic import BaseModel, ConfigDict

from strands_belay.contract.models import Event

KEPT_CHARACTERS = 100_000


class Transcript(BaseModel):
    """Feed it a run's events, and `text` is the `text` of the run's result.

    The one exception is a run that completes: its result holds the answer alone.
    """

    model_config = ConfigDict(defer_build=True)

    said: str = ""
    """The tail of the recorded replies."""
    drafts: dict[str, str] = {}
    """Replies that are still streaming, by source."""

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, [self.said, *self.drafts.values()]))

    def feed(self, event: Event) -> None:
        if event.type == "text":
            self.add(event.source, event.text or "")
        elif event.type == "step":
            self.keep(event.source)
        elif event.type == "retrying":
            self.drop(event.source)

    def add(self, source: str, text: str) -> None:
        self.drafts[source] = self.drafts.get(source, "") + text

    def keep(self, source: str) -> None:
        if draft := self.drafts.pop(source, ""):
            self.said = (f"{self.said}\n\n{draft}" if self.said else draft)[-KEPT_CHARACTERS:]

    def drop(self, source: str) -> None:
        """Forget one agent's draft. The empty source stands for the whole run."""
        if source:
            self.drafts.pop(source, None)
        else:
            self.drafts.clear()
