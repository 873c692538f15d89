"""Tells a run's own objects from those that runs share.

An object is shared if a module, a context variable, the registered function or another run's agent
leads to it, by a way that does not pass through this run's agents. Local variables do not count.

A `Survey` settles most objects quickly, as Python's cycle collector does: if every reference to
an object comes from inside the run's agents, nothing else can lead to it. For the rest, and only
once one of them changes, `Boundary` looks through the process for who holds it.
"""

import asyncio
import concurrent.futures
import contextvars
import gc
import sys
import threading
import types
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable
from typing import Any

from strands import Agent
from strands.multiagent import MultiAgentBase

from strands_belay.engine.internals import holders
from strands_belay.engine.state.held.heap import Heap, OwnDict, OwnList
from strands_belay.engine.state.held.shapes import SCALARS, Shape, shape_of

MAX_OBJECTS = 200_000
"""The most containers and objects that one run's agents may hold and have watched."""
MAX_NEARBY = 3000
_MAX_LEVELS = 16
_MAX_HOLDERS = 20_000
_MAX_REMEMBERED = 128
_RUNNING_CODE = (
    types.FrameType,
    types.GeneratorType,
    types.CoroutineType,
    types.AsyncGeneratorType,
    types.TracebackType,
    threading.Thread,
    asyncio.Future,
    asyncio.Handle,
    concurrent.futures.Future,
)
_ENGINE = "strands_belay.engine."
_TEMPLATES = "strands_belay.engine.state.copying"
"""A template is the one object of the engine's that can give what it holds to another run."""
_looking = threading.RLock()
"""A search refers to every object for a while, which would mislead another thread."""


def is_member(value: Any) -> bool:
    return _is_a_members_class(type(value))


@holders.by_class
def _is_a_members_class(kind: type) -> bool:
    return issubclass(kind, Agent | MultiAgentBase)


def referents(value: Any) -> list[Any]:
    """What an object refers to, apart from scalars and a function's globals."""
    found = [it for it in gc.get_referents(value) if type(it) not in SCALARS]
    if type(value) is types.FunctionType:
        function: Any = value
        outside = (id(function.__globals__), id(function.__builtins__))
        return [it for it in found if id(it) not in outside]
    return found


def may_hold_data(value: Any) -> bool:
    """Strands' registries count, because an agent holds its hooks and tools through them."""
    shape = shape_of(value)
    return shape not in (Shape.LIVE, Shape.VALUE, Shape.CLOSABLE) or holders.is_registry(
        type(value)
    )


class Survey:
    """Counts the references among `starts` and all that they lead to.

    The caller must hold no reference of its own to those objects, or they will count as suspects.
    `enters` says whether an object is to be counted, and `is_trusted` whether it is the run's own
    whoever refers to it.
    """

    def __init__(
        self,
        starts: Collection[Any],
        enters: Callable[[Any], bool],
        is_trusted: Callable[[Any], bool] = is_member,
    ) -> None:
        self.found = OwnDict({id(it): it for it in starts})
        self.suspects: set[int] = set()
        """The objects that something outside refers to."""
        self._parents: dict[int, list[int]] = {}
        """For each suspect and all that it leads to: which of those refer to it."""
        trusted = set(self.found)
        inside, children = self._count(enters)
        self.is_cut_short = len(self.found) >= 2 * MAX_OBJECTS
        unreferenced = object()
        self.found[0] = unreferenced
        del unreferenced
        with _looking:
            counts = dict(zip(self.found, map(sys.getrefcount, self.found.values()), strict=True))
        own_references = counts.pop(0)
        del self.found[0]
        self.suspects = {
            key
            for key, count in counts.items()
            if count - own_references != inside[key] or is_in_a_weak_cache(self.found[key])
            if key not in trusted and not is_trusted(self.found[key])
        }
        self._parents = {key: [] for key in self.suspects}
        for key in (doubtful := list(self.suspects)):
            for child in children.get(key, ()):
                if child in trusted or child not in self.found or is_trusted(self.found[child]):
                    continue
                if child not in self._parents:
                    doubtful.append(child)
                self._parents.setdefault(child, []).append(key)

    def _count(self, enters: Callable[[Any], bool]) -> tuple[Counter[int], dict[int, list[int]]]:
        inside, children, found = Counter[int](), {}, self.found
        waiting = deque(found)
        while waiting and len(found) < 2 * MAX_OBJECTS:
            value = found[key := waiting.popleft()]
            if shape_of(value) is not Shape.SEALED and (inner := referents(value)):
                children[key] = ids = list(map(id, inner))
                inside.update(ids)
                for child, it in zip(ids, inner, strict=True):
                    if child not in found and enters(it):
                        found[child] = it
                        waiting.append(child)
        return inside, children

    def is_own(self, value: Any) -> bool:
        """Whether nothing outside leads to it."""
        return id(value) in self.found and id(value) not in self._parents

    def suspects_above(self, value: Any) -> list[Any]:
        """The objects that something outside refers to, and that lead to `value`."""
        if id(value) not in self.found:
            return [value]
        above, seen = [id(value)], {id(value)}
        for key in above:
            new = set(self._parents.get(key, ())) - seen
            seen |= new
            above += new
        return [self.found[key] for key in above if key in self.suspects]


def nearby(starts: Iterable[Any], stops_at: Callable[[Any], bool]) -> OwnDict:
    """By `id`: the first few thousand objects that `starts` lead to. `stops_at` is for agents."""
    found = OwnDict({id(it): it for it in starts})
    waiting = deque(found.values())
    while waiting and len(found) < MAX_NEARBY:
        value = waiting.popleft()
        kind = type(value)
        is_open = may_hold_data(value) or hasattr(kind, "cache_info")
        if not stops_at(value) if is_member(value) else is_open:
            new = {id(it): it for it in referents(value)[:MAX_NEARBY] if id(it) not in found}
            found.update(new)
            waiting.extend(new.values())
    return found


def surroundings(function: Any) -> list[Any]:
    """A function with its globals, which `referents` leaves out."""
    plain = getattr(function, "__wrapped__", function)
    return [function, *list(getattr(plain, "__globals__", {}).values())]


class Boundary:
    """Decides for one attempt which of the suspects are shared. It remembers what it decided."""

    def __init__(self, function: Any, is_own_member: Callable[[Any], bool]) -> None:
        """`function` is the registered factory, program or agent."""
        self.function, self.is_own_member = function, is_own_member
        self._decided = OwnDict()
        """By `id`: whether it is shared, and the object, so that no other takes its `id`."""

    def shared(self, survey: Survey, values: list[Any]) -> set[int]:
        """The `id` of each of `values` that runs share."""
        above = OwnDict({id(it): OwnList(survey.suspects_above(it)) for it in values})
        unknown = OwnDict(
            {id(it): it for each in above.values() for it in each if id(it) not in self._decided}
        )
        if unknown:
            shared = {
                k for k, it in unknown.items() if k in _found_shared or is_in_a_weak_cache(it)
            }
            if shared != unknown.keys():
                shared |= (
                    nearby(surroundings(self.function), self.is_own_member).keys() & unknown.keys()
                )
            # One shared suspect above a value is enough, and saves a search of the whole process.
            rest = {
                key
                for each in above.values()
                if shared.isdisjoint(keys := set(map(id, each)))
                for key in keys & unknown.keys()
            }
            with _looking:
                found = self._search(OwnDict({key: unknown[key] for key in rest}), survey)
            _remember_as_shared(OwnList(unknown[key] for key in found))
            shared |= found
            for key in shared | rest:
                self._decided[key] = OwnList([key in shared, unknown[key]])
        return {
            key
            for key, each in above.items()
            if any(self._decided.get(id(it), [False])[0] for it in each)
        }

    def _search(self, suspects: OwnDict, survey: Survey) -> set[int]:
        """Follow the references to the suspects backwards, and return those that prove shared."""
        level, seen, shared = suspects, OwnDict(suspects), set[int]()
        below: dict[int, list[int]] = {}
        heap = Heap()
        for _ in range(_MAX_LEVELS):
            if not level or len(seen) > _MAX_HOLDERS:
                break
            held, level = level, OwnDict()
            for referrer in heap.referrers(held):
                if self._is_of_the_run(referrer):
                    continue
                leads_to = held.keys() & map(id, gc.get_referents(referrer))
                # Each level reads the whole heap, so the ways that the survey knows are skipped.
                for holder in OwnList(survey.suspects_above(referrer)):
                    below.setdefault(key := id(holder), []).extend(leads_to)
                    if key not in seen:
                        seen[key] = holder
                        if self._outlasts_the_run(holder):
                            shared.add(key)
                        else:
                            level[key] = holder
            _spread(shared, below)
            if shared >= suspects.keys():
                break
        # What the search could not follow to its end is taken as shared, which leaks nothing.
        shared.update(level)
        _spread(shared, below)
        return shared & suspects.keys()

    def _is_of_the_run(self, holder: Any) -> bool:
        kind = type(holder)
        if is_member(holder):
            return self.is_own_member(holder)
        module = str(kind.__module__)
        is_a_note = module.startswith(_ENGINE) and module != _TEMPLATES
        return is_a_note or issubclass(kind, _RUNNING_CODE)

    def _outlasts_the_run(self, holder: Any) -> bool:
        if type(holder) is dict and type(name := holder.get("__name__")) is str:
            return getattr(sys.modules.get(name), "__dict__", None) is holder
        return holder is self.function or is_member(holder) or type(holder) is contextvars.Context


_found_shared = OwnDict()
"""By `id`: what the latest searches found to be shared, so that each run need not search again."""
_remembering = threading.Lock()


def _remember_as_shared(values: OwnList) -> None:
    with _remembering:
        _found_shared.update((id(it), it) for it in values)
        for key in list(_found_shared)[:-_MAX_REMEMBERED]:
            del _found_shared[key]


def is_in_a_weak_cache(value: Any) -> bool:
    """A `WeakValueDictionary` can give an object to another run, and no count shows that."""
    return any(type(it) is weakref.KeyedRef for it in weakref.getweakrefs(value))


def _spread(shared: set[int], below: dict[int, list[int]]) -> None:
    for key in (waiting := list(shared)):
        new = set(below.get(key, ())) - shared
        shared |= new
        waiting += new
