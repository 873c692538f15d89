"""What a tool call leaves to its hooks, and what is said of one that a drain cuts short."""

from contextvars import ContextVar
from datetime import timedelta

import pytest
from strands import Agent, tool
from strands.hooks import AfterToolCallEvent, BeforeModelCallEvent
from strands.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor

from strands_belay import AgentSpec, BelayPlugin, ToolPolicy
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import Counted, result_texts, scripted, unique

cost = ContextVar("cost", default=0)


@pytest.mark.parametrize("executor", [ConcurrentToolExecutor, SequentialToolExecutor])
async def test_hooks_see_the_context_variables_that_tools_set_as_in_plain_strands(env, executor):
    @tool
    async def search(fails: bool) -> str:
        """Search."""
        cost.set(cost.get() + 3)
        return str(1 / (not fails))

    @tool
    def in_a_thread() -> str:
        """A thread has a copy of the context."""
        return str(cost.set(100).old_value)

    def build(seen):
        uses = [ToolUse("search", fails=False), ToolUse("search", fails=True)]
        model = ScriptedModel(uses, ToolUse("in_a_thread"), "Done.")
        agent = Agent(model=model, tools=[search, in_a_thread], tool_executor=executor())
        for event in (AfterToolCallEvent, BeforeModelCallEvent):
            agent.add_hook(lambda event: seen.append(cost.get()), event)
        return agent

    plain, seen = [], []
    async with env.worker({"a": lambda: build(seen)}) as belay:
        await (await belay.start("a", "go")).result()
    build(plain)("go")
    assert seen == plain and seen[1] == 3


@pytest.mark.parametrize("on_stop", ["interrupt", "finish"])
async def test_a_call_that_a_drain_cuts_short_is_unknown_and_the_model_is_told_why(env, on_stop):
    work, queue = Counted(gate=Gate()), unique()
    factory = scripted(ToolUse("work"), "Done.", tools=[work.tool])
    agents = {"a": AgentSpec(factory, tools={"work": ToolPolicy(on_stop=on_stop)})}
    hasty = BelayPlugin(agents, drain_timeout=timedelta(seconds=0.1))
    async with env.worker(hasty, task_queue=queue) as belay:
        run = await belay.start("a", "go")
        await work.gate.entered()
    async with env.worker(agents, task_queue=queue):
        result = await run.result()
    [told] = result_texts(await run.messages())
    assert told.startswith(
        "The worker was shut down while this call ran, so its outcome is unknown"
    )
    assert ([call.name for call in result.unknown_calls], work.calls) == (["work"], 1)
