"""Every way to stop a run, against every kind of work."""

import asyncio
import os
import random
import time
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta

import pytest
from strands import Agent, tool
from temporalio import client as temporal
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from strands_belay import (
    AgentSpec,
    Belay,
    BelayPlugin,
    ToolPolicy,
    idempotency_key,
    report_progress,
)
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.apps.tools import die, identify, pids_in, shell
from tests.support import (
    Counted,
    all_events,
    assert_valid,
    blocks,
    eventually,
    is_gone,
    next_event,
    result_texts,
    scripted,
    sized,
    unique,
    watched_text,
)

TWENTY = "".join(f"word{n} " for n in range(20))


def calling(work, *, input=None, **policy):
    factory = scripted(ToolUse(work.tool_name, **(input or {})), "Done.", tools=[work])
    return {"a": AgentSpec(factory, tools={work.tool_name: ToolPolicy(**policy)})}


@pytest.mark.parametrize(
    ("cause", "status", "shown"),
    [
        ("request", "stopped", WorkflowExecutionStatus.COMPLETED),
        ("cancel", "stopped", WorkflowExecutionStatus.CANCELED),
        ("terminate", "stopped", WorkflowExecutionStatus.TERMINATED),
        ("deadline", "timed_out", WorkflowExecutionStatus.COMPLETED),
    ],
)
async def test_a_stop_at_the_twentieth_token_keeps_them_whatever_the_heartbeat(
    env, cause, status, shown
):
    gate, closed = Gate(), Gate()
    closed.open()

    @contextmanager
    def factory():
        yield Agent(model=ScriptedModel([TWENTY, gate, "never"]))
        closed.block()

    # The test's own timeout would expire long before a heartbeat brought the news.
    async with env.worker(
        BelayPlugin({"a": factory}, heartbeat_timeout=timedelta(hours=1))
    ) as belay:
        timeout = timedelta(seconds=3) if cause == "deadline" else None
        run = await belay.start("a", "go", timeout=timeout)
        handle = env.client.get_workflow_handle(run.id)
        await next_event(run, "text", where=lambda event: "word19" in event.text)
        if cause != "deadline":
            await (run.stop("enough") if cause == "request" else getattr(handle, cause)())
        result = await run.result()
        await closed.entered()
        assert await run.stop() is False
    assert (result.status, result.stop.cause, result.text) == (status, cause, TWENTY)
    assert (result.stop.reason == "enough") == (cause == "request")
    assert blocks(await run.messages(), "text") == ["go", TWENTY]
    assert watched_text(await all_events(run)) == TWENTY
    assert (await handle.describe()).status == shown


async def test_text_that_was_not_yet_written_is_kept_too(env):
    gate = Gate()
    async with env.worker({"a": scripted([TWENTY, gate], delay=0.002)}) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        await run.stop()
        assert (await run.result()).text == TWENTY


async def test_a_stop_before_any_worker_exists_never_calls_the_model(env):
    factory, queue = scripted("Hello."), unique()
    run = await Belay(env.client, task_queue=queue).start("a", "go")
    assert await run.stop() and await run.stop("again")
    assert (await run.progress()).status == "stopping"
    async with env.worker({"a": factory}, task_queue=queue):
        result = await run.result()
    assert (result.status, result.stop.reason, factory.model.calls) == ("stopped", None, 0)


async def test_progress_shows_a_stop_that_came_while_a_worker_had_the_workflows_task(env):
    belay = Belay(env.client, task_queue=unique())
    run = await belay.start("a", "go")
    poll = PollWorkflowTaskQueueRequest(
        namespace=env.client.namespace, task_queue={"name": belay.task_queue}
    )
    await env.client.workflow_service.poll_workflow_task_queue(poll)
    assert await run.stop()
    assert (await run.progress()).status == "stopping"


@pytest.mark.slow
async def test_stop_cancel_and_completion_race_many_times(env):
    opened, closed, seeds = Counter(), Counter(), random.Random(1)

    @contextmanager
    def factory(run):
        opened[run.run_id] += 1
        model = ScriptedModel(ToolUse("work"), "a b c", delay=0.01)
        yield Agent(model=model, tools=[Counted().tool])
        closed[run.run_id] += 1

    async def send(run, action, moment, seconds):
        async for event in run.events():
            if event.type == moment:
                break
        await asyncio.sleep(seconds)
        try:
            return await action()
        except RPCError as error:
            assert error.status == RPCStatusCode.NOT_FOUND

    async def race(belay, room, stop_at, cancel_at):
        async with room:
            run = await belay.start("a", "go")
            cancel = env.client.get_workflow_handle(run.id).cancel
            taken, _ = await asyncio.gather(
                send(run, run.stop, *stop_at), send(run, cancel, *cancel_at)
            )
            events, result = await all_events(run), await run.result()
            assert [event.result for event in events if event.type == "finished"] == [result]
            assert result.status == "stopped" or not taken
            assert_valid(await run.messages())
            return result.stop.cause if result.stop else result.status

    def moment():
        kinds = ["started", "tool_started", "text", "finished"]
        return seeds.choice(kinds), seeds.random() * 0.05

    async with env.worker({"a": factory}) as belay:
        room = asyncio.Semaphore(8)
        races = [race(belay, room, moment(), moment()) for _ in range(sized(48, 200))]
        endings = await asyncio.gather(*races)
    assert set(endings) == {"request", "cancel", "completed"}
    assert opened == closed and set(opened.values()) == {1}


def sleeps(entered):
    entered()
    while True:
        time.sleep(1)


def spins(entered):
    entered()
    while True:
        sum(range(100))


def catches_everything(entered):
    entered()
    while True:
        try:
            time.sleep(0.01)
        except Exception:
            continue


@pytest.mark.parametrize("body", [sleeps, spins, catches_everything])
async def test_a_sync_tool_that_never_checks_is_ended_and_its_finally_runs(env, body):
    gate, log = Gate(), []
    gate.open()

    @tool
    def work() -> str:
        """Work."""
        try:
            return body(gate.block)
        finally:
            log.append("finally")

    async with env.worker(calling(work)) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        await run.stop()
        result = await run.result()
    assert (log, result.stop.still_running, result.unknown_calls) == (["finally"], [], [])
    assert "interrupted" in result_texts(await run.messages())[0]


@pytest.mark.parametrize("kind", ["coroutine", "generator", "blocking"])
async def test_an_async_tool_is_cancelled_and_cleans_up(env, kind):
    gate, log = Gate(), []

    async def coroutine():
        try:
            await gate.wait() if kind != "blocking" else gate.block()
        finally:
            if kind != "blocking":
                await asyncio.sleep(0.05)
            log.append("finally")

    async def generator():
        yield "starting"
        yield await coroutine()

    work = tool(generator if kind == "generator" else coroutine, name="work", description="Work.")
    async with env.worker(calling(work)) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        await run.stop()
        result = await run.result()
    assert (log, result.stop.still_running) == (["finally"], [])
    assert "interrupted" in result_texts(await run.messages())[0]


def stubborn_tool(gate):
    @tool
    async def stubborn() -> str:
        """Ignore cancellation."""
        while True:
            try:
                return await gate.wait()
            except asyncio.CancelledError:
                continue

    return stubborn


async def test_an_async_tool_that_ignores_cancellation_is_named(env):
    gate = Gate()
    async with env.worker(calling(stubborn_tool(gate))) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        await run.stop()
        result = await run.result()
        gate.open()
    assert (result.stop.still_running, result.steps) == (["stubborn"], 1)
    assert "interrupted" in result_texts(await run.messages())[0]


async def test_an_isolated_tool_inside_a_subprocess_leaves_no_process(env, tmp_path):
    async with env.worker(calling(shell, input={"folder": str(tmp_path)}, isolate=True)) as belay:
        run = await belay.start("a", "go")
        pids = await eventually(lambda: pids_in(tmp_path))
        await run.stop()
        assert (await run.result()).stop.still_running == []
    assert os.getpid() not in pids
    await eventually(lambda: all(map(is_gone, pids)))


async def test_an_isolated_tool_that_dies_gives_the_model_an_error(env):
    async with env.worker(calling(die, isolate=True)) as belay:
        run = await belay.start("a", "go")
        assert (await run.result()).text == "Done."
    assert "ended with code 7" in result_texts(await run.messages())[0]


@pytest.mark.parametrize("kind", ["sync", "async", "isolated"])
async def test_progress_and_the_idempotency_key_work_in_every_kind_of_tool(env, kind):
    @tool(name="identify")
    async def asynchronous() -> str:
        """Say who is running."""
        return identify()

    agents = calling(asynchronous if kind == "async" else identify, isolate=kind == "isolated")
    async with env.worker(agents) as belay:
        run = await belay.start("a", "go")
        [call] = [event.tool for event in await all_events(run) if event.type == "tool_progress"]
    pid, key = result_texts(await run.messages())[0].split()
    assert (call.message, call.done, call.total, call.key) == ("halfway", 1, 2, key)
    assert (int(pid) != os.getpid()) == (kind == "isolated")


def test_progress_and_the_idempotency_key_are_harmless_outside_belay():
    assert report_progress("nobody listens") is None
    assert idempotency_key() != idempotency_key()


async def test_after_step_lets_running_tools_finish_and_starts_nothing(env):
    work = Counted(gate=Gate())
    agents = calling(work.tool)
    async with env.worker(agents) as belay:
        run = await belay.start("a", "go")
        await work.gate.entered()
        await run.stop(mode="after_step")
        # The query is answered only once the workflow has taken the stop.
        assert (await env.client.get_workflow_handle(run.id).query("progress"))["stop"]
        work.gate.open()
        result = await run.result()
    assert (result.status, result.steps) == ("stopped", agents["a"].factory.model.calls)
    assert result_texts(await run.messages()) == ["work 1"]


async def test_after_step_lets_a_reply_finish_and_clears_none_of_its_tools(env):
    gate, work = Gate(), Counted()
    factory = scripted(["Almost ", gate, "there.", ToolUse("work")], tools=[work.tool])
    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        await run.stop(mode="after_step")
        gate.open()
        result = await run.result()
    assert (result.text, result.steps, work.calls) == ("Almost there.", 1, 0)
    assert result_texts(await run.messages()) == ["The run ended before this call could be made."]


async def test_now_overtakes_after_step(env):
    work = Counted(gate=Gate())
    async with env.worker(calling(work.tool)) as belay:
        run = await belay.start("a", "go")
        await work.gate.entered()
        await run.stop("gently", mode="after_step")
        await run.stop("at once")
        assert (await run.result()).stop.reason == "at once"


async def test_a_call_that_must_finish_is_recorded_and_its_sibling_is_interrupted(env):
    pay, other = Counted("pay", Gate()), Gate()

    @tool
    async def browse() -> str:
        """Browse."""
        try:
            return await other.wait()
        finally:
            pay.gate.open()

    factory = scripted([ToolUse("pay"), ToolUse("browse")], "Done.", tools=[pay.tool, browse])
    async with env.worker(
        {"a": AgentSpec(factory, tools={"pay": ToolPolicy(on_stop="finish")})}
    ) as belay:
        run = await belay.start("a", "go")
        await pay.gate.entered()
        await other.entered()
        await run.stop()
        assert ((await run.result()).status, factory.model.calls) == ("stopped", 1)
    paid, cut = result_texts(await run.messages())
    assert paid == "pay 1" and "interrupted" in cut


@pytest.mark.parametrize("kind", ["sync", "async", "stubborn"])
async def test_a_timeout_interrupts_the_call_and_the_run_goes_on(env, kind):
    gate = Gate()
    work = {
        "sync": tool(lambda: gate.block(), name="work", description="Work."),
        "async": Counted(gate=gate).tool,
        "stubborn": stubborn_tool(gate),
    }[kind]
    async with env.worker(calling(work, timeout=timedelta(seconds=0.2))) as belay:
        run = await belay.start("a", "go")
        assert (await run.result()).text == "Done."
        gate.open()
    fate = "may still be running" if kind == "stubborn" else "was interrupted"
    assert f"timed out after 0.2 s and {fate}" in result_texts(await run.messages())[0]


class NoUpdates(temporal.Interceptor):
    """As if something between the worker and Temporal dropped every update."""

    def intercept_client(self, next):
        class Outbound(temporal.OutboundInterceptor):
            async def start_workflow_update(self, input):
                raise RPCError("dropped", RPCStatusCode.UNAVAILABLE, b"")

        return Outbound(next)


async def test_heartbeats_alone_deliver_a_stop_and_the_text_is_still_kept(env):
    gate, queue = Gate(), unique()
    client = await Client.connect(env.server.address, interceptors=[NoUpdates()])
    plugin = BelayPlugin({"a": scripted([TWENTY, gate])}, heartbeat_timeout=timedelta(seconds=3))
    async with Worker(client, task_queue=queue, plugins=[plugin]):
        run = await Belay(env.client, task_queue=queue).start("a", "go")
        await gate.entered()
        await run.stop()
        result = await run.result()
    assert (result.status, result.text) == ("stopped", TWENTY)
