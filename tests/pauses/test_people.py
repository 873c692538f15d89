"""Approvals and steering."""

from datetime import timedelta

import pytest
from strands import Agent, tool
from strands.types.tools import ToolContext
from strands.vended_interventions.hitl import HumanInTheLoop

from strands_belay import BelayPlugin, ConflictError, InvalidRequestError
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import (
    Counted,
    assert_valid,
    blocks,
    needing_approval,
    next_event,
    result_texts,
    scripted,
    unique,
)


def paying(pay, *script, other=None):
    def factory():
        tools = [pay.tool, *([other.tool] if other else [])]
        model = ScriptedModel(*(script or [ToolUse("pay")]), "Done.")
        return needing_approval(Agent(model=model, tools=tools), "pay")

    return factory


async def test_an_approval_waits_with_no_activity_survives_a_new_worker_and_counts_once(env):
    pay, look, queue = Counted("pay"), Counted("look"), unique()
    agents = {"a": paying(pay, [ToolUse("look"), ToolUse("pay")], other=look)}
    async with env.worker(agents, task_queue=queue) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
    progress = await run.progress()
    assert (progress.status, progress.interrupts) == ("waiting", [question])
    assert (question.name, question.reason) == ("approve", {"tool": "pay"})
    described = await env.client.get_workflow_handle(run.id).describe()
    assert not described.raw_description.pending_activities
    async with env.worker(agents, task_queue=queue):
        with pytest.raises(
            InvalidRequestError, match=f"No question 'x'. The run asks: {question.id}"
        ):
            await run.respond({"x": "yes"})
        await run.respond({question.id: "yes"})
        with pytest.raises(ConflictError):
            await run.respond({question.id: "yes"})
        assert (await run.result()).text == "Done."
    assert (pay.calls, look.calls) == (1, 1)
    assert_valid(await run.messages())


async def test_a_repeated_answer_does_not_approve_the_next_question(env):
    pay = Counted("pay")
    async with env.worker({"a": paying(pay, ToolUse("pay"), ToolUse("pay"))}) as belay:
        run = await belay.start("a", "go")
        first = await next_event(run, "waiting")
        await run.respond({first.interrupts[0].id: "yes"})
        second = await next_event(run, "waiting", after=first.cursor)
        with pytest.raises(ConflictError, match="answered already"):
            await run.respond({first.interrupts[0].id: "yes"})
        await run.respond({second.interrupts[0].id: "no"})
        await run.result()
    assert result_texts(await run.messages()) == ["pay 1", "Refused."]


async def test_two_questions_are_answered_one_by_one(env):
    pay = Counted("pay")
    async with env.worker({"a": paying(pay, [ToolUse("pay"), ToolUse("pay")])}) as belay:
        run = await belay.start("a", "go")
        one, two = (await next_event(run, "waiting")).interrupts
        await run.respond({one.id: "yes"})
        assert ((await run.progress()).interrupts, pay.calls) == ([two], 0)
        await run.respond({two.id: "yes"})
        assert ((await run.result()).status, pay.calls) == ("completed", 2)


async def test_a_tool_asks_twice(env):
    @tool(context=True)
    def form(tool_context: ToolContext) -> str:
        """Fill in a form."""
        return f"{tool_context.interrupt('name')} {tool_context.interrupt('age')}"

    async with env.worker({"a": scripted(ToolUse("form"), "Done.", tools=[form])}) as belay:
        run = await belay.start("a", "go")
        async for event in run.events():
            if event.type == "waiting":
                [question] = event.interrupts
                await run.respond({question.id: {"name": "Ann", "age": 0}[question.name]})
    assert result_texts(await run.messages()) == ["Ann 0"]


async def test_strands_own_human_in_the_loop(env):
    pay = Counted("pay")

    def factory():
        model = ScriptedModel(ToolUse("pay"), "Done.")
        return Agent(model=model, tools=[pay.tool], interventions=[HumanInTheLoop()])

    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
        assert pay.calls == 0
        await run.respond({question.id: "yes"})
        assert ((await run.result()).text, pay.calls) == ("Done.", 1)


@pytest.mark.parametrize("cause", ["request", "deadline"])
async def test_a_waiting_run_can_be_ended_and_asks_again_when_resumed(env, cause):
    pay = Counted("pay")
    async with env.worker({"a": paying(pay)}) as belay:
        timeout = timedelta(seconds=3) if cause == "deadline" else None
        run = await belay.start("a", "go", timeout=timeout)
        [question] = (await next_event(run, "waiting")).interrupts
        if cause == "request":
            await run.stop()
        assert (await run.result()).stop.cause == cause
        assert_valid(await run.messages())
        with pytest.raises(ConflictError, match="has ended"):
            await run.respond({question.id: "yes"})
        again = await run.resume()
        [question] = (await next_event(again, "waiting")).interrupts
        await again.respond({question.id: "yes"})
        assert ((await again.result()).text, pay.calls) == ("Done.", 1)


async def test_a_new_turn_drops_the_question_of_a_superseded_one(env):
    pay, name = Counted("pay"), unique()
    async with env.worker({"a": paying(pay)}) as belay:
        await next_event(await belay.start("a", "pay", conversation=name), "waiting")
        run = await belay.start("a", "forget it", conversation=name, if_busy="interrupt")
        assert ((await run.result()).text, pay.calls) == ("Done.", 0)
    assert_valid(await run.messages())


async def test_answers_and_steers_outlast_rollovers(env):
    pay = Counted("pay")
    plugin = BelayPlugin({"a": paying(pay, *[ToolUse("pay")] * 8)}, rollover_after=5)
    async with env.worker(plugin) as belay:
        run = await belay.start("a", "go")
        async for event in run.events():
            if event.type == "waiting":
                await run.steer(f"note {event.interrupts[0].id}")
                await run.respond({event.interrupts[0].id: "yes"})
    assert (event.cursor.split("-")[0] != "0", pay.calls) == (True, 8)
    notes = [f"note q{n + 1}" for n in range(8)]
    assert blocks(await run.messages(), "text") == ["go", *notes, "Done."]


async def test_a_steer_reaches_the_next_model_call_once_even_if_that_call_is_retried(env):
    work, heard = Counted(gate=Gate()), []

    def reply(messages):
        heard.append(blocks(messages, "text"))
        return ConnectionError("reset") if len(heard) == 1 else "Done."

    async with env.worker({"a": scripted(ToolUse("work"), reply, tools=[work.tool])}) as belay:
        run = await belay.start("a", "go")
        await work.gate.entered()
        await run.steer("since 2024")
        work.gate.open()
        result = await run.result()
        with pytest.raises(ConflictError, match="Too late to steer"):
            await run.steer("and in French")
    assert (heard, result.unread_steers) == ([["go", "since 2024"]] * 2, [])
    assert_valid(await run.messages())


async def test_a_steer_during_the_last_reply_gets_a_reply_of_its_own(env):
    gate = Gate()
    async with env.worker({"a": scripted([gate, "First."], "Second.")}) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        await run.steer("more")
        gate.open()
        assert (await run.result()).text == "Second."
    assert blocks(await run.messages(), "text") == ["go", "First.", "more", "Second."]


async def test_a_steer_that_a_stop_overtakes_is_in_the_result_and_a_resume_delivers_it(env):
    work = Counted(gate=Gate())
    factory = scripted(ToolUse("work"), "Done.", tools=[work.tool])
    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await work.gate.entered()
        with pytest.raises(InvalidRequestError, match="not empty"):
            await run.steer(" ")
        await run.steer("unread")
        await run.stop()
        assert (await run.result()).unread_steers == ["unread"]
        await (await run.resume()).result()
    assert blocks(factory.model.last_messages, "text") == ["go", "unread"]
