"""The worker's CPU time for an agent that holds 10 MB of data which never changes."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from temporalio.worker import Worker

from benchmarks.measures import Arena, Row, Rows
from strands_belay import Belay, BelayPlugin, RunContext
from strands_belay.testing import ScriptedModel, ToolUse

_STEPS = 30
_DATA: dict[str, Callable[[], Any]] = {
    "nothing": list,
    "1,000 texts of 10 kB": lambda: [f"{n:010}" * 1000 for n in range(1000)],
    "20,000 dicts of 5 fields": lambda: [
        {"id": n, "name": f"{n:040}", "city": f"{n:020}", "score": n / 7, "notes": f"{n:090}"}
        for n in range(20_000)
    ],
}


class Library:
    def __init__(self, data: Any, times: list[float]) -> None:
        self._data, self._note = data, times.append
        self._note(time.process_time())

    @tool
    def count(self) -> int:
        """Count what the library has."""
        self._note(time.process_time())
        return len(self._data)


async def held(arena: Arena) -> Rows:
    times: list[float] = []

    def build(run: RunContext) -> Agent:
        model = ScriptedModel(*[ToolUse("count")] * _STEPS, "Done.")
        library = Library(_DATA[run.context](), times)
        return Agent(
            model=model, tools=[library.count], conversation_manager=NullConversationManager()
        )

    steps: dict[str, list[float]] = {name: [] for name in _DATA}
    starts: dict[str, list[float]] = {name: [] for name in _DATA}
    async with Worker(arena.ours.client, task_queue="held", plugins=[BelayPlugin({"a": build})]):
        belay = Belay(arena.ours.client, task_queue="held")
        for name in ["nothing", *[*_DATA] * arena.rounds]:
            times.clear()
            result = await (await belay.start("a", "Count.", context=name)).result()
            assert result.status == "completed" and len(times) == _STEPS + 1, result
            starts[name].append((times[1] - times[0]) * 1000)
            steps[name].append((times[-1] - times[1]) / (_STEPS - 1) * 1000)
    del steps["nothing"][0], starts["nothing"][0]  # That run warmed the worker up.
    for name in _DATA:
        yield Row(f"CPU for a step of an agent that holds {name}", "ms", {"Belay": steps[name]})
        yield Row("CPU from its build until its first tool call", "ms", {"Belay": starts[name]})
        if name != "nothing":
            ratio = median(steps[name]) / median(steps["nothing"])
            yield Row("That step over one with nothing held", "times", {"Belay": [ratio]})


MEASURES = {"held": held}
