"""Keeps a task that is a list of blocks one and the same with the messages that hold it.

A graph or a swarm gives its agents the task's own blocks, and a graph's first agent the list
itself. So when a hook edits such a message, as one that redacts does, later nodes get the edit.
A restored message is a copy, and would no longer pass an edit on.

A hook can also add, drop and reorder blocks, so each is known by a number and not by its place.
"""

from contextlib import suppress
from typing import Any

from strands_belay.contract.wire import Json, decode, encode, is_same
from strands_belay.engine.state.held.heap import OwnList

_WHOLE = "whole"


class SharedTask:
    def __init__(self, blocks: list[Any], outer: "list[SharedTask]", links: Json) -> None:
        """`outer` are the tasks of the graphs around this one, which restore their own blocks."""
        self.blocks = blocks
        self.links = links
        """By source and message id: `_WHOLE`, or each block's number, if it is this task's own."""
        self._tasks = [self, *outer]
        self._own = OwnList()
        """By number: every block that has been in the task, other than those of an outer one."""
        self._numbers: dict[int, int] = {}
        """By the `id` of each of those."""
        self._order_as_sent = self._order()
        self._as_sent = encode(list(self._own), exact=True)

    def save(self) -> Json | None:
        """What `load` needs, or None if a replay is sure to be sent the task as it is now."""
        saved = self.snapshot()
        # A replay builds this task from the outer ones as they were left, not as they were then.
        is_as_sent = saved["order"] == self._order_as_sent and len(self._tasks) == 1
        return None if is_as_sent and not saved["edited"] else saved

    def snapshot(self) -> Json:
        order, own = self._order(), encode(list(self._own), exact=True)
        edited = {
            str(number): block
            for number, block in enumerate(own)
            if number >= len(self._as_sent) or not is_same(block, self._as_sent[number])
        }
        return {"order": order, "edited": edited}

    def load(self, saved: Json | None) -> None:
        """The blocks are changed in place, because messages and a program may hold them."""
        if saved is None:
            return
        recorded = dict(enumerate(self._as_sent)) | {
            int(k): it for k, it in saved["edited"].items()
        }
        while len(self._own) <= max(recorded, default=-1):
            self._add({})
        for number, fields in recorded.items():
            self._own[number].clear()
            self._own[number].update(decode(fields))
        # After a deploy, a graph can be given the record of one with a shorter task.
        with suppress(IndexError):
            self.blocks[:] = [self._tasks[task]._own[number] for task, number in saved["order"]]

    def find_links(self, source: str, messages: list[Any]) -> None:
        self._order()
        found: Json = {}
        for message in (it for it in messages if "tracking_id" in it):
            numbers = [self._numbers.get(id(block)) for block in message["content"]]
            if message["content"] is self.blocks:
                found[message["tracking_id"]] = _WHOLE
            elif any(number is not None for number in numbers):
                found[message["tracking_id"]] = numbers
        self.links = self.links | {source: found}

    def link(self, source: str, messages: list[Any]) -> None:
        links = self.links.get(source, {})
        for message in messages:
            if (numbers := links.get(message.get("tracking_id"))) == _WHOLE:
                message["content"] = self.blocks
            elif numbers:
                for place, number in enumerate(numbers[: len(message["content"])]):
                    if number is not None and number < len(self._own):
                        message["content"][place] = self._own[number]

    def _order(self) -> list[list[int]]:
        """For each block: which of `_tasks` owns it, and its number. A new one is given these."""
        for task in self._tasks[1:]:
            task._order()
        return [self._find(block) or [0, self._add(block)] for block in self.blocks]

    def _find(self, block: Any) -> list[int] | None:
        found = ([at, task._numbers.get(id(block), -1)] for at, task in enumerate(self._tasks))
        return next((it for it in found if it[1] >= 0), None)

    def _add(self, block: Any) -> int:
        self._numbers[id(block)] = number = len(self._own)
        self._own.append(block)
        return number
