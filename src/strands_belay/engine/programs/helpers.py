"""Records the agents that a program builds and its tools call, such as a script's helper.

A finished tool call is not made again, so a program that runs again would find such an agent as it
was built. What each of the program's calls did to it is therefore part of that call's record.
"""

import weakref
import zlib
from collections import Counter

from strands import Agent

from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.journal.values import Values
from strands_belay.engine.attempt.attempt import Attempt, logger
from strands_belay.engine.internals import session_internals
from strands_belay.engine.runtime.branches import current_branch
from strands_belay.engine.state import clock
from strands_belay.engine.state.shared_agents import SharedAgents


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
        who = [branch and branch.name, agent.name, agent.agent_id]
        timeless = clock.split(agent.system_prompt or "")[0]
        with self._attempt.lock:
            names = [self._next_name(it) for it in ([who, timeless], who)]
            self._names[id(agent)] = "+".join(names)
            # Format 2 used the last of these names.
            for name in [*names, self._next_name([*who, agent.system_prompt])]:
                self._agents[name] = agent

    def on_use(self, agent: Agent, source: str) -> None:
        """`agent` is about to be invoked somewhere inside the program's call at `source`."""
        name = self._names.get(id(agent), "")
        if self._find(name) is agent and self._track(name, source):
            with self._attempt.lock:
                used = dict.fromkeys([*self._used_by(source), name])
                self._attempt.journal.add(
                    Edit(source=source, put={Values.helpers.name: list(used)})
                )

    def restore(self, source: str) -> None:
        """Give each agent what the call at `source` did to it in earlier attempts."""
        for name in self._used_by(source):
            if self._find(name):
                self._track(name, source)
            else:
                logger.warning("A tool of %r used an agent that has not been built again.", source)

    def changes(self, source: str) -> list[Edit]:
        return self._shared.changes() if source in self._in_use else []

    def release(self, source: str) -> None:
        self._shared.leave_out(self._in_use.pop(source, ()))

    def _next_name(self, what: object) -> str:
        kind = f"{zlib.crc32(repr(what).encode(errors='replace')):x}"
        self._counts[kind] += 1
        return f"{kind}.{self._counts[kind]}"

    def _find(self, name: str) -> Agent | None:
        """By its system prompt, or by its place among its namesakes if that has been edited."""
        return next(filter(None, map(self._agents.get, name.split("+"))), None)

    def _used_by(self, source: str) -> list[str]:
        return list(Values.of(self._attempt.state.checkpoint, source).helpers or ())

    def _track(self, name: str, source: str) -> bool:
        agent = self._find(name)
        assert agent
        is_new = self._shared.track(agent, f"{source}/@{name}", base=agent.messages)
        if is_new:
            self._in_use.setdefault(source, []).append(agent)
        return is_new
