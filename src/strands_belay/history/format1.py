"""Reads a conversation in format 1, whose own history has a copy of the context after each turn."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from strands_belay.contract import names
from strands_belay.contract.conversations import LogRecord, StoredTurn
from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.journal import changes, chunks, repairs
from strands_belay.contract.journal.entries import Chunk, LoadedCheckpoint, Unpack, parse_entry
from strands_belay.contract.journal.state import ROOT, Checkpoint
from strands_belay.contract.protocol import Collected, Verdict
from strands_belay.contract.wire import Json, encode
from strands_belay.history import decoding, turns
from strands_belay.history.runs import RunReader
from strands_belay.history.source import Source


@dataclass
class OldSegment:
    previous: str = ""
    turn: str | None = None
    """The run that was last given the turn. It may have ended and not been copied yet."""
    copies: list[Json] = field(default_factory=list)
    chunks: dict[str, dict[int, str]] = field(default_factory=dict)

    def unpacked(self, copy: Json) -> LoadedCheckpoint:
        entry = parse_entry(copy)
        if isinstance(entry, Unpack):
            entry = parse_entry(chunks.unpack(self.chunks[entry.key], entry.count)[0])
        assert isinstance(entry, LoadedCheckpoint)
        return entry


async def read_latest(
    source: Source, run_id: str = ""
) -> tuple[LoadedCheckpoint | None, str | None]:
    """The work of the last turn that ended with any, and the run that was last given the turn."""
    segment, work = await _read_segment(source, run_id), None
    if segment.copies:
        work = segment.unpacked(segment.copies[-1])
    elif segment.previous:
        work, _ = await read_latest(source, segment.previous)
    return work, segment.turn or (work.origin if work else None)


async def records(source: Source) -> AsyncIterator[LogRecord]:
    """The log that the conversation would have, oldest first, from the segments that are kept."""
    before, origin = Checkpoint(), None
    for run_id, _ in reversed(await source.openings()):
        segment = await _read_segment(source, run_id)
        for work in map(segment.unpacked, segment.copies):
            # A segment begins with a copy of the last one's work.
            if work.origin == origin or work.checkpoint is None:
                continue
            after = repairs.next_turn(work.checkpoint)
            if origin is None and segment.previous:
                record = turns.record_of_import(after)
            else:
                record = LogRecord(change=changes.diff(before, after))
                record = await _with_turn(source, record, work)
            yield record.model_copy(update={"steers": work.steers, "origin": work.origin})
            before, origin = after, work.origin


async def _with_turn(source: Source, record: LogRecord, work: LoadedCheckpoint) -> LogRecord:
    try:
        return turns.with_turn(
            record, await RunReader(source.client, work.origin).story(whole=False)
        )
    except NotFoundError:
        guess = turns.turn_of_messages(work.origin, record.change.added_messages(ROOT))
    turn = StoredTurn(
        run=work.origin,
        status="completed" if work.checkpoint and work.checkpoint.answer else "stopped",
        prompt=encode(guess.prompt),
        answer=guess.answer,
        tool_calls=guess.tool_calls,
    )
    return record.model_copy(update={"turn": turn})


async def _read_segment(source: Source, run_id: str) -> OldSegment:
    segment, contexts = OldSegment(), {}
    async for event in source.events(run_id):
        match event.WhichOneof("attributes"):
            case "workflow_execution_started_event_attributes":
                started = event.workflow_execution_started_event_attributes
                segment.previous = started.continued_execution_run_id
                [queue] = await source.decode(started.input.payloads)
                segment.turn = queue.get("current")
            case "workflow_execution_signaled_event_attributes":
                if chunk := await source.signal_in(event, names.PART, Chunk):
                    segment.chunks.setdefault(chunk.key, {})[chunk.index] = chunk.data
            case "signal_external_workflow_execution_initiated_event_attributes":
                sent = event.signal_external_workflow_execution_initiated_event_attributes
                run = sent.workflow_execution.workflow_id
                if sent.signal_name == names.TURN:
                    [verdict] = await source.decode(sent.input.payloads, source.context_of(run))
                    if Verdict.model_validate(verdict).gives_the_turn:
                        segment.turn = run
            case "activity_task_scheduled_event_attributes":
                kind = event.activity_task_scheduled_event_attributes.activity_type.name
                if kind == names.COLLECT_ACTIVITY:
                    workflow = names.CONVERSATION_WORKFLOW
                    contexts[event.event_id] = decoding.context_of_activity(
                        source.context, workflow, event
                    )
            case "activity_task_completed_event_attributes":
                done = event.activity_task_completed_event_attributes
                if context := contexts.get(done.scheduled_event_id):
                    [collected] = await source.decode(done.result.payloads, context)
                    segment.copies += Collected.model_validate(collected).entries[-1:]
    return segment
