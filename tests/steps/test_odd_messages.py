"""Tool ids and messages that plain Strands accepts, though few providers produce them."""

import pytest
from strands import Agent, tool
from strands.hooks import AfterInvocationEvent, BeforeModelCallEvent
from strands.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor

from strands_belay import idempotency_key
from strands_belay.testing import Gate, ToolUse
from tests.endings import Provider, contents, in_plain_strands, result_of, stop_at
from tests.support import Counted, blocks, next_event


@pytest.mark.parametrize("executor", [SequentialToolExecutor, ConcurrentToolExecutor])
async def test_two_calls_that_share_an_id_are_stopped_and_reported_apart(env, executor):
    gate, keys, paid = Gate(), [], []

    @tool
    async def pay(to: str) -> str:
        """Pay."""
        keys.append(idempotency_key())
        if to == "Bo":
            await gate.wait()
        paid.append(to)
        return f"paid {to}"

    def factory():
        uses = [ToolUse("pay", to="Ann"), ToolUse("pay", to="Bo")]
        model = Provider(uses, "Done.", tool_id="call_0")
        return Agent(model=model, tools=[pay], tool_executor=executor())

    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await next_event(run, "tool_finished")
        result = await stop_at(run, gate)
        gate.open()
    assert (len(set(keys)), paid, result.stop.still_running) == (2, ["Ann"], [])
    results = blocks(await run.messages(), "toolResult")
    assert [it["status"] for it in results] == ["success", "error"]


@pytest.mark.parametrize("moves", [False, True], ids=["in place", "moved"])
@pytest.mark.parametrize("tool_id", [7, "call_0", "a/b:c #1"])
async def test_an_odd_or_repeated_tool_id_works_as_in_plain_strands(env, tool_id, moves):
    def build(work):
        script = ([ToolUse("work"), ToolUse("work")], ToolUse("work"), "Done.")
        model = Provider(*script, tool_id=tool_id)
        return Agent(model=model, tools=[work.tool], tool_executor=SequentialToolExecutor())

    await in_plain_strands(plain := build(Counted()))
    work = Counted()
    async with env.worker({"a": lambda: build(work)}, move_after_every_step=moves) as belay:
        run = await belay.start("a", "go")
        result = await result_of(run)
    assert (result.error, work.calls) == (None, 3)
    assert contents(await run.messages()) == contents(plain.messages)


def with_string_messages(model):
    """Strands sends no such message to a model, so the agent has a hook that converts them."""

    def to_blocks(event):
        for message in event.agent.messages:
            if isinstance(message["content"], str):
                message["content"] = [{"text": message["content"]}]

    def sign_off(event):
        event.agent.messages[-1] = {"role": "assistant", "content": "Signed off."}

    earlier = [{"role": role, "content": "Hi."} for role in ("user", "assistant")]
    agent = Agent(model=model, messages=earlier)
    agent.add_hook(to_blocks, BeforeModelCallEvent)
    agent.add_hook(sign_off, AfterInvocationEvent)
    return agent


def with_a_string_result(model):
    @tool
    def work() -> dict:
        """Work."""
        return {"status": "success", "content": "Worked."}

    return Agent(model=model, tools=[work])


@pytest.mark.parametrize("build", [with_string_messages, with_a_string_result])
async def test_content_that_is_a_string_survives_a_resume(env, build):
    plain_model, model = (Provider(ToolUse("work"), "Done.") for _ in range(2))
    plain = build(plain_model)
    for prompt in ("go", "again"):
        await in_plain_strands(plain, prompt)
    async with env.worker({"a": lambda: build(model)}) as belay:
        run = await belay.start("a", "go")
        assert (await result_of(run)).error is None
        result = await result_of(await run.resume("again"))
    assert (result.error, model.requests) == (None, plain_model.requests)
