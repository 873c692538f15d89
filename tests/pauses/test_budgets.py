"""Budgets in dollars, what happens at a limit, and the limit on a model's silence."""

from datetime import timedelta

import pytest
from pydantic import BaseModel
from strands import Agent, tool
from strands.agent.conversation_manager import SummarizingConversationManager
from strands.models.anthropic import AnthropicModel
from strands.types.exceptions import ContextWindowOverflowException
from strands.vended_plugins.cost_estimator import GenAIPricesEstimator

from strands_belay import AgentSpec, BelayPlugin, InvalidRequestError, Limits
from strands_belay.engine.steps import budgets
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import chain
from tests.pauses.support import PRICES, calling, paused
from tests.support import Counted, all_events, assert_valid, next_event, result_texts, scripted


class Tireless(ScriptedModel):
    """It calls its first tool for as long as it is offered one."""

    def __init__(self, obeys=True):
        super().__init__("unused")
        self.obeys, self.system_prompts = obeys, []

    async def stream(self, messages, tool_specs=None, system_prompt=None, **options):
        self.system_prompts.append(system_prompt)
        name = tool_specs[0]["name"] if tool_specs else None if self.obeys else "work"
        reply = ToolUse(name, input="go") if name else "So far, this."
        async for event in ScriptedModel(reply).stream(messages):
            yield event


async def result_under(env, factory, limits, **spec):
    async with env.worker({"a": AgentSpec(factory, **spec)}) as belay:
        run = await belay.start("a", "go", limits=limits)
        return run, await run.result()


async def test_cost_is_what_strands_estimates_from_its_table_with_cached_tokens(env):
    class Cached(AnthropicModel):
        async def stream(self, messages, *args, **options):
            async for event in ScriptedModel("Hi.").stream(messages):
                if usage := event.get("metadata", {}).get("usage"):
                    usage |= {"cacheReadInputTokens": 900, "cacheWriteInputTokens": 70}
                    usage["totalTokens"] += 970
                yield event

    def build():
        model = Cached(
            client_args={"api_key": "unused"}, model_id="claude-sonnet-4-5", max_tokens=9
        )
        return Agent(model=model, callback_handler=None)

    expected = GenAIPricesEstimator().estimate(await build().invoke_async("go")).total_usd
    run, result = await result_under(env, build, Limits(cost=1))
    assert (result.usage.cache_read_tokens, result.usage.cache_write_tokens) == (900, 70)
    assert 0 < result.usage.cost == pytest.approx(expected)
    assert (await run.progress()).usage == result.usage


async def test_a_limit_in_dollars_covers_sub_agents(env):
    def build():
        helper = Agent(model=Tireless(), tools=[Counted().tool])
        return Agent(model=Tireless(), tools=[helper.as_tool(name="helper")])

    _, result = await result_under(env, build, Limits(cost=0.5), prices=PRICES)
    assert (result.stop.reason, result.steps) == ("It reached its limit of $0.5.", 3)
    assert result.usage.cost == pytest.approx(0.6)


async def test_a_summary_is_counted_and_is_no_step(env):
    class Overflows(ScriptedModel):
        async def stream(self, messages, tool_specs=None, *args, **options):
            self.calls += 1
            if self.calls == 4:
                raise ContextWindowOverflowException("Too long.")
            async for event in ScriptedModel(ToolUse("work") if self.calls < 4 else "Text.").stream(
                []
            ):
                yield event

    model, manager = Overflows("unused"), SummarizingConversationManager(0.5, 2)

    def build():
        return Agent(model=model, tools=[Counted().tool], conversation_manager=manager)

    _, result = await result_under(env, build, None, prices=PRICES)
    assert (model.calls, result.steps, result.usage.total_tokens) == (6, 4, 75)
    assert result.usage.cost == pytest.approx(1.0)


async def test_a_cost_limit_on_a_model_with_no_price_fails_before_any_call(env):
    _, result = await result_under(env, agent := scripted("Hi."), Limits(cost=1))
    assert "'scripted' has no price" in result.error
    assert (agent.model.calls, result.usage.cost) == (0, None)


@pytest.mark.parametrize("prices", [[{"model_id": "a"}], PRICES * 2, "cheap"])
def test_bad_prices_are_refused_when_the_plugin_is_made(prices):
    with pytest.raises(InvalidRequestError, match="ModelPrice"):
        BelayPlugin({"a": AgentSpec(calling, prices=prices)})


@pytest.mark.parametrize("moves", [False, True])
async def test_each_agent_at_work_gets_one_last_reply_with_no_tools(env, moves):
    outer, inner, work = Tireless(), Tireless(), Counted()

    def build():
        helper = Agent(model=inner, tools=[work.tool]).as_tool(name="helper")
        return Agent(model=outer, tools=[helper], system_prompt="Be brief.")

    spec = AgentSpec(build, limits=Limits(steps=3, on_limit="wrap_up"))
    async with env.worker({"a": spec}, move_after_every_step=moves) as belay:
        run = await belay.start("a", "go")
        result = await run.result()
    assert (result.status, result.wrapped_up, result.steps, work.calls) == ("completed", True, 5, 2)
    assert outer.system_prompts == ["Be brief.", f"Be brief.\n{budgets.LAST_REPLY}"]
    assert [text.strip() for text in result_texts(await run.messages())] == ["So far, this."]


async def test_a_sub_agent_that_has_not_begun_leaves_the_last_reply_to_its_caller(env):
    inner = Tireless()

    def build():
        return Agent(model=Tireless(), tools=[Agent(model=inner).as_tool(name="helper")])

    run, result = await result_under(env, build, Limits(steps=1, on_limit="wrap_up"))
    assert (result.text, result.steps, inner.system_prompts) == ("So far, this.", 2, [])
    assert budgets.SPENT in result_texts(await run.messages())[0]


async def test_a_model_that_will_not_wrap_up_is_stopped_and_its_tool_is_not_run(env):
    work = Counted()
    limits = Limits(steps=1, on_limit="wrap_up")
    run, result = await result_under(
        env, lambda: Agent(model=Tireless(False), tools=[work.tool]), limits
    )
    assert (result.stop.cause, result.steps, work.calls) == ("budget", 2, 1)
    assert_valid(await run.messages())


async def test_a_graph_ends_after_the_node_that_wraps_up(env):
    def build():
        return chain(a=Agent(model=Tireless(), tools=[Counted().tool]), b=Agent(model=Tireless()))

    _, result = await result_under(env, build, Limits(steps=2, on_limit="wrap_up"))
    assert (result.stop.cause, result.steps, result.text) == ("budget", 3, "So far, this.")


async def test_the_last_reply_can_be_structured(env):
    class Summary(BaseModel):
        input: str

    def build():
        return Agent(model=Tireless(), tools=[Counted().tool], structured_output_model=Summary)

    _, result = await result_under(env, build, Limits(steps=2, on_limit="wrap_up"))
    assert (result.status, result.output) == ("completed", {"input": "go"})


@pytest.mark.parametrize(
    ("last", "ending"), [("wrap_up", ("completed", 6)), ("stop", ("stopped", 5))]
)
async def test_a_person_adds_to_the_budget_and_then_ends_the_run(env, last, ending):
    agents = {"a": lambda: Agent(model=Tireless(), tools=[Counted().tool])}
    async with env.worker(agents) as belay:
        run = await belay.start("a", "go", limits=Limits(steps=2, on_limit="ask"))
        first = await next_event(run, "waiting")
        assert first.interrupts[0].reason["limits"] == {"steps": 2}
        for wrong in ("yes", {"steps": 0}, {"steps": 1.5}, {"cost": 1}, {"steps": True}, {}, [1]):
            with pytest.raises(InvalidRequestError, match="how much to add to its limits"):
                await run.respond({"q1": wrong})
        await run.respond({"q1": {"steps": 3}})
        [second] = (await next_event(run, "waiting", after=first.cursor)).interrupts
        assert second.reason["message"] == "It reached its limit of 5 steps."
        await run.respond({second.id: last})
        result = await run.result()
    assert (result.status, result.steps) == ending
    assert (await all_events(run))[-1].result == result


@pytest.mark.parametrize(("answer", "status"), [({"steps": 9}, "completed"), ("stop", "stopped")])
async def test_an_agent_that_cannot_move_asks_and_keeps_its_worker(env, answer, status):
    calls = []

    @tool
    def by_hand() -> str:
        """Ask an agent."""
        calls.append(1)
        return str(Agent(model=ScriptedModel("inner"))("go"))

    async with env.worker({"a": lambda: calling("by_hand", tools=[by_hand])}) as belay:
        run = await belay.start("a", "go", limits=Limits(steps=1, on_limit="ask"))
        await paused(run)
        await run.respond({"q1": answer})
        result = await run.result()
    assert (result.status, calls) == (status, [1])
    assert not result.stop or result.stop.still_running == []


async def test_a_silent_model_is_asked_again_and_a_slow_one_is_not(env):
    silent = Gate()
    model = ScriptedModel(
        lambda _: ["Lost ", silent] if not silent.calls else "a b c d e f", delay=0.3
    )
    timeout = timedelta(seconds=1.5)
    run, result = await result_under(env, lambda: Agent(model=model), None, model_timeout=timeout)
    retries = [it.reason for it in await all_events(run) if it.type == "retrying"]
    assert result.text == "a b c d e f"
    assert retries == ["ModelTimeoutError: The model sent nothing for 1.5 s."]
