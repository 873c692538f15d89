"""Saves and loads the count of attempts that Strands' `GoalLoop` plugin keeps for an agent."""

import dataclasses
import time
from typing import Any

from strands import Agent
from strands.types._snapshot import Snapshot
from strands.vended_plugins.goal import plugin as goal

from strands_belay.contract.wire import Json


def save(agent: Agent) -> Json | None:
    plugin = _plugin_of(agent)
    if plugin is None or (run := plugin._runs.get(agent)) is None:
        return None
    return {
        "started_at": round(time.time() - (time.monotonic() - run.start_time), 1),
        "attempts": [dataclasses.asdict(attempt) for attempt in run.attempts],
        "snapshot": run.initial_snapshot and run.initial_snapshot.to_dict(),
    }


def load(agent: Agent, saved: Json) -> None:
    if plugin := _plugin_of(agent):
        plugin._runs[agent] = goal._RunState(
            start_time=time.monotonic() - (time.time() - saved["started_at"]),
            attempts=[goal.GoalAttempt(**attempt) for attempt in saved["attempts"]],
            initial_snapshot=saved["snapshot"] and Snapshot.from_dict(saved["snapshot"]),
        )


def _plugin_of(agent: Agent) -> Any:
    plugins = agent._plugin_registry._plugins.values()
    return next((plugin for plugin in plugins if isinstance(plugin, goal.GoalLoop)), None)
