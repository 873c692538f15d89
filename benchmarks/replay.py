"""How long a replay of 100 steps takes, and what recording the model's requests adds to history."""

import time
from collections.abc import AsyncIterator
from typing import Any
from unittest import mock

from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from temporalio.worker import Worker

from benchmarks.measures import Arena
from benchmarks.report import Row
from strands_belay import Belay, BelayPlugin
from strands_belay.contract.views.run_file import parse_run_file
from strands_belay.engine.steps import model_tries
from strands_belay.history.exporting import export
from strands_belay.replay.running import replay
from strands_belay.testing import ScriptedModel, ToolUse

_STEPS = 100
_SYSTEM_PROMPT = "You look things up for a customer, and say what you have found. " * 32


def _tool(number: int) -> Any:
    async def look_up(query: str, limit: int = 10) -> str:
        return "A line of what was found. " * 40

    return tool(look_up, name=f"look_up_{number}", description="Look it up in one store. " * 4)


_TOOLS = [_tool(number) for number in range(5)]


def _build() -> Agent:
    replies = [["I will look.", ToolUse("look_up_0", query=str(n))] for n in range(_STEPS - 1)]
    return Agent(
        model=ScriptedModel(*replies, "Done."),
        tools=_TOOLS,
        system_prompt=_SYSTEM_PROMPT,
        conversation_manager=NullConversationManager(),
    )


async def replays(arena: Arena) -> AsyncIterator[Row]:
    client, belay = arena.ours.client, Belay(arena.ours.client, task_queue="replay")

    async def history_of_a_run() -> tuple[str, int]:
        run = await belay.start("a", "Find it.")
        assert (await run.result()).steps == _STEPS
        history = await client.get_workflow_handle(run.id).fetch_history()
        return run.id, sum(event.ByteSize() for event in history.events)

    added, exports, seconds = [], [], []
    async with Worker(client, task_queue="replay", plugins=[BelayPlugin({"a": _build})]):
        for _ in range(1 if arena.is_quick else arena.rounds):
            with mock.patch.object(model_tries, "_record_request"):
                _, without = await history_of_a_run()
            id, size = await history_of_a_run()
            added.append((size / without - 1) * 100)
            began = time.perf_counter()
            data = (await export(client, id)).text().encode()
            exports.append((exported := time.perf_counter()) - began)
            report = await replay(parse_run_file(data, id), _build)
            seconds.append(time.perf_counter() - exported)
            assert report.steps == _STEPS and not report.differences, report
    yield Row(f"Export of {_STEPS} steps", "s", {"Belay": exports})
    yield Row(f"Reading that file and replaying its {_STEPS} steps", "s", {"Belay": seconds})
    yield Row("What recording the requests adds to that history", "%", {"Belay": added})


MEASURES = {"replay": replays}
