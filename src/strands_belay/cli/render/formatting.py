"""The words for runs, tools, questions and messages. `output` makes them safe to show."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from strands_belay.cli import output
from strands_belay.contract.requests.request import as_messages
from strands_belay.contract.views.models import (
    Child,
    Interrupt,
    Pause,
    RunResult,
    Stop,
    ToolCall,
    Turn,
)
from strands_belay.contract.wire import Json

BRIEF = 160
# A reply that gives structured output ends with `tool_use`.
_ORDINARY_STOP_REASONS = (None, "end_turn", "stop_sequence", "tool_use")
_HINTS = {
    "client_tool": " Answer with the tool's result.",
    "unknown_outcome": ' Its outcome is unknown. Answer retry, unknown or {"result": ...}.',
    "changed_course": " Answer use_recorded, run_again or stop.",
    "budget": ' Answer wrap_up, stop, or what to add, such as {"steps": 10} or {"cost": 2}.',
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def stop(stop: Stop) -> str:
    return f"{stop.cause}: {stop.reason}" if stop.reason else stop.cause


def activity(tool: ToolCall) -> str:
    """A running tool, with the progress that it has reported."""
    words = [tool.message or ""]
    if tool.done is not None:
        words.append(f"{tool.done:g}" if tool.total is None else f"{tool.done:g}/{tool.total:g}")
    return " ".join(words).strip()


def child(child: Child) -> str:
    name = f"{child.agent} ({child.id})" if child.id else child.source
    return f"{name} {child.status.replace('_', ' ')}"


def question(asked: Interrupt) -> str:
    """A question is never shortened, because whoever approves it must see all of it."""
    asker = f" from {asked.source}" if asked.source else ""
    reason = "" if asked.reason is None else f": {output.as_text(asked.reason)}"
    until = f", until {local_time(asked.expires_at)}" if asked.expires_at else ""
    if asked.name == "strands:human-in-the-loop":
        # Strands writes the call's input as JSON with every letter outside ASCII escaped.
        head, label, input = reason.rpartition("\n  Input: ")
        with suppress(ValueError):
            reason = head + label + json.dumps(json.loads(input), ensure_ascii=False)
    if asked.kind in ("budget", "changed_course"):
        reason = f": {asked.reason['message']}"
    hint = _HINTS.get(asked.kind, "")
    return f"Question {asked.id}{asker} ({asked.name}{until}){reason}{hint}"


def pause(it: Pause) -> str:
    path = f"{it.source}/{it.name}" if it.source else it.name
    if it.kind == "rate_limit":
        return f"{f'the turn of {it.source}' if it.source else 'its turn'} at the model {it.name}"
    if it.until:
        return f"a timer in {path}, until {local_time(it.until)}"
    return (
        f"the activity of {path}" if it.kind == "activity" else "a share of its pipeline's budget"
    )


def dollars(cost: float) -> str:
    return f"${cost:,.4f}"


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def answer(result: RunResult) -> str:
    """Structured output is the answer where there is any."""
    return result.text if result.output is None else output.as_text(result.output)


def unusual_stop_reason(result: RunResult) -> str | None:
    """Why a completed run's reply ended, if the model did not simply finish it."""
    ordinary = result.status != "completed" or result.stop_reason in _ORDINARY_STOP_REASONS
    return None if ordinary else result.stop_reason


def is_plain_completion(result: RunResult) -> bool:
    completed = result.status == "completed"
    return (
        completed
        and not (result.unknown_calls or result.not_restored or result.wrapped_up)
        and not unusual_stop_reason(result)
    )


def ending(result: RunResult) -> Iterator[str]:
    if result.steered_into:
        yield f"The prompt of {result.id} went to the running turn, {result.steered_into}."
        return
    spent = f"{count(result.steps, 'step')} and {count(result.usage.total_tokens, 'token')}"
    if result.usage.cost is not None:
        spent += f" ({dollars(result.usage.cost)})"
    why = f" ({stop(result.stop)})" if result.stop and result.status == "stopped" else ""
    if reason := unusual_stop_reason(result):
        why = f" with the stop reason {reason}"
    error = f": {result.error}" if result.error else "."
    yield f"Run {result.id} {result.status.replace('_', ' ')}{why} after {spent}{error}"
    if result.stop and result.stop.still_running:
        yield f"May still be running: {', '.join(result.stop.still_running)}."
    if result.not_restored:
        yield f"Not recorded, and lost when the run moved: {', '.join(result.not_restored)}."
    if result.unknown_calls:
        yield f"Outcome unknown: {', '.join(call.path for call in result.unknown_calls)}."
    if result.wrapped_up:
        yield "Its budget ran out, so the model was told to give its last reply."
    if result.unread_steers:
        yield f"The model has not seen {count(len(result.unread_steers), 'steer')}."


def dialogue(messages: Sequence[Json]) -> Iterator[str]:
    for message in messages:
        for block in message["content"]:
            if "text" in block:
                # Indented, so that no line of a reply can pass for another speaker's.
                yield f"{message['role']}: {block['text']}".replace("\n", "\n  ")
            elif use := block.get("toolUse"):
                yield output.one_line(f"call: {use['name']} {output.as_text(use['input'])}", BRIEF)
            elif result := block.get("toolResult"):
                parts = (
                    part.get("text", part.get("json", _kind(part))) for part in result["content"]
                )
                said = " ".join(map(output.as_text, parts))
                yield output.one_line(f"{result.get('status', 'result')}: {said}", BRIEF)
            else:
                yield f"{message['role']}: {_kind(block)}"


def turn(turn: Turn) -> Iterator[str]:
    yield output.one_line(f"{turn.run_id} {turn.status.replace('_', ' ')}")
    lines = [*dialogue(as_messages(turn.prompt) if turn.prompt else [])]
    lines += [output.one_line(f"call: {call.path} {call.status}") for call in turn.tool_calls]
    if reply := turn.answer if turn.output is None else output.as_text(turn.output):
        lines += dialogue([{"role": "assistant", "content": [{"text": reply}]}])
    if turn.error:
        lines.append(output.one_line(f"error: {turn.error}"))
    yield from (f"  {line}".replace("\n", "\n  ") for line in lines)


def _kind(block: Json) -> str:
    return f"<{', '.join(block)}>"
