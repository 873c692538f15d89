"""Resuming runs, and the budgets that end them."""

from datetime import timedelta

import pytest
from strands import Agent, tool
from strands.hooks import BeforeInvocationEvent

from strands_belay import AgentSpec, BelayPlugin, ConflictError, Limits, NotFoundError
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import (
    Counted,
    assert_valid,
    blocks,
    expire,
    next_event,
    result_texts,
    scripted,
)


@pytest.mark.parametrize("ending", ["stopped", "timed_out", "failed", "terminated"])
async def test_a_resume_carries_on_and_repeats_no_finished_call(env, ending):
    work, gate, mended = Counted(), Gate(), []

    def second(messages):
        if mended:
            return "Done."
        return ValueError("bad request") if ending == "failed" else ["Half a ", gate]

    factory = scripted(ToolUse("work"), second, tools=[work.tool])
    async with env.worker({"a": factory}) as belay:
        timeout = timedelta(seconds=3) if ending == "timed_out" else None
        run = await belay.start("a", "go", timeout=timeout)
        await next_event(run, "tool_finished")
        if ending == "stopped":
            await run.stop()
        elif ending == "terminated":
            await env.client.get_workflow_handle(run.id).terminate()
        assert (await run.result()).status == ending.replace("terminated", "stopped")
        mended.append(True)
        again = await run.resume()
        result = await again.result()
    assert (result.status, result.text, result.steps, work.calls) == ("completed", "Done.", 1, 1)
    assert_valid(await again.messages())
    assert blocks(await again.messages(), "text") == ["go", "Done."]


async def test_a_resume_tells_the_model_of_an_interrupted_call_and_keeps_its_sibling(env):
    quick, slow = Counted("quick"), Counted("slow", Gate())
    factory = scripted([ToolUse("quick"), ToolUse("slow")], "Done.", tools=[quick.tool, slow.tool])
    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await next_event(run, "tool_finished")
        await slow.gate.entered()
        await run.stop()
        await run.result()
        again = await run.resume()
        assert (await again.result()).text == "Done."
    kept, cut = result_texts(await again.messages())
    assert (kept, "interrupted" in cut, quick.calls, slow.calls) == ("quick 1", True, 1, 1)


async def test_a_resume_with_a_prompt_adds_it_after_the_text_so_far(env):
    factory = scripted(["Cats are ", Gate()], "Dogs, then.")
    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "cats")
        await next_event(run, "text", where=lambda event: "are" in event.text)
        await run.stop()
        await run.result()
        again = await run.resume("no, dogs")
        assert (await again.result()).text == "Dogs, then."
    assert blocks(await again.messages(), "text") == [
        "cats",
        "Cats are ",
        "no, dogs",
        "Dogs, then.",
    ]


async def test_a_follow_up_and_a_fork_inherit_state_and_context(env):
    seen = []

    def factory(run):
        seen.append(run.context)
        agent = Agent(model=ScriptedModel(lambda said: f"Re {said[-1]['content'][0]['text']}"))

        def note_first_run(event):
            agent.state.set("born", agent.state.get("born") or run.run_id)

        agent.add_hook(note_first_run, BeforeInvocationEvent)
        seen.append(agent)
        return agent

    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "one", context={"user": 7})
        await run.result()
        with pytest.raises(ConflictError, match="Give a prompt"):
            await run.resume()
        left = await run.resume("left", id=f"{run.id}-left")
        right = await run.resume("right", id=f"{run.id}-right", fork=True)
        await left.result(), await right.result()
        assert (await run.resume("left", id=left.id)).id == left.id
    assert blocks(await left.messages(), "text") == ["one", "Re one", "left", "Re left"]
    assert blocks(await right.messages(), "text") == ["one", "Re one", "right", "Re right"]
    assert [it for it in seen if isinstance(it, dict)] == [{"user": 7}] * 3
    assert {it.state.get("born") for it in seen if isinstance(it, Agent)} == {run.id}


async def test_a_running_or_expired_run_cannot_be_resumed(env):
    gate = Gate()
    async with env.worker({"a": scripted([gate, "Done."])}) as belay:
        run = await belay.start("a", "go")
        with pytest.raises(ConflictError, match="is still"):
            await run.resume()
        gate.open()
        await run.result()
        await expire(env, run.id)
        with pytest.raises(NotFoundError, match="retention"):
            await run.resume("more")


async def test_a_step_budget_stops_the_run_across_rollovers_and_a_resume_gets_more(env):
    work = Counted()
    factory = scripted(*[ToolUse("work")] * 19, "Done.", tools=[work.tool])
    plugin = BelayPlugin({"a": AgentSpec(factory, limits=Limits(steps=12))}, rollover_after=5)
    async with env.worker(plugin) as belay:
        run = await belay.start("a", "go")
        result = await run.result()
        assert (result.status, result.stop.cause, result.steps) == ("stopped", "budget", 12)
        assert (factory.model.calls, work.calls) == (12, 12)
        assert "12 steps" in result.stop.reason
        assert_valid(await run.messages())
        result = await (await run.resume(limits=Limits(steps=8))).result()
    assert (result.status, result.steps, factory.model.calls, work.calls) == (
        "completed",
        8,
        20,
        19,
    )


async def test_a_token_budget_counts_sub_agents_and_agents_built_in_tools(env):
    @tool
    def by_hand() -> str:
        """Ask an agent."""
        return str(Agent(model=ScriptedModel("Guest.", tokens=(200, 100)))("hi"))

    def factory():
        helper = Agent(name="helper", model=ScriptedModel("Helped.", tokens=(200, 100)))
        script = [ToolUse("helper", input="x"), ToolUse("by_hand"), "Never said."]
        return Agent(model=ScriptedModel(*script, tokens=(50, 50)), tools=[helper, by_hand])

    async with env.worker({"a": factory}) as belay:
        result = await (await belay.start("a", "go", limits=Limits(tokens=800))).result()
    assert (result.stop.cause, result.usage.total_tokens, result.steps) == ("budget", 800, 4)
