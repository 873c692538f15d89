"""Records the agents that outlive a run, such as a module-level helper that a tool calls.

Each attempt has a new copy of such an agent. So that a move changes nothing, what the run did to
the last copy is recorded with each tool result, and given to the next.
"""

import itertools
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

from strands import Agent

from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.journal.state import ROOT
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.internals import session_internals
from strands_belay.engine.state.call_records import CallRecords
from strands_belay.engine.state.held.data import HeldData, Holdings
from strands_belay.engine.state.held.models import keep_config_apart
from strands_belay.engine.state.held.ownership import is_member, nearby, surroundings
from strands_belay.engine.state.hook_log import PROCESS
from strands_belay.engine.state.snapshots import SnapshotTracker

_NAME = "_belay_name"
_EACH_TIME = "each time"


class SharedAgents:
    def __init__(self, attempt: Attempt, trackers: dict[str, SnapshotTracker]) -> None:
        """`trackers` are those of the run, whose sizes count towards its limit."""
        self._attempt, self._trackers = attempt, trackers
        self._sources: dict[int, str] = {}
        """By the `id` of the copy."""
        self._held: dict[int, CallRecords] = {}
        self._holdings = Holdings(attempt)
        self._data: dict[int, HeldData] = {}
        """By the `id` of the agent."""
        self._of_the_tree: HeldData | None = None

    @property
    def are_in_use(self) -> bool:
        return bool(self._sources)

    def withhold(self, invocation_state: Json | None) -> None:
        """No held data is to record what is in the run's `invocation_state`."""
        self._holdings.invocation_state = invocation_state or {}

    @contextmanager
    def watching(
        self,
        source: str,
        members: dict[str, Any] | None = None,
        arguments: dict[str, Any] | None = None,
        *,
        beside_the_program: bool = False,
    ) -> Iterator[HeldData]:
        """The data that `members` hold, and `arguments`, for the length of one call."""
        with self._holdings.program.in_a_call(), self._counting(1):
            held = HeldData(self._holdings, source, members or {}, arguments)
            if beside_the_program:
                held.run_beside_the_program()
            with closing(held):
                yield held

    def waiting(self) -> AbstractContextManager[None]:
        """Inside, a call that is being watched runs none of the app's code."""
        return self._counting(-1)

    @contextmanager
    def _counting(self, calls: int) -> Iterator[None]:
        self._holdings.count_calls_at_work(calls)
        try:
            yield
        finally:
            self._holdings.count_calls_at_work(-calls)

    def watch_tree(self, members: dict[str, Any]) -> HeldData:
        """Restore the data that the factory's agents hold, and record it from now on."""
        held = self._of_the_tree = HeldData(self._holdings, ROOT, members, is_the_factorys=True)
        held.restore()
        for name, agent in list(held.members.items()):
            if name not in members and not session_internals.manager_of(agent):
                # The factory built this one for a tool or a hook to call.
                self._track(agent, f"/{name.replace('/', '%2F')}", None, held)
        return held

    def on_copy(self, original: Any, copy: Any) -> None:
        if not isinstance(copy, Agent):
            return
        keep_config_apart(copy.model)
        if not session_internals.manager_of(copy):
            name = source = self._source_of(original, copy)
            while source in self._trackers:
                source = f"{name}#{len(self._sources)}"
            self.track(copy, source)

    def on_first_use(self, agent: Agent, modules: Iterable[str]) -> None:
        """The run built `agent`, with code of `modules`. If the app keeps it, it is a helper too.

        Later runs get a copy of it, which must have what this run does with it.
        """
        if self._holdings.is_script or id(agent) in self._sources:
            return
        globals = [list(getattr(sys.modules.get(it), "__dict__", {}).values()) for it in modules]
        starts = [*surroundings(self._attempt.spec.factory), *itertools.chain(*globals)]
        if session_internals.manager_of(agent) or id(agent) not in nearby(starts, is_member):
            return
        if (source := self._source_of(agent, agent)) in self._trackers:
            return
        # A process that builds it for a second time shows that the app wants a new one each time.
        built_by = Values.of(self._attempt.state.checkpoint, source).built_by
        is_kept = built_by not in (PROCESS, _EACH_TIME)
        if built_by != _EACH_TIME:
            mark = {Values.built_by.name: PROCESS if is_kept else _EACH_TIME}
            self._attempt.journal.add(Edit(source=source, put=mark))
        if is_kept:
            self.track(agent, source)

    def track(self, agent: Agent, source: str, base: list[Any] | None = None) -> bool:
        """Restore the agent from `source`, and record it there. False if it is recorded already."""
        if id(agent) in self._sources:
            return False
        held = HeldData(self._holdings, source, {"": agent}, beside=self._of_the_tree)
        held.restore()
        self._data[id(agent)] = held
        self._track(agent, source, base, held)
        return True

    def _track(self, agent: Agent, source: str, base: list[Any] | None, held: HeldData) -> None:
        self._trackers[source] = SnapshotTracker(agent, source, self._attempt, base, held=held)
        self._trackers[source].restore()
        self._sources[id(agent)] = source

    def leave_out(self, members: Iterable[Any]) -> None:
        """These are recorded as members of the run's tree."""
        for member in members:
            self._trackers.pop(self._sources.pop(id(member), "/"), None)
            if held := self._data.pop(id(member), None):
                held.close()

    def _source_of(self, original: Agent, copy: Agent) -> str:
        """If a deploy has changed what the agent is, its variable still leads to its record."""
        name, is_the_only_one = _name_of(original, copy)
        source, records = f"/{name}", list(self._attempt.state.checkpoint.agents)
        if source in records or not is_the_only_one:
            return source
        variable = source.partition(".")[0]
        earlier = [it for it in records if re.fullmatch(rf"{variable}\.[0-9a-f]{{1,8}}", it)]
        return earlier[0] if len(earlier) == 1 else source

    def hold(self, members: Iterable[Any], calls: CallRecords) -> None:
        """A replay of `calls` starts from these agents as they were, so record no change yet."""
        for member in members:
            if id(member) in self._sources:
                self._held.setdefault(id(member), calls)

    def release(self, calls: CallRecords) -> None:
        self._held = {id: holder for id, holder in self._held.items() if holder is not calls}

    def changes(self, *, at_the_end: bool = False) -> list[Edit]:
        """The caller must add them to the journal. It runs the app's code, so hold no lock."""
        trackers = [
            self._trackers[source]
            for id, source in list(self._sources.items())
            if at_the_end or id not in self._held
        ]
        return [edit for it in trackers if not it.agent.is_invoking for edit in it.changes({})]


def _name_of(original: Agent, copy: Agent) -> tuple[str, bool]:
    """A name that is the same in every process, from its variable's and from what it is.

    With it comes whether it has a variable, and no other agent has one of that name.
    """
    fields = object.__getattribute__(original, "__dict__")
    if _NAME not in fields:
        agents = [
            (name, value)
            for module in list(sys.modules.values())
            for name, value in list(getattr(module, "__dict__", {}).items())
            if issubclass(type(value), Agent)
        ]
        variable = min((name for name, it in agents if it is original), default="")
        is_the_only_one = {id(it) for name, it in agents if name == variable} == {id(original)}
        what = repr([copy.name, copy.agent_id, copy.system_prompt, sorted(copy.tool_names)])
        name = f"{variable}.{zlib.crc32(what.encode(errors='replace')):x}"
        fields[_NAME] = (name, is_the_only_one)
    named: tuple[str, bool] = fields[_NAME]
    return named
