"""The gauges say what a worker is doing, and the files in deploy/ use metrics that exist."""

import asyncio
import re
import urllib.request

import pytest
from strands import tool
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig

from strands_belay import BelayPlugin
from strands_belay.devserver.process import HOST, free_port
from strands_belay.engine.runner import gauges
from strands_belay.testing import Environment, Gate, Server, ToolUse
from tests.endings import result_of
from tests.processes import ROOT
from tests.support import Counted, eventually, needing_approval, next_event, own_worker, scripted


class Metrics:
    def __init__(self):
        self._address = f"{HOST}:{free_port()}"
        telemetry = TelemetryConfig(metrics=PrometheusConfig(self._address))
        self.options = {"runtime": Runtime(telemetry=telemetry)}

    async def read(self, name, label=""):
        with await asyncio.to_thread(
            urllib.request.urlopen, f"http://{self._address}/metrics"
        ) as it:
            found = re.search(rf"^belay_{name}{{.*{label}.*}} (\S+)$", it.read().decode(), re.M)
        return float(found[1]) if found else -1

    async def reach(self, **wanted):
        async def is_reached():
            return {name: await self.read(f"{name}_runs") for name in wanted} == wanted

        await eventually(is_reached)


@pytest.fixture
def metrics(monkeypatch):
    monkeypatch.setattr(gauges, "SAMPLE_SECONDS", 0.05)
    monkeypatch.setattr(gauges, "BACKLOG_SECONDS", 0.1)
    return Metrics()


@pytest.fixture
async def uncached():
    """By default a server answers from a backlog that it counted up to 5 s ago."""
    options = ["--dynamic-config-value", 'matching.TaskQueueInfoByBuildIdTTL="1ms"']
    async with Environment(Server(options=options)) as env:
        yield env


async def test_runs_are_counted_as_active_queued_or_kept_alive(uncached, metrics):
    gate, asks = Gate(), scripted(ToolUse("work"), "Done.", tools=[Counted().tool])
    plugin = BelayPlugin({"asks": lambda: needing_approval(asks(), "work"), "busy": scripted(gate)})
    async with own_worker(uncached, plugin, metrics.options, max_concurrent_activities=2) as belay:
        await next_event(paused := await belay.start("asks", "go"), "waiting")
        runs = [await belay.start("busy", "go") for _ in range(5)]
        try:
            await metrics.reach(active=2, queued=3, kept_alive=1)
            assert await metrics.read("queue_age_seconds", belay.task_queue) > 0
        finally:
            gate.open()
        for run in [*runs, paused]:
            await result_of(run)
        await metrics.reach(active=0, queued=0, kept_alive=0)


async def test_lag_shows_while_a_tool_still_blocks_the_agents_loop(env, metrics):
    gate = Gate()

    @tool
    async def hog() -> str:
        """Block the event loop."""
        return str(gate.block())

    async def lags():
        agents = await metrics.read("event_loop_lag_seconds", 'loop="agents"')
        return agents > 0.5 + await metrics.read("event_loop_lag_seconds", 'loop="worker"') > 0.5

    plugin = BelayPlugin({"a": scripted(ToolUse("hog"), "Done.", tools=[hog])})
    async with own_worker(env, plugin, metrics.options) as belay:
        run = await belay.start("a", "go")
        try:
            await eventually(lags)
        finally:
            gate.open()
        await result_of(run)


def test_deploy_and_the_manual_name_only_metrics_that_belay_makes():
    def names(pattern, files):
        return {name for file in files for name in re.findall(pattern, file.read_text())}

    made = names(r'\.create_\w+\(\s*"(belay_\w+)"', (ROOT / "src").rglob("*.py"))
    assert made > names(r"\bbelay_\w+", (ROOT / "deploy").glob("*.yaml")) > set()
    assert made == names(r"\| `(belay_\w+)` \|", [ROOT / "docs/production.md"])
