"""What reading a run costs, and that it agrees with the workflow."""

import asyncio

import pytest
from strands import Agent
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from strands_belay import Belay, BelayPlugin, ConflictError
from strands_belay.contract import names
from strands_belay.history.segment import Segment
from strands_belay.testing import Environment, Gate, ScriptedModel, Server, ToolUse
from tests.support import (
    Counted,
    eventually,
    needing_approval,
    next_event,
    scripted,
    segments,
    stored_bytes,
    unique,
)


async def test_a_second_progress_folds_only_what_is_new(env, monkeypatch):
    gate, fed, feed = Gate(), [], Segment.feed
    work = [ToolUse("work")] * 12
    factory = scripted(*work, [gate, ToolUse("work")], *work, "Done.", tools=[Counted().tool])
    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await next_event(run, "step", where=lambda event: event.step == 12)
        monkeypatch.setattr(Segment, "feed", lambda *args: fed.append(args[1]) or feed(*args))
        assert (await run.progress()).steps == 12
        gate.open()
        await run.result()
        progress = await run.progress()
        assert progress == await run.progress()
    ids = [e.event_id for e in fed if not e.WhichOneof("attributes").startswith("workflow_task")]
    assert ids == sorted(set(ids))
    assert progress == await belay.get(run.id).progress() and progress.steps == 26


async def test_progress_follows_rollovers(env):
    factory = scripted(*[ToolUse("work")] * 12, "Done.", tools=[Counted().tool])
    async with env.worker(BelayPlugin({"a": factory}, rollover_after=5)) as belay:
        run = await belay.start("a", "go")
        steps = [(await run.progress()).steps async for _ in run.events()]
    assert steps == sorted(steps) and await run.progress() == await belay.get(run.id).progress()


async def test_readers_agree_with_a_workflow_that_was_reset(env):
    work, gate = Counted(), Gate()
    factory = scripted(*[ToolUse("work")] * 3, ["Almost ", gate, "done."], tools=[work.tool])
    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        watcher = run.events()
        while "Almost" not in ((await anext(watcher)).text or ""):
            pass
        await run.progress()
        waiting = asyncio.create_task(run.result())
        handle = env.client.get_workflow_handle(run.id)
        events = (await handle.fetch_history()).events
        tasks = [e for e in events if e.HasField("workflow_task_completed_event_attributes")]
        await env.client.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace="default",
                workflow_execution=WorkflowExecution(workflow_id=run.id),
                workflow_task_finish_event_id=tasks[2].event_id,
                request_id=unique(),
            )
        )
        with pytest.raises(ConflictError, match="was reset"):
            async for _ in watcher:
                pass
        await run.stop()
        result = await waiting
        queried = await handle.query(names.PROGRESS)
        assert result.stop.cause == "request"
        assert (await run.progress()).steps == queried["steps"] == result.steps == 3
        gate.open()
        assert (await (await run.resume()).result()).text == "Almost done."
    assert work.calls == 3


async def test_a_filtered_page_takes_at_most_five_requests(env, monkeypatch):
    belay, requests = Belay(env.client, task_queue=unique("queue")), []
    runs = [await belay.start("rare" if n % 4 == 3 else "common", "go") for n in range(199)]
    wanted = sorted(run.id for run in runs[3::4])

    async def all_listed():
        return len((await belay.list_page(size=200))[0]) == 199

    await eventually(all_listed)
    list_workflows = env.client.list_workflows
    monkeypatch.setattr(
        env.client, "list_workflows", lambda *a, **k: requests.append(a) or list_workflows(*a, **k)
    )
    for size, pages in [(50, [49]), (20, [20, 20, 9])]:
        found, token = [], None
        for expected in pages:
            requests.clear()
            rows, token = await belay.list_page(agent="rare", size=size, token=token)
            assert len(rows) == expected and len(requests) <= 5
            found += [row.id for row in rows]
        assert (sorted(found), token) == (wanted, None)
    monkeypatch.setattr("strands_belay.client.listing._SCAN_SIZE", 10)
    rows, token = await belay.list_page(agent="absent", size=10)
    assert rows == [] and token


async def test_runs_and_conversations_roll_over_when_temporal_suggests_it():
    limit = ["--dynamic-config-value", "limit.historyCount.suggestContinueAsNew=30"]
    pay = Counted("pay")

    def payer():
        model = ScriptedModel(*[ToolUse("pay")] * 4, "Paid.")
        return needing_approval(Agent(model=model, tools=[pay.tool]), "pay")

    agents = {
        "payer": payer,
        "busy": scripted(*[ToolUse("work")] * 20, "Done.", tools=[Counted().tool]),
        "chat": scripted(lambda messages: str(len(messages))),
    }
    async with Environment(Server(options=limit)) as env, env.worker(agents) as belay:
        run = await belay.start("payer", "go")
        async for event in run.events():
            if event.type == "waiting":
                await run.respond({event.interrupts[0].id: "yes"})
        assert (event.result.text, pay.calls) == ("Paid.", 4)
        assert len(await segments(env, run.id)) > 1
        for turn in range(4):
            result = await (await belay.start("chat", "go", conversation="c")).result()
            assert result.text == str(2 * turn + 1)
        assert len(await segments(env, f"belay-conversation:{belay.task_queue}:c")) > 1
        busy = await belay.start("busy", "go")
        assert (await busy.result()).steps == 21
        # While an attempt runs, the suggestion reaches it in the replies to its writes.
        assert b'"rollover":true' in await stored_bytes(env, busy.id)
