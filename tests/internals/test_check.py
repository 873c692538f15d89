"""Each test changes Strands as a release might, and sees what Belay then refuses."""

import subprocess
import sys
from importlib.metadata import version

import pytest
from strands.middleware import ExecuteToolStage
from strands.middleware._registry import MiddlewareRegistry

from strands_belay import InvalidRequestError
from strands_belay.engine.internals.check import check_strands

CHANGED_CORE = """
import sys, strands.multiagent, strands.session, strands.vended_plugins.goal
from strands.tools.executors._executor import ToolExecutor
for module in ("models._model_proxy", "agent._agent_delegation", "plugins._discovery"):
    sys.modules[f"strands.{module}"] = None
del ToolExecutor._should_retry, strands.interrupt._InterruptState, strands.plugins._discovery
strands.ModelRetryStrategy = type("ModelRetryStrategy", (), {})
del strands.hooks.BeforeToolsEvent._interrupt_id

from strands_belay import BelayPlugin, InvalidRequestError
for _ in range(2):
    try:
        BelayPlugin({})
    except InvalidRequestError as error:
        print(error)
"""
CHANGED_FEATURES = """
import asyncio, sys, strands
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
trace.set_tracer_provider(tracing := TracerProvider())
tracing.add_span_processor(SimpleSpanProcessor(spans := InMemorySpanExporter()))
metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
import strands._context_manager.context_manager  # Strands needs `_model_key` to import this.
del strands.Agent.ToolCaller, strands.models._provider_name._model_key

from strands_belay import BelayPlugin, Limits
from strands_belay.testing import Environment, ScriptedModel

def build():
    return strands.Agent(model=ScriptedModel("Done."), callback_handler=None)

async def main():
    plugin = BelayPlugin({"plain": build}, programs={"direct": lambda prompt: build().tool.work()})
    assert reader.get_metrics_data() is None and not spans.get_finished_spans()
    assert build().tool is not None
    async with Environment() as env, env.worker(plugin) as belay:
        print((await (await belay.start("plain", "go")).result()).status)
        print((await (await belay.start("direct", "go")).result()).error)
        priced = await belay.start("plain", "go", limits=Limits(cost=1))
        print((await priced.result()).error)

asyncio.run(main())
"""


def lines_printed_by(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_every_plugin_is_refused_with_one_error_that_lists_all_that_the_core_lacks():
    first, second = lines_printed_by(CHANGED_CORE)
    assert first == second
    assert f"on strands-agents {version('strands-agents')}: it lacks" in first
    gone = "_model_proxy _agent_delegation _discovery _should_retry _InterruptState v1:before_tools"
    gone += " _max_attempts"
    assert [name for name in gone.split() if name not in first] == []
    assert "Upgrade strands-belay, or install strands-agents==" in first


def test_a_plugin_is_made_inside_a_loop_with_no_telemetry_and_features_fail_alone():
    plain, direct, priced = lines_printed_by(CHANGED_FEATURES)
    assert plain == "completed"
    assert direct.startswith("Belay does not support direct tool calls on strands-agents")
    assert priced.startswith("Belay does not support prices on strands-agents")


async def skips_middleware(invoke, registry, stage, context, tool):
    async for event in tool(context):
        yield event


async def runs_the_tool_first(invoke, registry, stage, context, tool):
    events = [event async for event in tool(context)]

    async def replay(context):
        for event in events:
            yield event

    async for event in invoke(registry, stage, context, replay):
        yield event


async def runs_a_withheld_tool(invoke, registry, stage, context, tool):
    async for event in invoke(registry, stage, context, tool):
        yield event
    if context.tool_use["toolUseId"] == "withheld":
        async for event in tool(context):
            yield event


@pytest.mark.parametrize("change", [skips_middleware, runs_the_tool_first, runs_a_withheld_tool])
def test_a_strands_whose_middleware_does_not_hold_a_tool_back_is_refused(monkeypatch, change):
    check_strands()
    invoke = MiddlewareRegistry.invoke

    def changed(registry, stage, *arguments):
        if stage is ExecuteToolStage:
            return change(invoke, registry, stage, *arguments)
        return invoke(registry, stage, *arguments)

    monkeypatch.setattr(MiddlewareRegistry, "invoke", changed)
    with pytest.raises(InvalidRequestError, match="does not decide whether a tool runs"):
        check_strands()
