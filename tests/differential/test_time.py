"""Timeouts and back-offs, which stories leave out because they take real time."""

import asyncio
import time
from datetime import timedelta

import pytest
from strands import Agent, ModelRetryStrategy, tool
from strands.hooks import AfterModelCallEvent
from strands.multiagent import Swarm
from strands.types.exceptions import ModelThrottledException

from strands_belay import BelayPlugin
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import chain, result_of
from tests.support import Counted, eventually, needing_approval, next_event, unique


def slow_tool(calls, seconds=0.4):
    @tool
    async def work() -> str:
        """Work for a while."""
        calls.append(1)
        await asyncio.sleep(seconds)
        return "Worked."

    return work


def limited(kind, agents, **timeouts):
    built = chain(**{it.name: it for it in agents}) if kind == "graph" else Swarm(agents)
    vars(built).update(timeouts)
    return built


@pytest.mark.parametrize("kind", ["graph", "swarm"])
async def test_a_nodes_timeout_goes_on_through_moves(env, kind):
    calls = []

    def build():
        model = ScriptedModel(*[ToolUse("work")] * 6, "Done.")
        return limited(
            kind, [Agent(name="a", model=model, tools=[slow_tool(calls)])], node_timeout=1
        )

    async with env.worker({"g": build}, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("g", "go"))
    assert result.status == "failed"
    assert len(calls) <= 3


@pytest.mark.parametrize("kind", ["graph", "swarm"])
async def test_the_whole_timeout_goes_on_through_moves_and_a_resume_has_it_again(env, kind):
    calls = []

    def build():
        hand_off = [ToolUse("handoff_to_agent", agent_name="b", message="Yours.")]
        model = ScriptedModel(*[ToolUse("work")] * 3, *hand_off * (kind == "swarm"), "Over.")
        first = Agent(name="a", model=model, tools=[slow_tool(calls, 2.4)])
        second = Agent(name="b", model=ScriptedModel("Done."))
        return limited(kind, [first, second], execution_timeout=7)

    async with env.worker({"g": build}, move_after_every_step=True) as belay:
        run = await belay.start("g", "go")
        assert "its own limit" in (await result_of(run)).error
        assert (await result_of(await run.resume())).text == "Done."
    assert len(calls) == 3


@pytest.mark.parametrize("keep_alive", [timedelta(hours=1), timedelta(0)])
async def test_a_wait_for_an_answer_counts_against_no_timeout(env, keep_alive):
    def build():
        model = ScriptedModel(ToolUse("pay"), "Paid.")
        payer = needing_approval(Agent(name="a", model=model, tools=[Counted("pay").tool]), "pay")
        timeouts = {"node_timeout": 7, "execution_timeout": 7}
        graph = chain(
            team=limited("swarm", [payer], **timeouts), b=Agent(model=ScriptedModel("Done."))
        )
        vars(graph).update(timeouts)
        return graph

    async with env.worker(BelayPlugin({"g": build}, keep_alive=keep_alive)) as belay:
        run = await belay.start("g", "go")
        await next_event(run, "waiting")
        await asyncio.sleep(7.2)
        result = await result_of(run)
    assert (result.error, result.text) == (None, "Done.")


async def test_a_deploy_does_not_wait_for_a_back_off_and_the_next_worker_finishes_it(env):
    asked_at, seen, queue = [], [], unique()

    def reply(messages):
        asked_at.append(time.monotonic())
        return ModelThrottledException("Slow down.") if len(asked_at) == 1 else "Done."

    def build():
        agent = Agent(
            model=ScriptedModel(reply), retry_strategy=ModelRetryStrategy(initial_delay=3)
        )
        agent.add_hook(lambda event: seen.append(event.attempt_count), AfterModelCallEvent)
        return agent

    async with env.worker({"a": build}, task_queue=queue) as belay:
        run = await belay.start("a", "go")
        await eventually(lambda: seen)
    assert len(asked_at) == 1
    async with env.worker({"a": build}, task_queue=queue):
        assert (await result_of(run)).text == "Done."
    assert seen == [1, 2]
    assert asked_at[1] - asked_at[0] > 2.9


async def test_a_hook_that_follows_the_retry_strategy_hears_of_a_failure_after_the_back_off(env):
    times = []

    def reply(messages):
        times.append(time.monotonic())
        return ModelThrottledException("Slow down.") if len(times) == 1 else "Done."

    def build():
        strategy = ModelRetryStrategy(initial_delay=1)
        agent = Agent(model=ScriptedModel(reply), retry_strategy=strategy)
        agent.add_hook(lambda event: times.append(time.monotonic()), AfterModelCallEvent, order=50)
        return agent

    async with env.worker({"a": build}) as belay:
        assert (await result_of(await belay.start("a", "go"))).text == "Done."
    assert len(times) == 4 and times[1] - times[0] > 0.99
