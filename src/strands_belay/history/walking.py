"""Goes through a run's journal entry by entry, for what the fold keeps no trace of."""

from datetime import UTC, datetime

from strands_belay.contract.journal import chunks, fold, messages, told
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal.state import State
from strands_belay.contract.wire import Json
from strands_belay.history.segment import Segment
from strands_belay.history.source import Source


class Walker:
    """A subclass is shown each entry, with the state before and after the fold has taken it."""

    is_done = False
    time = datetime.min
    """That of the history event which holds the entry."""

    def before(self, entry: e.Entry, state: State) -> None: ...

    def after(self, entry: e.Entry, state: State) -> None: ...

    async def walk(self, source: Source, run_ids: list[str], *, whole: bool) -> State:
        """Read these segments in turn, and give the last one's state."""
        for run_id in run_ids:
            segment = _EntryByEntry(source, self, whole=whole)
            async for event in source.events(run_id):
                self.time = event.event_time.ToDatetime(UTC)
                await segment.feed(event)
                if self.is_done:
                    return segment.state
        return segment.state


async def segments_of(source: Source) -> list[str]:
    """The Temporal run ids of the segments that are still kept, oldest first."""
    return [run_id for run_id, _ in reversed(await source.openings())] or [""]


class _EntryByEntry(Segment):
    def __init__(self, source: Source, walker: Walker, *, whole: bool) -> None:
        super().__init__(source, whole=whole)
        self._walker = walker

    def _fold(self, entry: e.Entry) -> fold.Events:
        state, inner = self.state, list[Json]()
        if state.ending:
            return []
        if isinstance(entry, e.Batch):
            # A write that was in flight as its attempt ended is in history twice.
            is_new = (entry.claim, entry.seq) == (state.claim, state.seq)
            fold.apply(state, entry.model_copy(update={"entries": []}))
            inner = entry.entries if is_new else []
        elif isinstance(entry, e.Unpack) and len(state.parts.get(entry.key, ())) >= entry.count:
            inner = chunks.unpack(state.parts.pop(entry.key), entry.count)
        else:
            self._walker.before(entry, state)
            fold.apply(state, entry)
            self._walker.after(entry, state)
        for each in inner:
            self._fold(e.parse_entry(each))
        return []


class Requests:
    """Works out what each request to a model held. Give it every entry, before the fold."""

    def __init__(self) -> None:
        self._stored: Json = {}
        self._uses: dict[str, dict[str, str]] = {}
        self._last_sent: dict[str, list[Json]] = {}
        """By family: the latest messages that were not those of the agent's record."""
        self._sent: dict[str, list[Json]] = {}
        """The same by source, while that request is under way."""
        self._before_the_edit: dict[str, list[Json]] = {}

    def take(self, entry: e.Entry, state: State) -> None:
        if isinstance(entry, e.Edit) and entry.messages is not None:
            self._before_the_edit[entry.source] = messages_of(state, entry.source)
        elif isinstance(entry, e.Claim):
            self._sent = {}
        elif isinstance(entry, e.Told):
            self._stored |= entry.parts
            if entry.uses is not None:
                self._uses[entry.source] = entry.uses
            if entry.messages is not None:
                family, own = told.family(entry.source), messages_of(state, entry.source)
                old = [*self._last_sent.get(family, [])[: entry.before], *own]
                self._sent[entry.source] = messages.patch(old, entry.messages)
                self._last_sent[family] = self._sent[entry.source]

    def parts(self, source: str) -> Json | None:
        """By name. None if the run's format did not record them."""
        if (uses := self._uses.get(source)) is None:
            return None
        return {name: self._stored[digest] for name, digest in uses.items()}

    def end(self, entry: e.Step | e.FailedTry | e.Discard, state: State) -> list[Json]:
        """The messages of the request that `entry` ends."""
        if (sent := self._sent.pop(entry.source, None)) is not None:
            return sent
        if isinstance(entry, e.Step):  # The edit that adds a reply comes just before its step.
            return self._before_the_edit.get(entry.source, [])
        return messages_of(state, entry.source)


def messages_of(state: State, source: str) -> list[Json]:
    return state.checkpoint.record_of(source).messages
