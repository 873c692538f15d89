"""Finds what refers to some objects, in the whole process, without harm to other threads.

A search by `gc` also gives the tuples that other threads are still filling. CPython resizes such a
tuple, and raises `SystemError` in that thread if anything else refers to it by then. So no tuple
is kept from a search. Tuples are taken from the objects that hold them, and those are finished.
Nor is a generator kept, since code may count on its `finally` to run as soon as it is let go.
"""

import functools
import gc
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from typing import Any

_FEW = 40
"""`gc.get_referrers` takes longer for each object that it looks for. Past this, a set wins."""
_AT_ONCE = 256
_TUPLE = {id(tuple)}
_NOT_KEPT = _TUPLE | set(map(id, (AsyncGeneratorType, CoroutineType, FrameType, GeneratorType)))


class OwnList(list[Any]):
    """Belay's notes refer to the objects that it watches. Their class shows that they are notes."""


class OwnDict(dict[Any, Any]):
    """The same as `OwnList`."""


class Heap:
    """It can come to refer to every object, so it must not outlast one search."""

    def referrers(self, held: OwnDict) -> OwnList:
        """What refers to any of `held`, which is by `id`.

        Generators, coroutines and frames are left out, and so is a tuple that nothing else holds.
        """
        # Python does not search the objects that `gc.freeze` has set aside, such as modules.
        gc.unfreeze()
        if len(held) > _FEW:
            return _referring(itertools.chain(self._others, self._tuples.values()), held)
        others, ids, holders = _search(gc.get_referrers, tuple(held.values()))
        tuples = _tuples_in(holders)
        if not tuples.keys() >= ids:  # One is inside another tuple, or nothing holds it.
            tuples = self._tuples
        return OwnList(others + _referring((tuples[it] for it in ids & tuples.keys()), held))

    @functools.cached_property
    def _others(self) -> OwnList:
        return _search(gc.get_objects, ())[0]

    @functools.cached_property
    def _tuples(self) -> OwnDict:
        """By `id`: every tuple that an object holds."""
        found, holders = OwnDict(), self._others
        while holders:
            inner = _tuples_in(holders)
            holders = OwnList(it for key, it in inner.items() if key not in found)
            found.update(inner)
        return found


def _search(
    function: Callable[..., list[Any]], arguments: tuple[Any, ...]
) -> tuple[OwnList, set[int], OwnList]:
    """What one of `gc`'s functions finds, without the kinds that must not be kept.

    The `id` of each tuple that it found follows, and then what holds the first few of those.
    """
    every, others, ids, above, holders = OwnList(), OwnList(), set[int](), OwnList(), OwnList()
    first_tuples = filter(None, map(tuple, [itertools.islice(_of_kinds(_TUPLE, every), _FEW)]))
    steps: list[Any] = [
        functools.partial(every.extend, _lazily(function, [arguments])),
        functools.partial(others.extend, _of_kinds(_NOT_KEPT, every, operator.not_)),
        functools.partial(ids.update, map(id, _of_kinds(_TUPLE, every))),
        functools.partial(above.extend, _lazily(gc.get_referrers, first_tuples)),
        functools.partial(holders.extend, _of_kinds(_NOT_KEPT, above, operator.not_)),
        above.clear,
        every.clear,
    ]
    # Threads switch only in Python code, and none runs between the first step and the last.
    list(map(operator.call, steps))
    return others, ids - {id(arguments)}, holders


def _lazily(function: Callable[..., list[Any]], calls: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.starmap(function, calls))


def _of_kinds(
    kinds: set[int], values: list[Any], choose: Callable[[bool], bool] = operator.truth
) -> Iterator[Any]:
    """`values` is read only when the result is. `kinds` is by `id`, since a metaclass can hash."""
    is_one = map(kinds.__contains__, map(id, map(type, values)))
    return itertools.compress(values, map(choose, is_one))


def _tuples_in(holders: OwnList) -> OwnDict:
    return OwnDict(
        (id(it), it)
        for some in _parts(holders)
        for it in gc.get_referents(*some)
        if type(it) is tuple
    )


def _referring(candidates: Iterable[Any], held: OwnDict) -> OwnList:
    found, ids = OwnList(), set(held)
    for some in _parts(candidates):
        if not ids.isdisjoint(map(id, gc.get_referents(*some))):
            found += [it for it in some if not ids.isdisjoint(map(id, gc.get_referents(it)))]
    return found


def _parts(values: Iterable[Any]) -> Iterator[OwnList]:
    remaining = iter(values)
    while some := OwnList(itertools.islice(remaining, _AT_ONCE)):
        yield some
