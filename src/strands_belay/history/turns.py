"""Makes a log's records from runs and from imported messages, and turns from those records."""

from datetime import UTC, datetime
from itertools import pairwise
from typing import Literal

from strands_belay.contract import owners
from strands_belay.contract.conversations import LogRecord, StoredTurn
from strands_belay.contract.journal import changes, messages, repairs
from strands_belay.contract.journal.state import ROOT, Checkpoint
from strands_belay.contract.requests.request import Prompt, as_blocks, as_text, is_messages
from strands_belay.contract.views import readings
from strands_belay.contract.views.models import ToolCall, Turn
from strands_belay.contract.wire import Json, decode, is_same
from strands_belay.history.log import Context
from strands_belay.history.runs import Story

_TOOL_CALLS_KEPT = 1000


def record_of_run(story: Story, parent: Context) -> LogRecord:
    """A turn whose work is not worth keeping is still listed, and leaves the context as it was."""
    state = story.state
    record = LogRecord(steers=parent.steers, origin=parent.origin)
    if readings.is_worth_keeping(state):
        change = changes.diff(parent.checkpoint, repairs.next_turn(state.checkpoint))
        record = LogRecord(change=change, steers=state.steers, origin=state.id)
    return with_turn(record, story)


def with_turn(record: LogRecord, story: Story) -> LogRecord:
    state, added = story.state, record.change.added_messages(ROOT)
    result = readings.result(state) if state.ending else None
    answer = result.text if result else state.checkpoint.transcript.text
    form = _form_of_prompt(story.prompt, added)
    turn = StoredTurn(
        run=state.id,
        agent=state.agent,
        status=state.status,
        prompt=None if form else story.prompt,
        prompt_in_message=form,
        answer=None if answer == _answer_in(added) else answer,
        output=result.output if result else None,
        error=result.error if result else None,
        tool_calls=story.tool_calls[-_TOOL_CALLS_KEPT:],
        children=story.children,
        files=state.files,
        usage=state.usage,
        started_at=state.started_at,
        ended_at=state.updated_at if result else None,
    )
    return record.model_copy(update={"turn": turn})


def _form_of_prompt(prompt: Prompt | None, added: list[Json]) -> Literal["text", "blocks"] | None:
    """None unless the first message that the turn added holds the prompt as it was sent."""
    if not prompt or not added or is_messages(prompt):
        return None
    if not is_same(added[0]["content"], as_blocks(prompt)):
        return None
    return "text" if isinstance(prompt, str) else "blocks"


def record_of_import(checkpoint: Checkpoint) -> LogRecord:
    return LogRecord(kind="import", change=changes.diff(Checkpoint(), checkpoint))


def import_before(record: LogRecord, run: str) -> LogRecord | None:
    """An import cut off where its turn `run` begins. None if it has no such turn."""
    checkpoint = changes.apply(Checkpoint(), record.change)
    for id, start, _ in _imported_spans(record):
        if id == owners.unqualified(run):
            del checkpoint.agents[ROOT].messages[start:]
            return record_of_import(repairs.next_turn(checkpoint))
    return None


def turns_in(record: LogRecord) -> list[Turn]:
    """Oldest first."""
    added = record.change.added_messages(ROOT)
    if record.kind == "import":
        return [
            turn_of_messages(id, added[start:end]) for id, start, end in _imported_spans(record)
        ]
    if (turn := record.turn) is None:
        return []
    prompt = turn.prompt
    if turn.prompt_in_message:
        blocks = added[0]["content"]
        prompt = blocks[0]["text"] if turn.prompt_in_message == "text" else blocks
    # The reply that closed the turn before gets its id in this one, so it is stored here again.
    contents = [message["content"] for message in added]
    start = contents.index(asked) if (asked := as_blocks(prompt or [])) in contents else 0
    shown = Turn(
        run_id=turn.run,
        agent=turn.agent,
        status=turn.status,
        prompt=decode(prompt),
        answer=_answer_in(added) if turn.answer is None else turn.answer,
        output=turn.output,
        error=turn.error,
        tool_calls=turn.tool_calls,
        messages=decode(without_filler(added if is_messages(prompt) else added[start:])),
        files=turn.files,
        usage=turn.usage,
        started_at=_time(turn.started_at),
        ended_at=_time(turn.ended_at),
    )
    return [shown]


def turn_of_messages(id: str, said: list[Json]) -> Turn:
    """A turn that has no run to tell of it."""
    said = without_filler(said)
    blocks = [block for message in said for block in messages.blocks_of(message)]
    results = {
        it["toolResult"]["toolUseId"]: it["toolResult"] for it in blocks if "toolResult" in it
    }
    calls = [
        ToolCall(
            id=use["toolUseId"],
            name=use["name"],
            key="",
            status="error"
            if results.get(use["toolUseId"], {}).get("status") == "error"
            else "success",
        )
        for block in blocks
        if (use := block.get("toolUse"))
    ]
    prompt: Prompt | None = None
    if said and _is_prompt(said[0]):
        prompt = as_text(content := messages.blocks_of(said[0])) or content
    return Turn(
        run_id=id,
        prompt=decode(prompt),
        answer=_answer_in(said),
        tool_calls=calls,
        messages=decode(said),
    )


def without_filler(said: list[Json]) -> list[Json]:
    """Leave out the reply that `repairs.next_turn` makes up. Only the next turn needs it."""
    fillers = [messages.text_message("assistant", it) for it in (repairs.NO_REPLY, repairs.FAILED)]
    return said[:-1] if said and said[-1] in fillers else said


def _imported_spans(record: LogRecord) -> list[tuple[str, int, int]]:
    said = record.change.added_messages(ROOT)
    starts = [place for place, message in enumerate(said) if not place or _is_prompt(message)]
    spans = pairwise([*starts, len(said)])
    return [(f"imported-{number}", *span) for number, span in enumerate(spans, 1)]


def _is_prompt(message: Json) -> bool:
    has_results = any("toolResult" in block for block in messages.blocks_of(message))
    return message["role"] == "user" and not has_results


def _answer_in(said: list[Json]) -> str:
    return messages.text_of(said[-1]) if said and said[-1]["role"] == "assistant" else ""


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
