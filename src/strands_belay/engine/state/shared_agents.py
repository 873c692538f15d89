"""Records the agents that outlive a run, such as a module-level helper that a tool calls.

Each attempt has a new copy of such an agent. So that a move changes nothing, what the run did to
the last copy is recorded with each tool result, and given to the next.
"""

import sys
import zlib
from collections.abc import Iterable
from typing import Any

from strands import Agent

from strands_belay.contract.journal.entries import Edit
from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.internals import session_internals
from strands_belay.engine.state.call_records import CallRecords
from strands_belay.engine.state.snapshots import SnapshotTracker

_NAME = "_belay_name"


class SharedAgents:
    def __init__(self, attempt: Attempt, trackers: dict[str, SnapshotTracker]) -> None:
        """`trackers` are those of the run, whose sizes count towards its limit."""
        self._attempt, self._trackers = attempt, trackers
        self._sources: dict[int, str] = {}
        """By the `id` of the copy."""
        self._held: dict[int, CallRecords] = {}

    @property
    def are_in_use(self) -> bool:
        return bool(self._sources)

    def on_copy(self, original: Any, copy: Any) -> None:
        if not isinstance(copy, Agent) or session_internals.manager_of(copy):
            return
        name = source = f"/{_name_of(original, copy)}"
        while source in self._trackers:
            source = f"{name}#{len(self._sources)}"
        self.track(copy, source)

    def track(self, agent: Agent, source: str, base: list[Any] | None = None) -> bool:
        """Restore the agent from `source`, and record it there. False if it is recorded already."""
        if id(agent) in self._sources:
            return False
        self._trackers[source] = SnapshotTracker(agent, source, self._attempt, base)
        self._trackers[source].restore()
        self._sources[id(agent)] = source
        return True

    def leave_out(self, members: Iterable[Any]) -> None:
        """These are recorded as members of the run's tree."""
        for member in members:
            self._trackers.pop(self._sources.pop(id(member), "/"), None)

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


def _name_of(original: Agent, copy: Agent) -> str:
    """A name that is the same in every process: its variable's, or else one from what it is."""
    fields = object.__getattribute__(original, "__dict__")
    if _NAME not in fields:
        names = {
            name
            for module in list(sys.modules.values())
            for name, value in list(getattr(module, "__dict__", {}).items())
            if value is original
        }
        what = repr([copy.name, copy.agent_id, copy.system_prompt, sorted(copy.tool_names)])
        fields[_NAME] = f"{min(names, default='')}.{zlib.crc32(what.encode(errors='replace')):x}"
    return str(fields[_NAME])
