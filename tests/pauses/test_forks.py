"""`resume(from_step=)`, and stopping and resuming many runs at once."""

from datetime import timedelta

import pytest
from strands import Agent, tool
from strands.hooks import AfterInvocationEvent
from strands.multiagent import GraphBuilder

from strands_belay import BelayPlugin, ConflictError, InvalidRequestError
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import chain
from tests.support import (
    Counted,
    assert_valid,
    eventually,
    next_event,
    result_texts,
    said,
    scripted,
    unique,
)


@pytest.mark.parametrize("rollover_after", [5, 500])
async def test_a_fork_keeps_the_steps_before_it_and_runs_the_rest_again(env, rollover_after):
    calls = []

    @tool(context=True)
    def count(tool_context) -> str:
        """Count."""
        state = tool_context.agent.state
        state.set("n", (state.get("n") or 0) + 1)
        calls.append(state.get("n"))
        return f"{calls[-1]} {'x' * 300_000 * (calls[-1] == 6)}"

    agent = scripted(*[["Counting.", ToolUse("count")]] * 8, "Done.", tools=[count])
    async with env.worker(BelayPlugin({"a": agent}, rollover_after=rollover_after)) as belay:
        run = await belay.start("a", "go", conversation=(name := unique()))
        await run.result()
        original = await run.messages()
        for step in (0, 3, 6, 8):
            calls.clear()
            fork = await run.resume(from_step=step)
            assert ((await fork.result()).steps, calls) == (9 - step, [*range(step + 1, 9)])
            assert (await fork.messages())[: 1 + 2 * step] == original[: 1 + 2 * step] or not step
            assert (await fork.progress()).conversation is None
        assert await belay.conversation(name).messages() == original


async def test_a_fork_of_a_later_turn_takes_a_new_prompt(env):
    agent = scripted("One.", ToolUse("work"), "Two.", tools=[Counted().tool])
    async with env.worker({"a": agent}) as belay:
        await (await belay.start("a", "first", conversation=(name := unique()))).result()
        await (run := await belay.start("a", "second", conversation=name)).result()
        await (fork := await run.resume("instead", from_step=1)).result()
    assert_valid(messages := await fork.messages())
    assert (said(messages), result_texts(messages)) == (["first", "second", "instead"], ["work 1"])


@pytest.mark.parametrize("shape", ["graph", "program"])
async def test_a_fork_calls_only_the_agents_after_its_step(env, shape):
    models = {name: ScriptedModel(name) for name in "abc"}

    def program(prompt):
        return "".join(str(Agent(model=it)(prompt)).strip() for it in models.values())

    def graph():
        return chain(**{name: Agent(model=it) for name, it in models.items()})

    async with env.worker(BelayPlugin({"graph": graph}, programs={"program": program})) as belay:
        first = await (run := await belay.start(shape, "go")).result()
        assert (await (await run.resume(from_step=1)).result()).text == first.text
    assert [it.calls for it in models.values()] == [1, 2, 2]


async def test_a_fork_of_a_parallel_graph_keeps_a_call_that_outlasted_its_step(env):
    paying, other, paid = Gate(), Gate(), []

    @tool(context=True)
    async def pay(tool_context) -> str:
        """Pay."""
        await paying.wait()
        paid.append(1)
        tool_context.agent.state.set("receipt", len(paid))
        return "paid"

    def graph():
        builder = GraphBuilder().set_max_node_executions(2)
        payer = Agent(model=ScriptedModel(ToolUse("pay"), "Paid."), tools=[pay])
        payer.add_hook(lambda _: receipts.append(payer.state.get("receipt")), AfterInvocationEvent)
        builder.add_node(payer, "payer")
        builder.add_node(Agent(model=ScriptedModel([other, "Other."])), "other")
        return builder.build()

    receipts = []
    async with env.worker({"graph": graph}) as belay:
        run = await belay.start("graph", "go")
        await paying.entered()
        other.open()
        await next_event(run, "step", where=lambda event: event.step == 2)
        paying.open()
        await run.result()
        fork = await run.resume(from_step=1)
        assert (await fork.result()).steps == 2
    assert (result_texts(await fork.messages("payer")), paid, receipts) == (["paid"], [1], [1, 1])


async def test_a_fork_inside_a_sub_agent_drops_that_agent_s_result(env):
    work, inner = Counted(), ScriptedModel(ToolUse("work"), "Helped.")

    def agent():
        helper = Agent(name="helper", model=inner, tools=[work.tool])
        return Agent(model=ScriptedModel(ToolUse("helper", input="x"), "Done."), tools=[helper])

    async with env.worker({"a": agent}) as belay:
        await (run := await belay.start("a", "go")).result()
        assert (await (await run.resume(from_step=2)).result()).steps == 2
    assert (work.calls, inner.calls) == (1, 3)


async def test_an_unknown_step_starts_nothing(env):
    async with env.worker({"a": scripted("Done."), "held": scripted(gate := Gate())}) as belay:
        await (run := await belay.start("a", "go")).result()
        for step, message in (
            (2, "No step 2. The run took 1"),
            (-1, "from_step"),
            ("1", "from_step"),
        ):
            with pytest.raises(InvalidRequestError, match=message):
                await run.resume(from_step=step)
        held = await belay.start("held", "go")
        await gate.entered()
        with pytest.raises(ConflictError, match="still"):
            await held.resume(from_step=0)
        gate.open()


async def test_a_selection_is_stopped_and_resumed_once(env):
    gate = Gate()
    async with env.worker(
        {"a": scripted([gate, "Done."]), "b": scripted([gate, "Done."])}
    ) as belay:
        mine = belay.as_owner("ann")
        runs = [await mine.start("a", "go") for _ in range(3)]
        others = [await mine.start("b", "go"), await belay.as_owner("bob").start("a", "go")]
        await gate.entered(5)

        async def selected(kind, count, **filters):
            selection = await mine.select(agent="a", **filters)
            return selection if len(getattr(selection, kind)) == count else None

        selection = await eventually(lambda: selected("stoppable", 3))
        outcomes = [it async for it in selection.stop("incident")]
        assert {(it.id, it.error) for it in outcomes} == {(run.id, None) for run in runs}
        assert [(await run.result()).stop.reason for run in runs] == ["incident"] * 3
        gate.open()
        assert [(await run.result()).status for run in others] == ["completed"] * 2

        await eventually(lambda: selected("resumable", 3))
        assert await selected("resumable", 0, since=timedelta(microseconds=1))
        await (await runs[0].resume()).result()
        selection = await eventually(lambda: selected("resumable", 2))
        first, second = [[it.resumed_as async for it in selection.resume()] for _ in range(2)]
        assert first == second
        assert [(await mine.get(id).result()).text for id in first] == ["Done."] * 2
        await eventually(lambda: selected("resumable", 0))
