"""Keeps the messages that a program gave to a call one and the same with the agent's.

Strands copies neither a prompt's blocks nor an agent's messages. So when a hook edits one in place,
as one that redacts does, the program and every other agent that has it get the edit. A restored
message is a copy, and would pass on neither that edit nor a later one.
"""

from contextlib import suppress
from typing import Any

from strands_belay.contract.journal.messages import blocks_of
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import decode
from strands_belay.engine.internals.deep_copies import deep_copy
from strands_belay.engine.state.held.heap import OwnList


class GivenMessages:
    def __init__(self, messages: list[Any], prompt: Any, *, is_over: bool) -> None:
        """`messages` are those that the agent had before the call. They all have their ids."""
        self._contents = OwnList([*map(_content_of, messages), *_contents_of(prompt)])
        self._blocks = OwnList(map(OwnList, self._contents))
        self._as_given = None if is_over else deep_copy(list(self._contents))
        self._earlier = {it["tracking_id"]: place for place, it in enumerate(messages)}
        places = range(len(messages), len(self._contents))
        self._of_the_prompt = {id(it): place for place in places for it in self._blocks[place]}
        """By the `id` of a block: the place of the content that it came in."""
        self._prompt_ids: dict[str, int] = {}

    def save(self, values: Values, messages: list[Any]) -> None:
        for message in messages if self._of_the_prompt else ():
            for block in blocks_of(message) if "tracking_id" in message else ():
                if id(block) in self._of_the_prompt:
                    self._prompt_ids[message["tracking_id"]] = self._of_the_prompt[id(block)]
        values.prompt_ids = self._prompt_ids
        if self._as_given and self._contents != self._as_given:
            values.edited = {
                str(place): _edit(self._contents[place], self._blocks[place], given)
                for place, given in enumerate(self._as_given)
                if self._contents[place] != given
            }

    def load(self, values: Values, messages: list[Any]) -> None:
        """`messages` are the restored ones."""
        contents: list[Any] = self._contents
        for key, edit in values.edited.items():
            # After a deploy, a call can be given the record of one with a shorter prompt.
            with suppress(IndexError):
                contents[int(key)][:] = _edited(self._blocks[int(key)], decode(edit))
        self._prompt_ids = dict(values.prompt_ids or {})
        places = self._earlier | self._prompt_ids
        for message in messages:
            place = places.get(message.get("tracking_id"), len(contents))
            if place < len(contents) and message.get("content") is not contents[place]:
                message["content"] = _rejoined(message["content"], contents[place])


def _rejoined(restored: list[Any], given: list[Any]) -> list[Any]:
    """A hook may have given the message another list, with some of the same blocks in it."""
    if restored == given:
        return given
    # It may have put its own before them or after them.
    for start in {0, max(len(restored) - len(given), 0)}:
        for place, block in enumerate(given[: len(restored) - start], start):
            if restored[place] == block:
                restored[place] = block
    return restored


def _edit(content: list[Any], blocks: list[Any], as_given: list[Any]) -> list[list[Any]]:
    """For each block: its place among `blocks`, or None, and then its fields if they are new."""
    places = {id(block): place for place, block in enumerate(blocks)}
    found = [(places.get(id(block)), block) for block in content]
    return [[at] if at is not None and it == as_given[at] else [at, it] for at, it in found]


def _edited(blocks: list[Any], edit: list[list[Any]]) -> list[Any]:
    """The blocks are changed in place, because the program may have them in other lists too."""
    content = [fields[0] if at is None else blocks[at] for at, *fields in edit]
    for block, (at, *fields) in zip(content, edit, strict=True):
        if fields and at is not None:
            block.clear()
            block.update(fields[0])
    return content


def _contents_of(prompt: Any) -> list[list[Any]]:
    """A prompt is text, blocks or messages. Strands refuses anything else."""
    if not isinstance(prompt, list) or not all(isinstance(it, dict) for it in prompt):
        return []
    return [_content_of(it) for it in prompt if "role" in it] or [prompt]


def _content_of(message: Any) -> list[Any]:
    """Strands lets it be a bare string too, which nothing can edit in place."""
    return content if isinstance(content := message.get("content"), list) else []
