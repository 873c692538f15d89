"""Keeps a task that is a list of blocks one and the same with the messages that hold it.

A graph or a swarm gives its agents the task's own blocks, and a graph's first agent the list
itself. So when a hook edits such a message, as one that redacts does, later nodes get the edit.
A restored message is a copy, and would no longer pass an edit on.
"""

from typing import Any

from strands_belay.contract.wire import Json, decode, encode

_WHOLE = "whole"


class SharedTask:
    def __init__(self, blocks: list[Any], outer: "list[SharedTask]", links: Json) -> None:
        """`outer` are the tasks of the graphs around this one, which restore their own blocks."""
        self.blocks = blocks
        self.links = links
        """By source and message id: `_WHOLE`, or each block's place in the task, if it has one."""
        self._outer = outer
        self._as_sent = encode(blocks, exact=True)

    def save(self) -> Any:
        """The task, or None if it is as it was sent."""
        encoded = encode(self.blocks, exact=True)
        return None if encoded == self._as_sent else encoded

    def load(self, saved: Any) -> None:
        """The blocks are changed in place, because messages may hold them already."""
        if saved is None:
            return
        recorded, foreign = decode(saved), {id(it) for task in self._outer for it in task.blocks}
        for block, fields in zip(self.blocks, recorded, strict=False):
            if id(block) not in foreign:
                block.clear()
                block.update(fields)
        self.blocks[:] = [*self.blocks[: len(recorded)], *recorded[len(self.blocks) :]]

    def find_links(self, source: str, messages: list[Any]) -> None:
        places = {id(block): place for place, block in enumerate(self.blocks)}
        found: Json = {}
        for message in messages:
            own = [places.get(id(block)) for block in message["content"]]
            if "tracking_id" in message and any(place is not None for place in own):
                found[message["tracking_id"]] = _WHOLE if message["content"] is self.blocks else own
        self.links = self.links | {source: found}

    def link(self, source: str, messages: list[Any]) -> None:
        links = self.links.get(source, {})
        for message in messages:
            if (places := links.get(message.get("tracking_id"))) == _WHOLE:
                message["content"] = self.blocks
            elif places:
                for index, place in enumerate(places[: len(message["content"])]):
                    if place is not None and place < len(self.blocks):
                        message["content"][index] = self.blocks[place]
