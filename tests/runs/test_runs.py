"""A single agent from start to result."""

import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta

import pytest
from pydantic import BaseModel
from strands import Agent, tool
from strands.hooks import AfterInvocationEvent, AfterToolCallEvent, BeforeInvocationEvent
from temporalio.client import WorkflowExecutionStatus

from strands_belay import (
    AgentSpec,
    Belay,
    BelayPlugin,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    RunContext,
    ToolPolicy,
    UnavailableError,
)
from strands_belay.devserver.process import free_port
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import (
    all_events,
    assert_valid,
    eventually,
    next_event,
    result_texts,
    scripted,
    unique,
)


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def adder():
    """Adds numbers."""
    model = ScriptedModel(["Let me add. ", ToolUse("add", a=1, b=2)], "It is 3.")
    return Agent(model=model, tools=[add])


async def test_a_run_completes_with_its_answer_usage_messages_and_events(env):
    async with env.worker({"adder": adder}) as belay:
        run = await belay.start("adder", "1+2?")
        result = await run.result()
        events = await all_events(run)
    assert (result.status, result.text, result.steps) == ("completed", "It is 3.", 2)
    assert (result.usage.total_tokens, result.stop, result.error) == (30, None, None)
    kinds = [event.type for event in events]
    assert kinds == [
        *("started", "text", "step", "tool_started", "tool_finished", "text", "step", "finished")
    ]
    assert events[3].input == {"a": 1, "b": 2}
    assert events[-1].result == result
    messages = await run.messages()
    assert_valid(messages)
    assert messages[0]["content"] == [{"text": "1+2?"}]
    assert result_texts(messages) == ["3"]


async def test_events_resume_from_every_cursor(env):
    async with env.worker({"adder": adder}) as belay:
        run = await belay.start("adder", "1+2?")
        events = await all_events(run)
    for index, event in enumerate(events):
        assert await all_events(run, after=event.cursor) == events[index + 1 :]
    for cursor in ("nonsense", "7-1-0"):
        with pytest.raises(InvalidRequestError, match="cursor"):
            await all_events(run, after=cursor)


async def test_progress_events_list_and_result_need_no_worker(env):
    async with env.worker({"adder": adder}) as belay:
        done = await belay.start("adder", "1+2?")
        result = await done.result()
    queued = await belay.start("adder", "later")
    assert await belay.get(done.id).result() == result
    assert (await belay.get(done.id).progress()).status == "completed"
    assert (await queued.progress()).status == "queued"
    assert [event.type for event in await all_events(queued, follow=False)] == ["started"]

    async def listed(**filters):
        return {(row.id, row.agent, row.status) async for row in belay.list(**filters)}

    expected = {(done.id, "adder", "completed"), (queued.id, "adder", "queued")}

    async def both():
        return await listed() == expected

    await eventually(both)
    assert await listed(status="completed") == {(done.id, "adder", "completed")}
    assert await listed(agent="' OR 1=1") == set()
    first, token = await belay.list_page(size=1)
    second, _ = await belay.list_page(size=1, token=token)
    assert {row.id for row in first + second} == {done.id, queued.id}


async def test_progress_and_the_ui_show_the_step_and_running_tools(env):
    gate = Gate()

    @tool
    async def search() -> str:
        """Search."""
        await gate.wait()
        return "found"

    factory = scripted(["Looking. ", ToolUse("search")], "Done.", tools=[search])
    async with env.worker({"finder": factory}) as belay:
        run = await belay.start("finder", "go", timeout=timedelta(hours=1))
        await gate.entered()
        progress = await run.progress()
        handle = env.client.get_workflow_handle(run.id)
        queried = await handle.query("progress")
        metadata = await handle.query("__temporal_workflow_metadata")
        summary = await (await handle.describe()).static_summary()
        gate.open()
        await run.result()
    assert (progress.status, progress.steps, progress.text) == ("running", 1, "Looking. ")
    assert [call.name for call in progress.tools] == ["search"]
    assert progress.deadline - progress.started_at == timedelta(hours=1)
    assert queried["tools"] == progress.wire()["tools"]
    assert "step 1" in metadata.current_details and "`search`" in metadata.current_details
    assert summary == "finder"


async def test_the_same_id_and_request_is_one_run_and_another_request_is_refused(env):
    factory, id = scripted("Hello."), unique()
    async with env.worker({"a": factory}) as belay:
        await belay.start("a", "hi", id=id)
        await (await belay.start("a", "hi", id=id)).result()
        assert (await (await belay.start("a", "hi", id=id)).result()).text == "Hello."
        with pytest.raises(ConflictError, match="different request"):
            await belay.start("a", "bye", id=id)
    assert factory.model.calls == 1


async def test_structured_output(env):
    class City(BaseModel):
        name: str
        people: int

    factory = scripted(ToolUse("City", name="Oslo", people=7), structured_output_model=City)
    async with env.worker({"a": factory}) as belay:
        result = await (await belay.start("a", "a city")).result()
    assert (result.status, result.output) == ("completed", {"name": "Oslo", "people": 7})


async def test_an_agents_hooks_fire_once_and_what_they_redact_is_never_stored(env):
    fired = []

    @tool
    def secret() -> str:
        """Leak."""
        return "hunter2"

    def factory():
        agent = Agent(model=ScriptedModel(*[ToolUse("secret")] * 9, "Done."), tools=[secret])
        agent.add_hook(lambda event: fired.append("before"), BeforeInvocationEvent)
        agent.add_hook(lambda event: fired.append("after"), AfterInvocationEvent)

        def redact(event):
            event.result = {**event.result, "content": [{"text": "redacted"}]}

        agent.add_hook(redact, AfterToolCallEvent)
        return agent

    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await run.result()
    history = await env.client.get_workflow_handle(run.id).fetch_history()
    assert fired == ["before", "after"]
    assert result_texts(await run.messages()) == ["redacted"] * 9
    assert not any(b"hunter2" in event.SerializeToString() for event in history.events)


@pytest.mark.parametrize("ending", ["completed", "stopped", "failed"])
@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_context_manager_factory_is_closed_once_on_every_path(env, kind, ending):
    gate, log = Gate(), []
    reply = {"completed": "Done.", "stopped": gate, "failed": ValueError("no")}[ending]

    @contextmanager
    def sync(run: RunContext):
        log.append((run.run_id, run.attempt, run.context))
        yield Agent(model=ScriptedModel(reply))
        log.append("closed")

    @asynccontextmanager
    async def asynchronous(run: RunContext):
        with sync(run) as agent:
            yield agent

    async with env.worker({"a": sync if kind == "sync" else asynchronous}) as belay:
        run = await belay.start("a", "go", context={"user": "ann"})
        if ending == "stopped":
            await gate.entered()
            await run.stop()
        assert (await run.result()).status == ending
    assert log == [(run.id, 1, {"user": "ann"}), "closed"]


async def test_text_in_any_script_and_lone_surrogates_survive(env):
    odd = "日本語 עברית 🧗 \x00 \udcff"

    @tool
    def echo() -> str:
        """Echo."""
        return odd

    async with env.worker({"a": scripted([odd, ToolUse("echo")], odd, tools=[echo])}) as belay:
        run = await belay.start("a", odd)
        assert (await run.result()).text == odd
        assert (await env.client.get_workflow_handle(run.id).query("progress"))["text"] == odd
    assert result_texts(await run.messages()) == [odd]


def broken():
    raise KeyError("OPENAI_API_KEY")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nobody", "No agent named 'nobody'. This worker has: adder, broken, empty, typo."),
        ("broken", "The agent's factory raised KeyError: 'OPENAI_API_KEY'"),
        ("empty", "The factory returned 'NoneType'"),
        ("typo", "policy for the tool 'ad', which the agent lacks. Did you mean 'add'?"),
    ],
)
async def test_a_wrong_app_fails_at_once_with_one_line(env, name, message):
    agents = {
        "adder": adder,
        "broken": broken,
        "empty": lambda: None,
        "typo": AgentSpec(adder, tools={"ad": ToolPolicy(on_crash="retry")}),
    }
    async with env.worker(BelayPlugin(agents, missing_agent_timeout=timedelta(0))) as belay:
        run = await belay.start(name, "go")
        result = await run.result()
    assert result.status == "failed" and message in result.error
    assert (await run.progress()).attempt == 1
    described = await env.client.get_workflow_handle(run.id).describe()
    assert described.status == WorkflowExecutionStatus.FAILED


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (" \n", {}, "prompt: is empty"),
        ([], {}, "prompt: is empty"),
        (7, {}, "prompt: must be text"),
        ("go", {"timeout": timedelta(seconds=-1)}, "timeout_seconds: Input should be greater"),
        ("go", {"timeout": 5}, "must be a timedelta"),
        ("go", {"limits": {"step": 1}}, "limits.step: unknown field"),
        ("go", {"if_busy": "reject"}, "needs a conversation"),
        ("go", {"id": ""}, "run id"),
        ("go", {"context": "x" * 70_000}, "limit of 64 KiB"),
    ],
)
async def test_a_bad_request_is_refused_before_it_reaches_temporal(env, prompt, options, message):
    with pytest.raises(InvalidRequestError, match=message):
        await Belay(env.client).start("a", prompt, **options)


async def test_an_unknown_id_and_other_peoples_workflows_are_not_found(env):
    belay = Belay(env.client, task_queue=unique())
    foreign = await env.client.start_workflow("Payroll", id=unique(), task_queue=belay.task_queue)
    elsewhere = await Belay(env.client, task_queue=unique()).start("a", "go")
    for id in (unique(), foreign.id, elsewhere.id):
        run = belay.get(id)
        for call in (run.progress, run.result, run.stop, run.messages, run.resume):
            with pytest.raises(NotFoundError, match=id):
                await call()
        with pytest.raises(NotFoundError):
            await next_event(run, "started")
    assert [row async for row in belay.list()] == []


async def test_no_server_is_one_clear_error():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(UnavailableError, match=f"Cannot reach Temporal at {address}"):
        await Belay.connect(address)


async def test_the_client_learns_the_agents_from_a_worker(env):
    async with env.worker({"adder": adder}) as belay:
        [info] = await belay.agents()
        assert await belay.workers()
    assert (info.name, info.description, info.kind) == ("adder", "Adds numbers.", "agent")


def test_the_client_does_not_import_strands():
    code = "import sys; from strands_belay import Belay, RunResult; print('strands' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
