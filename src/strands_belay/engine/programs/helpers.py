"""Records the agents that a program builds and its tools call, such as a script's helper.

A finished tool call is not made again, so a program that runs again would find such an agent as it
was built. What each of the program's calls did to it is therefore part of that call's record.
"""

import weakref
import zlib
from collections import Counter

from strands import Agent

from strands_belay.contract.errors import ChangedCourseError
from strands_belay.contract.journal.entries import Edit
from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.internals import session_internals
from strands_belay.engine.runtime.branches import current_branch
from strands_belay.engine.state.shared_agents import SharedAgents
from strands_belay.engine.state.values import Values


class Helpers:
    """The agents that one program's own code has built, by names that hold in every attempt."""

    def __init__(self, attempt: Attempt, shared: SharedAgents) -> None:
        self._attempt, self._shared = attempt, shared
        self._agents = weakref.WeakValueDictionary[str, Agent]()
        self._names: dict[int, str] = {}
        """By the `id` of the agent. An entry counts only while `_agents` agrees with it."""
        self._counts = Counter[str]()
        self._in_use: dict[str, list[Agent]] = {}
        """By the source of the program's call."""

    def on_build(self, agent: Agent) -> None:
        if session_internals.manager_of(agent):
            return
        branch = current_branch.get()
        what = repr([branch and branch.name, agent.name, agent.agent_id, agent.system_prompt])
        kind = f"{zlib.crc32(what.encode(errors='replace')):x}"
        with self._attempt.lock:
            self._counts[kind] += 1
            self._names[id(agent)] = name = f"{kind}.{self._counts[kind]}"
            self._agents[name] = agent

    def on_use(self, agent: Agent, source: str) -> None:
        """`agent` is about to be invoked somewhere inside the program's call at `source`."""
        name = self._names.get(id(agent), "")
        if self._agents.get(name) is agent and self._track(name, source):
            with self._attempt.lock:
                used = dict.fromkeys([*self._used_by(source), name])
                self._attempt.journal.add(
                    Edit(source=source, put={Values.helpers.name: list(used)})
                )

    def restore(self, source: str) -> None:
        """Give each agent what the call at `source` did to it in earlier attempts."""
        for name in self._used_by(source):
            if name not in self._agents:
                raise ChangedCourseError(
                    f"A tool of the recorded call {source!r} used an agent that the program has "
                    "not built again with the same name and system prompt, so nothing was "
                    "repeated. Put @once on the function that gives it a changing value."
                )
            self._track(name, source)

    def changes(self, source: str) -> list[Edit]:
        return self._shared.changes() if source in self._in_use else []

    def release(self, source: str) -> None:
        self._shared.leave_out(self._in_use.pop(source, ()))

    def _used_by(self, source: str) -> list[str]:
        return list(Values.of(self._attempt.state.checkpoint, source).helpers or ())

    def _track(self, name: str, source: str) -> bool:
        agent = self._agents[name]
        is_new = self._shared.track(agent, f"{source}/@{name}", base=agent.messages)
        if is_new:
            self._in_use.setdefault(source, []).append(agent)
        return is_new
