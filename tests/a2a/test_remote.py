"""`remote_agent` inside a run."""

import asyncio
import logging
import signal
from datetime import timedelta

import pytest
from strands import Agent, tool

from strands_belay import AgentSpec, ToolPolicy, report_progress
from strands_belay.contract.journal.repairs import UNKNOWN
from strands_belay.devserver.process import free_port
from strands_belay.gateway import create_app
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.a2a.reference import reference
from tests.a2a.support import PEERS, calling, confirm, echo, running, served, serving
from tests.processes import Fleet
from tests.support import assert_valid, eventually, next_event, result_texts, scripted

TOKEN = "open-sesame-123"


async def only_run(belay, agent):
    async def rows():
        return [row async for row in belay.list(agent=agent)]

    [row] = await eventually(rows)
    return belay.get(row.id)


async def attached(run):
    """Wait until the remote task's id is in the journal. No event says so."""

    async def recorded():
        return any(call.note for call in (await run._reader.state()).checkpoint.calls.values())

    await eventually(recorded)


async def asked(run, after=None):
    event = await next_event(run, "waiting", after=after and after.cursor)
    return event, event.interrupts[0]


async def test_it_gets_the_answer_shows_progress_and_keeps_its_token_out_of_history_and_logs(
    env, caplog
):
    caplog.set_level(logging.DEBUG)
    gate = Gate()

    @tool
    async def search() -> str:
        """Search."""
        report_progress("page 1")
        await gate.wait()
        return "Found it."

    agents = {"finder": scripted(["Looking. ", ToolUse("search")], echo, tools=[search])}
    async with served(env, agents, token=TOKEN) as (_, url):
        caller = calling(f"{url}/finder", headers=lambda: {"Authorization": f"Bearer {TOKEN}"})
        async with env.worker({"caller": caller}) as belay:
            run = await belay.start("caller", "Go")
            await next_event(
                run, "tool_progress", where=lambda e: e.tool.message == "search: page 1"
            )
            gate.open()
            assert (await run.result()).text == "Found it."
    history = await env.client.get_workflow_handle(run.id).fetch_history()
    stored = b"".join(event.SerializeToString() for event in history.events)
    assert b"Found it." in stored
    assert TOKEN.encode() not in stored
    assert TOKEN not in caplog.text


@pytest.mark.parametrize("how", ["stop", "cancel", "terminate"])
async def test_stopping_a_cancels_b_and_c(env, how):
    gate = Gate()
    async with (
        served(env, {"c": scripted(["Some ", gate])}) as (at_c, c_url),
        served(env, {"b": calling(f"{c_url}/c")}) as (at_b, b_url),
        env.worker({"a": calling(f"{b_url}/b")}) as belay,
    ):
        a = await belay.start("a", "Go")
        await gate.entered()
        b, c = await only_run(at_b, "b"), await only_run(at_c, "c")
        await getattr(a if how == "stop" else env.client.get_workflow_handle(a.id), how)()
        results = [await run.result() for run in (a, b, c)]
    assert [result.status for result in results] == ["stopped"] * 3
    assert [result.stop.still_running for result in results[1:]] == [[], []]
    # A terminated run's result is fixed before any cancel can be confirmed.
    assert results[0].stop.still_running == (["remote"] if how == "terminate" else [])
    assert_valid(await a.messages())


async def test_a_cancel_that_c_refuses_is_named_in_b_and_in_a(env):
    async with (
        reference(cancellable=False) as c,
        served(env, {"b": calling(c.url, "wait")}) as (at_b, b_url),
        env.worker({"a": calling(f"{b_url}/b")}) as belay,
    ):
        a = await belay.start("a", "Go")
        await c.gate.entered()
        await a.stop()
        for run in (a, await only_run(at_b, "b")):
            assert (await run.result()).stop.still_running == ["remote"]


async def test_a_stop_names_a_remote_that_is_out_of_reach(env):
    gate = Gate()
    async with env.worker({"b": scripted(gate)}) as at_b:
        gateway = serving(create_app(at_b))
        url = await gateway.__aenter__()
        async with env.worker({"a": calling(f"{url}/a2a/b")}) as belay:
            run = await belay.start("a", "Go")
            await attached(run)
            await gateway.__aexit__(None, None, None)
            await run.stop()
            assert (await run.result()).stop.still_running == ["remote"]
        gate.open()


async def test_a_stop_names_a_remote_that_has_not_yet_given_its_task_an_id(env):
    async with reference() as remote, env.worker({"a": calling(remote.url, "stall")}) as belay:
        run = await belay.start("a", "Go")
        await remote.gate.entered()
        await run.stop()
        assert (await run.result()).stop.still_running == ["remote"]


async def test_a_timeout_cancels_the_remote_task_and_the_run_goes_on(env):
    async with reference() as remote:
        policy = ToolPolicy(timeout=timedelta(seconds=2))
        spec = AgentSpec(calling(remote.url, "wait"), tools={"remote": policy})
        async with env.worker({"a": spec}) as belay:
            result = await (await belay.start("a", "Go")).result()
    assert (result.status, remote.cancels) == ("completed", 1)
    assert "timed out after 2 s and was interrupted" in result.text


async def test_it_outlasts_a_restart_of_the_remote_gateway(env):
    factory, port = scripted([gate := Gate(), "Done."]), free_port()
    agents = {"b": factory, "a": calling(f"http://127.0.0.1:{port}/a2a/b")}
    async with env.worker(agents) as belay:
        async with serving(create_app(belay), port):
            run = await belay.start("a", "Go")
            await attached(run)
        gate.open()
        await (await only_run(belay, "b")).result()
        async with serving(create_app(belay), port):
            assert (await run.result()).text == "Done."
    assert factory.model.calls == 1


async def test_after_too_long_an_outage_the_model_hears_that_the_task_may_be_running(env):
    gate, port = Gate(), free_port()
    caller = calling(f"http://127.0.0.1:{port}/a2a/b", outage_timeout=timedelta(seconds=0.5))
    async with env.worker({"b": scripted(gate), "a": caller}) as belay:
        async with serving(create_app(belay), port):
            run = await belay.start("a", "Go")
            await attached(run)
        text = (await run.result()).text
        gate.open()
        assert f"The remote task {(await only_run(belay, 'b')).id} may still be running" in text


async def test_each_remote_question_is_an_interrupt_and_a_stop_while_waiting_cancels(env):
    asker = scripted(
        ToolUse("confirm"), ToolUse("confirm"), lambda m: " ".join(result_texts(m)), tools=[confirm]
    )
    async with (
        served(env, {"b": asker}) as (at_b, url),
        env.worker({"a": calling(f"{url}/b")}) as belay,
    ):
        stopped = await belay.start("a", "Go")
        await asked(stopped)
        await stopped.stop()
        assert (await stopped.result()).stop.still_running == []
        assert (await (await only_run(at_b, "b")).result()).status == "stopped"
        resumed = await stopped.resume()
        await resumed.respond({(await asked(resumed))[1].id: "yes"})
        assert "The remote task was cancelled" in (await resumed.result()).text

        run, event = await belay.start("a", "Go"), None
        for answer in ("yes", {"limit": 5}):
            event, question = await asked(run, event)
            assert (question.name.partition("#")[0], question.reason) == (
                "remote/pay",
                "May I pay?",
            )
            await run.respond({question.id: answer})
        assert (await run.result()).text == "pay=yes pay={'limit': 5}"


@pytest.mark.parametrize(("streaming", "binding"), [(True, "JSONRPC"), (False, "HTTP+JSON")])
async def test_it_follows_and_answers_the_sdks_own_server(env, streaming, binding):
    async with reference(streaming=streaming, binding=binding) as remote:
        agents = {message: calling(remote.url, message) for message in ("ask", "wait")}
        async with env.worker(agents) as belay:
            run, event = await belay.start("ask", "Go"), None
            for city in ("Oslo", "Lima"):
                event, question = await asked(run, event)
                assert question.reason == "Which city?"
                await run.respond({question.id: city})
            assert (await run.result()).text == "Heard ask, Oslo, Lima"
            remote.heard.clear()
            run = await belay.start("wait", "Go")
            assert (await next_event(run, "tool_progress")).tool.message == "Reading."
            remote.gate.open()
            assert (await run.result()).text == "Heard wait"


async def test_a_stop_reaches_the_remote_task_of_an_agent_that_a_tool_built(env):
    async with reference() as remote:

        @tool
        async def delegate() -> str:
            """Build an agent by hand."""
            return str(await calling(remote.url, "wait")().invoke_async("Go"))

        async with env.worker({"a": scripted(ToolUse("delegate"), tools=[delegate])}) as belay:
            run = await belay.start("a", "Go")
            await remote.gate.entered()
            await run.stop()
            assert ((await run.result()).stop.still_running, remote.cancels) == ([], 1)


async def test_a_stop_reaches_the_remote_task_of_a_sub_agent(env):
    async with reference() as remote:

        def boss():
            helper = calling(remote.url, "wait")().as_tool(name="helper")
            return Agent(model=ScriptedModel(ToolUse("helper", input="Go")), tools=[helper])

        async with env.worker({"boss": boss}) as belay:
            run = await belay.start("boss", "Go")
            await remote.gate.entered()
            await run.stop()
            assert ((await run.result()).stop.still_running, remote.cancels) == ([], 1)


async def test_after_a_crash_or_a_deploy_it_attaches_again_and_never_sends_twice(env):
    """One kill serves every case, as each costs a heartbeat timeout and a new process."""
    arrivals = Gate()
    factory = scripted("Once.")
    async with (
        reference() as attaching,
        reference() as stopping,
        reference() as stalling,
        reference() as harmless,
        env.worker({"b": factory}) as at_b,
        Fleet(env, "tests.a2a.app", REMOTE_TOKEN=TOKEN) as fleet,
    ):
        app = create_app(at_b, token=TOKEN)

        async def losing_the_first_reply(scope, receive, send):
            async def lose(message):
                await arrivals.wait()

            first = scope["method"] == "POST" and not arrivals.calls
            await app(scope, receive, lose if first else send)

        async def start(url, message, agent="caller"):
            return await fleet.belay.start(agent, "Go", context={"url": url, "message": message})

        async with serving(losing_the_first_reply) as url:
            worker = await fleet.start()
            kept, stopped = await start(attaching.url, "wait"), await start(stopping.url, "wait")
            in_doubt, repeated = (
                await start(stalling.url, "stall"),
                await start(f"{url}/a2a/b", "Go"),
            )
            retried = await start(harmless.url, "stall", "repeating")
            await asyncio.gather(attached(kept), attached(stopped))
            await asyncio.gather(
                *(gate.entered() for gate in (stalling.gate, harmless.gate, arrivals))
            )
            await worker.kill()
            arrivals.open()
            harmless.gate.open()
            await stopped.stop()
            worker = await fleet.start()

            assert ((await stopped.result()).stop.still_running, stopping.cancels) == ([], 1)
            assert ((await in_doubt.result()).text, stalling.heard) == (UNKNOWN, ["stall"])
            assert ((await repeated.result()).text, factory.model.calls) == ("Once.", 1)
            assert (await retried.result()).text == "Heard stall, stall"

        retry = await next_event(kept, "retrying")
        await next_event(kept, "tool_progress", after=retry.cursor)
        worker.signal(signal.SIGTERM)
        await worker.exited()
        await fleet.start()
        attaching.gate.open()
        result = await kept.result()
        assert (result.text, result.unknown_calls, attaching.cancels) == ("Heard wait", [], 0)
    assert not any(TOKEN in worker.log for worker in fleet.workers)


@pytest.mark.parametrize("streams", ["artifacts", "statuses"])
async def test_it_works_against_strands_own_server(env, strands_python, tmp_path, streams):
    port, release = free_port(), tmp_path / "release"
    agents = {name: calling(f"http://127.0.0.1:{port}", name) for name in ("confirm", "wait")}
    command = (strands_python, PEERS / "strands_server.py", port, release, streams)
    async with running(*command, until="Uvicorn running") as server:
        async with env.worker(agents) as belay:
            run = await belay.start("confirm", "Go")
            _, question = await asked(run)
            assert question.reason == {"amount": 5}
            await run.respond({question.id: "yes"})
            assert (await run.result()).text.strip() == "They said yes."

            run = await belay.start("wait", "Go")
            await server.logged("Waiting.")
            await run.stop()
            assert (await run.result()).stop.still_running == []
            await server.logged("The wait is over.")

            run = await belay.start("wait", "Go")
            await attached(run)
        requests = server.log.count("POST /")
        async with env.worker(agents, task_queue=belay.task_queue):
            await eventually(lambda: server.log.count("POST /") > requests)
            release.touch()
            assert (await run.result()).text.strip() == "It was released."
        assert server.log.count("Waiting.") == 2
