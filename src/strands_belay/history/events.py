"""Makes the events that people get from the fields that the fold gives."""

import json
from datetime import datetime
from typing import Any

from strands_belay.contract import sizes
from strands_belay.contract.journal import messages
from strands_belay.contract.views.models import Event
from strands_belay.contract.wire import Json, decode, for_callers, size_of

_SHOWN = 16 * sizes.KIB


def make_event(fields: Json, cursor: str, time: datetime) -> Event:
    """The fold passes whole values on by reference, so that only readers pay for this work."""
    if calls := messages.asked_calls(fields.pop("said", [])):
        fields["calls"] = [it.model_copy(update={"input": as_json(it.input)}) for it in calls]
    if (result := fields.pop("tool_result", None)) is not None:
        fields["output"], fields["clipped"] = shown_output(result.get("content"))
    fields |= {name: as_json(fields[name]) for name in ("input", "state") if name in fields}
    fields.pop("data", None)
    return Event(cursor=cursor, time=time, **fields)


def shown_output(content: Any) -> tuple[list[Any], bool]:
    """A result's content blocks, and whether they had to be clipped to their first text."""
    blocks = content if isinstance(content, list) else []
    if size_of(blocks) <= _SHOWN:
        return as_json(blocks), False
    return [{"text": text_of_output(blocks)[:_SHOWN]}], True


def text_of_output(blocks: list[Any]) -> str:
    return "\n".join(_text_of(block) for block in blocks if isinstance(block, dict))


def as_json(value: Any) -> Any:
    """A journal's value, without the marks that keep its exact Python types."""
    return for_callers(decode(value))


def _text_of(block: Json) -> str:
    if "json" in block:
        return json.dumps(block["json"], ensure_ascii=False)
    return str(block.get("text", f"({', '.join(block)})"))
