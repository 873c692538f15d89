"""Decides whether what the code made is what was recorded, and shows how the two differ."""

import difflib
import hashlib
import json
import re
import time
from typing import Any

import psutil

from strands_belay.contract.wire import Json, decode, encode
from strands_belay.engine.state import clock

_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_LONGEST_DIFF = 200
_LONG_LINE = 120
_AFTER_A_SENTENCE = re.compile(r"(?<=[.!?;,。]) ")


class Comparer:
    """A reading of the clock, and a UUID that the recording lacks, stand for any other."""

    def __init__(self, recording: str) -> None:
        self.has_excused = False
        self._known_ids = set(_UUID.findall(recording))
        # A module-level agent's system prompt has the time at which it was imported.
        self._since = psutil.Process().create_time() - 1

    def is_same(self, recorded: Any, now: Any) -> bool:
        if _canonical(recorded) == _canonical(now):
            return True
        is_excused = self._differs_only_by_time(encode(recorded), encode(now))
        self.has_excused |= is_excused
        return is_excused

    def _differs_only_by_time(self, recorded: Any, now: Any) -> bool:
        if isinstance(recorded, dict) and isinstance(now, dict):
            keys = recorded.keys()
            return keys == now.keys() and self._differs_only_by_time(
                [recorded[key] for key in keys], [now[key] for key in keys]
            )
        if isinstance(recorded, list) and isinstance(now, list):
            return len(recorded) == len(now) and all(map(self._differs_only_by_time, recorded, now))
        if type(recorded) is not type(now) or not isinstance(now, str | int | float):
            return recorded is now
        old, new = str(recorded), str(now)
        if old == new:
            return True
        ids = zip(_UUID.findall(old), _UUID.findall(new), strict=False)
        old_rest, old_times = clock.split(_UUID.sub("\1", old))
        new_rest, new_times = clock.split(_UUID.sub("\1", new))
        return (
            old_rest == new_rest
            and all(then == it or it not in self._known_ids for then, it in ids)
            and all(
                then == it or clock.is_between(it, self._since, time.time())
                for then, it in zip(old_times, new_times, strict=False)
            )
        )


def _canonical(value: Any) -> str:
    """Format 1 sorted the keys of objects, and so may whoever edits the file."""
    return json.dumps(encode(value), sort_keys=True)


def without_ids(message: Json) -> Json:
    """A tool use's id only pairs it with its result, and Strands makes some up at random."""

    def block(it: Json) -> Json:
        kind = next((kind for kind in ("toolUse", "toolResult") if kind in it), None)
        return {**it, kind: {**it[kind], "toolUseId": None}} if kind else it

    content = message["content"]
    blocks = [{"text": content}] if isinstance(content, str) else [block(it) for it in content]
    return {"role": message["role"], "content": blocks}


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
            lines += [f"calls {use.get('name')}", *_indented(lines_of_value(use.get("input")))]
        elif result := block.get("toolResult"):
            content = lines_of_blocks(result.get("content"))
            lines += [f"result ({result.get('status')})", *_indented(content)]
        else:
            lines += lines_of_value(block)
    return lines


def lines_of_messages(messages: list[Any]) -> list[str]:
    return [
        line
        for message in messages
        for line in (f"{message['role']}:", *_indented(lines_of_blocks(message["content"])))
    ]


def lines_of_tools(specs: list[Json]) -> list[str]:
    lines: list[str] = []
    for spec in specs:
        rest = {key: it for key, it in spec.items() if key not in ("name", "description")}
        described = [*lines_of_text(str(spec.get("description", ""))), *lines_of_value(rest)]
        # A diff shows only a few lines around a change, so each says whose it is.
        lines += [f"{spec['name']}: {line}" for line in described]
    return lines


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _without_bytes(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes, {hashlib.sha256(value).hexdigest()[:8]}>"
    if isinstance(value, dict):
        return {key: _without_bytes(item) for key, item in value.items()}
    return [_without_bytes(item) for item in value] if isinstance(value, list) else value
