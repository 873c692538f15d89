"""Prompts, messages and tool specs as lines of text, whole, for reading and for diffs."""

import difflib
import hashlib
import json
import re
from typing import Any

from strands_belay.contract.wire import Json, decode, encode

_LONGEST_DIFF = 200
_LONG_LINE = 120
_AFTER_A_SENTENCE = re.compile(r"(?<=[.!?;,]) |(?<=。)")


def diff(recorded: list[str], now: list[str]) -> str:
    lines = list(difflib.unified_diff(recorded, now, "recorded", "now", lineterm="", n=2))
    more = len(lines) - _LONGEST_DIFF
    return "\n".join(lines[:_LONGEST_DIFF] + [f"({more:,} more lines)"] * (more > 0))


def lines_of_text(text: str) -> list[str]:
    """A long line is split by its sentences, or one changed word would be lost in a paragraph."""
    return [
        part
        for line in text.split("\n")
        for part in (_AFTER_A_SENTENCE.split(line) if len(line) > _LONG_LINE else [line])
    ]


def lines_of_value(value: Any) -> list[str]:
    shown = json.dumps(
        _without_bytes(decode(encode(value))), ensure_ascii=False, indent=2, sort_keys=True
    )
    return shown.split("\n")


def lines_of_blocks(blocks: Any) -> list[str]:
    if blocks is None or isinstance(blocks, str):
        return lines_of_text(blocks) if blocks else []
    lines: list[str] = []
    for block in blocks:
        if block.keys() == {"text"}:
            lines += lines_of_text(str(block["text"]))
        elif use := block.get("toolUse"):
            lines += [f"calls {use.get('name')}", *indented(lines_of_value(use.get("input")))]
        elif result := block.get("toolResult"):
            content = lines_of_blocks(result.get("content"))
            lines += [f"result ({result.get('status')})", *indented(content)]
        else:
            lines += lines_of_value(block)
    return lines


def lines_of_messages(messages: list[Any]) -> list[str]:
    return [
        line
        for message in messages
        for line in (f"{message['role']}:", *indented(lines_of_blocks(message["content"])))
    ]


def lines_of_tools(specs: list[Json]) -> list[str]:
    lines: list[str] = []
    for spec in specs:
        rest = {key: it for key, it in spec.items() if key not in ("name", "description")}
        described = [*lines_of_text(str(spec.get("description", ""))), *lines_of_value(rest)]
        # A diff shows only a few lines around a change, so each says whose it is.
        lines += [f"{spec['name']}: {line}" for line in described]
    return lines


def indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _without_bytes(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes, {hashlib.sha256(value).hexdigest()[:8]}>"
    if isinstance(value, dict):
        return {key: _without_bytes(item) for key, item in value.items()}
    return [_without_bytes(item) for item in value] if isinstance(value, list) else value
