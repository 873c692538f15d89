"""Belay beside the rest of Temporal: workers, codecs, schedules, versioning, traces, metrics."""

import asyncio
import json
import sys

import httpx
import pytest
from strands import Agent, tool
from temporalio import activity
from temporalio.api.workflowservice.v1 import SetWorkerDeploymentCurrentVersionRequest
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.plugin import SimplePlugin
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError
from temporalio.worker import WorkerDeploymentConfig

from examples.schedule import every_morning
from strands_belay import BelayPlugin, report_progress
from strands_belay.devserver.process import free_port
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.converters import scrambling
from tests.processes import ROOT, Fleet
from tests.support import (
    PNG,
    Counted,
    eventually,
    needing_approval,
    next_event,
    own_worker,
    scripted,
    stored_bytes,
    unique,
)
from tests.temporal.own_workflows import Greet


@activity.defn
async def greet(name: str) -> str:
    return f"Hello, {name}."


async def test_the_plugin_fits_a_worker_with_its_own_workflows_converter_and_plugins(env):
    plugin = BelayPlugin({"a": scripted("Hi.")})
    options = {"workflows": [Greet], "plugins": [SimplePlugin("mine", activities=[greet])]}
    client_options = {"data_converter": pydantic_data_converter}
    async with own_worker(env, plugin, client_options, **options) as belay:
        prompt = [{"text": "go"}, {"image": {"format": "png", "source": {"bytes": PNG}}}]
        run = await belay.start("a", prompt)
        own = await belay.client.execute_workflow(
            Greet.run, "Ann", id=unique(), task_queue=belay.task_queue
        )
        assert ((await run.result()).text, own) == ("Hi.", ["Hello, Ann.", True])
    assert (await run.messages())[0]["content"] == prompt
    assert belay.client.data_converter is pydantic_data_converter


async def test_with_a_codec_no_text_is_readable_in_history_and_none_is_ever_logged(env, caplog):
    @tool
    def look(query: str) -> str:
        """Look."""
        report_progress("secret progress")
        return "secret result"

    def factory():
        script = [
            ["secret text ", ToolUse("look", query="secret input")],
            ValueError("secret error"),
        ]
        return needing_approval(Agent(model=ScriptedModel(*script), tools=[look]), "look")

    caplog.set_level("DEBUG", "strands_belay")
    plugin, name = BelayPlugin({"a": factory}, rollover_after=5), unique()
    async with own_worker(env, plugin, {"data_converter": scrambling()}) as belay:
        run = await belay.start("a", "secret prompt", context="secret context", conversation=name)
        [question] = (await next_event(run, "waiting")).interrupts
        await run.steer("secret steer")
        await run.respond({question.id: "yes"})
        assert (await run.result()).error == "ValueError: secret error"
        again = await run.resume("secret follow-up")
        await again.stop("secret reason")
        assert (await again.result()).status in ("stopped", "failed")
        assert "secret result" in str(await belay.conversation(name).messages())
    for id in (run.id, again.id, f"belay-conversation:{belay.task_queue}:{name}"):
        assert b"secret" not in await stored_bytes(env, id)
    ours = [record.getMessage() for record in caplog.records if record.name == "strands_belay"]
    assert ours and not any("secret" in line for line in ours)
    assert any(run.id in line for line in ours)


async def test_a_worker_that_caches_no_workflow_replays_at_every_step(env):
    pay, gate, name = Counted("pay"), Gate(), unique()

    def factory():
        model = ScriptedModel(*[ToolUse("pay")] * 2, ["Paid ", gate])
        return needing_approval(Agent(model=model, tools=[pay.tool]), "pay")

    async with env.worker(
        BelayPlugin({"a": factory}, rollover_after=5), max_cached_workflows=0
    ) as belay:
        run = await belay.start("a", "go", conversation=name)
        async for event in run.events():
            if event.type == "waiting":
                await run.respond({event.interrupts[0].id: "yes"})
            elif event.type == "text":
                await run.stop()
    assert (event.result.status, event.result.text, pay.calls) == ("stopped", "Paid ", 2)


async def test_a_schedule_starts_runs(env):
    agent = unique("agent")
    async with env.worker({agent: scripted("Good morning.")}) as belay:
        schedule = await every_morning(belay, agent, "What is new?")
        await schedule.trigger()

        async def started():
            return [row async for row in belay.list(agent=agent)]

        [row] = await eventually(started)
        assert (await belay.get(row.id).result()).text == "Good morning."
        await schedule.delete()


@pytest.mark.parametrize("default", [VersioningBehavior.UNSPECIFIED, VersioningBehavior.PINNED])
async def test_worker_versioning(env, default):
    version = WorkerDeploymentVersion(unique("deployment"), "1")
    config = WorkerDeploymentConfig(version, True, default)
    factory = scripted(*[ToolUse("work")] * 8, "Done.", tools=[Counted().tool])
    plugin = BelayPlugin({"a": factory}, rollover_after=5)
    async with env.worker(plugin, deployment_config=config) as belay:

        async def made_current():
            request = SetWorkerDeploymentCurrentVersionRequest(
                namespace="default", deployment_name=version.deployment_name, build_id="1"
            )
            try:
                return await env.client.workflow_service.set_worker_deployment_current_version(
                    request
                )
            except RPCError:
                return None

        await eventually(made_current)
        run = await belay.start("a", "go", conversation=unique())
        assert (await run.result()).text == "Done."
    info = (await env.client.get_workflow_handle(run.id).describe()).raw_info.versioning_info
    assert info.deployment_version.deployment_name == version.deployment_name


async def test_metrics_go_through_temporals_runtime(env):
    address, gate = f"127.0.0.1:{free_port()}", Gate()
    runtime = Runtime(telemetry=TelemetryConfig(metrics=PrometheusConfig(bind_address=address)))
    async with Fleet(env, "tests.apps.crashes") as fleet:
        doomed = await fleet.start(HOLD="step1")
        run = await fleet.belay.start("steps", "go")
        await doomed.logged("<step1>")
    plugin = BelayPlugin({"steps": scripted("", ToolUse("work"), gate, tools=[Counted().tool])})
    async with (
        own_worker(env, plugin, {"runtime": runtime}, fleet.belay.task_queue),
        httpx.AsyncClient(trust_env=False) as http,
    ):
        await gate.entered()
        await run.stop()
        await run.result()
        lines = (await http.get(f"http://{address}/metrics")).text.splitlines()

    def value(name, label=""):
        [line] = [line for line in lines if line.startswith(f"{name}{{") and label in line]
        return float(line.split()[-1])

    assert value("belay_runs", 'cause="request"') == value("belay_stop_latency_count") == 1
    assert value("belay_recoveries") == value("belay_unknown_calls") == 1
    assert (value("belay_tokens", '"input"'), value("belay_tokens", '"output"')) == (10, 5)


async def test_one_trace_covers_the_caller_the_workflow_and_strands(env):
    # In a process of its own, because a tracer provider can be set only once.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.apps.traced", env.server.address),
        cwd=ROOT,
        stdout=asyncio.subprocess.PIPE,
    )
    traces = json.loads((await process.communicate())[0])
    [ours] = [names for names in traces.values() if "caller" in names]
    expected = {"RunWorkflow:BelayRun", "RunActivity:belay.agent", "chat", "execute_tool work"}
    assert expected <= set(ours) and ours.count("chat") == 9
