"""Tells what a program changes while one of its calls is under way from what the call changes.

The program's own code runs again after a move, so its changes must stay out of the call's record,
or a replay would make them twice. A change is the program's if it is made while every call is
waiting, for its model or for an answer, or in a step of one of the program's tasks. At any other
time it is a call's. If the program and a call ran at once, on two threads, the object is named.
"""

from collections import defaultdict
from typing import Any

from strands_belay.engine.state.held import shapes
from strands_belay.engine.state.held.shapes import Shape
from strands_belay.engine.state.held.watch import Watched, Watcher, difference

WHOLE = object()
"""Stands for every place in a list that has not only grown."""


class Overlap:
    """Who has changed which places of one call's objects. A place is a key, or a list's index."""

    def __init__(self) -> None:
        self._by_the_program = defaultdict[str, set[Any]](set)
        self._by_calls = defaultdict[str, set[Any]](set)
        self._of_several_calls: set[str] = set()
        self._unsure: set[str] = set()

    def note(
        self,
        node: Watched,
        before: list[Any],
        *,
        by_the_program: bool,
        is_sure: bool,
        is_alone: bool,
    ) -> None:
        """With `is_alone`, no other call that is under way holds the object."""
        places = _places(node, before)
        if not is_sure:
            self._unsure.add(node.name)
        (self._by_the_program if by_the_program else self._by_calls)[node.name] |= places
        if not is_alone:
            self._of_several_calls.add(node.name)

    def may_be_wrong(self, node: Watched) -> bool:
        return node.name in self._unsure or self._is_mixed(node)

    def changed_by_calls(self, watcher: Watcher) -> list[Watched]:
        nodes = (watcher.nodes.get(id(watcher.by_name.get(it))) for it in self._by_calls)
        return [node for node in nodes if node and not node.place.in_a_model]

    def repeats_a_call(self, node: Watched, before: list[Any]) -> bool:
        """Whether it has changed since `before`, in a place that a call had changed by then."""
        places = _places(node, before)
        if node.shape is Shape.SEQUENCE:
            return bool(places)
        return not places.isdisjoint(key for key, _ in difference(node.built or [], before))

    def _is_mixed(self, node: Watched) -> bool:
        """Both have changed it in such a way that no record lets a replay arrive at the same."""
        programs, calls = self._by_the_program.get(node.name), self._by_calls.get(node.name)
        if not programs or not (calls or node.built is None):
            return False
        if node.built is None or WHOLE in programs | (calls or set()):
            return True
        if node.shape is Shape.SEQUENCE:
            return node.name in self._of_several_calls
        return not programs.isdisjoint(calls or ())

    def is_the_programs(self, node: Watched, place: Any) -> bool:
        places = self._by_the_program.get(node.name, ())
        return (place in places or WHOLE in places) and not self._is_mixed(node)

    @property
    def has_the_programs(self) -> bool:
        return bool(self._by_the_program)


def _places(node: Watched, before: list[Any]) -> set[Any]:
    if node.shape not in (Shape.SEQUENCE, Shape.SEALED):
        return {key for key, _ in difference(before, node.seen)}
    grew = shapes.are_same(before, node.seen[: len(before)])
    return set(range(len(before), len(node.seen))) if grew else {WHOLE}
