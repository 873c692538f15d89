"""Runs driven by Temporal's own command line."""

import asyncio
import json
from datetime import timedelta

import pytest
from strands import Agent

from strands_belay import BelayPlugin
from strands_belay.devserver.binary import temporal_binary
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import (
    Counted,
    all_events,
    blocks,
    eventually,
    needing_approval,
    next_event,
    scripted,
    unique,
)


class Terminal:
    def __init__(self, env):
        self.address, self.id = env.server.address, unique()

    async def __call__(self, command, *arguments):
        process = await asyncio.create_subprocess_exec(
            await temporal_binary(),
            *(*command.split(), *arguments, "-w", self.id, "--address", self.address, "-o", "json"),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        output, errors = await process.communicate()
        assert process.returncode == 0, errors
        return json.loads(output) if output.startswith(b"{") else None

    async def start(self, belay, input):
        await self(
            f"workflow start --type BelayRun -t {belay.task_queue} --input", json.dumps(input)
        )
        return belay.get(self.id)

    async def paused(self):
        [activity] = (await self("workflow describe"))["pendingActivities"]
        return activity["state"] == "PENDING_ACTIVITY_STATE_PAUSED"


@pytest.fixture
def temporal(env):
    return Terminal(env)


@pytest.mark.parametrize(
    ("command", "input", "cause", "reason"),
    [
        ("signal --name stop", None, "request", None),
        ("signal --name stop", "wrong topic", "request", "wrong topic"),
        ("signal --name stop", {"reason": "why", "mode": "now"}, "request", "why"),
        ("signal --name stop", {"mood": "now"}, "request", "did you mean 'mode'"),
        ("signal --name stop", [7], "request", "give a JSON object"),
        ("cancel", None, "cancel", None),
        ("terminate --reason gone", None, "terminate", "gone"),
    ],
)
async def test_start_query_and_end(env, temporal, command, input, cause, reason):
    plugin = BelayPlugin(
        {"a": scripted(["So far ", Gate()])}, heartbeat_timeout=timedelta(seconds=77)
    )
    async with env.worker(plugin) as belay:
        run = await temporal.start(belay, {"agent": "a", "prompt": "go", "timeout_seconds": 1800})
        await next_event(run, "text", where=lambda event: "far" in event.text)
        [progress] = (await temporal("workflow query --name progress"))["queryResult"]
        [activity] = (await temporal("workflow describe"))["pendingActivities"]
        await temporal(f"workflow {command}", *(["--input", json.dumps(input)] if input else []))
        result = await run.result()
    assert (progress["status"], progress["text"]) == ("running", "So far ")
    assert activity["activityOptions"]["heartbeatTimeout"] == "77s"
    assert (result.stop.cause, result.text) == (cause, "So far ")
    assert reason in result.stop.reason if reason else result.stop.reason is None


@pytest.mark.parametrize(
    ("input", "message"),
    [
        ("hello", "give a JSON object"),
        ({"agent": "a"}, "prompt is required"),
        ({"agent": "a", "promt": "go"}, "did you mean 'prompt'"),
        ({"agent": "a", "prompt": "go", "timeout_seconds": -1}, "timeout_seconds"),
        ({"carried": {"id": 7}}, "Invalid run input"),
    ],
)
async def test_malformed_input_fails_the_workflow_with_one_line(env, temporal, input, message):
    async with env.worker({"a": scripted("Hello.")}) as belay:
        result = await (await temporal.start(belay, input)).result()
    assert result.status == "failed" and message in result.error and "\n" not in result.error


async def test_approve_steer_resume_and_converse(env, temporal):
    pay, name = Counted("pay"), unique()

    def factory():
        model = ScriptedModel(ToolUse("pay"), "Paid.", "Welcome.")
        return needing_approval(Agent(model=model, tools=[pay.tool]), "pay")

    async with env.worker({"a": factory}) as belay:
        run = await temporal.start(belay, {"agent": "a", "prompt": "go", "conversation": name})
        await next_event(run, "waiting")
        [progress] = (await temporal("workflow query --name progress"))["queryResult"]
        answer = json.dumps({progress["interrupts"][0]["id"]: "yes"})
        await temporal("workflow update execute --name steer --input", '"quickly"')
        await temporal("workflow update execute --name respond --input", answer)
        assert (await temporal("workflow result"))["result"]["text"] == "Paid."
        follow_up = {"resume": run.id, "prompt": "thanks", "conversation": name}
        await (again := await Terminal(env).start(belay, follow_up)).result()
        twice = await (await Terminal(env).start(belay, follow_up)).result()
        assert f"resumed already, as {again.id!r}" in twice.error
    assert blocks(await again.messages(), "text") == [
        "go",
        "quickly",
        "Paid.",
        "thanks",
        "Welcome.",
    ]


@pytest.mark.parametrize("command", ["pause", "reset"])
async def test_pausing_or_resetting_the_activity_loses_nothing(env, temporal, command):
    work, done = Counted(), []
    factory = scripted(
        lambda _: "Done." if done else ["On. ", ToolUse("work")], tools=[work.tool], delay=0.05
    )
    built = Gate()
    built.open()

    def counted():
        built.block()
        return factory()

    plugin = BelayPlugin({"a": counted}, heartbeat_timeout=timedelta(seconds=3))
    async with env.worker(plugin) as belay:
        run = await temporal.start(belay, {"agent": "a", "prompt": "go"})
        await next_event(run, "tool_finished")
        await temporal(f"activity {command} --activity-id 1")
        if command == "pause":
            await eventually(temporal.paused)
            assert ((await run.progress()).steps, built.calls) == (factory.model.calls, 1)
            await temporal("activity unpause --activity-id 1")
        await built.entered(2)
        done.append(True)
        events = await all_events(run)
    result = events[-1].result
    assert (result.text, result.unknown_calls) == ("Done.", [])
    assert (factory.model.calls, work.calls) == (result.steps, result.steps - 1)


async def test_a_paused_run_can_be_stopped(env, temporal):
    plugin = BelayPlugin(
        {"a": scripted(["On. ", ToolUse("work")], tools=[Counted().tool], delay=0.05)},
        heartbeat_timeout=timedelta(seconds=3),
    )
    async with env.worker(plugin) as belay:
        run = await temporal.start(belay, {"agent": "a", "prompt": "go"})
        await next_event(run, "tool_finished")
        await temporal("activity pause --activity-id 1")
        await eventually(temporal.paused)
        await run.stop()
        assert (await run.result()).status == "stopped"
