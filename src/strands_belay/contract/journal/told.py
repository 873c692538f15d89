"""How the journal holds what a model was told, so that nothing in it is stored twice.

The model's settings, the system prompt and the tool specs are *parts*. Each is stored once in a
segment, under its digest. The messages are those in the agent's record, unless a `Told` entry
says otherwise: middleware has changed them, or a program's agent began its call with some.
"""

import hashlib
import re
from typing import Any

from strands_belay.contract.wire import Json, to_bytes

REMEMBERED_PARTS = 60


def digest(part: Any) -> str:
    return hashlib.sha256(to_bytes(part)).hexdigest()[:12]


def family(source: str) -> str:
    """A source without the numbers that tell a program's calls of one agent apart."""
    return re.sub(r"#\d+(?=/|$)", "", source)


def bare(message: Any) -> Json:
    """A message as a model gets it, without Strands' id and usage."""
    content = message["content"]
    return {"role": message["role"], "content": content if isinstance(content, str) else [*content]}


def as_slices(old: list[Json], new: list[Json]) -> list[Any]:
    """Like `messages.diff`, for messages that have no ids. `messages.patch` undoes it."""
    items: list[Any] = []
    following = 0
    for message in new:
        if following >= len(old) or old[following] != message:
            if message not in old:
                items.append(message)
                continue
            following = old.index(message)
        if items and isinstance(items[-1], list) and items[-1][1] == following:
            items[-1][1] += 1
        else:
            items.append([following, following + 1])
        following += 1
    return items
