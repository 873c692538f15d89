"""Lets an edit refer to the text that has just streamed, so that a reply is not stored twice.

In a new message, the block `{"$streamed": n}` stands for the last `n` characters of its source's
draft. A writer's own state has no drafts, so this is done only to the entry that is sent.
"""

import re
from typing import Any

from strands_belay.contract.journal.entries import Edit, Entry
from strands_belay.contract.wire import Json

_STREAMED = "$streamed"
_SHORTEST = 64
# JSON joins the halves of a surrogate pair, so a reader could count such text differently.
_SURROGATE = re.compile("[\ud800-\udfff]")


class StreamedText:
    """The end of each source's draft, as whoever folds the entries written so far will have it."""

    def __init__(self) -> None:
        self._chunks: dict[str, list[str]] = {}

    def add(self, source: str, text: str) -> None:
        self._chunks.setdefault(source, []).append(text)

    def abridge(self, entry: Entry) -> Entry:
        """The entry to send. Call this for every entry but streamed text, in their order."""
        if not isinstance(entry, Edit):
            # Several kinds of entry change a draft. To forget too much only costs storage.
            self._chunks = {}
            return entry
        text = "".join(self._chunks.get(entry.source, []))
        if not entry.messages or len(text) < _SHORTEST or _SURROGATE.search(text):
            return entry
        items = [_replace(item, {"text": text}, {_STREAMED: len(text)}) for item in entry.messages]
        return entry.model_copy(update={"messages": items})


def expand(message: Json, draft: str) -> Json:
    """Undo `StreamedText.abridge`."""
    if not draft or not isinstance(message["content"], list):
        return message
    blocks = [
        {"text": draft[-block[_STREAMED] :]} if len(block) == 1 and _STREAMED in block else block
        for block in message["content"]
    ]
    return {**message, "content": blocks}


def _replace(item: Any, old: Json, new: Json) -> Any:
    if isinstance(item, list) or not isinstance(item["content"], list):
        return item
    return {**item, "content": [new if block == old else block for block in item["content"]]}
