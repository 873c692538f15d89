"""The background tasks of one invocation that have not ended, as a later attempt needs them.

Strands keeps a task's ending in `agent.state`, which is recorded as any state is.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from strands import Agent

from strands_belay.contract.journal import repairs
from strands_belay.contract.wire import Json, decode
from strands_belay.engine.internals import background_tasks
from strands_belay.engine.internals.agent_internals import EventLoop


@dataclass
class BackgroundTask:
    key: str
    """That of its tool call."""
    use: Json
    tool: str
    saved: Json | None = None
    """Strands' record of it from an earlier attempt, until the agent tracks it again."""
    deadline: tuple[str, float] | None = None
    """The run in which it began to work, and when Strands' `timeout` ends it."""


class BackgroundTasks:
    def __init__(self, agent: Agent) -> None:
        self.by_id: dict[str, BackgroundTask] = {}
        self.are_awaited = False
        """The invocation has nothing to do until they end."""
        self.running: set[asyncio.Task[Any]] = set()
        """The asyncio tasks that run or record them."""
        self.loop = asyncio.get_running_loop()
        self._agent = agent
        self._added = defaultdict[str, asyncio.Event](asyncio.Event)

    def add(self, id: str, task: BackgroundTask) -> None:
        self.by_id[id] = task
        self._added[id].set()

    async def get(self, id: str) -> BackgroundTask:
        """Strands can start a task before it has told its id to the code that submitted it."""
        await self._added[id].wait()
        return self.by_id[id]

    def hold(self, running: asyncio.Task[Any]) -> None:
        self.running.add(running)
        running.add_done_callback(self.running.discard)

    async def wait(self) -> None:
        """Until each has ended or has a question, and that is recorded."""
        self.are_awaited = True
        for id in list(self.by_id):
            await background_tasks.wait_for(self._agent, id)
        while self.running:
            await asyncio.wait(self.running)

    def save(self) -> dict[str, Json]:
        """Call it before `agent.state` is read, so that a task that ends is in one or the other."""
        return {
            id: {"key": task.key, "use": task.use, "tool": task.tool, "record": record}
            | ({"deadline": list(task.deadline)} if task.deadline else {})
            for id, task in list(self.by_id.items())
            if task.saved or not background_tasks.has_ended(self._agent, id)
            if (record := task.saved or background_tasks.save(self._agent, id))
        }

    def load(self, saved: dict[str, Json]) -> None:
        for id, task in decode(saved).items():
            fields = [task["key"], task["use"], task["tool"], task["record"], task.get("deadline")]
            self.add(id, BackgroundTask(*fields))

    async def start(self, loop: EventLoop) -> None:
        """Give Strands the tasks that were loaded. They need the invocation's live state."""
        agent = self._agent
        if background_tasks.plugin_of(agent) is None:
            return
        background_tasks.use_the_shared_loop(agent)
        for task in list(self.by_id.values()):
            if task.saved:
                tool = agent.tool_registry.registry.get(task.tool)
                await background_tasks.load(
                    agent,
                    task.saved,
                    task.use,
                    tool,
                    loop.invocation_state,
                    loop.invocation_context,
                )
                task.saved = None
        background_tasks.explain_lost_tasks(agent, repairs.INTERRUPTED)
