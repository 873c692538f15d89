"""Strands' background tasks are tool calls, with permits, policies and stops."""

import asyncio
import json
import math
from datetime import timedelta

import pytest
from pydantic import BaseModel
from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.hooks import (
    AfterInvocationEvent,
    AfterToolCallEvent,
    AfterToolsEvent,
    BeforeModelCallEvent,
)
from strands.tools.executors import SequentialToolExecutor

from strands_belay import AgentSpec, BelayPlugin, ToolPolicy, sleep
from strands_belay.contract.journal import repairs
from strands_belay.engine.steps import pause
from strands_belay.engine.steps.agent_invocation import invocation_of
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import Counted, all_events, assert_valid, blocks, eventually, next_event, unique

both_ways = pytest.mark.parametrize("keep_alive", [timedelta(hours=1), timedelta(0)], ids=str)


def delivered(messages):
    """The status of each task that the model has been told the end of, and what it was told."""
    told = [it["content"] for it in blocks(messages, "toolResult") if "json" in it["content"][0]]
    return [(it[0]["json"]["status"], it[-1].get("text") or json.dumps(it)) for it in told]


def starting(*tools, count=1, **config):
    """Its model starts the first tool in the background, and then only says what it knows."""

    def reply(messages):
        if len(messages) == 1:
            return [ToolUse(tools[0].tool_name)] * count
        return "Done." if len(delivered(messages)) == count else "Waiting."

    def factory():
        always = {"always": [tools[0].tool_name], **config}
        return Agent(model=factory.model, tools=list(tools), background_tasks=always)

    factory.model = ScriptedModel(reply)
    return factory


async def test_a_result_outlasts_a_move_after_a_tool_has_emptied_the_state(env):
    work = Counted()

    @tool(context=True)
    async def forget(tool_context):
        """Forget everything."""
        state = tool_context.agent.state
        await eventually(lambda: "completed" in str(state.get()))
        for key in state.get():
            state.delete(key)

    def factory(model):
        return Agent(
            model=model,
            tools=[work.tool, forget],
            background_tasks={"always": [work.tool]},
            tool_executor=SequentialToolExecutor(),
        )

    plain, ours = (ScriptedModel([ToolUse("work"), ToolUse("forget")], "Done.") for _ in range(2))
    await factory(plain).invoke_async("go")
    plugin = BelayPlugin({"a": lambda: factory(ours)})
    async with env.worker(plugin, move_after_every_step=True) as belay:
        await (await belay.start("a", "go")).result()
    assert delivered(plain.last_messages) == [("completed", "work 1")]
    assert delivered(ours.last_messages) == [("completed", "work 2")]


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("kind", ["factory", "object", "program"])
async def test_each_runs_once_and_watchers_see_one_call(env, kind, moves):
    work, seen = Counted(), []
    make = starting(work.tool, count=3, max_concurrency=1)

    def factory():
        agent = make()
        agent.add_hook(lambda event: seen.append(event.result["status"]), AfterToolCallEvent)
        return agent

    plugin = BelayPlugin({"a": factory() if kind == "object" else factory})
    if kind == "program":
        plugin = BelayPlugin(programs={"a": lambda prompt: str(factory()(prompt)).strip()})
    async with env.worker(plugin, move_after_every_step=moves) as belay:
        events = await all_events(await belay.start("a", "go"))
    result = events[-1].result
    assert (result.text[-5:], result.unknown_calls, seen) == ("Done.", [], ["success"] * 3)
    assert delivered(make.model.last_messages) == [("completed", f"work {n}") for n in (1, 2, 3)]
    calls = {}
    for event in (it for it in events if it.type.startswith("tool_")):
        calls.setdefault(event.tool.key, []).append(event.tool.status)
    assert list(calls.values()) == [["running", "success"]] * 3
    assert_valid(make.model.last_messages)


@pytest.mark.parametrize("policy", ["report", "retry"])
async def test_a_stop_ends_it_and_a_resume_follows_its_policy(env, policy):
    work = Counted(gate=Gate())
    factory = starting(work.tool, count=2, max_concurrency=1)
    spec = AgentSpec(factory, tools={"work": ToolPolicy(on_crash=policy)})
    async with env.worker({"a": spec}) as belay:
        run = await belay.start("a", "go")
        await work.gate.entered()
        await run.stop()
        assert ((await run.result()).stop.still_running, work.calls) == ([], 1)
        work.gate.open()
        assert (await (await run.resume()).result()).text.endswith("Done.")
    assert (
        delivered(factory.model.last_messages)
        == {
            "report": [("failed", repairs.INTERRUPTED), ("completed", "work 2")],
            "retry": [("completed", "work 2"), ("completed", "work 3")],
        }[policy]
    )


async def test_one_that_a_drain_cuts_short_is_an_unknown_call(env):
    work, queue = Counted(gate=Gate()), unique()
    factory = starting(work.tool)
    hasty = BelayPlugin({"a": factory}, drain_timeout=timedelta(seconds=0.1))
    async with env.worker(hasty, task_queue=queue) as belay:
        run = await belay.start("a", "go")
        await work.gate.entered()
    async with env.worker({"a": factory}, task_queue=queue):
        result = await run.result()
    [(status, told)] = delivered(factory.model.last_messages)
    assert (status, work.calls) == ("failed", 1) and told.startswith("The worker was shut down")
    assert [call.name for call in result.unknown_calls] == ["work"]


@both_ways
@pytest.mark.parametrize("how", ["interrupt", "sleep"])
async def test_it_can_pause(env, keep_alive, how, monkeypatch):
    monkeypatch.setattr(pause, "SHORT_SLEEP_SECONDS", 0)

    @tool(context=True)
    async def work(tool_context) -> str:
        """Work."""
        if how == "interrupt":
            return tool_context.interrupt("sure")
        await sleep(timedelta(seconds=0.5))
        return "yes"

    factory = starting(work)
    spec = AgentSpec(factory, tools={"work": ToolPolicy(on_crash="retry")})
    async with env.worker(BelayPlugin({"a": spec}, keep_alive=keep_alive)) as belay:
        run = await belay.start("a", "go")
        if how == "interrupt":
            [question] = (await next_event(run, "waiting")).interrupts
            await run.respond({question.id: "yes"})
        assert (await run.result()).text.endswith("Done.")
    assert delivered(factory.model.last_messages) == [("completed", "yes")]


@pytest.mark.parametrize("ending", ["result", "stop", "protected"])
async def test_the_next_turn_hears_how_it_ended(env, ending):
    work, name = Counted(gate=Gate()), unique()
    factory = starting(work.tool, wait_for_completion=False)
    policy = ToolPolicy(on_stop="finish") if ending == "protected" else ToolPolicy()
    async with env.worker({"a": AgentSpec(factory, tools={"work": policy})}) as belay:
        run = await belay.start("a", "go", conversation=name)
        await work.gate.entered()
        await next_event(run, "step", where=lambda event: event.step == 2)
        if ending != "result":
            await run.stop()
            await next_event(run, "stopping")
        if ending != "stop":
            work.gate.open()
        assert (await run.result()).unknown_calls == []
        assert (await (await belay.start("a", "And?", conversation=name)).result()).text == "Done."
    [(status, told)] = delivered(factory.model.last_messages)
    assert (status, work.calls) == ("failed" if ending == "stop" else "completed", 1)
    assert (repairs.INTERRUPTED if ending == "stop" else "work 1") in told


async def test_strands_own_timeout_ends_the_call(env):
    @tool
    async def work() -> str:
        """Work."""
        return await asyncio.Future()

    factory = starting(work, timeout=1)
    async with env.worker({"a": factory}) as belay:
        result = await (await belay.start("a", "go")).result()
    [(status, told)] = delivered(factory.model.last_messages)
    assert (status, result.status, result.unknown_calls) == ("failed", "completed", [])
    assert "Timed out after 1s" in told


async def test_a_step_that_delivers_a_result_is_finished_before_a_stop(env):
    gate, make = Gate(), starting(Counted().tool)

    async def until_the_stop(event):
        if len(event.agent.messages) > 1:
            await (invocation := invocation_of(event.agent)).tasks.wait()
            await gate.wait()
            await eventually(lambda: invocation.attempt.lifecycle.stopped)

    def factory():
        agent = make()
        agent.add_hook(until_the_stop, BeforeModelCallEvent, order=-math.inf)
        return agent

    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        await run.stop(mode="after_step")
        gate.open()
        result = await run.result()
    assert (result.status, result.steps, result.text[-5:]) == ("stopped", 2, "Done.")


class Answer(BaseModel):
    number: int


class CountingManager(NullConversationManager):
    def apply_management(self, agent, **options):
        agent.state.set("managed", (agent.state.get("managed") or 0) + 1)


@pytest.mark.parametrize("waits", [True, False], ids=["strands_waits", "belay_waits"])
@pytest.mark.parametrize(
    "ending",
    ["reply", "end_turn", "cancel", "cancel_with_words", "stop_event_loop", "output", "limit"],
)
async def test_a_turn_that_has_ended_stays_ended_while_its_tasks_outlive_a_worker(
    env, ending, waits
):
    first, second, queue = Counted("first", gate=Gate()), Counted("second", gate=Gate()), unique()
    uses = [
        ToolUse("first"),
        ToolUse("second"),
        *[ToolUse("Answer", number=7)][: ending == "output"],
    ]
    options = {"output": {"structured_output_model": Answer}, "limit": {"limits": {"turns": 1}}}

    def end(event):
        event.end_turn = ending == "end_turn"
        event.invocation_state["request_state"]["stop_event_loop"] = ending == "stop_event_loop"
        if ending.startswith("cancel"):
            words = "Enough." if ending == "cancel_with_words" else None
            event.agent.cancel(message=words, after_current_tools=True)

    def program(model, at_the_end):
        async def run(prompt):
            config = {"always": ["first", "second"], "wait_for_completion": waits}
            agent = Agent(model=model, tools=[first.tool, second.tool], background_tasks=config)
            agent.conversation_manager = CountingManager()
            agent.add_hook(end, AfterToolsEvent)
            agent.add_hook(at_the_end, AfterInvocationEvent, order=-math.inf)
            result = await agent.invoke_async(prompt, **options.get(ending, {}))
            counts = result.metrics.cycle_count, agent.state.get("managed")
            return f"{result.stop_reason} {result} {result.structured_output!r} {counts}"

        return run

    def scripted():
        return ScriptedModel(lambda said: uses if len(said) == 1 else f"{len(delivered(said))} in.")

    model, passes = scripted(), []
    ours = program(model, lambda event: passes.append(event.result))
    programs = {"a": AgentSpec(ours, tools={"second": ToolPolicy(on_crash="retry")})}
    hasty = BelayPlugin(programs=programs, drain_timeout=timedelta(seconds=0.1))
    async with env.worker(hasty, task_queue=queue) as belay:
        run = await belay.start("a", "go")
        await second.gate.entered()
        await eventually(lambda: passes)
        first.gate.open()
        await next_event(run, "tool_finished", where=lambda event: event.tool.name == "first")
    passes.clear()
    async with env.worker(BelayPlugin(programs=programs), task_queue=queue):
        await eventually(lambda: passes)
        second.gate.open()
        result = await run.result()
    assert (first.calls, second.calls) == (1, 2)

    first, second, plain = Counted("first", gate=Gate()), Counted("second", gate=Gate()), scripted()

    def let_them_end(event):
        if waits:
            first.gate.open()
            second.gate.open()

    try:
        expected = await program(plain, let_them_end)("go")
    finally:
        first.gate.open()
        second.gate.open()
    assert (result.text, model.calls) == (expected, plain.calls)
