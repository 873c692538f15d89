"""Edits to a list of Strands messages, written so that nothing recorded is stored twice.

An edit is the new list. In it, `[start, end]` stands for a slice of the old list. In a new
message, the block `{"$result": slot}` stands for a recorded tool result, and the content
`"$prompt"` for the run's prompt.

A slot names one tool use of a reply. It is the model's id for it, with a number added when the
model has used that id twice.
"""

import hashlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

from strands_belay.contract.journal.state import AgentRecord, Checkpoint
from strands_belay.contract.requests.request import as_blocks
from strands_belay.contract.views.models import AskedCall
from strands_belay.contract.wire import Json

_PROMPT, _RESULT, _TEXT = "$prompt", "$result", "$text"


def diff(
    old: Sequence[Json], new: Sequence[Json], same: Callable[[Any, Any], bool] = operator.eq
) -> list[Any]:
    """Write `new` as slices of `old` and the messages that `old` lacks."""
    if len(old) <= len(new) and all(map(same, old, new)):
        return [*([[0, len(old)]] if old else []), *new[len(old) :]]
    places = {_identity(message): index for index, message in enumerate(old)}
    items: list[Any] = []
    for message in new:
        index = places.get(_identity(message))
        if index is None or not same(old[index], message):
            items.append(message)
        elif items and isinstance(items[-1], list) and items[-1][1] == index:
            items[-1][1] += 1
        else:
            items.append([index, index + 1])
    return items


def _identity(message: Json) -> str:
    """A message that Belay made up, or that an app supplied, may have no id yet."""
    return str(message.get("tracking_id") or message)


def patch(old: Sequence[Any], items: Sequence[Any]) -> list[Any]:
    new: list[Any] = []
    for item in items:
        if isinstance(item, list):
            new += old[item[0] : item[1]]
        else:
            new.append(item)
    return new


def abridge(message: Json, record: AgentRecord, checkpoint: Checkpoint) -> Json:
    """Replace the parts of a new message that the journal already holds with references."""
    content = message["content"]
    if isinstance(content, str):
        return {**message, "content": {_TEXT: content}}
    if checkpoint.prompt is not None and content == as_blocks(checkpoint.prompt):
        return {**message, "content": _PROMPT}
    return {**message, "content": [_abridge_block(block, record) for block in content]}


def _abridge_block(block: Json, record: AgentRecord) -> Json:
    if len(block) == 1 and "toolResult" in block:
        for slot, result in record.results.items():
            if result == block["toolResult"]:
                return {_RESULT: slot}
    return block


def expand(message: Json, record: AgentRecord, checkpoint: Checkpoint) -> Json:
    """Undo `abridge`."""
    content = message["content"]
    if content == _PROMPT:
        return {**message, "content": as_blocks(checkpoint.prompt or [])}
    if isinstance(content, dict):
        return {**message, "content": content[_TEXT]}
    blocks = [
        {"toolResult": record.results[str(block[_RESULT])]}
        if len(block) == 1 and _RESULT in block
        else block
        for block in content
    ]
    return {**message, "content": blocks}


def blocks_of(message: Any) -> list[Json]:
    """A message's content blocks. Strands lets the content be a bare string too."""
    content = message["content"]
    return [{"text": content}] if isinstance(content, str) else list(content)


def open_tool_uses(messages: Sequence[Any]) -> dict[str, Json]:
    """The tool uses of the last message, by slot, if that message is a reply."""
    if not messages or messages[-1]["role"] != "assistant":
        return {}
    uses: dict[str, Json] = {}
    seen: dict[str, int] = {}
    for block in blocks_of(messages[-1]):
        if use := block.get("toolUse"):
            id = str(use["toolUseId"])
            seen[id] = seen.get(id, 0) + 1
            uses[id if seen[id] == 1 else f"{id}\x1f{seen[id]}"] = use
    return uses


def call_key(reply_id: Any, slot: str | None) -> str:
    """The key of a tool call, from the `tracking_id` of the reply that asked for it."""
    return hashlib.sha256(f"{reply_id}:{slot}".encode(errors="replace")).hexdigest()[:24]


def asked_calls(messages: Sequence[Any]) -> list[AskedCall]:
    """The calls that the last message asks for, if that message is a reply."""
    return [
        AskedCall(
            key=call_key(messages[-1].get("tracking_id"), slot),
            id=str(use["toolUseId"]),
            name=str(use.get("name")),
            input=use.get("input"),
        )
        for slot, use in open_tool_uses(messages).items()
    ]


def text_of(message: Any) -> str:
    texts = []
    for block in blocks_of(message):
        cited = block.get("citationsContent", {}).get("content", [])
        texts += [part["text"] for part in (block, *cited) if "text" in part]
    return "".join(texts)


def text_message(role: str, text: str) -> Json:
    return {"role": role, "content": [{"text": text}]}


def error_result(tool_use_id: Any, text: str) -> Json:
    return {"toolUseId": tool_use_id, "status": "error", "content": [{"text": text}]}
