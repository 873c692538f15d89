"""Saves and loads the count of attempts that Strands' `GoalLoop` plugin keeps for an agent."""

import dataclasses
import time
from typing import Any

from strands import Agent, Snapshot
from strands.vended_plugins.goal import GoalAttempt, GoalLoop

from strands_belay.contract.wire import Json


def save(agent: Agent) -> Json | None:
    plugin = plugin_of(agent)
    if plugin is None or (run := plugin._runs.get(agent)) is None:
        return None
    return {
        "started_at": round(time.time() - (time.monotonic() - run.start_time), 1),
        "attempts": [dataclasses.asdict(attempt) for attempt in run.attempts],
        "snapshot": run.initial_snapshot and run.initial_snapshot.to_dict(),
    }


def load(agent: Agent, saved: Json) -> None:
    if plugin := plugin_of(agent):
        from strands.vended_plugins.goal.plugin import _RunState

        plugin._runs[agent] = _RunState(
            start_time=time.monotonic() - (time.time() - saved["started_at"]),
            attempts=[GoalAttempt(**attempt) for attempt in saved["attempts"]],
            initial_snapshot=saved["snapshot"] and Snapshot.from_dict(saved["snapshot"]),
        )


def plugin_of(agent: Agent) -> Any:
    plugins = agent._plugin_registry._plugins.values()
    return next((plugin for plugin in plugins if isinstance(plugin, GoalLoop)), None)
