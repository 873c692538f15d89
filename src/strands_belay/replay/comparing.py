"""Decides whether what the code made is what was recorded, and shows how the two differ."""

import json
import re
import time
from typing import Any

import psutil

from strands_belay.contract.wire import Json, encode
from strands_belay.engine.state import clock

_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")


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
