"""Loads the attempts of Strands' `GoalLoop` plugin as formats 1 and 2 stored them."""

import time
from typing import Any

from strands import Agent, Snapshot
from strands.vended_plugins.goal import GoalAttempt, GoalLoop

from strands_belay.contract.wire import Json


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
