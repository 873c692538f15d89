"""A child that rolls over while it asks for more budget asks again in its next segment."""

import asyncio

import pytest
from temporalio import workflow
from temporalio.worker import Interceptor, WorkflowInboundInterceptor, WorkflowOutboundInterceptor

from strands_belay import BelayPlugin, Limits
from strands_belay.contract import names
from strands_belay.testing import ToolUse
from strands_belay.workflows import Pipeline, run_agent
from tests.support import Counted, scripted


@workflow.defn(name="pair", sandboxed=False)
class Pair(Pipeline):
    @workflow.run
    async def run(self, prompt):
        await asyncio.gather(run_agent("a", prompt), run_agent("a", prompt))


class AsksTwice(Interceptor):
    def workflow_interceptor_class(self, input):
        class Outbound(WorkflowOutboundInterceptor):
            async def signal_external_workflow(self, input):
                for _ in range(2 if input.signal == names.SHARE else 1):
                    await super().signal_external_workflow(input)

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound):
                super().init(Outbound(outbound))

        return Inbound


@pytest.mark.parametrize(
    ("rollover_after", "interceptors"), [(5, []), (500, [AsksTwice()])], ids=["rollovers", "twice"]
)
async def test_the_budget_stays_exact(env, rollover_after, interceptors):
    factory = scripted(ToolUse("work"), tools=[Counted().tool])
    plugin = BelayPlugin({"a": factory}, pipelines=[Pair], rollover_after=rollover_after)
    # Each budget is shared out differently, so that some share ends on the step of a rollover.
    budgets = range(6, 12)
    async with env.worker(plugin, interceptors=interceptors) as belay:
        runs = [await belay.start("pair", "go", limits=Limits(steps=it)) for it in budgets]
        results = await asyncio.gather(*(run.result() for run in runs))
    assert [(it.status, it.steps) for it in results] == [("stopped", it) for it in budgets]
