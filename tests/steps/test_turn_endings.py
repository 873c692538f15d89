"""A turn ends where it would in plain Strands, and for the same reason, whenever the run moves."""

import pytest
from pydantic import BaseModel
from strands import Agent, tool
from strands.hooks import AfterToolsEvent
from strands.types.tools import ToolContext
from strands.vended_tools.stop import stop

from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import Provider, contents, in_plain_strands, result_of, stop_at
from tests.support import Counted, assert_valid, blocks, next_event

pytestmark = pytest.mark.filterwarnings("ignore:.*stop_event_loop.*:DeprecationWarning")


@tool(context=True)
def stop_event_loop(tool_context: ToolContext) -> str:
    """End the turn in the older way."""
    tool_context.invocation_state["request_state"]["stop_event_loop"] = True
    return "ending"


@tool
def end_turn() -> str:
    """Have a hook end the turn."""
    return "ending"


def end_when_asked(event):
    if [{"text": "ending"}] in [it["content"] for it in blocks([event.message], "toolResult")]:
        event.end_turn = "Ended by a hook."


ENDINGS = {
    "stop": ToolUse("stop", message="All done."),
    "stop_event_loop": ToolUse("stop_event_loop"),
    "end_turn": ToolUse("end_turn"),
    "delegate": ToolUse("expert", input="?"),
}


def ending_by(how, model, *tools):
    expert = Agent(name="expert", model=ScriptedModel("The expert's answer."))
    tools = [stop, stop_event_loop, end_turn, expert.as_tool(delegate=True), *tools]
    agent = Agent(model=model, tools=tools)
    if how == "end_turn":
        agent.add_hook(end_when_asked, AfterToolsEvent)
    return agent


@pytest.mark.parametrize("how", ENDINGS)
async def test_a_tool_that_ends_the_turn_just_before_a_move_still_ends_it(env, how):
    script, more = (ENDINGS[how], ToolUse("more"), "Went on."), Counted("more")
    plain, model = ending_by(how, Provider(*script), more.tool), Provider(*script)
    expected = await in_plain_strands(plain)
    agents = {"a": lambda: ending_by(how, model, more.tool)}
    async with env.worker(agents, move_after_every_step=True) as belay:
        run = await belay.start("a", "go")
        result = await result_of(run)
    assert (model.calls, more.calls) == (1, 0)
    assert (result.status, result.text.strip()) == ("completed", str(expected).strip())
    assert contents(await run.messages()) == contents(plain.messages)
    assert result.stop_reason == expected.stop_reason


@pytest.mark.parametrize("how", ["stop", "stop_event_loop", "end_turn"])
async def test_a_tool_that_ends_the_turn_beside_a_stopped_call_ends_the_resumed_run(env, how):
    slow, more = Counted("slow", Gate()), Counted("more")
    model = Provider([ENDINGS[how], ToolUse("slow")], ToolUse("more"), "Went on.")
    async with env.worker({"a": lambda: ending_by(how, model, slow.tool, more.tool)}) as belay:
        run = await belay.start("a", "go")
        await next_event(run, "tool_finished")
        await stop_at(run, slow.gate)
        again = await run.resume()
        result = await result_of(again)
    assert (result.status, model.calls, slow.calls, more.calls) == ("completed", 1, 1, 0)
    assert_valid(await again.messages())


class Verdict(BaseModel):
    safe: bool


@pytest.mark.parametrize("move", ["resume", "every step"])
async def test_structured_output_stays_forced(env, move):
    def build(model):
        return Agent(model=model, tools=[Counted().tool], structured_output_model=Verdict)

    gate, verdict = Gate(), ToolUse("Verdict", safe=True)
    plain = Provider("It looks safe.", verdict)
    model = Provider("It looks safe.", [gate, verdict] if move == "resume" else verdict)
    await in_plain_strands(build(plain))
    agents = {"a": lambda: build(model)}
    async with env.worker(agents, move_after_every_step=move == "every step") as belay:
        run = await belay.start("a", "go")
        if move == "resume":
            await stop_at(run, gate)
            gate.open()
            run = await run.resume()
        result = await result_of(run)
    assert result.output == {"safe": True}
    assert model.tool_choices[-1] == plain.tool_choices[-1] is not None
    assert model.requests[-1] == plain.requests[-1]


async def test_turns_that_end_in_structured_output_are_not_said_to_have_been_stopped(env):
    def build(model):
        return Agent(model=model, structured_output_model=Verdict)

    plain_model, model = (Provider(ToolUse("Verdict", safe=True)) for _ in range(2))
    plain = build(plain_model)
    async with env.worker({"a": lambda: build(model)}) as belay:
        for prompt in ("one", "two", "three"):
            await in_plain_strands(plain, prompt)
            await result_of(await belay.start("a", prompt, conversation="c"))
    assert model.requests == plain_model.requests


@pytest.mark.parametrize(
    "reason", ["end_turn", "stop_sequence", "guardrail_intervened", "content_filtered"]
)
async def test_the_result_gives_strands_reason_for_the_last_reply(env, reason):
    def factory():
        return Agent(model=Provider("I cannot help with that.", stop_reasons={0: reason}))

    expected = await in_plain_strands(factory())
    async with env.worker({"a": factory}) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert (result.status, result.stop_reason) == ("completed", expected.stop_reason)
    assert result.text == str(expected).strip()


@pytest.mark.parametrize("cut", ["Half an ans", ["Looking.", ToolUse("work")]], ids=["text", "use"])
async def test_a_resume_after_max_tokens_sends_a_request_that_ends_with_the_user(env, cut):
    def carry_on(messages):
        if messages[-1]["role"] == "assistant":
            return ValueError("400: the conversation must end with a user message")
        return "The rest."

    work, model = Counted(), Provider(cut, carry_on, stop_reasons={0: "max_tokens"})
    async with env.worker({"a": lambda: Agent(model=model, tools=[work.tool])}) as belay:
        run = await belay.start("a", "go")
        assert (await result_of(run)).error_type == "MaxTokensReachedException"
        again = await run.resume()
        result = await result_of(again)
    assert (result.error, result.text, work.calls) == (None, "The rest.", 0)
    assert_valid(await again.messages())
