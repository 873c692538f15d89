"""Agents that a tool or a hook builds by hand, and Strands' own tools that build agents."""

import asyncio
from datetime import timedelta

import pytest
from strands import Agent, tool
from strands.hooks import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
)
from strands.multiagent import GraphBuilder
from strands.vended_tools.graph import make_graph
from strands.vended_tools.subagent import make_subagent
from strands.vended_tools.swarm import make_swarm

from strands_belay import AgentSpec, BelayPlugin, Limits, ToolPolicy
from strands_belay.contract import sizes
from strands_belay.contract.journal import repairs
from strands_belay.engine.steps.scope import current_scope
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import (
    Counted,
    all_events,
    assert_valid,
    eventually,
    needing_approval,
    next_event,
    result_texts,
    scripted,
    unique,
)

both_ways = pytest.mark.parametrize("keep_alive", [timedelta(hours=1), timedelta(0)], ids=str)


class Research:
    """A tool that builds a specialist, and a model that calls it until it has an answer."""

    def __init__(self, *replies, tools=(), build=lambda agent: agent):
        self.dig, self.runs = Counted("dig"), 0
        self.inner = ScriptedModel(ToolUse("dig"), *replies)
        self.outer = ScriptedModel(self._reply)

        @tool
        def research() -> str:
            """Ask a specialist."""
            self.runs += 1
            return str(build(Agent(model=self.inner, tools=[self.dig.tool, *tools]))("Dig."))

        self.tool = research

    def _reply(self, messages):
        return "Done." if "Gold." in "".join(result_texts(messages[-1:])) else ToolUse("research")

    def factory(self):
        return Agent(model=self.outer, tools=[self.tool])


def in_a_graph(*agents):
    builder = GraphBuilder()
    for number, agent in enumerate(agents):
        builder.add_node(agent, f"n{number}")
    return builder.build()


class UntilStopped:
    """It returns once its worker has heard of a stop."""

    def __init__(self):
        self.calls, self.gate = 0, Gate()

        @tool
        async def slow() -> str:
            """Work."""
            self.calls += 1
            await self.gate.wait()
            await eventually(lambda: current_scope.get().tree.attempt.lifecycle.stopped)
            return f"slow {self.calls}"

        self.tool = slow


async def stopped(run, gate, **how):
    await gate.entered()
    await run.stop(**how)
    if how:
        gate.open()
    result = await run.result()
    gate.open()
    assert (result.status, result.stop.still_running) == ("stopped", [])
    return run


@pytest.mark.parametrize("build", [lambda agent: agent, in_a_graph], ids=["agent", "graph"])
async def test_the_model_is_told_what_it_had_done_and_asking_again_carries_it_on(env, build):
    slow = Counted("slow", Gate())
    case = Research(ToolUse("slow"), "Gold.", tools=[slow.tool], build=build)
    async with env.worker({"a": case.factory}) as belay:
        run = await (await stopped(await belay.start("a", "go"), slow.gate)).resume()
        assert (await run.result()).text == "Done."
    told = result_texts(await run.messages())[0]
    assert told.startswith(repairs.INTERRUPTED)
    assert "called dig with {}, which succeeded" in told and "dig 1" in told
    assert "called slow with {}, which was cut short" in told
    assert (case.runs, case.dig.calls, slow.calls, case.inner.calls) == (2, 1, 1, 3)
    assert result_texts(case.inner.last_messages) == ["dig 1", repairs.INTERRUPTED]


async def test_the_next_turn_is_told_too_but_not_what_a_hook_might_redact(env):
    gate, name = Gate(), unique()
    case = Research([gate, "Gold."])
    case.outer = ScriptedModel(lambda said: ToolUse("research") if len(said) == 1 else "Fine.")
    async with env.worker({"a": case.factory}) as belay:
        await stopped(await belay.start("a", "go", conversation=name), gate)
        await (await belay.start("a", "And?", conversation=name)).result()
    [told] = result_texts(case.outer.last_messages)
    assert told.endswith("research called dig, which succeeded")


async def test_it_carries_on_after_its_tool_timed_out_and_repeats_no_call(env):
    slow = Counted("slow", Gate())
    case = Research(ToolUse("slow"), "Gold.", tools=[slow.tool])
    spec = AgentSpec(case.factory, tools={"research": ToolPolicy(timeout=timedelta(seconds=2))})
    async with env.worker({"a": spec}) as belay:
        run = await belay.start("a", "go")
        assert (await run.result()).text == "Done."
    assert "called dig" in result_texts(await run.messages())[0]
    assert (case.runs, case.dig.calls, slow.calls) == (2, 1, 1)


async def test_a_call_that_has_finished_is_not_given_to_the_next_with_the_same_input(env):
    case = Research("Gold.")
    case.outer = ScriptedModel(ToolUse("research"), ToolUse("research"), "Done.")
    async with env.worker({"a": case.factory}, move_after_every_step=True) as belay:
        events = await all_events(run := await belay.start("a", "go"))
    # Each move waited for the tool, since that may not be repeated.
    assert [it.strip() for it in result_texts(await run.messages())] == ["Gold.", "Gold."]
    assert (case.runs, case.dig.calls) == (2, 2)
    assert {it.source for it in events if it.type == "step"} == {"", "research"}


async def test_a_stop_after_the_step_lets_it_finish_if_it_needs_no_permit(env):
    slow, look = UntilStopped(), Counted("look")
    case = Research(ToolUse("slow"), ToolUse("look"), "Gold.", tools=[slow.tool, look.tool])
    spec = AgentSpec(
        lambda: Agent(model=case.outer, tools=[case.tool, look.tool]),
        tools={"look": ToolPolicy(read_only=True)},
    )
    async with env.worker({"a": spec}) as belay:
        run = await stopped(await belay.start("a", "go"), slow.gate, mode="after_step")
    assert [it.strip() for it in result_texts(await run.messages())] == ["Gold."]
    assert case.outer.calls == 1


async def test_a_stop_after_the_step_permits_it_no_call_and_a_resume_makes_that_call(env):
    slow, pay = UntilStopped(), Counted("pay")
    case = Research(ToolUse("slow"), ToolUse("pay"), "Gold.", tools=[slow.tool, pay.tool])
    async with env.worker({"a": case.factory}) as belay:
        run = await stopped(await belay.start("a", "go"), slow.gate, mode="after_step")
        assert pay.calls == 0
        assert (await (await run.resume()).result()).text == "Done."
    assert result_texts(case.inner.last_messages) == ["dig 1", "slow 1", "pay 1"]
    assert case.inner.calls == 4


async def test_a_spent_budget_is_a_ceiling_for_it_and_a_resume_carries_it_on(env):
    case = Research("Gold.")
    async with env.worker({"a": case.factory}) as belay:
        run = await belay.start("a", "go", limits=Limits(steps=2))
        result = await run.result()
        assert (result.stop.cause, result.steps) == ("budget", 2)
        assert (await (await run.resume(limits=Limits(steps=9))).result()).text == "Done."
    assert (case.dig.calls, case.inner.calls) == (1, 2)


@pytest.mark.parametrize("policy", ["report", "retry"])
@pytest.mark.parametrize("shape", ["agent", "graph", "sub-agent"])
async def test_its_interrupts_go_to_the_tool_and_it_carries_on_from_the_answer(env, shape, policy):
    gate, pay, asked = Gate(), Counted("pay"), []
    inner = ScriptedModel(ToolUse("pay"), [gate, "Gold."])
    boss = ScriptedModel(ToolUse("payer", input="Pay."), "Gold.")
    case = Research()

    @tool
    def research() -> str:
        """Pay, and approve that."""
        agent = needing_approval(Agent(name="payer", model=inner, tools=[pay.tool]), "pay")
        if shape != "agent":
            agent = in_a_graph(agent) if shape == "graph" else Agent(model=boss, tools=[agent])
        [interrupt] = agent("Pay.").interrupts
        asked.append(interrupt.reason)
        return str(agent([{"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}]))

    case.tool = research
    spec = AgentSpec(case.factory, tools={"research": ToolPolicy(on_crash=policy)})
    async with env.worker({"a": spec}) as belay:
        run = await (await stopped(await belay.start("a", "go"), gate)).resume()
        assert (await run.result()).text == "Done."
    assert (asked, pay.calls, inner.calls) == ([{"tool": "pay"}] * 2, 1, 3)


@both_ways
@pytest.mark.parametrize(("policy", "digs"), [("report", 2), ("retry", 1)])
async def test_a_tool_that_interrupts_runs_its_agent_again_unless_it_is_recovered_as_a_program(
    env, keep_alive, policy, digs
):
    dig = Counted("dig")
    model = ScriptedModel(lambda said: "Gold." if result_texts(said[-1:]) else ToolUse("dig"))
    helper = Agent(model=model, tools=[dig.tool])

    @tool(context=True)
    def research(tool_context) -> str:
        """Dig, and then ask."""
        return f"{helper('Dig.')}{tool_context.interrupt('sure')} {len(helper.messages)}"

    def factory():
        return Agent(model=ScriptedModel(ToolUse("research"), "Done."), tools=[research])

    spec = AgentSpec(factory, tools={"research": ToolPolicy(on_crash=policy)})
    async with env.worker(BelayPlugin({"a": spec}, keep_alive=keep_alive)) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
        await run.respond({question.id: "yes"})
        assert (await run.result()).text == "Done."
    assert (result_texts(await run.messages()), dig.calls) == ([f"Gold.\nyes {4 * digs}"], digs)


@pytest.mark.parametrize("event", [BeforeModelCallEvent, BeforeToolCallEvent])
async def test_one_that_a_hook_builds_carries_on_and_is_asked_afresh_at_each_firing(env, event):
    gate, dig, work, verdicts = Gate(), Counted("dig"), Counted(), []
    judge = ScriptedModel(ToolUse("dig"), [gate, "Fine."])

    async def check(_):
        verdicts.append(str(await Agent(model=judge, tools=[dig.tool]).invoke_async("Well?")))

    def factory():
        model = ScriptedModel(ToolUse("work"), ToolUse("work"), "Done.")
        agent = Agent(model=model, tools=[work.tool])
        agent.add_hook(check, event)
        return agent

    async with env.worker({"a": factory}, move_after_every_step=True) as belay:
        run = await (await stopped(await belay.start("a", "go"), gate)).resume()
        assert (await run.result()).text == "Done."
    firings = 3 if event is BeforeModelCallEvent else 2
    assert (verdicts, dig.calls, work.calls) == (["Fine.\n"] * firings, firings, 2)


async def test_a_hook_that_a_stop_cuts_short_repeats_none_of_its_direct_calls(env):
    slow, pay, results = UntilStopped(), Counted("pay"), []

    @tool(context=True)
    def note(tool_context) -> str:
        """Note."""
        tool_context.agent.state.set("notes", (tool_context.agent.state.get("notes") or 0) + 1)
        return "noted"

    def prepare(event):
        call = event.agent.tool
        made = [it(record_direct_tool_call=False) for it in (call.note, call.slow, call.pay)]
        results.append([*(it["content"][0]["text"] for it in made), event.agent.state.get()])

    def factory():
        agent = Agent(model=ScriptedModel("Done."), tools=[note, slow.tool, pay.tool])
        agent.add_hook(prepare, BeforeInvocationEvent)
        return agent

    async with env.worker({"a": factory}) as belay:
        run = await stopped(await belay.start("a", "go"), slow.gate, mode="after_step")
        assert pay.calls == 0
        assert (await (await run.resume()).result()).text == "Done."
    assert (results, slow.calls) == ([["noted", "slow 1", "pay 1", {"notes": 1}]], 1)


@pytest.mark.parametrize("event", [AfterModelCallEvent, BeforeToolCallEvent, AfterToolCallEvent])
async def test_a_stop_after_the_step_ends_a_hook_whose_agent_needs_a_permit(env, event):
    slow, pay = UntilStopped(), Counted("pay")
    judge = ScriptedModel(ToolUse("slow"), ToolUse("pay"), "Fine.")

    async def check(_):
        await Agent(model=judge, tools=[slow.tool, pay.tool]).invoke_async("Well?")

    def factory():
        agent = Agent(model=ScriptedModel(ToolUse("work"), "Done."), tools=[Counted().tool])
        agent.add_hook(check, event)
        return agent

    async with env.worker({"a": factory}) as belay:
        await stopped(await belay.start("a", "go"), slow.gate, mode="after_step")
    assert (slow.calls, pay.calls) == (1, 0)


async def test_a_stop_after_the_step_ends_a_hook_whose_agent_blocks_the_loop(env):
    slow, pay, other = UntilStopped(), Counted("pay"), Counted("other", Gate())
    judge = ScriptedModel(ToolUse("slow"), ToolUse("pay"), "Fine.")

    async def check(event):
        if event.tool_use["name"] == "pay":
            await other.gate.entered()
            Agent(model=judge, tools=[slow.tool, pay.tool])("Well?")

    def factory():
        model = ScriptedModel([ToolUse("other"), ToolUse("pay")], "Done.")
        agent = Agent(model=model, tools=[other.tool, pay.tool])
        agent.add_hook(check, BeforeToolCallEvent)
        return agent

    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await slow.gate.entered()
        other.gate.open()
        await stopped(run, slow.gate, mode="after_step")
    assert (result_texts(await run.messages()), pay.calls) == (["other 1", repairs.NOT_RUN], 0)


VENDED = {
    "subagent": (make_subagent, {"task": "Pay."}),
    "graph": (
        make_graph,
        {
            "task": "Pay.",
            "nodes": [{"name": "payer"}, {"name": "clerk"}],
            "edges": [{"from_node": "payer", "to_node": "clerk"}],
        },
    ),
    "swarm": (make_swarm, {"task": "Pay.", "agents": [{"name": "payer"}, {"name": "clerk"}]}),
}


@both_ways
@pytest.mark.parametrize("name", VENDED)
async def test_strands_own_tools_carry_on_through_an_approval_and_a_stop(env, name, keep_alive):
    gate, dig, pay = Gate(), Counted("dig"), Counted("pay")
    make, input = VENDED[name]
    inner = ScriptedModel(ToolUse("dig"), ToolUse("pay"), [gate, "Paid."])
    outer = ScriptedModel(ToolUse(name, **input), "Done.")

    def build(spec):
        model = ScriptedModel("Paid. Filed.") if spec.name == "clerk" else inner
        agent = Agent(name=spec.name, model=model, tools=[dig.tool, pay.tool])
        return needing_approval(agent, "pay")

    def factory():
        return Agent(model=outer, tools=[make(builder=build)])

    async with env.worker(BelayPlugin({"a": factory}, keep_alive=keep_alive)) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
        await run.respond({question.id: "yes"})
        run = await (await stopped(run, gate)).resume()
        assert (await run.result()).text == "Done."
    [told] = result_texts(await run.messages())
    assert "Paid." in told and (dig.calls, pay.calls, inner.calls, outer.calls) == (1, 1, 4, 2)
    assert_valid(await run.messages())


async def test_one_that_its_tool_leaves_at_work_finishes_and_leaves_no_record(env):
    gate, dig, left = Gate(), Counted("dig"), []
    model = ScriptedModel(ToolUse("dig"), [gate, ToolUse("dig")], "Gold.")

    @tool
    async def begin() -> str:
        """Begin."""
        left.append(asyncio.create_task(Agent(model=model, tools=[dig.tool]).invoke_async("Dig.")))
        await gate.entered()
        return "begun"

    @tool
    async def collect() -> str:
        """Collect."""
        gate.open()
        said = await left[0]
        return f"{said}{list(current_scope.get().tree.attempt.state.checkpoint.agents)}"

    factory = scripted(ToolUse("begin"), ToolUse("collect"), "Done.", tools=[begin, collect])
    async with env.worker({"a": factory}) as belay:
        assert (await (run := await belay.start("a", "go")).result()).text == "Done."
    assert (result_texts(await run.messages()), dig.calls) == (["begun", "Gold.\n['']"], 2)


async def test_many_agents_in_one_tool_do_not_fill_the_run(env, monkeypatch):
    monkeypatch.setattr(sizes, "CONVERSATION", sizes.MIB)

    @tool
    async def read_all() -> int:
        """Read."""
        for page in range(12):
            await Agent(model=ScriptedModel("Read.")).invoke_async(f"{page}" + "x" * 150_000)
        return page

    def factory():
        return Agent(model=ScriptedModel(ToolUse("read_all"), "Done."), tools=[read_all])

    async with env.worker({"a": factory}) as belay:
        result = await (run := await belay.start("a", "go")).result()
    assert (result.error, result_texts(await run.messages())) == (None, ["11"])
