"""Makes the messages of an unfinished run into a conversation that a provider accepts.

Later edits refer to these messages by position. So a rule that changes what `next_turn` returns
must apply only from a new `Checkpoint.format` on, or stored runs would read differently.
"""

from collections.abc import Iterable
from itertools import accumulate

from strands_belay.contract.journal.accounts import account_of
from strands_belay.contract.journal.messages import (
    blocks_of,
    error_result,
    open_tool_uses,
    text_message,
    text_of,
)
from strands_belay.contract.journal.state import (
    CALL,
    PER_INVOCATION,
    REFUSED,
    ROOT,
    AgentRecord,
    Checkpoint,
    CutBy,
)
from strands_belay.contract.journal.values import Values
from strands_belay.contract.requests.request import as_messages
from strands_belay.contract.views.models import ToolStatus
from strands_belay.contract.views.transcript import Transcript
from strands_belay.contract.wire import Json

UNKNOWN = (
    "The worker was lost while this call ran, so its outcome is unknown. "
    "Check whether it took effect before you try it again."
)
INTERRUPTED = "This call was interrupted before it finished. It may have partly taken effect."
NOT_RUN = "The run ended before this call could be made."
UNREAD = "This call finished, but the run ended before its result could be read."
NO_REPLY = "(I was stopped before I could reply.)"
FAILED = "(I could not reply, because of an error.)"
REMOVED = "(This part was removed, because the model's provider refused the request that held it.)"


_CUT_BY: dict[CutBy, str] = {
    "shutdown": "The worker was shut down",
    "rollover": "The run's history filled up",
    "operator": "An operator paused or reset the run",
}


def explain(status: ToolStatus | None, cut_by: CutBy | None = None) -> str:
    """What the model is told of a call that has no result, given the call's recorded status."""
    if status is None:
        return NOT_RUN
    if cut_by:
        return UNKNOWN.replace("The worker was lost", _CUT_BY[cut_by])
    return UNKNOWN if status in ("running", "unknown") else INTERRUPTED


def valid_messages(checkpoint: Checkpoint, source: str = ROOT) -> list[Json]:
    """An agent's messages with one result for each tool use, and the text it had streamed."""
    record = checkpoint.record_of(source)
    messages = list(record.messages)
    if uses := open_tool_uses(messages):
        reasons = {
            call.slot or call.tool.id: UNREAD
            if _has_unread_result(checkpoint, key)
            else explain(call.tool.status, call.cut_by)
            + (account_of(checkpoint, call.scope or key) if checkpoint.format > 2 else "")
            for key, call in checkpoint.calls.items()
            if call.tool.source == source
        }
        results = [
            record.results.get(slot) or error_result(use["toolUseId"], reasons.get(slot, NOT_RUN))
            for slot, use in uses.items()
        ]
        messages.append({"role": "user", "content": [{"toolResult": r} for r in results]})
    text = checkpoint.transcript.drafts.get(source, "")
    if source == ROOT and checkpoint.prompt is not None:
        messages += as_messages(checkpoint.prompt)
        if checkpoint.multi_agent:
            answer = checkpoint.answer
            text = text_of(answer.message) if answer else checkpoint.transcript.text
    if text.strip():
        messages.append(text_message("assistant", text))
    return messages


def next_turn(checkpoint: Checkpoint) -> Checkpoint:
    """Close whatever `checkpoint` left open, so that a new prompt can follow."""
    agents = {}
    calls = sources_of_calls(checkpoint)
    for source in dict.fromkeys([ROOT, *checkpoint.agents]):
        if source in calls:
            continue
        record = checkpoint.record_of(source)
        messages = valid_messages(checkpoint, source)
        if REFUSED in record.values:
            messages = _without_refused_input(messages)
        # A turn that ends in structured output ends with a tool result, in plain Strands too.
        finished = checkpoint.format > 1 and _has_finished(checkpoint, source)
        # Some providers refuse two user messages in a row.
        if messages and messages[-1]["role"] == "user" and not finished:
            text = FAILED if REFUSED in record.values else NO_REPLY
            messages.append(text_message("assistant", text))
        values = {k: v for k, v in record.values.items() if not k.startswith(PER_INVOCATION)}
        agents[source] = AgentRecord(messages=messages, values=values)
    return Checkpoint(
        agents=agents, asked=checkpoint.asked, format=checkpoint.format, queue=checkpoint.queue
    )


def closed_messages(checkpoint: Checkpoint, source: str, draft: str) -> list[Json]:
    """An agent's messages as the next turn will find them, for a stop that is still under way."""
    calls = {
        key: call.model_copy(update={"tool": call.tool.model_copy(update={"status": "stopped"})})
        for key, call in checkpoint.calls.items()
    }
    changes = {"calls": calls, "prompt": None, "transcript": Transcript(drafts={source: draft})}
    messages = valid_messages(checkpoint.model_copy(update=changes), source)
    awaits_a_reply = bool(messages) and messages[-1]["role"] == "user"
    return [*messages, text_message("assistant", NO_REPLY)] if awaits_a_reply else messages


def sources_of_calls(checkpoint: Checkpoint, among: Iterable[str] | None = None) -> set[str]:
    """The sources of a program's calls, and of all that is inside them."""
    every = (source for source, record in checkpoint.agents.items() if CALL in record.values)
    calls = set(every if among is None else among)
    return {
        source
        for source in (checkpoint.agents if calls else ())
        if not calls.isdisjoint(accumulate(source.split("/"), lambda a, b: f"{a}/{b}"))
    }


def _has_unread_result(checkpoint: Checkpoint, call: str) -> bool:
    """The agent's hooks have not seen that result, so the model must not be given it."""
    asked = checkpoint.question(f"{call}/activity")
    return asked is not None and "result" in (asked.answer or {})


def _has_finished(checkpoint: Checkpoint, source: str) -> bool:
    """Whether the agent's last invocation ran to its end."""
    if source == ROOT:
        return checkpoint.answer is not None and checkpoint.prompt is None
    return not Values.of(checkpoint, source).is_in_an_invocation


def _without_refused_input(messages: list[Json]) -> list[Json]:
    """Take out what the provider may have refused, or it would refuse every later turn too.

    That is whatever followed the last reply. A prompt goes whole. A tool result keeps its text.
    """
    kept = list(messages)
    while kept and kept[-1]["role"] == "user":
        message = kept.pop()
        results = [block["toolResult"] for block in blocks_of(message) if "toolResult" in block]
        if results:
            content = [{"toolResult": _text_only(result)} for result in results]
            return [*kept, {**message, "content": content}]
    return kept


def _text_only(result: Json) -> Json:
    parts = result["content"]
    return {
        **result,
        "content": [it if "text" in it or "json" in it else {"text": REMOVED} for it in parts],
    }
