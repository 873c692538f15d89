"""Fails when a task's steps stop passing through what Belay wraps, or lose their context there."""

import asyncio
from contextvars import ContextVar

from strands_belay.engine.internals.loop_callbacks import wrap_callbacks

name = ContextVar("name")


def test_each_step_of_a_task_is_wrapped_and_has_the_tasks_context(monkeypatch):
    monkeypatch.setattr(asyncio.Handle, "_run", asyncio.Handle._run)
    seen = []

    def wrapper(run, handle, context):
        is_the_tasks = context.get(name) == "mine"
        seen.extend(["before"] * is_the_tasks)
        run(handle)
        seen.extend(["after"] * is_the_tasks)

    async def task():
        name.set("mine")
        await asyncio.sleep(0)
        seen.append("step")

    wrap_callbacks(wrapper)
    asyncio.run(task())
    assert seen == ["before", "step", "after"]
