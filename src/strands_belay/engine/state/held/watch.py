"""Finds and names the objects that some agents hold, and notices when one of them changes.

An object that was there at the start is named by the way to it, such as `Limiter.counts['send']`,
so the next attempt finds its counterpart in what the factory builds. One that the run has made
since gets a number, such as `+3`.
"""

import enum
import gc
import itertools
import operator
import types
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from strands import Agent
from strands.models import Model
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph
from strands.tools.decorator import DecoratedFunctionTool

from strands_belay.contract.journal.messages import blocks_of
from strands_belay.engine.internals import holders
from strands_belay.engine.state.copying import TEMPLATE
from strands_belay.engine.state.credentials import may_be_credential
from strands_belay.engine.state.held import ownership, shapes
from strands_belay.engine.state.held.heap import OwnDict, OwnList
from strands_belay.engine.state.held.models import keep_config_apart
from strands_belay.engine.state.held.ownership import (
    MAX_OBJECTS,
    Boundary,
    Survey,
    is_member,
)
from strands_belay.engine.state.held.shapes import HOLDS_DATA, SCALARS, Namespace, Shape, Structure

MAX_ITEMS = 2_000_000
"""The most keys, values and items that may be watched, in all of the objects together."""
NEW = "+"
_BATCH = 256
_GONE = object()


@dataclass(frozen=True)
class Place:
    """What an object inherits from the one that holds it."""

    member: int | None = None
    """The `id` of the agent or node, if the way to it begins with one of that member's fields."""
    in_config: bool = False
    is_shared: bool = False
    in_a_model: bool = False


@dataclass(eq=False, slots=True)
class Watched:
    """One object that can change. `shapes.read` gives the form of its contents."""

    value: Any
    name: str
    shape: Shape
    place: Place
    built: OwnList | None
    """Its contents at the start. An object that the run has made has none."""
    seen: OwnList
    doubt: Survey | None
    """Set while it is not known whether runs share it."""


class _Batch:
    """Some nodes whose contents are compared at once, which is many times quicker."""

    def __init__(self, nodes: list[Watched]) -> None:
        self.nodes = nodes
        backings = [shapes.backing(node.value, node.shape) for node in nodes]
        self._plain = OwnList(it for it in backings if it is not None)
        self._dicts = OwnList(it for it in self._plain if type(it) is dict)
        self._others = [node for node, it in zip(nodes, backings, strict=True) if it is None]
        self._seen: tuple[list[int], OwnList, OwnList] | None = None

    def changed(self) -> list[Watched]:
        sizes, values = list(map(len, self._plain)), gc.get_referents(*self._plain)
        keys = list(itertools.chain.from_iterable(self._dicts))
        seen = self._seen
        # Values are compared by identity, because `==` is the app's code and takes 1 for 1.0.
        is_alike = seen and (sizes, keys, len(values)) == (seen[0], seen[2], len(seen[1]))
        if seen and is_alike and all(map(operator.is_, values, seen[1])):
            return [node for node in self._others if _has_changed(node)]
        changed = [node for node in self.nodes if _has_changed(node)]
        # While a change is new, a reference from here would make its objects look shared.
        self._seen = None if changed else (sizes, OwnList(values), OwnList(keys))
        return changed


def _is_a_view(node: Watched) -> bool:
    return type(node.value) is Namespace


def _has_changed(node: Watched) -> bool:
    return not shapes.are_same(shapes.read(node.value, node.shape), node.seen)


class Watcher:
    def __init__(
        self, boundary: Boundary, script: dict[str, Any] | None, others: list["Watcher"]
    ) -> None:
        """With `script`, which is a script's globals, the one run owns everything.

        `others` are the attempt's watchers that are at work.
        """
        self.nodes: dict[int, Watched] = {}
        """By the `id` of the object."""
        self.names: dict[int, str] = {}
        """The same, for all that has a name. That includes what is live, or shared."""
        self.by_name = OwnDict()
        self.members = OwnDict()
        """By name: the agents, graphs and nodes whose data is watched."""
        self.added_tools: dict[int, dict[str, Any]] = {}
        """By the `id` of an agent: the tools that the run has added, and that no module has."""
        self.views: dict[int, Namespace] = {}
        """By the `id` of an agent: its attributes that are watched."""
        self.unwatched: list[str] = []
        """The names of the objects that were past the limits."""
        self.is_withheld: Callable[[Any], bool] = lambda value: False
        self._boundary, self._script = boundary, script
        self._others = others
        self._providers: set[int] = set()
        self._script_names: set[str] = set()
        self._numbers = itertools.count(1)
        self._items = 0
        self._built: list[_Batch] = []
        self._made: list[_Batch] | None = []
        self._outside = OwnDict()
        """By `id`: objects that are known to be shared, or are Strands' part of an agent."""

    def start(self, members: dict[str, Any], roots: dict[str, Any], without: Iterable[Any]) -> None:
        """Take what `members` hold, and `roots`, as they are now. `without` is left out."""
        self._leave_out(without)
        if self._script is None:
            function = self._boundary.function
            cells = getattr(function, "__closure__", None) or ()
            self._leave_out([*ownership.surroundings(function), *cells])
            self._leave_out(gc.get_referents(*cells))
        for member in members.values():
            self._meet(member)
        own = [it for it in members.values() if is_member(it)]
        survey = self._survey([*own, members, roots])
        waiting = deque((name, it, Place()) for name, it in roots.items())
        for name, member in members.items():
            waiting += self._roots_of(name, member, survey)
        self._walk(waiting, survey, is_new=False)
        if self._script is not None and self._script_names:
            view = Namespace(self._script, only=frozenset(self._script_names))
            self._walk(deque([("__main__", view, Place())]), survey, is_new=False)
        self._built = _batches(self.nodes.values())

    def changed(self) -> list[Watched]:
        if self._made is None:
            self._made = _batches(it for it in self.nodes.values() if it.built is None)
        changed = [node for batch in [*self._built, *self._made] for node in batch.changed()]
        return [node for node in changed if id(node.value) in self.nodes]

    def is_open_to_other_code(self) -> bool:
        """Whether anything but its members leads to an object, or a member has the app's fields."""
        others = [it for it in list(self._others) if it is not self]
        return self._script is not None or any(
            node.doubt
            or (node.place.member is not None and not holders.SETTINGS.issuperset(node.seen[::2]))
            or any(key in it.nodes for it in others)
            for key, node in self.nodes.items()
            if not node.place.in_a_model and (node.place.member is None or _is_a_view(node))
        )

    def own(self, nodes: list[Watched]) -> list[Watched]:
        """Those of `nodes` that are the run's own. The others are no longer watched."""
        shared: set[int] = set()
        for survey in {node.doubt for node in nodes if node.doubt}:
            doubtful = OwnList(node.value for node in nodes if node.doubt is survey)
            shared |= self._boundary.shared(survey, doubtful)
        for node in nodes:
            node.doubt = None
        if shared:
            self._leave_out(node.value for node in nodes if id(node.value) in shared)
            self.forget([node for node in nodes if id(node.value) in shared])
            self._built = _batches(it for it in self.nodes.values() if it.built is not None)
        return [node for node in nodes if id(node.value) not in shared]

    def take(self, changed: list[Watched]) -> list[Watched]:
        """Note the contents of nodes that have changed, and return the new nodes among those."""
        backings = OwnList(shapes.backing(node.value, node.shape) for node in changed)
        starts = [*(node.value for node in changed), *(it for it in backings if it is not None)]
        survey = self._survey(starts)
        waiting: deque[tuple[str, Any, Place]] = deque()
        for node in changed:
            self._items -= len(node.seen)
            node.seen = OwnList(shapes.read(node.value, node.shape))
            self._items += len(node.seen)
            waiting += (("", it, node.place) for it in node.seen if type(it) not in SCALARS)
        new = self._walk(waiting, survey, is_new=True)
        doubtful = [node for node in new if node.doubt]
        # What is in the messages is in the history already. It stays in doubt until it changes.
        said = self._said() if doubtful else set()
        self.own([node for node in doubtful if id(node.value) not in said])
        return [node for node in new if id(node.value) in self.nodes]

    def adopt(self, name: str, value: Any, place: Place) -> Watched:
        """Watch an object that was made from the record, under the name that it has there."""
        return self._add(name, value, shapes.shape_of(value), place, is_new=True, doubt=None)

    def skip_numbers(self, names: Iterable[str]) -> None:
        taken = [int(name[1:]) for name in names if name.startswith(NEW)]
        self._numbers = itertools.count(max([next(self._numbers), *taken]) + 1)

    def forget(self, nodes: Iterable[Watched]) -> None:
        for node in nodes:
            del self.nodes[id(node.value)]
            self._items -= len(node.seen)
            if node.built is None:
                del self.names[id(node.value)], self.by_name[node.name]
                self._made = None

    def clear(self) -> None:
        self.nodes, self.names, self.by_name, self.members = {}, {}, OwnDict(), OwnDict()
        self._built, self._made, self._outside, self.views = [], [], OwnDict(), {}

    def _leave_out(self, values: Iterable[Any]) -> None:
        self._outside.update((id(it), it) for it in values)

    def _meet(self, member: Any) -> None:
        """A tool's or a hook's own object is data, even if it can be closed."""
        self._providers.update(id(it) for _, it in holders.holders_of(member))
        self._providers.add(id(member))
        self._leave_out(holders.growing_parts(member))

    def _survey(self, starts: list[Any]) -> Survey | None:
        if self._script is not None:
            return None
        templates = {key for it in starts if is_member(it) for key in _own_template(it)}

        def enters(value: Any) -> bool:
            if id(value) in self._outside or id(value) in self.names:
                return False
            if is_member(value):
                if is_own := self._boundary.is_own_member(value):
                    self._meet(value)
                    templates.update(_own_template(value))
                return is_own
            is_a_provider = (
                id(value) in self._providers and shapes.shape_of(value) is Shape.CLOSABLE
            )
            return (
                id(value) in templates
                or is_a_provider
                or _is_a_model(type(value))
                or ownership.may_hold_data(value)
            )

        return Survey(starts, enters, self._is_known_as_own)

    def _is_known_as_own(self, value: Any) -> bool:
        nodes = (watcher.nodes.get(id(value)) for watcher in list(self._others))
        return self._boundary.is_own_member(value) or any(it and not it.doubt for it in nodes)

    def _roots_of(
        self, prefix: str, member: Any, survey: Survey | None
    ) -> Iterator[tuple[str, Any, Place]]:
        self._name(f"{prefix}:", member)
        self.members[prefix] = member
        counts, met, start = Counter[str](), set[int](), f"{prefix}/" if prefix else ""
        fields = shapes.attributes(member) or {}
        if isinstance(member, Agent):
            for name in ("state", "messages", "event_loop_metrics"):
                self._name(f"{prefix}:{name}", fields[name])
            view = Namespace(fields, without=holders.strands_fields(member) - holders.SETTINGS)
            self.views[id(member)] = view
            yield f"{start}agent", view, Place(member=id(member))
            yield f"{start}agent.(middleware)", Structure(member), Place()
            self.added_tools[id(member)] = OwnDict()
            yield f"{start}tools", Namespace(self.added_tools[id(member)]), Place()
        elif isinstance(member, Graph | Swarm):
            view = Namespace(fields, without=holders.strands_fields(member) - holders.SETTINGS)
            name = f"{start}{'graph' if isinstance(member, Graph) else 'swarm'}"
            yield name, view, Place(member=id(member))
            yield f"{name}.(nodes and edges)", Structure(member), Place()
        # A node that is no `MultiAgentBase`, such as a remote agent, may serve many runs.
        elif not holders.is_left_alone(type(member)) and (not survey or self._is_own(member)):
            yield f"{start}node", Namespace(fields), Place(member=id(member))
        for label, holder in holders.holders_of(member):
            if id(holder) not in met:
                met.add(id(holder))
                counts[label] += 1
                yield start + label + (f"#{counts[label]}" * (counts[label] > 1)), holder, Place()

        if isinstance(member, Agent | Graph | Swarm):
            yield f"{start}hooks", holders.callbacks_of(member), Place()

    def _is_own(self, value: Any) -> bool:
        survey = Survey([], lambda value: False)
        return self._boundary.is_own_member(value) or not self._boundary.shared(survey, [value])

    def _walk(
        self, waiting: deque[tuple[str, Any, Place]], survey: Survey | None, *, is_new: bool
    ) -> list[Watched]:
        added, met = [], OwnDict()
        while waiting:
            name, value, place = waiting.popleft()
            key, shape = id(value), shapes.shape_of(value)
            if shape is Shape.VALUE or key in self.names or key in met:
                continue
            met[key] = value
            # A run's copy of a model's configuration has only its dicts and lists to itself.
            is_the_models = place.in_config and not is_new and type(value) not in (dict, list)
            if key in self._outside or self.is_withheld(value) or is_the_models:
                place = replace(place, is_shared=True)
            if shape is Shape.CLOSABLE and key in self._providers:
                shape = Shape.FIELDS
            if not (is_new or place.is_shared) and _is_a_watched_model(type(value)):
                shape, place = Shape.FIELDS, replace(place, in_a_model=True)
            if is_new:
                if shape is Shape.WRAPPER and not place.is_shared:
                    waiting += (("", it, place) for _, it in shapes.wrapped_by(value))
                if shape not in HOLDS_DATA or place.is_shared or self._is_past_the_limits(value):
                    continue
                name = f"{NEW}{next(self._numbers)}"
            elif (shape not in HOLDS_DATA and shape is not Shape.SEALED) or place.is_shared:
                waiting += self._through(name, value, shape, place, survey)
                continue
            elif self._is_past_the_limits(value):
                self.unwatched.append(self._name(name, value))
                continue
            is_own = (
                survey is None
                or type(value) in (Namespace, Structure)
                or place.in_config
                or survey.is_own(value)
            )
            doubt = None if is_own and not (is_new and place.in_config) else survey
            added.append(node := self._add(name, value, shape, place, is_new=is_new, doubt=doubt))
            waiting += self._inside(node)
        return added

    def _through(
        self, name: str, value: Any, shape: Shape, place: Place, survey: Survey | None
    ) -> Iterator[tuple[str, Any, Place]]:
        """Name an object that is not watched itself, so that data can refer to it, and go on."""
        if is_member(value):
            if isinstance(value, Agent) and self._boundary.is_own_member(value):
                yield from self._roots_of(name, value, survey)
                return
        elif type(value) in (tuple, frozenset):
            yield from ((name + step, it, place) for step, it in shapes.wrapped_by(value))
            return
        name = self._name(name, value)
        if shape is Shape.WRAPPER:
            yield from ((name + step, it, place) for step, it in shapes.wrapped_by(value))
        elif type(value) is types.CellType:
            yield from ((name, it, place) for _, it in shapes.fields_of(value))
        if isinstance(value, DecoratedFunctionTool):
            yield f"{name}.tool", vars(value), place  # Its spec can be edited or replaced.
        yield from _config_of(name, value)
        yield from self._script_globals(value)

    def _inside(self, node: Watched) -> Iterator[tuple[str, Any, Place]]:
        name, place = node.name, node.place
        yield from _config_of(name, node.value)
        if node.shape is Shape.SEQUENCE:
            if not SCALARS.issuperset(map(type, node.seen)):
                yield from ((f"{name}[{n}]", it, place) for n, it in enumerate(node.seen))
        elif node.shape is not Shape.SEALED and not SCALARS.issuperset(map(type, node.seen)):
            for number, (key, item) in enumerate(pairs(node.seen)):
                if type(key) not in SCALARS:
                    yield f"{name}{{{number}}}", key, place
                if type(item) not in SCALARS and not (place.in_config and may_be_credential(key)):
                    yield name + step_to(node, key, number), item, place
        if (extra := shapes.extra_attributes(node.value, node.shape)) is not None:
            yield f"{name}.__dict__", extra, place
        if self._script is not None:
            yield from self._script_globals(type(node.value))

    def _script_globals(self, value: Any) -> Iterator[tuple[str, Any, Place]]:
        """The script's globals that a function names, or the methods of one of its classes."""
        script = self._script
        if script is None:
            return
        if isinstance(value, type) and value.__module__ == "__main__":
            for base in value.__mro__:
                for name, it in vars(base).items() if base.__module__ == "__main__" else ():
                    yield f"{base.__name__}.{name}", getattr(it, "__func__", it), Place()
        elif type(value) is types.FunctionType and value.__globals__ is script:
            names = {name for code in codes_in(value.__code__) for name in code.co_names}
            for name in sorted(names - self._script_names):
                if not name.startswith("__"):
                    self._script_names.add(name)
                    yield f"__main__.{name}", script.get(name), Place()

    def _is_past_the_limits(self, value: Any) -> bool:
        size = len(value) if type(value) in (list, dict, set, deque) else 0
        return len(self.nodes) >= MAX_OBJECTS or self._items + size > MAX_ITEMS

    def _add(
        self, name: str, value: Any, shape: Shape, place: Place, *, is_new: bool, doubt: Any
    ) -> Watched:
        seen = OwnList(shapes.read(value, shape))
        node = Watched(
            value, self._name(name, value), shape, place, None if is_new else seen, seen, doubt
        )
        self.nodes[id(value)] = node
        self._items += len(seen)
        self._made = None
        return node

    def _name(self, name: str, value: Any) -> str:
        # A tool and its function, or a closure's variable and its value, are reached by one way.
        while name in self.by_name:
            name += "'"
        self.names[id(value)], self.by_name[name] = name, value
        return name

    def arguments(self) -> set[str]:
        """The texts that the agents' models have given to tools. The history has those already."""
        agents = [it for it in self.members.values() if isinstance(it, Agent)]
        blocks = [it for agent in agents for said in agent.messages for it in blocks_of(said)]
        parts = [it["toolUse"].get("input") for it in blocks if "toolUse" in it]
        seen = set[int]()
        for part in parts:
            if type(part) in (dict, list) and id(part) not in seen:
                seen.add(id(part))
                parts += part.values() if type(part) is dict else part
        return {it for it in parts if type(it) is str}

    def _said(self) -> set[int]:
        """The `id` of each part of the agents' latest messages."""
        agents = [it for it in self.members.values() if isinstance(it, Agent)]
        parts = [message for agent in agents for message in agent.messages[-4:]]
        said: set[int] = set()
        for part in parts:
            if type(part) in (dict, list) and id(part) not in said:
                said.add(id(part))
                parts += gc.get_referents(part)
        return said


@holders.by_class
def _is_a_model(kind: type) -> bool:
    return issubclass(kind, Model)


@holders.by_class
def _is_a_watched_model(kind: type) -> bool:
    """A `ScriptedModel` only keeps what it was asked, for a test to look at."""
    is_a_model = issubclass(kind, Model) and shapes.is_plain(kind)
    return is_a_model and not any(map(shapes.is_machinery, kind.__mro__))


def _config_of(name: str, value: Any) -> Iterator[tuple[str, Any, Place]]:
    if issubclass(type(value), Model) and (config := keep_config_apart(value)):
        yield name, config, Place(in_config=True, in_a_model=True)


def _own_template(member: Any) -> list[int]:
    """The `id` of the template of an agent that the run built, and that of the agent's part in it.

    They refer to the agent's hooks, which would look shared if those references were not counted.
    """
    template = vars(member).get(TEMPLATE)
    return [id(template), id(part)] if template and (part := template.part_of(member)) else []


def pairs(contents: list[Any]) -> Iterator[tuple[Any, Any]]:
    return zip(contents[::2], contents[1::2], strict=True)


def difference(before: list[Any], after: list[Any]) -> list[tuple[Any, Any]]:
    """The keys that have gone, each with a marker, and then those that have another value."""
    old, new = dict(pairs(before)), dict(pairs(after))
    changed = [(k, it) for k, it in new.items() if not shapes.is_same(old.get(k, _GONE), it)]
    return [*((key, _GONE) for key in old if key not in new), *changed]


def is_gone(value: Any) -> bool:
    return value is _GONE


def step_to(node: Watched, key: Any, number: int = 0) -> str:
    """What a name gains from a node to the value under `key`."""
    if node.shape is Shape.FIELDS:
        return f".{key}" if key else ""
    if isinstance(key, type | enum.Enum):
        return f"[{key.__name__ if isinstance(key, type) else key.name}]"
    return f"[{key!r}]" if type(key) in SCALARS else f"[#{number}]"


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def _batches(nodes: Iterable[Watched]) -> list[_Batch]:
    every = list(nodes)
    return [_Batch(every[start : start + _BATCH]) for start in range(0, len(every), _BATCH)]
