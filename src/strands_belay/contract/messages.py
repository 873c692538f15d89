"""Edits to a list of Strands messages, and how an unfinished list is made valid.

An edit is the new list, written so that nothing recorded is stored twice. `[start, end]` stands
for a slice of the old list. In a new message, the block `{"$result": id}` stands for a recorded
tool result, and the content `"$prompt"` for the run's prompt.
"""

from collections.abc import Sequence
from typing import Any

from strands_belay.contract.request import as_blocks
from strands_belay.contract.state import ROOT, AgentRecord, Checkpoint
from strands_belay.contract.wire import Json

UNKNOWN = (
    "The worker was lost while this call ran, so its outcome is unknown. "
    "Check whether it took effect before you try it again."
)
INTERRUPTED = "This call was interrupted before it finished. It may have partly taken effect."
NOT_RUN = "The run ended before this call could be made."
NO_REPLY = "(I was stopped before I could reply.)"


def diff(old: Sequence[Json], new: Sequence[Json]) -> list[Any]:
    """Write `new` as slices of `old` and the messages that `old` lacks."""
    if new[: len(old)] == old:
        return [*([[0, len(old)]] if old else []), *new[len(old) :]]
    places = {message.get("tracking_id"): index for index, message in enumerate(old)}
    items: list[Any] = []
    for message in new:
        index = places.get(message.get("tracking_id"))
        if index is None or old[index] != message:
            items.append(message)
        elif items and isinstance(items[-1], list) and items[-1][1] == index:
            items[-1][1] += 1
        else:
            items.append([index, index + 1])
    return items


def patch(old: Sequence[Any], items: Sequence[Any]) -> list[Any]:
    new: list[Any] = []
    for item in items:
        if isinstance(item, list):
            new += old[item[0] : item[1]]
        else:
            new.append(item)
    return new


def abridge(message: Json, record: AgentRecord, checkpoint: Checkpoint) -> Json:
    if checkpoint.prompt is not None and message["content"] == as_blocks(checkpoint.prompt):
        return {**message, "content": "$prompt"}
    content = []
    for block in message["content"]:
        result = block.get("toolResult") if len(block) == 1 else None
        id = result["toolUseId"] if result else None
        content.append({"$result": id} if id and record.results.get(id) == result else block)
    return {**message, "content": content}


def expand(message: Json, record: AgentRecord, checkpoint: Checkpoint) -> Json:
    if message["content"] == "$prompt":
        return {**message, "content": as_blocks(checkpoint.prompt or [])}
    content = [
        {"toolResult": record.results[block["$result"]]} if "$result" in block else block
        for block in message["content"]
    ]
    return {**message, "content": content}


def open_tool_uses(messages: Sequence[Any]) -> list[Json]:
    if not messages or messages[-1]["role"] != "assistant":
        return []
    return [block["toolUse"] for block in messages[-1]["content"] if "toolUse" in block]


def text_of(message: Json) -> str:
    texts = []
    for block in message["content"]:
        cited = block.get("citationsContent", {}).get("content", [])
        texts += [part["text"] for part in (block, *cited) if "text" in part]
    return "".join(texts)


def error_result(tool_use_id: str, text: str) -> Json:
    return {"toolUseId": tool_use_id, "status": "error", "content": [{"text": text}]}


def settled(checkpoint: Checkpoint, source: str = ROOT) -> list[Json]:
    """An agent's messages with one result for each tool use, and the text it had streamed."""
    record = checkpoint.agents.get(source, AgentRecord())
    messages = list(record.messages)
    if uses := open_tool_uses(messages):
        calls = {
            c.tool.id: c.tool.status for c in checkpoint.calls.values() if c.tool.source == source
        }
        why = {None: NOT_RUN, "running": UNKNOWN, "unknown": UNKNOWN}
        results = [
            record.results.get(id) or error_result(id, why.get(calls.get(id), INTERRUPTED))
            for id in (use["toolUseId"] for use in uses)
        ]
        messages.append({"role": "user", "content": [{"toolResult": r} for r in results]})
    text = checkpoint.transcript.drafts.get(source, "")
    if source == ROOT and checkpoint.prompt is not None:
        messages.append({"role": "user", "content": as_blocks(checkpoint.prompt)})
        if checkpoint.multi_agent:
            text = (
                text_of(checkpoint.answer.message)
                if checkpoint.answer
                else checkpoint.transcript.text
            )
    if text.strip():
        messages.append({"role": "assistant", "content": [{"text": text}]})
    return messages


def next_turn(checkpoint: Checkpoint) -> Checkpoint:
    """Close whatever `work` left open, so that a new prompt can follow."""
    agents = {}
    for source in dict.fromkeys([ROOT, *checkpoint.agents]):
        messages = settled(checkpoint, source)
        # Some providers refuse two user messages in a row.
        if messages and messages[-1]["role"] == "user":
            messages.append({"role": "assistant", "content": [{"text": NO_REPLY}]})
        values = dict(checkpoint.agents.get(source, AgentRecord()).values)
        values.pop("interrupts", None)
        agents[source] = AgentRecord(messages=messages, values=values)
    return Checkpoint(agents=agents, asked=checkpoint.asked)
