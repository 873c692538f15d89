"""Turns the changes in watched objects into a record's values, and lays such values over objects.

Each changed or new object has a *body*: a head, and then items. A body is stored in pages, under
`held.<page>.<name>`, so that a list that grows costs only its last page on each step.

| Object                       | Head                           | Items                          |
|------------------------------|--------------------------------|--------------------------------|
| A list from the start        | `keep`: how much of it stays   | what follows that              |
| Any other from the start     | `order` of its keys, if needed | `[key, value]`, or `[key]` if  |
|                              |                                | the key is gone                |
| One that the run has made    | `new`: its class               | its items, or `[key, value]`   |

A key of an object from the start, with all that the run has made under it, is recorded whole or
not at all. What is not is named under `held.lost`.
"""

import functools
import re
import time
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from strands_belay.contract.journal.values import HELD
from strands_belay.contract.sizes import KIB, MIB
from strands_belay.contract.wire import Json
from strands_belay.engine.internals import holders
from strands_belay.engine.state.credentials import is_credential, may_be_credential
from strands_belay.engine.state.held import shapes
from strands_belay.engine.state.held.forms import Cost, Forms, made_in
from strands_belay.engine.state.held.overlap import WHOLE, Overlap
from strands_belay.engine.state.held.shapes import Shape
from strands_belay.engine.state.held.watch import (
    NEW,
    Watched,
    Watcher,
    difference,
    is_gone,
    pairs,
    step_to,
)
from strands_belay.engine.state.typed_values import UnstorableError

PREFIX = f"{HELD}."
LOST = f"{PREFIX}lost"
STAMP = f"{PREFIX}at"
OVERLAP = f"{PREFIX}overlap"
"""The program changed some of the data meanwhile, and the record leaves that out."""
MAX_BYTES = 4 * MIB
"""The most that one record may hold of changed data."""
MAX_NAMES = 50
_PAGE_BYTES = KIB
_ALL = "all"
_MADE_BY_A_CALL = "(an object that a call made and its program changed)"


@dataclass(eq=False)
class StoredChange:
    """A part of a body that is recorded whole or not at all."""

    label: str
    items: list[Any] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    tally: Cost = field(default_factory=Cost)
    is_storable: bool = True


@dataclass(eq=False)
class Changes:
    head: Json
    changes: list[StoredChange]
    pages: tuple[list[StoredChange], Json] | None = None
    """The pages that were last made, with the changes that went into them."""


def label_of(name: str) -> str:
    """A name as people are shown it. It loses the marks that only keep names apart."""
    return re.sub(r"(?<![\[,])'+(?=[.\[{]|$)", "", name).replace("__main__.", "")[:200]


class Writer:
    def __init__(self, watcher: Watcher, forms: Forms, *, counts_kept_items: bool) -> None:
        """With `counts_kept_items`, a list's record says how many of its first items stay.

        Otherwise all that the factory put in it stay, however many that is after a deploy.
        """
        self._watcher, self._forms, self._counts_kept_items = watcher, forms, counts_kept_items
        self._bodies: dict[str, Changes] = {}
        self.overlap = Overlap()
        self._mixed: dict[str, None] = {}

    def update(self, nodes: Iterable[Watched]) -> None:
        self._forms.look_at_messages_again()
        for node in nodes:
            body = self._new_body(node) if node.built is None else self._changed_body(node)
            if self.overlap.may_be_wrong(node):
                self._mixed[_MADE_BY_A_CALL if node.built is None else label_of(node.name)] = None
            if body:
                self._bodies[node.name] = body
            else:
                self._bodies.pop(node.name, None)

    def values(self) -> Json:
        """All that is to be recorded. New objects that nothing holds any more are forgotten."""
        stored: Json = {}
        lost = [label_of(name) for name in self._watcher.unwatched[:MAX_NAMES]]
        lost += self._mixed
        included: dict[str, None] = {}
        reached: set[str] = set()
        room = MAX_BYTES
        for name, body in self._bodies.items():
            if name.startswith(NEW):
                continue
            kept = []
            for change in body.changes:
                made, size, is_storable = self._below(change, included)
                reached.update(made)
                if is_storable and size <= room:
                    kept.append(change)
                    room -= size
                    included |= made
                else:
                    lost.append(change.label)
            if kept:
                stored |= _pages(name, body, kept)
        for name in included:
            stored |= _pages(name, body := self._bodies[name], body.changes)
        unheld = [it for it in self._bodies if it.startswith(NEW) and it not in reached]
        for name in unheld:
            del self._bodies[name]
        by_name, nodes = self._watcher.by_name, self._watcher.nodes
        self._watcher.forget([nodes[id(by_name[name])] for name in unheld if name in by_name])
        if self.overlap.has_the_programs:
            stored[OVERLAP] = True
        return stored | ({LOST: lost[:MAX_NAMES]} if lost else {})

    def needs_this_attempt(self, value: Any) -> tuple[bool, bool]:
        """Whether a value is or holds something live, and whether it is from `invocation_state`."""
        change = self._change("", [value], self._forms.store)
        made, _, is_storable = self._below(change, {})
        changes = [change, *(it for name in made for it in self._changes_of(name))]
        return not is_storable, any(it.tally.is_given for it in changes)

    def _below(
        self, change: StoredChange, known: dict[str, None]
    ) -> tuple[dict[str, None], int, bool]:
        """The new objects that a change needs besides `known`, their size, and if all is stored."""
        made: dict[str, None] = {}
        size, is_storable, changes = 0, True, [change]
        for it in changes:
            size, is_storable = size + it.tally.size, is_storable and it.is_storable
            for name in it.tally.made:
                if name not in made and name not in known:
                    made[name] = None
                    changes += self._changes_of(name)
        return made, size, is_storable

    def _changes_of(self, name: str) -> list[StoredChange]:
        # An object that has proved to be shared has lost its name, and its body is not to be used.
        is_own = name in self._watcher.by_name and name in self._bodies
        return self._bodies[name].changes if is_own else [StoredChange(name, is_storable=False)]

    def _changed_body(self, node: Watched) -> Changes | None:
        built, seen, label = node.built or list[Any](), node.seen, label_of(node.name)
        if shapes.are_same(built, seen):
            return None
        is_the_programs = functools.partial(self.overlap.is_the_programs, node)
        if is_the_programs(WHOLE):
            return None
        if node.shape is Shape.SEALED:
            return Changes({}, [StoredChange(label, is_storable=False)])
        if node.shape is Shape.SEQUENCE:
            grew = shapes.are_same(built, seen[: len(built)])
            keep = len(built) if grew else 0
            head: Json = {"keep": _ALL if grew and not self._counts_kept_items else keep}
            items = [it for at, it in enumerate(seen[keep:], keep) if not is_the_programs(at)]
            if grew and not items:
                return None
            if len(items) < len(seen) - keep:
                head["keep"] = _ALL  # On a replay the program's items may come before the call.
            return Changes(head, [self._change(label, items, self._forms.store)])
        store = self._pair_storer(node)
        changed = [it for it in difference(built, seen) if not is_the_programs(it[0])]
        changes = [self._change(label + step_to(node, it[0]), [it], store) for it in changed]
        keys, head = seen[::2], {}
        now = dict.fromkeys(keys)
        expected = dict.fromkeys([*(it for it in built[::2] if it in now), *keys])
        if node.shape is Shape.MAPPING and list(expected) != keys:
            order = self._change(label, keys, self._forms.store)
            if order.is_storable and not order.tally.made:
                head["order"] = order.items
                changes.append(StoredChange(label, tally=order.tally))
        return Changes(head, changes) if changes else None

    def _new_body(self, node: Watched) -> Changes:
        value = node.value
        extra = shapes.extra_attributes(value, node.shape)
        head = self._change("", [type(value), shapes.argument_of(value), extra], self._forms.store)
        if node.shape is Shape.SEQUENCE:
            change = self._change(node.name, node.seen, self._forms.store)
        else:
            change = self._change(node.name, pairs(node.seen), self._pair_storer(node))
        described = list(head.items)
        while described and described[-1] is None:
            described.pop()
        head.items, head.sizes = [], []
        return Changes({} if type(value) is dict else {"new": described}, [head, change])

    def _pair_storer(self, node: Watched) -> Callable[[Any, Cost], Any]:
        store, times = self._forms.store, holders.monotonic_times(type(node.value))

        def store_pair(pair: tuple[Any, Any], tally: Cost) -> list[Any]:
            key, value = pair
            is_field = node.shape is Shape.FIELDS and type(key) is str
            stored_key = key if is_field else store(key, tally)
            tally.size += len(key) if is_field else 0
            if is_gone(value):
                return [stored_key]
            if self._is_a_credential(node, key, value):
                raise UnstorableError(value)
            if is_field and key in times:
                value = round(value - time.monotonic() + time.time(), 1)
            return [stored_key, store(value, tally)]

        return store_pair

    def _is_a_credential(self, node: Watched, key: Any, value: Any) -> bool:
        if node.place.in_config:
            return may_be_credential(key) and type(value) not in (bool, type(None))
        if type(value) not in (str, bytes) or not value or self._forms.is_given(value):
            return False
        # A closure's variable is a cell, which has its name from the function that holds it.
        is_a_cell = type(node.value) is types.CellType
        name = label_of(node.name).rpartition(".")[2] if is_a_cell else key
        if not (may_be_credential if node.place.in_a_model else is_credential)(name):
            return False
        return not self._forms.is_in_the_history(value)

    def _change(
        self, label: str, values: Iterable[Any], store: Callable[[Any, Cost], Any]
    ) -> StoredChange:
        change = StoredChange(label)
        for value in values:
            size = change.tally.size
            try:
                change.items.append(store(value, change.tally))
            except (UnstorableError, RecursionError):
                change.is_storable = False
            change.sizes.append(change.tally.size - size)
        return change


def _pages(name: str, body: Changes, changes: list[StoredChange]) -> Json:
    if body.pages is None or body.pages[0] != changes:
        pages: list[list[Any]] = [[body.head]]
        filled = 0
        for change in changes:
            for item, size in zip(change.items, change.sizes, strict=True):
                if filled and filled + size > _PAGE_BYTES:
                    pages.append([])
                    filled = 0
                pages[-1].append(item)
                filled += size
        body.pages = (changes, {f"{PREFIX}{n}.{name}": page for n, page in enumerate(pages)})
    return body.pages[1]


@dataclass(eq=False)
class Pending:
    """A recorded change to an object from the start, which has not been laid over it yet."""

    name: str
    head: Json
    items: list[Any]
    """One key's item, all the items of a list, or none if it is the order of the keys."""
    step: str = ""
    """What the object's name gains for that key."""

    @property
    def label(self) -> str:
        return label_of(self.name) + self.step


class Reader:
    def __init__(self, watcher: Watcher, forms: Forms, values: Json) -> None:
        self._watcher, self._forms = watcher, forms
        self._made: dict[str, Any] = {}
        self._bodies: dict[str, list[Any]] = {}
        pages = [key.split(".", 2) for key in values if key not in (LOST, STAMP, OVERLAP)]
        for _, number, name in sorted(pages, key=lambda it: int(it[1])):
            self._bodies.setdefault(name, []).extend(values[f"{PREFIX}{number}.{name}"])
        watcher.skip_numbers(self._bodies)
        self.pending = list(self._changes())

    def _changes(self) -> Iterator[Pending]:
        for name, (head, *items) in self._bodies.items():
            if "keep" in head:
                yield Pending(name, head, items)
            elif not name.startswith(NEW):
                node = self._watcher.nodes.get(id(self._watcher.by_name.get(name)))
                for item in items:
                    yield Pending(name, {}, [item], step_to(node, item[0]) if node else "")
                if "order" in head:
                    yield Pending(name, head, [])

    def lay_over(self, is_outdated: Callable[[Any, Any], bool]) -> list[Watched]:
        """Make each pending change that can be made, and return the nodes of the new objects.

        `is_outdated` is given an object and a stored key, and says whether to pass that over.
        """
        watcher, new = self._watcher, list[Watched]()
        targets = {id(watcher.by_name.get(it.name)) for it in self.pending}
        watcher.own([watcher.nodes[key] for key in targets if key in watcher.nodes])
        for change in (pending := self.pending)[:]:
            if node := watcher.nodes.get(id(watcher.by_name.get(change.name))):
                key = change.items[0][0] if change.items and "keep" not in change.head else None
                try:
                    if not is_outdated(node.value, key):
                        new += self._apply(node, change)
                except Exception:
                    # A deploy can change any class or shape. The change then stays pending.
                    continue
                pending.remove(change)
        return new

    def lay_over_again(self, keys: list[str]) -> None:
        """Make the changes that need any of those pages, on objects that are already in use."""
        watcher, names = self._watcher, {key.split(".", 2)[-1] for key in keys}
        for change in self.pending:
            needed = [change.name, *made_in(change.items)]
            for name in needed:
                if name.startswith(NEW):
                    needed += [it for it in made_in(self._bodies[name]) if it not in needed]
            node = watcher.nodes.get(id(watcher.by_name.get(change.name)))
            if node and names.intersection(needed) and watcher.own([node]):
                if change.head.get("keep") == _ALL:
                    change.head = {"keep": len(node.built or ())}
                with suppress(Exception):  # The code under replay can have other classes.
                    self._apply(node, change, adopts=False)

    def _apply(self, node: Watched, change: Pending, *, adopts: bool = True) -> list[Watched]:
        if ("keep" in change.head) != (node.shape is Shape.SEQUENCE):
            raise TypeError(node.name)
        made = self._make(change.items)
        every = {**self._made, **made} if made else self._made
        if "keep" in change.head:
            keep, items = change.head["keep"], [self._forms.load(it, every) for it in change.items]
            now = shapes.read(node.value, node.shape)
            shapes.replace_items(node.value, [*(now if keep == _ALL else now[:keep]), *items])
        elif "order" in change.head:
            reorder(node, [self._forms.load(it, every) for it in change.head["order"]])
        else:
            self._put(node.value, node.shape, change.items, every)
        self._made |= made
        return [self._watcher.adopt(name, it, node.place) for name, it in made.items() if adopts]

    def _make(self, forms: list[Any]) -> dict[str, Any]:
        """Build the objects that `forms` need. All exist before any is filled, for cycles."""
        made: dict[str, Any] = {}
        for name in (names := list(made_in(forms))):
            if name not in made and name not in self._made:
                head = self._bodies[name][0].get("new")
                described = [self._forms.load(it) for it in head[:2]] if head else [dict]
                made[name] = shapes.empty(*described)
                names += made_in(self._bodies[name])
        every = {**self._made, **made} if made else self._made
        # An object's hash may depend on its fields, so sets and dicts are filled last.
        for name in sorted(made, key=lambda it: shapes.shape_of(made[it]) is not Shape.FIELDS):
            value, (head, *items) = made[name], self._bodies[name]
            if (shape := shapes.shape_of(value)) is Shape.SEQUENCE:
                shapes.replace_items(value, [self._forms.load(it, every) for it in items])
            elif shape in shapes.HOLDS_DATA:
                self._put(value, shape, items, every)
            else:
                raise TypeError(name)
            if len(head.get("new", ())) == 3:
                object.__setattr__(value, "__dict__", self._forms.load(head["new"][2], every))
        return made

    def _put(self, value: Any, shape: Shape, items: list[Any], made: dict[str, Any]) -> None:
        times = holders.monotonic_times(type(value))
        for item in items:
            key, *rest = (self._forms.load(it, made) for it in item)
            if not rest:
                shapes.remove(value, shape, key)
            elif shape is Shape.FIELDS and key in times:
                shapes.put(value, shape, key, rest[0] - time.time() + time.monotonic())
            else:
                shapes.put(value, shape, key, rest[0])


def reorder(node: Watched, keys: list[Any]) -> None:
    now = dict(pairs(shapes.read(node.value, node.shape)))
    for key in keys:
        if key in now:
            shapes.remove(node.value, node.shape, key)
            shapes.put(node.value, node.shape, key, now[key])
