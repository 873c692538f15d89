"""An answer applies to the call that it was asked about, exactly as the model made that call."""

import asyncio
import copy

import pytest
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from strands.types.tools import ToolContext

from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import Provider, contents, in_plain_strands, result_of
from tests.support import (
    Counted,
    all_events,
    assert_valid,
    blocks,
    needing_approval,
    next_event,
    result_texts,
    scripted,
    unique,
)


@pytest.mark.parametrize(
    "order_by",
    [
        {"priority": -1, "created": 1},
        {"z": [{"b": 1.0, "a": True}], "$base64": "AAAA", "big": 2**70},
    ],
    ids=["flat", "nested"],
)
async def test_an_approved_call_gets_its_arguments_as_the_model_wrote_them(env, order_by):
    given = []

    @tool
    def query(order_by: dict) -> str:
        """Query."""
        given.append(repr(order_by))
        return "rows"

    def factory():
        model = ScriptedModel(ToolUse("query", order_by=order_by), "Done.")
        return needing_approval(Agent(model=model, tools=[query]), "query")

    await in_plain_strands(factory())
    async with env.worker({"a": factory}) as belay:
        await result_of(await belay.start("a", "go"))
    assert given == [repr(order_by)] * 2


async def test_a_tool_gets_an_answer_as_the_person_wrote_it(env):
    answer, given = {"to": "Bo", "amount": 1.0}, []

    @tool(context=True)
    def form(tool_context: ToolContext) -> str:
        """Fill in a form."""
        given.append(repr(tool_context.interrupt("details")))
        return "filled in"

    factory = scripted(ToolUse("form"), "Done.", tools=[form])
    await in_plain_strands(factory(), answer=answer)
    async with env.worker({"a": factory}) as belay:
        await result_of(await belay.start("a", "go"), answer)
    assert given == [repr(answer)] * 2


@tool
def refund() -> str:
    """Refund."""
    return "refunded"


REFUND_FILE = '''
from strands import tool

@tool
def refund() -> str:
    """Refund."""
    return "refunded"
'''


def unlocking(model, what):
    """An agent whose `unlock` tool registers `what`, a tool named `refund` that needs approval."""

    @tool(context=True)
    def unlock(tool_context: ToolContext) -> str:
        """Unlock refunds."""
        tool_context.agent.tool_registry.process_tools([what()])
        return "unlocked"

    return needing_approval(Agent(model=model, tools=[unlock]), "refund")


UNLOCK_AND_REFUND = (ToolUse("unlock"), ToolUse("refund"), "Done.")


@pytest.mark.parametrize("origin", ["module", "file"])
async def test_a_tool_that_a_tool_registered_is_found_again_after_an_approval(
    env, tmp_path, origin
):
    file = tmp_path / "refund.py"
    file.write_text(REFUND_FILE)

    def factory():
        what = refund if origin == "module" else str(file)
        return unlocking(Provider(*UNLOCK_AND_REFUND), lambda: what)

    await in_plain_strands(plain := factory())
    assert result_texts(plain.messages) == ["unlocked", "refunded"]
    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await result_of(run)
    assert contents(await run.messages()) == contents(plain.messages)


async def test_a_registered_tool_that_holds_something_live_fails_a_moved_run_by_name(env):
    def made_on_the_spot():
        live = asyncio.Event()
        return tool(lambda: str(live), name="refund", description="Refund.")

    agents = {"a": lambda: unlocking(Provider(*UNLOCK_AND_REFUND), made_on_the_spot)}
    async with env.worker(agents, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert (result.status, result.not_restored) == ("failed", ["tools.refund"])
    assert "refund" in result.error


async def answer_after_a_deploy(env, old, new, answer):
    queue = unique()
    async with env.worker({"a": old}, task_queue=queue) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
    async with env.worker({"a": new}, task_queue=queue):
        await run.respond({question.id: answer})
        async for event in run.events():
            if event.type == "waiting" and event.interrupts[0].id != question.id:
                await run.respond({event.interrupts[0].id: answer})
    return run


def paying(*tools):
    return Agent(model=ScriptedModel(ToolUse("pay"), "Done."), tools=list(tools))


@pytest.mark.parametrize("shape", ["agent", "sub-agent"])
@pytest.mark.parametrize("hook", ["removed", "on another tool"])
async def test_a_denied_call_does_not_run_under_code_that_no_longer_asks(env, hook, shape):
    pay = Counted("pay")

    def placed(agent):
        if shape == "agent":
            return agent
        model = ScriptedModel(ToolUse("payer", input="?"), "Done.")
        return Agent(model=model, tools=[agent.as_tool(name="payer")])

    def old():
        return placed(needing_approval(paying(pay.tool), "pay"))

    def new():
        agent = paying(pay.tool)
        return placed(agent if hook == "removed" else needing_approval(agent, "other"))

    run = await answer_after_a_deploy(env, old, new, "no")
    assert pay.calls == 0
    assert_valid(await run.messages())


@pytest.mark.parametrize("change", ["dropped", "renamed"])
async def test_an_approved_call_whose_tool_is_gone_is_a_failed_call_to_watchers(env, change):
    pay, renamed = Counted("pay"), Counted("transfer")

    def old():
        return needing_approval(paying(pay.tool), "pay")

    def new():
        return needing_approval(paying(*[renamed.tool] * (change == "renamed")), "pay")

    run = await answer_after_a_deploy(env, old, new, "yes")
    calls = [event for event in await all_events(run) if event.tool]
    assert [(event.type, event.tool.name) for event in calls] == [
        ("tool_started", "pay"),
        ("tool_finished", "pay"),
    ]
    assert (calls[-1].tool.status, pay.calls, renamed.calls) == ("error", 0, 0)


async def test_a_hook_that_changes_the_input_before_it_asks_changes_it_as_in_plain_strands(env):
    def build(paid):
        @tool
        def pay(amount: int) -> str:
            """Pay."""
            paid.append(amount)
            return "paid"

        def to_cents(event):
            event.tool_use["input"]["amount"] *= 100

        agent = Agent(model=ScriptedModel(ToolUse("pay", amount=5), "Done."), tools=[pay])
        agent.add_hook(to_cents, BeforeToolCallEvent)
        return needing_approval(agent, "pay")

    expected, paid = [], []
    await in_plain_strands(build(expected))
    async with env.worker({"a": lambda: build(paid)}) as belay:
        await result_of(await belay.start("a", "go"))
    assert paid == expected != []


class Stateful(Provider):
    """Keeps the conversation on its own side, as OpenAI's Responses API can."""

    stateful = True

    def __init__(self):
        super().__init__(lambda said: "Done." if blocks(said, "toolResult") else ToolUse("pay"))
        self.states = []

    async def stream(self, messages, *args, model_state, **kwargs):
        self.states.append(copy.deepcopy(model_state))
        model_state["response_id"] = f"after {model_state.get('response_id', 'nothing')}"
        async for event in super().stream(messages):
            yield event


@pytest.mark.parametrize("asks", [True, False], ids=["approval", "no approval"])
async def test_a_stateful_model_is_sent_what_plain_strands_sends_it(env, asks):
    def build(model, pay):
        return needing_approval(Agent(model=model, tools=[pay.tool]), "pay" if asks else "")

    plain_model, plain_pay, model, pay = Stateful(), Counted("pay"), Stateful(), Counted("pay")
    plain = build(plain_model, plain_pay)
    async with env.worker({"a": lambda: build(model, pay)}, move_after_every_step=True) as belay:
        for prompt in ("one", "two"):
            await in_plain_strands(plain, prompt)
            result = await result_of(await belay.start("a", prompt, conversation="c"))
            assert (result.text, pay.calls) == ("Done.", plain_pay.calls)
    assert (model.requests, model.states) == (plain_model.requests, plain_model.states)
