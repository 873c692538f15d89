"""Reads a run as it stood after one of its steps, for a fork from there."""

from strands_belay.contract.journal import chunks, fold
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal.state import State
from strands_belay.contract.views.transcript import Transcript
from strands_belay.contract.wire import Json
from strands_belay.history.segment import Segment
from strands_belay.history.source import Source


class SegmentUpTo(Segment):
    """It folds a step's reply and the results of its tools, and nothing from the next reply on."""

    def __init__(self, source: Source, step: int) -> None:
        super().__init__(source, whole=True)
        self._step = step
        self.is_cut = False

    def fork(self) -> State:
        """Calls that were under way at that point are forgotten, so they are made again."""
        checkpoint = self.state.checkpoint
        checkpoint.calls, checkpoint.transcript = {}, Transcript()
        checkpoint.questions = {
            id: it for id, it in checkpoint.questions.items() if it.interrupt.kind == "interrupt"
        }
        return self.state

    def _fold(self, entry: e.Entry) -> fold.Events:
        state = self.state
        if self.is_cut:
            return []
        if isinstance(entry, e.Batch) and (entry.claim, entry.seq) == (state.claim, state.seq):
            entry = entry.model_copy(update={"entries": self._before_the_cut(entry.entries)})
        return super()._fold(entry)

    def _before_the_cut(self, packed: list[Json]) -> list[Json]:
        entries = [entry for it in packed for entry in self._unpacked(it)]
        steps = [place for place, entry in enumerate(entries) if entry["t"] == e.Step.tag]
        if len(steps) <= (kept := self._step - self.state.steps):
            return entries
        self.is_cut, end = True, steps[kept]
        # A reply is written as an edit of its agent's messages, shortly before its step.
        source = entries[end].get("source", "")
        edits = [
            place
            for place, entry in enumerate(entries[:end])
            if entry["t"] == e.Edit.tag
            and entry.get("source", "") == source
            and "messages" in entry
        ]
        return entries[: edits[-1] if edits else end]

    def _unpacked(self, entry: Json) -> list[Json]:
        if entry["t"] != e.Unpack.tag:
            return [entry]
        return chunks.unpack(self.state.parts.pop(entry["key"]), entry["count"])
