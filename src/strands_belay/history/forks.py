"""Reads a run as it stood after one of its steps, for a fork from there."""

from strands_belay.contract.journal import chunks, fold, messages
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal.state import State
from strands_belay.contract.views.transcript import Transcript
from strands_belay.contract.wire import Json
from strands_belay.history.segment import Segment
from strands_belay.history.source import Source


class SegmentUpTo(Segment):
    """It folds the replies up to a step, and the results of the tools that those replies asked for.

    With agents in parallel, such a result can come after another agent's next reply.
    """

    def __init__(self, source: Source, step: int) -> None:
        super().__init__(source, whole=True)
        self._step = step
        self._late: _LateResults | None = None
        """None until the first reply that the fork drops."""

    @property
    def is_cut(self) -> bool:
        """Nothing that follows in history belongs to the fork."""
        return self._late is not None and not self._late.awaited

    def fork(self) -> State:
        """Calls that are left with no result are forgotten, so they are made again."""
        checkpoint = self.state.checkpoint
        checkpoint.calls, checkpoint.transcript = {}, Transcript()
        checkpoint.questions = {
            id: it for id, it in checkpoint.questions.items() if it.interrupt.kind == "interrupt"
        }
        return self.state

    def _fold(self, entry: e.Entry) -> fold.Events:
        state = self.state
        if self._late is None and not isinstance(entry, e.Batch):
            return super()._fold(entry)
        if isinstance(entry, e.Claim):
            state.claim, state.seq = entry.claim, 0
        if isinstance(entry, e.Chunk):
            return super()._fold(entry)
        if isinstance(entry, e.Batch) and (entry.claim, entry.seq) == (state.claim, state.seq):
            entries = [each for it in entry.entries for each in self._unpacked(it)]
            end = 0 if self._late else self._place_of_the_cut(entries)
            super()._fold(entry.model_copy(update={"entries": entries[:end]}))
            if end is not None:
                self._late = self._late or _LateResults(state)
                for each in entries[end:]:
                    self._late.take(e.parse_entry(each))
        elif self._late and not isinstance(entry, e.Batch):
            self._late.take(entry)
        return []

    def _place_of_the_cut(self, entries: list[Json]) -> int | None:
        steps = [place for place, entry in enumerate(entries) if entry["t"] == e.Step.tag]
        if len(steps) <= (kept := self._step - self.state.steps):
            return None
        end = steps[kept]
        # A reply is written as an edit of its agent's messages, shortly before its step.
        source = entries[end].get("source", "")
        edits = [
            place
            for place, entry in enumerate(entries[:end])
            if entry["t"] == e.Edit.tag
            and entry.get("source", "") == source
            and "messages" in entry
        ]
        return edits[-1] if edits else end

    def _unpacked(self, entry: Json) -> list[Json]:
        if entry["t"] != e.Unpack.tag:
            return [entry]
        return chunks.unpack(self.state.parts.pop(entry["key"]), entry["count"])


class _LateResults:
    """Picks, from the entries after the cut, the results of calls that kept replies asked for."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.awaited = {
            call.key: source
            for source, record in state.checkpoint.agents.items()
            for call in messages.asked_calls(record.messages)
        }
        """The source of each such call, by its key, until its agent has gone on."""
        self._going_on = {k for k, it in state.checkpoint.invocations.items() if not it.stop_reason}
        """The invocations that may have steps after the cut."""
        self._edits: dict[str, list[e.Entry]] = {}
        """By source, the changes of state and the files since its last result."""

    def take(self, entry: e.Entry) -> None:
        match entry:
            case e.Enter():
                self._going_on.add(entry.invocation)
            case e.Edit() if entry.messages is not None:
                self.awaited = {k: it for k, it in self.awaited.items() if it != entry.source}
            case e.Edit() | e.Attach() if entry.source in self.awaited.values():
                self._edits.setdefault(entry.source, []).append(entry)
            case e.Result() if self.awaited.pop(entry.key, None) is not None:
                edits = self._edits.pop(entry.source, [])
                # The result of a sub-agent rests on steps that the fork drops, so it goes too.
                if not any(it.startswith(f"{entry.key}/") for it in self._going_on):
                    for kept in (*edits, entry):
                        fold.apply(self._state, kept)
