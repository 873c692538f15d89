"""Whatever spends at the same time draws on one budget, and passes it by one reply at most."""

import asyncio

import pytest
from strands import Agent
from strands.hooks import AfterModelCallEvent, BeforeModelCallEvent
from strands.models.anthropic import AnthropicModel
from temporalio import workflow

from strands_belay import AgentSpec, BelayPlugin, Limits
from strands_belay.engine.steps.prices import Pricing
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from strands_belay.tools import background_tools
from strands_belay.workflows import Pipeline, run_agent
from tests.pauses.support import PRICES
from tests.support import Counted, scripted


async def test_agents_that_are_asked_at_once_keep_to_a_dollar_limit(env):
    # Each reply costs $1,000, which is far more than any estimate made from its request.
    model = ScriptedModel("Short.", delay=0.05, tokens=(100_000, 0))

    async def program(prompt):
        agents = [Agent(model=model, callback_handler=None) for _ in range(20)]
        await asyncio.gather(*(it.invoke_async(f"Part {n}") for n, it in enumerate(agents)))

    async with env.worker(BelayPlugin(programs={"p": AgentSpec(program, prices=PRICES)})) as belay:
        result = await (await belay.start("p", "go", limits=Limits(cost=2500))).result()
    assert (result.stop.cause, result.usage.cost, model.calls) == ("budget", 3000, 3)


async def test_far_from_its_limit_a_budget_lets_calls_run_together(env):
    gate = Gate()

    async def program(prompt):
        await Agent(model=ScriptedModel("A plan."), callback_handler=None).invoke_async(prompt)
        agents = [Agent(model=ScriptedModel([gate, "."]), callback_handler=None) for _ in range(5)]
        await asyncio.gather(*(it.invoke_async(f"Part {n}") for n, it in enumerate(agents)))

    async with env.worker(BelayPlugin(programs={"p": program})) as belay:
        run = await belay.start("p", "go", limits=Limits(tokens=10**6))
        await gate.entered(5)
        gate.open()
        assert (await run.result()).status == "completed"


async def test_an_agent_in_a_hook_does_not_wait_for_the_call_that_the_hook_is_about(env):
    def build():
        async def judge(event):
            await Agent(model=ScriptedModel("Fine."), callback_handler=None).invoke_async("Well?")

        agent = Agent(model=ScriptedModel("Hi."), callback_handler=None)
        agent.add_hook(judge, BeforeModelCallEvent)
        agent.add_hook(judge, AfterModelCallEvent)
        return agent

    async with env.worker({"a": build}) as belay:
        result = await (await belay.start("a", "go", limits=Limits(tokens=100))).result()
    assert (result.status, result.steps) == ("completed", 3)


@workflow.defn(name="wide", sandboxed=False)
class Wide(Pipeline):
    @workflow.run
    async def run(self, prompt):
        await asyncio.gather(*(run_agent("a", prompt) for _ in range(6)))


async def test_a_pipelines_children_keep_to_its_tokens(env):
    factory = scripted(ToolUse("work"), tools=[Counted().tool])
    async with env.worker(BelayPlugin({"a": factory}, pipelines=[Wide])) as belay:
        result = await (await belay.start("wide", "go", limits=Limits(tokens=40))).result()
    assert (result.stop.cause, result.usage.total_tokens) == ("budget", 45)


async def test_background_runs_spend_the_budget_of_a_run_that_has_ended(env):
    work = Counted(gate=Gate())
    starts = [ToolUse("start_run", agent_name="b", prompt=it) for it in ("one", "two")]
    agents = {
        "a": scripted(starts, "Under way.", tools=background_tools(["b"])),
        "b": scripted(ToolUse("work"), tools=[work.tool]),
    }
    async with env.worker(agents) as belay:
        run = await belay.start("a", "go", limits=Limits(steps=7))
        assert (await run.result()).steps == 2
        work.gate.open()
        results = [await belay.get(it.id).result() for it in (await run.progress()).children]
    assert [it.stop.cause for it in results] == ["budget", "budget"]
    assert sum(it.steps for it in results) == 5


async def test_a_reply_that_a_stop_cuts_short_counts_as_an_estimate(env):
    gate = Gate()
    async with env.worker({"a": scripted(["word " * 80, gate])}) as belay:
        run = await belay.start("a", "text " * 400, limits=Limits(tokens=10_000))
        await gate.entered()
        await run.stop()
        result = await run.result()
    assert (result.steps, result.usage.output_tokens) == (0, 100)
    assert 400 <= result.usage.input_tokens <= 600


@pytest.mark.parametrize(
    ("input", "cached", "cost"),
    [(400_000, 0, 2.445), (100_000, 0, 0.33), (100_000, 300_000, 0.825)],
)
def test_a_long_prompt_is_priced_in_its_tier(input, cached, cost):
    model = AnthropicModel(client_args={"api_key": "x"}, model_id="claude-sonnet-4-5", max_tokens=9)
    tokens = {"inputTokens": input, "outputTokens": 2000, "cacheReadInputTokens": cached}
    usage = Pricing(model, []).usage(tokens | {"totalTokens": sum(tokens.values())})
    assert usage.cost == pytest.approx(cost)
