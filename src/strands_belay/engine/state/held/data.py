"""Keeps one record in step with the data that some agents hold, and restores the data from it."""

import functools
import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from strands import Agent
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph

from strands_belay.app.spec import ProgramSpec
from strands_belay.contract.journal.entries import Edit, NotRestored
from strands_belay.contract.wire import Json, is_same
from strands_belay.engine.attempt.attempt import Attempt, logger
from strands_belay.engine.state.forwarding import current_copies
from strands_belay.engine.state.held import shapes
from strands_belay.engine.state.held.forms import Forms
from strands_belay.engine.state.held.heap import OwnDict, OwnList
from strands_belay.engine.state.held.ownership import Boundary
from strands_belay.engine.state.held.program_code import ProgramCode
from strands_belay.engine.state.held.record import (
    LOST,
    OVERLAP,
    PREFIX,
    STAMP,
    Reader,
    Writer,
    label_of,
    reorder,
)
from strands_belay.engine.state.held.shapes import Namespace, Shape, Structure
from strands_belay.engine.state.held.watch import (
    Watched,
    Watcher,
    difference,
    is_gone,
    pairs,
    step_to,
)
from strands_belay.engine.state.held.withheld import Withheld

_HELD = "_belay_held"
_EVERYTHING = "(all held data)"


class Holdings:
    """What the `HeldData` of one attempt have in common."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.invocation_state: Json = {}
        self.is_script = isinstance(attempt.spec, ProgramSpec) and attempt.spec.prints
        self.boundary = Boundary(attempt.spec.factory, _is_the_runs_own)
        self.watchers: list[Watcher] = []
        self._laid = OwnDict()
        """By an object's `id` and a key: the stamp of the record that last set it, and itself."""
        self.beside_the_program: list[HeldData] = []
        """Those of the calls that the program's other threads or tasks can run beside."""
        self.calls_at_work = 0
        self.program = ProgramCode(self._look_if_calls_are_at_work, self._oldest_sample)
        self._counting = threading.RLock()

    def count_calls_at_work(self, more: int) -> None:
        """What has changed so far is noted first, whenever that decides whose a change is."""
        with self._counting:
            if not (self.calls_at_work and self.calls_at_work + more):
                self._look_at(list(self.beside_the_program))
            self.calls_at_work += more

    @property
    def has_calls_on_other_threads(self) -> bool:
        """Such a call's code can run at the same moment as a task of this thread."""
        with self.attempt.lock:
            calls = list(self.attempt.calls)
        # The program itself is the one call with no parent.
        has_threads = any(it.parent and it.has_threads for it in calls)
        here = threading.get_ident()
        return has_threads or any(it.thread != here for it in list(self.beside_the_program))

    def _look_if_calls_are_at_work(self) -> None:
        with self._counting:
            if self.calls_at_work:
                self._look_at([it for it in self.beside_the_program if it.is_open_to_the_program])

    def _look_at(self, some: list["HeldData"]) -> None:
        if any(it.is_open_to_the_program for it in some):
            self.program.sample()
        for held in some:
            held.look()

    def _oldest_sample(self) -> int:
        every = [it.sample for it in list(self.beside_the_program) if it.is_open_to_the_program]
        return min(every, default=self.program.samples)

    @functools.cached_property
    def stamps(self) -> Iterator[int]:
        """Calls that overlap may hold one object. A stamp shows whose record of it is later."""
        records = list(self.attempt.state.checkpoint.agents.values())
        return itertools.count(1 + max((it.values.get(STAMP, 0) for it in records), default=0))

    def is_outdated(self, stamp: int, value: Any, key: Any) -> bool:
        value = value.namespace if type(value) is Namespace else value
        place = (id(value), repr(key))
        if self._laid.get(place, [0])[0] > stamp:
            return True
        self._laid[place] = OwnList([stamp, value])
        return False


def _is_the_runs_own(value: Any) -> bool:
    copies = current_copies.get()
    return copies is not None and id(value) in copies.built


class HeldData:
    """The data of a factory's agents, of one call of a program, or of one module-level helper."""

    def __init__(
        self,
        holdings: Holdings,
        source: str,
        members: dict[str, Any],
        roots: dict[str, Any] | None = None,
        *,
        is_the_factorys: bool = False,
        beside: "HeldData | None" = None,
    ) -> None:
        """What `members` hold now, and `roots`, is what every attempt is taken to start from.

        What `beside` watches is left to it.
        """
        self.source = source
        self.set_ups = 0
        """How often a value has been set that only this attempt has, such as a connection."""
        self._holdings, self._is_the_factorys = holdings, is_the_factorys
        self._lock = threading.RLock()
        self._withheld = Withheld()
        self._withheld.note(holdings.invocation_state)
        script = vars(sys.modules["__main__"]) if holdings.is_script else None
        self._watcher = watcher = Watcher(holdings.boundary, script, holdings.watchers)
        watcher.is_withheld = self._withheld.has
        self._forms = Forms(watcher, self._withheld)
        self._writer = Writer(watcher, self._forms, counts_kept_items=not is_the_factorys)
        self._values: Json | None = {}
        """What is to be recorded. None if it must be worked out again."""
        self._recorded: dict[str, tuple[Any, Any]] = {}
        """By key: a value of `_values`, and the journal's, once they have been found equal."""
        self._reader: Reader | None = None
        self._dropped: list[str] = []
        """The labels of what the record lacks, until that is reported or set up again."""
        self._is_closed = False
        self._paused: set[int | None] = set()
        self.thread = threading.get_ident()
        self.is_open_to_the_program = False
        """Code that runs beside its call can lead to some of the data."""
        self.sample = 0
        """The number of the latest sample of the program's threads, as of the last look."""
        taken = OwnList(it.value for it in list(beside._watcher.nodes.values())) if beside else ()
        with self._never_failing():
            watcher.start(members, roots or {}, taken)
            self._values = None
        holdings.watchers.append(watcher)
        self._registries = [
            vars(it.hooks) for it in self.members.values() if isinstance(it, Agent | Graph | Swarm)
        ]
        for registry in self._registries:
            registry[_HELD] = [*registry.get(_HELD, ()), self]

    @property
    def members(self) -> dict[str, Any]:
        """By name, with the agents that the run built and that a tool or a hook holds."""
        return self._watcher.members

    def added_tools(self, agent: Any) -> dict[str, Any]:
        """Whatever is put in this dict is recorded, and `restore` puts it back."""
        return self._watcher.added_tools.get(id(agent), {})

    def as_built(self, agent: Any, name: str) -> Any:
        """What an attribute held before any change, or None if the agent is not watched."""
        view = self._watcher.views.get(id(agent))
        node = self._watcher.nodes.get(id(view))
        return dict(pairs(node.built or list[Any]())).get(name) if node else None

    def watches(self, value: Any) -> bool:
        return id(value) in self._watcher.nodes

    def is_withheld(self, value: Any) -> bool:
        return self._forms.is_given(value)

    def is_of_a_script(self, module: str) -> bool:
        return self._holdings.is_script and module == "__main__"

    def restore(self) -> None:
        values = self._in_the_journal()
        with self._lock, self._never_failing():
            self._dropped = list(values.get(LOST, ()))
            self._reader = Reader(self._watcher, self._forms, values)
            self._lay_over()

    def take_over(self, values: Json, changed: list[str]) -> None:
        """For a replay: make the objects under the keys `changed` as another record has them."""
        with self._lock, self._never_failing():
            Reader(self._watcher, self._forms, values).lay_over_again(changed)
            self._look()

    def withhold(self, invocation_state: Json) -> None:
        """Nothing in it is to be recorded."""
        with self._lock, self._never_failing():
            self._withheld.note(invocation_state)

    def look(self) -> None:
        """Take note of what has changed, so that `set_ups` is up to date.

        A recorded value that refers to `invocation_state` is restored now, if that has its part.
        """
        with self._lock, self._never_failing():
            self._look()
            self._lay_over()

    def changes(self) -> list[Edit]:
        """How the record differs from the data. The caller must add that to the journal."""
        with self._lock:
            if self._is_closed:
                return []
            self.look()
            with self._never_failing():
                if self._values is None:
                    self._values = self._writer.values()
            self.report_dropped()
            values, recorded = self._values, self._in_the_journal()
            if values is None:
                values = recorded | {LOST: [_EVERYTHING]}
            put = {key: it for key, it in values.items() if not self._has(key, it, recorded)}
            drop = [key for key in recorded if key not in values and key != STAMP]
            for key in drop:
                self._recorded.pop(key, None)
            if not (put or drop):
                return []
            if not self._is_the_factorys:
                put[STAMP] = next(self._holdings.stamps)
        return [Edit(source=self.source, put=put, drop=drop)]

    def report_dropped(self, *more: str) -> None:
        """Name in the run's result what a move has dropped, and no hook has set up again."""
        names = [*self._not_restored(), *more]
        self._dropped, self._reader = [], None
        if names:
            self._holdings.attempt.journal.add(NotRestored(names=list(dict.fromkeys(names))))

    def undo(self, member: Any = None) -> None:
        """Take back the changes since the last look, apart from what only this attempt can have.

        With `member`, take back only those under its own attributes.
        """
        with self._lock, self._never_failing():
            dropped = set(self._not_restored())
            for node, before in self._look():
                if node.shape is not Shape.SEALED and (
                    member is None or node.place.member == id(member)
                ):
                    self._undo(node, before, dropped)
            self.look()

    def run_beside_the_program(self) -> None:
        """The program's own code can change this call's data meanwhile. See `overlap.py`."""
        holdings = self._holdings
        holdings.program.follow()
        if is_open := self._watcher.is_open_to_other_code():
            holdings.program.sample()
        self.is_open_to_the_program, self.sample = is_open, holdings.program.samples
        holdings.beside_the_program.append(self)

    @contextmanager
    def naming_repeated_changes(self) -> Iterator[None]:
        """Name the places that change inside, if the restored record has changed them already."""
        with self._lock:
            self.look()
            changed = self._writer.overlap.changed_by_calls(self._watcher)
            before = [(node, node.seen) for node in changed]
        yield
        with self._lock:
            self.look()
            overlap = self._writer.overlap
            names = [label_of(it.name) for it, old in before if overlap.repeats_a_call(it, old)]
        if names:
            self._holdings.attempt.journal.add(NotRestored(names=names))

    @property
    def lacks_the_programs_changes(self) -> bool:
        return OVERLAP in self._in_the_journal()

    def pause(self, member: Any) -> None:
        """Record no change under a member's attributes, because its code would run again."""
        self._paused.add(id(member))

    def unpause(self, member: Any) -> None:
        self._paused.discard(id(member))

    def close(self) -> None:
        """Let go of the objects now. Until the cycle collector ran, they would look shared."""
        self.report_dropped()
        if self in self._holdings.beside_the_program:
            self._holdings.beside_the_program.remove(self)
        with self._lock:
            self._is_closed = True
            self._watcher.clear()
            self._holdings.watchers.remove(self._watcher)
            for registry in self._registries:
                registry[_HELD] = [it for it in registry[_HELD] if it is not self]

    def _undo(self, node: Watched, before: list[Any], dropped: set[str]) -> None:
        label = label_of(node.name)
        if node.shape is Shape.SEQUENCE:
            added = _added(node, before)
            if label not in dropped and not any(self._is_live(it) for _, it in added):
                shapes.replace_items(node.value, before)
            return
        old = dict(pairs(before))
        for key, value in difference(before, node.seen):
            was_dropped = label + step_to(node, key) in dropped
            if was_dropped or (not is_gone(value) and self._is_live(value)):
                continue
            if key in old:
                shapes.put(node.value, node.shape, key, old[key])
            else:
                shapes.remove(node.value, node.shape, key)
        if node.shape is Shape.MAPPING and not shapes.are_same(node.seen[::2], before[::2]):
            reorder(node, list(dict.fromkeys([*old, *node.seen[::2]])))

    def _not_restored(self) -> list[str]:
        return [
            *self._dropped,
            *(it.label for it in (self._reader.pending if self._reader else ())),
        ]

    def _is_live(self, value: Any) -> bool:
        return self._writer.needs_this_attempt(value)[0]

    def _look(self, *, was_restored: bool = False) -> list[tuple[Watched, list[Any]]]:
        """The run's own objects that have changed since the last look, with what they held."""
        watcher = self._watcher
        since, self.sample = self.sample, self._holdings.program.samples
        changed = [it for it in watcher.changed() if it.place.member not in self._paused]
        if not changed:
            return []
        self._values = None
        before: list[tuple[Watched, list[Any]]] = [
            (node, node.seen) for node in watcher.own(changed)
        ]
        changed = [node for node, _ in before]
        new = watcher.take(changed)
        if self in self._holdings.beside_the_program:
            self._note_whose(before, None if was_restored else since)
        self._writer.update([*changed, *new])
        for node, contents in before:
            if type(node.value) is Structure:
                self.set_ups += 1
                self._note_set_again(label_of(node.name))
            for label, value in _added(node, contents):
                self.set_ups += any(self._writer.needs_this_attempt(value))
                self._note_set_again(label)
        return before

    def _note_whose(self, before: list[tuple[Watched, list[Any]]], since: int | None) -> None:
        """`since` is the number of a sample from before these changes, or None for a restore's."""
        holdings, nodes = self._holdings, [node for node, _ in before]
        program, by_the_program = holdings.program, not holdings.calls_at_work
        unsure = set[Watched]()
        if since is not None and self.is_open_to_the_program and not by_the_program:
            program.sample()
            unsure = program.open_to_threads(nodes, since=since, is_script=holdings.is_script)
            in_a_step = program.threads_in_a_step()
            by_the_program = threading.get_ident() in in_a_step
            if len(in_a_step) > by_the_program or (
                in_a_step and holdings.has_calls_on_other_threads
            ):
                unsure, by_the_program = set(nodes), False
        others = [it._watcher for it in holdings.beside_the_program if it is not self]
        for node, contents in before:
            self._writer.overlap.note(
                node,
                contents,
                by_the_program=by_the_program and not node.place.in_a_model,
                is_sure=node not in unsure or node.place.in_a_model,
                is_alone=not any(id(node.value) in it.nodes for it in others),
            )

    def _note_set_again(self, label: str) -> None:
        if label in self._dropped:
            self._dropped.remove(label)
        if reader := self._reader:
            reader.pending = [it for it in reader.pending if it.label != label]

    def _lay_over(self) -> None:
        if not (reader := self._reader) or not reader.pending:
            return
        stamp = self._in_the_journal().get(STAMP, 0)
        is_outdated = functools.partial(self._holdings.is_outdated, stamp)
        self._writer.update(reader.lay_over(is_outdated))
        dropped, pending = list(self._dropped), reader.pending
        self._look(was_restored=True)
        self._dropped, reader.pending = dropped, pending

    def _has(self, key: str, value: Any, recorded: Json) -> bool:
        known = self._recorded.get(key)
        if known and known[0] is value and known[1] is recorded.get(key):
            return True
        if key in recorded and is_same(value, recorded[key]):
            self._recorded[key] = (value, recorded[key])
            return True
        return False

    def _in_the_journal(self) -> Json:
        return held_values(self._holdings.attempt, self.source)

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        """The app's `__hash__` or `__eq__` may raise, and a thread may resize a dict in use."""
        try:
            yield
        except Exception:
            logger.warning("Some held data could not be read or restored.", exc_info=True)
            if _EVERYTHING not in self._watcher.unwatched:
                self._watcher.unwatched.insert(0, _EVERYTHING)
            self._values = None


def held_by(registry: Any) -> HeldData | None:
    """The data of the agent, graph or swarm that has this registry of hooks."""
    every: list[HeldData] = vars(registry).get(_HELD, [])
    return every[-1] if every else None


def held_values(attempt: Attempt, source: str) -> Json:
    record = attempt.state.checkpoint.record_of(source)
    return {key: it for key, it in list(record.values.items()) if key.startswith(PREFIX)}


def _added(node: Watched, before: list[Any]) -> list[tuple[str, Any]]:
    """The values that a node has gained, each with the label of its place."""
    label = label_of(node.name)
    if node.shape is Shape.SEALED:
        return []
    if node.shape is Shape.SEQUENCE:
        old = set(map(id, before))
        return [(label, it) for it in node.seen if id(it) not in old]
    changed = difference(before, node.seen)
    return [(label + step_to(node, key), it) for key, it in changed if not is_gone(it)]
