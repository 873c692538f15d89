"""Which hooks fire again after a move, which fire on a stop, and what a move does not keep."""

import logging

import pytest
from strands import Agent, ToolContext, tool
from strands.hooks import (
    AfterInvocationEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
)

from strands_belay import AgentSpec, BelayPlugin
from strands_belay.engine.steps.scope import current_scope
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import in_plain_strands, result_of, stop_at
from tests.runs.test_failures import FUSSY
from tests.support import Counted, eventually, needing_approval, own_worker, result_texts, scripted


def hooked(factory, *hooks):
    def build():
        agent = factory()
        for event_type, callback in hooks:
            agent.add_hook(callback, event_type)
        return agent

    return build


async def test_a_hook_that_sets_something_up_fires_again_and_its_other_effects_do_not(env):
    fired = []

    @tool(context=True)
    def read(tool_context: ToolContext) -> str:
        """Read what the hook left."""
        return f"{tool_context.invocation_state['db']} {tool_context.agent.state.get('opened')}"

    def connect(event):
        fired.append("connect")
        event.invocation_state["db"] = "pool"
        event.agent.state.set("opened", (event.agent.state.get("opened") or 0) + 1)

    factory = hooked(
        scripted(ToolUse("read"), ToolUse("read"), "Done.", tools=[read]),
        (BeforeInvocationEvent, connect),
        (BeforeInvocationEvent, lambda event: fired.append("before")),
        (AfterInvocationEvent, lambda event: fired.append("after")),
    )
    async with env.worker({"a": factory}, move_after_every_step=True) as belay:
        run = await belay.start("a", "go")
        assert (await result_of(run)).status == "completed"
        assert result_texts(await run.messages()) == ["pool 1", "pool 1"]
    assert (fired.count("before"), fired.count("after")) == (1, 1) and fired.count("connect") > 1


async def test_a_hook_that_found_its_set_up_in_place_makes_it_again_after_a_move(env):
    @tool(context=True)
    def read(tool_context: ToolContext) -> str:
        """Read what the hook left."""
        return tool_context.invocation_state["db"]

    def go_on_once(event):
        event.resume = "Again." if len(event.agent.messages) == 2 else None

    factory = hooked(
        scripted("First.", ToolUse("read"), "Done.", tools=[read]),
        (BeforeInvocationEvent, lambda event: event.invocation_state.setdefault("db", "pool")),
        (AfterInvocationEvent, go_on_once),
    )
    plugin = BelayPlugin({"a": AgentSpec(factory, text_interval=None)})
    async with env.worker(plugin, move_after_every_step=True) as belay:
        await result_of(run := await belay.start("a", "go"))
        assert result_texts(await run.messages()) == ["pool"]


async def stop_after_step_at(run, gate, attempts):
    """Hold the run at `gate` until its worker has the stop. `attempts` gets that attempt."""
    await gate.entered()
    await run.stop(mode="after_step")
    await eventually(lambda: attempts[0].lifecycle.stopped)
    gate.open()
    assert (await result_of(run)).status == "stopped"


async def test_a_stop_after_the_step_lets_a_model_call_whose_hooks_have_fired_be_made(env):
    gate, attempts = Gate(), []

    async def before(event):
        attempts.append(current_scope.get().tree.attempt)
        await gate.wait()

    plain = scripted(ToolUse("work"), "Done.", tools=[Counted().tool])
    async with env.worker({"a": hooked(plain, (BeforeModelCallEvent, before))}) as belay:
        await stop_after_step_at(run := await belay.start("a", "go"), gate, attempts)
        assert plain.model.calls == 1
        assert (await result_of(await run.resume())).text == "Done."
    assert gate.calls == plain.model.calls == 2


@pytest.mark.parametrize("asker", ["hook", "tool"])
async def test_an_interrupt_is_not_raised_again_when_a_stop_refuses_the_call_beside_it(env, asker):
    gate, attempts, asked = Gate(), [], []

    def ask(context):
        asked.append(asker)
        return context.interrupt("sure?")

    @tool(context=True)
    async def pay(tool_context: ToolContext) -> str:
        """Pay."""
        return ask(tool_context) if asker == "tool" else "yes"

    async def before(event):
        attempts.append(current_scope.get().tree.attempt)
        if event.tool_use["name"] == "work":
            await eventually(lambda: asked)
            await gate.wait()
        elif asker == "hook":
            ask(event)

    factory = hooked(
        scripted([ToolUse("pay"), ToolUse("work")], "Done.", tools=[pay, Counted().tool]),
        (BeforeToolCallEvent, before),
    )
    async with env.worker({"a": factory}) as belay:
        await stop_after_step_at(run := await belay.start("a", "go"), gate, attempts)
        await result_of(resumed := await run.resume())
        assert sorted(result_texts(await resumed.messages())) == ["work 1", "yes"]
    assert len(asked) == 2  # Once to ask and once to read the answer, as in plain Strands.


async def test_what_a_tool_leaves_in_invocation_state_is_kept_only_in_request_state(env):
    def factory():
        closure = []

        @tool(context=True)
        def count(tool_context: ToolContext) -> str:
            """Count this call in three places."""
            state = tool_context.invocation_state
            for place in (state, state["request_state"]):
                place["calls"] = place.get("calls", 0) + 1
            closure.append(1)
            return f"{state['request_state']['calls']} {state['calls']} {len(closure)}"

        model = ScriptedModel(ToolUse("count"), ToolUse("count"), "Done.")
        return Agent(model=model, tools=[count])

    async with env.worker({"a": factory}, move_after_every_step=True) as belay:
        await result_of(run := await belay.start("a", "go"))
        assert result_texts(await run.messages()) == ["1 1 1", "2 1 2"]


@pytest.mark.parametrize("during", ["model", "tool"])
async def test_a_stop_fires_the_hooks_at_the_end_of_the_invocation(env, during):
    gate, fired = Gate(), []
    reply = gate if during == "model" else ToolUse("work")
    factory = hooked(
        scripted(reply, tools=[Counted(gate=gate).tool]),
        (AfterInvocationEvent, lambda event: fired.append("after")),
    )
    async with env.worker({"a": factory}) as belay:
        await stop_at(await belay.start("a", "go"), gate)
    assert fired == ["after"]


async def test_the_parent_of_an_interrupted_sub_agent_sees_the_interrupt(env):
    def build(endings, calls):
        helper = Agent(
            model=ScriptedModel(ToolUse("work"), "Helped."), name="helper", tools=[Counted().tool]
        )
        tools = [needing_approval(helper, "work").as_tool()]
        return hooked(
            scripted(ToolUse("helper", input="Help."), "Done.", tools=tools),
            (AfterInvocationEvent, lambda event: endings.append(event.result.stop_reason)),
            (BeforeToolCallEvent, lambda event: calls.append(event.tool_use["name"])),
        )()

    plain, endings, calls = ([], []), [], []
    await in_plain_strands(build(*plain))
    async with env.worker({"a": lambda: build(endings, calls)}) as belay:
        assert (await result_of(await belay.start("a", "go"))).text == "Done."
    assert (endings, calls) == plain == (["interrupt", "end_turn"], ["helper", "helper"])


async def test_with_a_codec_a_failure_is_logged_as_frames_with_no_message(env, caplog):
    def look_up_the_tenant(event):
        raise LookupError(event.agent.messages[0]["content"][0]["text"])

    factory = hooked(scripted("Done."), (BeforeModelCallEvent, look_up_the_tenant))
    async with own_worker(env, BelayPlugin({"a": factory}), FUSSY) as belay:
        result = await result_of(await belay.start("a", "my secret"))
    ours = [record for record in caplog.records if record.name.startswith("strands_belay")]
    logged = "\n".join(map(logging.Formatter().format, ours))
    assert "in look_up_the_tenant" in logged and "my secret" not in logged
    assert "LookupError: my secret" in result.error_stack
