"""Runs that the differential test does not make, from their export to their replay."""

import asyncio
import json
import lzma
import uuid
from datetime import datetime, timedelta

import pytest
from strands import Agent, tool
from strands.agent import AgentResult
from strands.hooks import AfterToolCallEvent, BeforeInvocationEvent
from strands.multiagent import GraphBuilder
from strands.session import FileSessionManager
from strands.telemetry.metrics import EventLoopMetrics

from strands_belay import Belay, BelayPlugin, Limits, once, sleep
from strands_belay.devserver.process import HOST, free_port, start_server
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.histories import app as released
from tests.histories.record import HERE
from tests.replay import app
from tests.replay.conftest import exported, recorded
from tests.support import Counted, next_event, scripted, unique


def summaries(report):
    return [it.summary for it in report.differences]


async def test_a_once_function_gives_its_recorded_result_and_a_sleep_takes_no_time(env, replay):
    paid, amount, hours = [], [5], [0.00001]

    @once
    def pay(dollars: int, receipts: list):
        paid.append(dollars)
        receipts.append("r1")
        return {"at": datetime(2026, 1, 2)}

    async def program(prompt):
        receipt = pay(amount[0], receipts := [])
        await sleep(timedelta(hours=hours[0]))
        agent = Agent(model=ScriptedModel("Paid."))
        return str(await agent.invoke_async(f"{receipt['at'].year} {receipts}"))

    file = await recorded(env, BelayPlugin(programs={"p": program}))
    hours[0] = 48
    report = await replay(file, program)
    assert (report.differences, report.text.strip(), paid) == ([], "Paid.", [5])
    amount[0] = 6
    [difference] = (await replay(file, program)).differences
    assert "-`dollars`: 5\n+`dollars`: 6" in difference.diff and paid == [5]
    report = await replay(file, program, run_tools=["pay"])
    assert (report.tools_run, paid) == (["pay"], [5, 6])


async def test_a_hooks_once_function_is_not_run(env, replay, effects):
    @once
    def page_someone():
        effects.append("paged")

    def build():
        agent = Agent(model=ScriptedModel("Done."))
        agent.add_hook(lambda event: page_someone(), BeforeInvocationEvent)
        return agent

    file = await recorded(env, {"a": build})
    [summary] = summaries(await replay(file, build))
    assert summary.startswith("'page_someone' is called from a hook") and not effects
    assert not (await replay(file, build, run_tools=["page_someone"])).differences


async def test_a_hooks_direct_call_of_another_agents_tool_is_not_made(env, replay, effects):
    def build():
        agent, other = Agent(model=ScriptedModel("Done.")), app.support(asks=False)
        agent.add_hook(lambda event: other.tool.credit(order="1", dollars=1), BeforeInvocationEvent)
        return agent

    [summary] = summaries(await replay(await recorded(env, {"a": build}), build))
    assert summary.startswith("'credit' is called from a hook") and not effects


async def test_a_hooks_direct_call_gets_its_result_and_other_hooks_see_it(env, replay, effects):
    def build():
        def look_up(event):
            found = agent.tool.find_order(order="1", record_direct_tool_call=False)
            agent.system_prompt = f"{found['content']} {seen}"

        agent, seen = app.support(asks=False, model=ScriptedModel("Done.")), []
        agent.add_hook(look_up, BeforeInvocationEvent)
        agent.add_hook(lambda event: seen.append(event.tool_use["name"]), AfterToolCallEvent)
        return agent

    file = await recorded(env, {"a": build})
    assert file.events[-1].told.system_prompt.endswith("'Zoë'}}] ['find_order']")
    assert ((await replay(file, build)).differences, effects) == ([], [])
    report = await replay(file, build, run_tools=["find_order"])
    assert (report.differences, report.tools_run, effects) == ([], ["find_order"], ["find_order"])


async def test_a_remote_agent_in_a_graph_is_not_asked_again(env, replay, effects):
    class Remote:
        name = "remote"

        async def stream_async(self, prompt=None, **options):
            effects.append("remote")
            message = {"role": "assistant", "content": [{"text": "From afar."}]}
            yield {"result": AgentResult("end_turn", message, EventLoopMetrics(), {})}

        async def invoke_async(self, prompt=None, **options): ...

        def __call__(self, prompt=None, **options): ...

    def build():
        builder = GraphBuilder()
        builder.add_node(Remote(), "far")
        builder.add_node(Agent(model=ScriptedModel("Done.")), "near")
        builder.add_edge("far", "near")
        builder.set_max_node_executions(2)
        return builder.build()

    report = await replay(file := await recorded(env, {"a": build}), build)
    assert "From afar." in str(file.events[-1].messages)
    assert (report.differences, report.text, effects) == ([], "Done.", [])


async def test_parallel_calls_end_in_their_recorded_order(env, replay):
    async def program(prompt):
        first = Gate()

        async def ask(name):
            model = ScriptedModel([first, name] if name == "a" else name)
            await Agent(model=model).invoke_async(name)
            order.append(name)
            if len(order) == 2:
                first.open()

        order = []
        await asyncio.gather(*map(ask, "abc"))
        return order[-1]

    file = await recorded(env, BelayPlugin(programs={"p": program}))
    report = await replay(file, program)
    assert (report.differences, report.text) == ([], "a")


async def test_the_time_and_a_new_id_are_no_difference_and_another_date_is(env, replay):
    def build(when=None):
        when = when or datetime.now()
        return Agent(model=ScriptedModel("Done."), system_prompt=f"{when} {uuid.uuid4()}")

    file = await recorded(env, {"a": lambda: build(datetime(2024, 5, 6, 7, 8, 9))})
    report = await replay(file, build)
    assert not report.differences and "differ only in the time" in report.notes[0]
    assert summaries(await replay(file, lambda: build(datetime(2024, 5, 7, 7, 8, 9)))) == [
        "The system prompt differs."
    ]


async def test_what_a_hook_redacted_is_not_in_the_file(env, replay):
    def build():
        agent = app.support(asks=False)
        hide = lambda event: event.result.update(content=[{"text": "Hidden."}])  # noqa: E731
        agent.add_hook(hide, AfterToolCallEvent)
        return agent

    file = await recorded(env, {"a": build})
    assert "Zoë" not in file.text()
    assert not (await replay(file, build)).differences


async def test_an_agent_inside_a_tool_is_replayed_only_if_that_tool_is_run(env, replay, effects):
    def build(prompt="Look it up."):
        @tool
        async def research() -> str:
            """Research."""
            model = ScriptedModel(ToolUse("find_order", order="1"), "Found.")
            inner = Agent(model=model, tools=[app.find_order], system_prompt=prompt)
            return str(await inner.invoke_async("go"))

        return Agent(model=ScriptedModel(ToolUse("research"), "Done."), tools=[research])

    file = await recorded(env, {"a": build})
    report = await replay(file, lambda: build("New."))
    assert (report.differences, report.steps) == ([], 2)
    assert report.notes == ["Agents inside tools that were not run are not compared: 'research'."]
    report = await replay(file, lambda: build("New."), run_tools=["research"])
    assert [(it.kind, it.step, it.source) for it in report.differences] == [
        ("system_prompt", 2, "research")
    ]
    assert (report.steps, effects) == (4, [])


async def test_a_session_is_neither_read_for_its_messages_nor_written(env, replay, tmp_path):
    def build(folder="production"):
        manager = FileSessionManager(id, str(tmp_path / folder))
        return Agent(model=ScriptedModel("One.", "Two."), session_manager=manager)

    def stored():
        return {it: it.read_bytes() for it in (tmp_path / "production").rglob("*.json")}

    id = unique()
    await recorded(env, {"a": build}, "first")
    file, before = await recorded(env, {"a": build}, "second"), stored()
    for folder in ("production", "laptop"):
        report = await replay(file, lambda folder=folder: build(folder))
        assert (report.differences, report.text) == ([], "Two.")
    assert stored() == before


async def test_steers_and_a_client_tools_result_are_given_again(env, replay):
    work, last = Counted(gate=Gate()), Gate()
    build = scripted(
        ToolUse("work"), ToolUse("where"), [last, "Done."], "Also done.", tools=[work.tool]
    )
    where = {"name": "where", "description": "Where.", "input_schema": {"type": "object"}}
    async with env.worker({"a": build}) as belay:
        run = await belay.start("a", "go", client_tools=[where])
        await work.gate.entered()
        await run.steer("Be quick.")
        work.gate.open()
        await run.respond({(await next_event(run, "waiting")).interrupts[0].id: "Oslo"})
        await last.entered()
        await run.steer("One more thing.")
        last.open()
        await run.result()
    report = await replay(await exported(env, run), build)
    assert (report.differences, report.steps, report.text) == ([], 4, "Also done.")


async def test_a_run_that_waits_or_was_stopped_replays_as_far_as_it_got(env, replay):
    async with env.worker({"a": app.support}) as belay:
        await next_event(run := await belay.start("a", "go"), "waiting")
        waiting = await exported(env, run)
        await run.stop()
        await run.result()
    for file, status in ((waiting, "waiting"), (await exported(env, run), "stopped")):
        report = await replay(file, app.support)
        assert (report.differences, report.steps) == ([], 2)
        assert report.notes == [f"The recording ends here, where the run was {status}."]


async def test_a_failure_and_a_budgets_last_reply_are_no_difference(env, replay):
    errors = [ValueError("Bad request."), ConnectionError("reset")]
    fails = scripted(lambda said: errors.pop())
    file = await recorded(env, {"a": fails})
    assert [it.error.type for it in file.events] == [
        "builtins:ConnectionError",
        "builtins:ValueError",
    ]
    assert not (await replay(file, fails)).differences
    wraps = scripted(ToolUse("work"), "So far.", tools=[Counted().tool])
    file = await recorded(env, {"a": wraps}, limits=Limits(steps=1, on_limit="wrap_up"))
    assert file.events[-1].is_last_reply
    assert not (await replay(file, wraps)).differences


async def test_a_pipelines_children_are_replayed_one_by_one(env, replay):
    async with env.worker(released.plugin) as belay:
        await (run := await belay.start("fan", "2")).result()
    report = await replay(file := await exported(env, run), released.plugin)
    assert len(report.children) == len(file.children) > 1
    assert not report.differences and all(it.text for it in report.children)
    report = await replay(file, BelayPlugin({"leaf": scripted("x", system_prompt="New.")}))
    assert {it.summary.partition("(")[2] for it in report.differences} == {
        f"in the run {it.run.id!r})" for it in file.children
    }


@pytest.mark.parametrize("format", [1, 2])
async def test_runs_in_earlier_formats_export_and_say_what_they_lack(replay, tmp_path, format):
    folder = HERE / f"format-{format}"
    (tmp_path / "temporal.db").write_bytes(
        lzma.decompress((folder / "temporal.db.xz").read_bytes())
    )
    server = await start_server(tmp_path, port := free_port())
    try:
        belay = await Belay.connect(f"{HOST}:{port}")
        ids = json.loads(lzma.decompress((folder / "readings.json.xz").read_bytes()))
        files = {id: await exported(belay, belay.get(id)) for id in ids}
    finally:
        server.kill()
        server.wait()
    known = {it.name for it in released.plugin.agents}
    reports = {
        id: await replay(it, released.plugin) for id, it in files.items() if it.run.agent in known
    }
    assert {id: it.differences for id, it in reports.items() if it.differences} == {}
    assert reports["completed"].text == files["completed"].result.text
    assert f"in format {format}, which did not record the model" in reports["completed"].notes[0]


@pytest.mark.parametrize("is_built_with_it", [True, False])
async def test_a_tool_that_is_put_back_or_removed_again(env, replay, is_built_with_it):
    @tool(context=True)
    def toggle(tool_context) -> str:
        """Give the agent the tool that finds an order, or take it away."""
        registry = tool_context.agent.tool_registry
        if "find_order" in registry.registry:
            registry.remove("find_order")
        else:
            registry.register_tool(app.find_order)
        return "Toggled."

    def build():
        model = ScriptedModel(*[ToolUse("toggle")] * 3, "Done.")
        return Agent(model=model, tools=[toggle, app.find_order][: 1 + is_built_with_it])

    report = await replay(await recorded(env, {"a": build}), build)
    assert (summaries(report), report.steps) == ([], 4)


async def test_a_programs_resume_that_was_stopped_before_any_attempt(env, replay):
    async def program(prompt):
        await Agent(model=ScriptedModel("One.")).invoke_async(prompt)
        return await Agent(model=ScriptedModel("Two.")).invoke_async(prompt)

    plugin = BelayPlugin(programs={"p": program})
    async with env.worker(plugin) as belay:
        first = await belay.start("p", "go", limits=Limits(steps=1))
        assert (await first.result()).status == "stopped"
    resumed = await first.resume()
    await resumed.stop()
    async with env.worker(plugin, task_queue=belay.task_queue):
        await resumed.result()
    file = await exported(env, resumed)
    assert (file.run.attempts, file.run.is_program) == ([], True)
    assert summaries(await replay(file, program)) == []
