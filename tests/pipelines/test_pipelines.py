"""Agents started from workflows, and by other agents."""

import json
from datetime import timedelta

import pytest
from strands import Agent
from temporalio import workflow
from temporalio.worker import Interceptor, WorkflowInboundInterceptor

from examples import pipeline as example
from strands_belay import BelayPlugin, ConflictError, InvalidRequestError
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from strands_belay.tools import background_tools
from tests.pipelines.workflows import Countdown, Nested, Plain, Plan, Report
from tests.support import all_events, eventually, next_event, scripted, unique, watched_text


def writer(gate):
    def reply(messages):
        topic = messages[0]["content"][0]["text"]
        if topic == "fail":
            return ValueError("no")
        return ["Holding ", gate, "on."] if topic == "hold" else f"On {topic}."

    return scripted(reply)


def plugin(gate, *topics):
    planner = scripted(ToolUse("Plan", topics=topics), structured_output_model=Plan)
    return BelayPlugin(
        {"planner": planner, "writer": writer(gate)}, pipelines=[Report, Nested, Countdown]
    )


async def test_a_pipeline_is_a_run_with_typed_output_and_failures_as_values(env):
    async with env.worker(plugin(None, "cats", "fail")) as belay:
        run = await belay.start("report", "go")
        events = await all_events(run)
        offered = {info.name: (info.kind, info.description) for info in await belay.agents()}
        queried = await env.client.get_workflow_handle(run.id).query("progress")
    result, progress = await run.result(), await run.progress()
    assert (result.status, result.text) == ("completed", "completed: On cats. | failed: ")
    assert (result.steps, result.usage.total_tokens, events[-1].result) == (2, 30, result)
    children = [(child.agent, child.status) for child in progress.children]
    assert sorted(children) == [
        *[("planner", "completed"), ("writer", "completed"), ("writer", "failed")]
    ]
    assert queried["children"] == progress.wire()["children"]
    assert offered["report"] == ("pipeline", "Plans, then fans out.")

    async def listed():
        return [(row.id, row.status) async for row in belay.list(agent="report")] == [
            (run.id, "completed")
        ]

    await eventually(listed)
    with pytest.raises(ConflictError, match="pipeline can be resumed only if it did not complete"):
        await run.resume("more")


class LosesChildrensSignals(Interceptor):
    def workflow_interceptor_class(self, input):
        class Inbound(WorkflowInboundInterceptor):
            async def handle_signal(self, input):
                if workflow.info().parent is None:
                    await super().handle_signal(input)

        return Inbound


async def test_children_hear_of_a_stop_without_waiting_for_their_signals(env):
    gate = Gate()
    async with env.worker(
        plugin(gate, "hold", "hold", "hold"), interceptors=[LosesChildrensSignals()]
    ) as belay:
        spared = await belay.start("report", "go")
        run = await belay.start("report", "go")
        await gate.entered(6)
        await run.stop()
        assert (await run.result()).status == "stopped"
        gate.open()
        assert (await spared.result()).text == " | ".join(["completed: Holding on."] * 3)
        stopped = [it for it in await run.child_results() if it.status == "stopped"]
    assert [(it.text, it.stop.cause, it.stop.reason) for it in stopped] == [
        ("Holding ", "request", "Its pipeline was stopped (request).")
    ] * 3


async def test_children_run_on_another_task_queue(env):
    async with (
        env.worker(plugin(None, "x")) as belay,
        env.worker({"writer": scripted("Far.")}) as far,
    ):
        run = await belay.start("report", "go", context={"queue": far.task_queue})
        assert (await run.result()).text == "completed: Far."


@pytest.mark.parametrize("name", ["report", "nested"])
@pytest.mark.parametrize("cause", ["request", "cancel", "terminate", "deadline"])
async def test_every_kind_of_stop_reaches_the_children_which_keep_their_work(env, cause, name):
    gate = Gate()
    async with env.worker(plugin(gate, "hold", "hold")) as belay:
        timeout = timedelta(seconds=6) if cause == "deadline" else None
        run = await belay.start(name, "go", timeout=timeout)
        await gate.entered(2)
        report = run if name == "report" else belay.get((await run.progress()).children[0].id)
        writers = [belay.get(child.id) for child in (await report.progress()).children[1:]]
        for each in writers:
            await next_event(each, "text")
        if cause != "deadline":
            handle = env.client.get_workflow_handle(run.id)
            await (run.stop() if cause == "request" else getattr(handle, cause)())
        result = await run.result()
        kept = [await each.result() for each in writers]
    assert result.stop.cause == cause
    assert [(each.status, each.text) for each in kept] == [("stopped", "Holding ")] * 2
    assert watched_text(await all_events(run)) == result.text
    if cause != "terminate":
        assert result.text == "Holding \n\nHolding "


async def test_a_pipeline_continues_as_new_and_stays_one_run(env):
    async with env.worker(plugin(None)) as belay:
        run = await belay.start("countdown", "3")
        events = await all_events(run)
    assert [event.text for event in events if event.type == "text"] == ["On 3.", "On 2.", "On 1."]
    assert (events[-1].result.text, events[-1].result.steps) == ("Lift-off.", 3)
    assert await all_events(run, after=events[3].cursor) == events[4:]


@pytest.mark.parametrize("answer", ["yes", "no"])
async def test_the_example_pipeline(env, answer):
    async with env.worker(example.plugin) as belay:
        run = await belay.start("report", "Should we?")
        started = await next_event(
            run, "child_started", where=lambda it: it.child.agent == "reviewer"
        )
        reviewer = belay.get(started.child.id)
        [question] = (await next_event(reviewer, "waiting")).interrupts
        await reviewer.respond({question.id: answer})
        result = await run.result()
    assert "On risk" in question.reason and result.status == "completed"
    assert ("On risk" in result.text) == (answer == "yes")


async def test_a_pipeline_started_under_its_own_workflow_type(env):
    async with env.worker(plugin(None, "cats")) as belay:
        handle = await env.client.start_workflow(
            "report", {"prompt": "go"}, id=unique(), task_queue=belay.task_queue
        )
        assert (await handle.result())["text"] == "completed: On cats."
        assert (await belay.get(handle.id).result()).text == "completed: On cats."


async def test_a_pipelines_own_error_and_a_steer_are_clear(env):
    gate = Gate()
    async with env.worker(
        BelayPlugin({"planner": scripted([gate, KeyError()])}, pipelines=[Report])
    ) as belay:
        run = await belay.start("report", "go")
        await gate.entered()
        with pytest.raises(ConflictError, match="pipeline takes no steer"):
            await run.steer("faster")
        gate.open()
        result = await run.result()
    assert (result.status, result.error_type, result.error) == (
        "failed",
        "NoPlan",
        "No plan: KeyError",
    )
    with pytest.raises(InvalidRequestError, match="Subclass Pipeline"):
        BelayPlugin(pipelines=[Plain])


@pytest.mark.parametrize("how", ["stop", "cancel"])
async def test_an_ordinary_workflow_starts_and_stops_agents(env, how):
    child = unique()
    plugin = BelayPlugin({"writer": writer(gate := Gate())}, missing_agent_timeout=timedelta(0))
    async with env.worker(plugin, workflows=[Plain]) as belay:
        handle = await env.client.start_workflow(
            Plain.run, child, id=unique(), task_queue=belay.task_queue
        )
        await gate.entered()
        if how == "stop":
            await handle.signal(Plain.go)
            assert await handle.result() == ["failed", "enough"]
        else:
            await handle.cancel()
        result = await belay.get(child).result()
    assert (result.status, result.text) == ("stopped", "Holding ")


def boss():
    """Calls the tool that its prompt names, and says what came back."""

    def reply(messages):
        block = messages[-1]["content"][0]
        if "toolResult" in block:
            return block["toolResult"]["content"][0]["text"]
        name, input = json.loads(block["text"])
        return [Gate()] if name == "wait" else ToolUse(name, **input)

    return Agent(model=ScriptedModel(reply), tools=background_tools(["writer"]))


async def test_an_agent_looks_after_its_own_background_runs_and_no_others(env):
    gate, name = Gate(), unique()
    async with env.worker({"boss": boss, "writer": writer(gate)}) as belay:

        async def tell(tool, conversation=name, **input):
            run = await belay.start("boss", json.dumps([tool, input]), conversation=conversation)
            return (await run.result()).text

        assert json.loads(await tell("list_runs")) == {"runs": []}
        quick = json.loads(await tell("start_run", agent_name="writer", prompt="cats"))["id"]
        slow = json.loads(await tell("start_run", agent_name="writer", prompt="hold"))["id"]
        assert json.loads(await tell("check_run", id=quick, wait_seconds=60))["text"] == "On cats."
        await gate.entered()
        assert json.loads(await tell("check_run", id=slow))["status"] == "running"
        assert "may start only: writer" in await tell("start_run", agent_name="boss", prompt="x")
        assert "started no run" in await tell("stop_run", conversation=unique(), id=slow)
        await tell("stop_run", id=slow, reason="enough")
        assert (await belay.get(slow).result()).stop.reason == "enough"
        rows = json.loads(await tell("list_runs"))["runs"]
    assert {row["id"]: row["status"] for row in rows} == {quick: "completed", slow: "stopped"}


async def test_stopping_an_agent_stops_the_background_runs_that_it_started(env):
    gate, busy = Gate(), Gate()
    script = [ToolUse("start_run", agent_name="writer", prompt="hold"), busy]
    starter = scripted(*script, tools=background_tools(["writer"]))
    async with env.worker({"starter": starter, "writer": writer(gate)}) as belay:
        run = await belay.start("starter", "go")
        await busy.entered()
        await gate.entered()
        await run.stop()
        await run.result()
        [child] = (await run.progress()).children
        assert (await belay.get(child.id).result()).text == "Holding "
