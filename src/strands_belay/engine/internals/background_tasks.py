"""Reads Strands' background tasks, and puts them back into an agent that has been built again.

Strands keeps them in an engine on a loop of its own, and shows them in `agent.state`.
"""

import asyncio
from typing import Any

from strands import Agent

from strands_belay.contract.wire import Json
from strands_belay.engine.internals.agent_internals import is_in_a_sync_call

_ENDED = ("completed", "failed", "cancelled")
_STATE_KEY = "strands.background_tasks"
_LOST = "Background task cannot resume after restoring persisted state"


def plugin_of(agent: Agent) -> Any:
    return getattr(agent, "_background_tasks", None)


def other_callbacks(event: Any) -> list[Any]:
    """Those of the event that do not wait for tasks or deliver their results."""
    plugin, callbacks = plugin_of(event.agent), event.agent.hooks.get_callbacks_for(event)
    return [it for it in callbacks if getattr(it, "__self__", it) is not plugin]


def id_of(context: Any) -> str:
    """The task that a tool's context is for."""
    return str(context._task_id)


def submitted(agent: Agent, reply_id: str, tool_use_id: Any) -> str | None:
    """The task for a tool use, unless Strands refused to make one."""
    id: str | None = plugin_of(agent)._manager._task_id_by_submission.get((reply_id, tool_use_id))
    return id


def tasks_for(agent: Agent, tool_use_id: Any) -> list[str]:
    """The tasks of that tool use id, in any reply, whose ending the model has not had yet."""
    tasks = plugin_of(agent)._task_snapshots()
    return [it["task_id"] for it in tasks if it["tool_use_id"] == tool_use_id]


def use_the_shared_loop(agent: Agent) -> None:
    """A copy of an agent has a copy of Strands' runtime, which would start a thread of its own."""
    from strands.background_tasks._runtime import get_background_task_runtime

    plugin_of(agent)._manager._runtime = get_background_task_runtime()


def has_ended(agent: Agent, id: str) -> bool:
    """Whether `agent.state` has the task's ending, or the model has had it."""
    plugin = plugin_of(agent)
    with plugin._tasks_lock:
        shown = plugin._tasks.get(id)
    return shown["status"] in _ENDED if shown else save(agent, id) is None


def endings_not_in_state(agent: Agent) -> list[Json]:
    """Strands still delivers these, after the app's code has deleted their copy in the state."""
    tasks = plugin._task_snapshots() if (plugin := plugin_of(agent)) else []
    ended = [it for it in tasks if it["status"] in _ENDED]
    return ended if ended and agent.state.get(_STATE_KEY) is None else []


def load_endings(agent: Agent, tasks: list[Json]) -> None:
    if plugin := plugin_of(agent):
        with plugin._tasks_lock:
            plugin._tasks.update({it["task_id"]: it for it in tasks})


def save(agent: Agent, id: str) -> Json | None:
    record: Json | None = plugin_of(agent)._manager._engine._tasks.get(id)
    return record


def timeout_of(agent: Agent) -> float:
    """In seconds. It is infinite by default."""
    return float(plugin_of(agent)._manager._engine._timeout)


async def time_out_in(agent: Agent, id: str, seconds: float) -> None:
    """Replace the timer that Strands set when the task began to work."""
    manager = plugin_of(agent)._manager

    def replace() -> None:
        engine = manager._engine
        if (active := engine._active_executions.get(id)) and active.timeout_handle:
            active.timeout_handle.cancel()
            loop = asyncio.get_running_loop()
            active.timeout_handle = loop.call_later(seconds, engine._timeout_task, id, active)

    await manager._runtime.run(replace)


async def wait_for(agent: Agent, id: str) -> bool:
    """Wait until `agent.state` shows that the task has ended, or has a question. True if ended."""
    from strands.background_tasks._errors import BackgroundTaskNotFoundError

    manager = plugin_of(agent)._manager
    try:
        task = await manager.wait(id)
    except BackgroundTaskNotFoundError:
        return True
    await manager._runtime.run(lambda: None)  # Strands updates the state in a later callback.
    return task["status"] in _ENDED


async def load(agent: Agent, saved: Json, use: Any, tool: Any, state: Json, context: Any) -> None:
    """Track a task again under its id, and queue it unless it has ended or has a question.

    `state` and `context` are the invocation's.
    """
    from strands.background_tasks.in_process._manager import _LiveToolExecution

    manager, id = plugin_of(agent)._manager, saved["task_id"]
    record = saved | {"status": "queued"} if saved["status"] == "working" else saved
    # Strands cancels a task's tool, as at its timeout, only if it knows the loop that submitted it.
    origin = None if is_in_a_sync_call() else asyncio.get_running_loop()

    def track() -> None:
        execution = _LiveToolExecution(use, state, tool, origin, context)
        manager._executions[record["invocation_state_id"]] = execution
        manager._task_id_by_submission[id, id] = id
        manager._engine._tasks[id] = record
        manager._has_tasks.set()
        manager._handle_task_updated(record)
        if record["status"] == "queued":
            manager._engine._schedule_task(id)

    await manager._runtime.run(track)


def explain_lost_tasks(agent: Agent, reason: str) -> None:
    """Strands fails a task that it finds unfinished, and does not say that it may have begun."""
    plugin = plugin_of(agent)
    for task in plugin._task_snapshots():
        if task.get("error", {}).get("message") == _LOST:
            plugin._store_task(task | {"error": task["error"] | {"message": reason}})
