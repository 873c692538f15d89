"""Knows what is in `invocation_state`, so that held data refers to that and never contains it.

The record has only the key, and for a text 12 bits of a checksum. If the next attempt has another
text under that key, the value is not restored.
"""

import itertools
import zlib
from typing import Any

from strands_belay.engine.internals.agent_internals import is_added_by_strands
from strands_belay.engine.state.held.heap import OwnDict
from strands_belay.engine.state.held.shapes import Shape, shape_of

_MAX_DEPTH = 6
_MAX_ITEMS = 1000


class Withheld:
    def __init__(self) -> None:
        self._by_path = OwnDict()
        self._texts: dict[str | bytes, str] = {}
        self._objects = OwnDict()
        """By `id`: the path. `_kept` has the objects, so that no other takes one's `id`."""
        self._kept = OwnDict()

    def note(self, state: dict[str, Any]) -> None:
        waiting: list[tuple[str, Any, int]] = [("", state, 0)]
        for path, value, depth in itertools.islice(waiting, _MAX_ITEMS):
            if type(value) in (str, bytes):
                if value:
                    self._texts.setdefault(value, path)
            elif shape_of(value) is Shape.VALUE:
                continue
            else:
                self._objects[id(value)], self._kept[id(value)] = path, value
            self._by_path[path] = value
            if type(value) in (dict, list, tuple) and depth < _MAX_DEPTH:
                items = value.items() if type(value) is dict else enumerate(value)
                waiting += [
                    (f"{path}/{key}", item, depth + 1)
                    for key, item in list(itertools.islice(items, _MAX_ITEMS))
                    if depth or not is_added_by_strands(key)
                ]

    def has(self, value: Any) -> bool:
        return id(value) in self._objects

    def reference_to(self, value: Any) -> list[Any] | None:
        """Its path, and for a text a check that is too short to give the text away."""
        is_text = type(value) in (str, bytes)
        path = self._texts.get(value) if is_text else self._objects.get(id(value))
        return None if path is None else [path, _check(value)]

    def find(self, path: str, check: int | None) -> Any:
        """Raises `LookupError` if this attempt has no such value, or another text there."""
        value = self._by_path[path]
        if not path or _check(value) != check:
            raise LookupError(path)
        return value


def _check(value: Any) -> int | None:
    text = value.encode(errors="replace") if type(value) is str else value
    return zlib.crc32(text) & 0xFFF if type(text) is bytes else None
