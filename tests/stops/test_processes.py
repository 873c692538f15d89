"""A stop, a timeout or a worker's death ends the processes of a call, and no others."""

import asyncio
import inspect
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from datetime import timedelta

import psutil
import pytest
from mcp import StdioServerParameters, stdio_client
from strands import Agent, tool
from strands.tools.mcp import MCPClient
from strands.vended_tools.shell import shell as vended_shell

from strands_belay import AgentSpec, BelayPlugin, ToolPolicy, once, sleep
from strands_belay.engine.runtime import monitor
from strands_belay.engine.runtime.monitor_link import monitor_link
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.apps.process_agents import serve
from tests.apps.process_trees import WAYS, run, tree, with_asyncio
from tests.apps.tools import pids_in
from tests.endings import result_of, stop_at
from tests.pauses.support import paused
from tests.processes import ROOT, Fleet
from tests.stops.test_reach_of_a_stop import SharedClient
from tests.support import eventually, is_gone, result_texts, scripted


def calling(function, *, then="Done.", **policy):
    work = tool(function, name="work", description="Work.")
    factory = scripted(ToolUse("work"), then, tools=[work])
    return AgentSpec(factory, tools={"work": ToolPolicy(**policy)})


def starting(way, folder, first=":", **policy):
    """An agent whose tool waits for a tree of processes, and then leaves a file."""

    def blocking() -> str:
        way(tree(folder, first))
        return str((folder / "went-on").touch())

    async def awaiting() -> str:
        await way(tree(folder, first))
        return str((folder / "went-on").touch())

    return calling(awaiting if inspect.iscoroutinefunction(way) else blocking, **policy)


@pytest.fixture
def started():
    """Waits for the tree in a folder, or takes ids. What is left of them is killed at the end."""
    every = []

    async def started(where):
        pids = where if isinstance(where, list) else await eventually(lambda: pids_in(where))
        every.extend(map(psutil.Process, pids))
        return pids

    yield started
    for process in every:
        with suppress(psutil.NoSuchProcess):
            process.kill()


async def assert_a_stop_ends_the_tree(belay, folder, started, agent="a"):
    stopped = await belay.start(agent, "go")
    pids = await started(folder)
    await stopped.stop()
    assert (await result_of(stopped)).stop.still_running == []
    assert all(map(is_gone, pids))
    assert not (folder / "went-on").exists()


@pytest.mark.parametrize("way", WAYS)
async def test_a_stop_ends_a_tools_processes_and_nothing_goes_on(env, tmp_path, started, way):
    async with env.worker({"a": starting(WAYS[way], tmp_path)}) as belay:
        await assert_a_stop_ends_the_tree(belay, tmp_path, started)


@pytest.mark.parametrize("which", ["strands", "strands_tools", "strands_tools, in parallel"])
async def test_a_stop_ends_the_command_of_a_shell_tool(env, tmp_path, started, monkeypatch, which):
    shell, input = vended_shell, {"command": tree(tmp_path, "trap '' HUP")}
    if which != "strands":
        shell = pytest.importorskip("strands_tools.shell").shell
        monkeypatch.setenv("STRANDS_NON_INTERACTIVE", "true")
        input = {"command": [input["command"]], "parallel": "parallel" in which}
    async with env.worker({"a": scripted(ToolUse("shell", **input), tools=[shell])}) as belay:
        await assert_a_stop_ends_the_tree(belay, tmp_path, started)


@pytest.mark.parametrize("where", ["its own code", "async code", "a once function"])
async def test_a_stop_ends_a_programs_processes(env, tmp_path, started, where):
    def program(prompt):
        (once(run) if where == "a once function" else run)(tree(tmp_path))
        (tmp_path / "went-on").touch()

    async def async_program(prompt):
        await with_asyncio(tree(tmp_path))

    programs = {"a": async_program if where == "async code" else program}
    async with env.worker(BelayPlugin(programs=programs)) as belay:
        await assert_a_stop_ends_the_tree(belay, tmp_path, started)


async def test_a_paused_program_keeps_its_process_until_it_is_stopped(env, tmp_path, started):
    async def program(prompt):
        subprocess.Popen(tree(tmp_path), shell=True)
        await sleep(timedelta(minutes=30))

    async with env.worker(BelayPlugin(programs={"a": program})) as belay:
        await paused(stopped := await belay.start("a", "go"))
        pids = await started(tmp_path)
        assert not any(map(is_gone, pids))
        await stopped.stop()
        await result_of(stopped)
        assert all(map(is_gone, pids))


@pytest.mark.parametrize("who", ["program", "isolated"])
async def test_what_finishes_leaves_its_server_running(env, started, who):
    model = [ToolUse("serve"), lambda messages: result_texts(messages)[0]]
    isolating = AgentSpec(
        scripted(*model, tools=[serve]), tools={"serve": ToolPolicy(isolate=True)}
    )
    plugin = BelayPlugin({"isolated": isolating}, programs={"program": lambda prompt: serve()})
    async with env.worker(plugin) as belay:
        [pid] = await started([int((await result_of(await belay.start(who, "go"))).text)])
    assert not is_gone(pid)


async def test_a_process_that_ignores_sigterm_is_killed(env, tmp_path, started):
    async with env.worker({"a": starting(run, tmp_path, "trap '' TERM")}) as belay:
        await assert_a_stop_ends_the_tree(belay, tmp_path, started)


async def test_a_process_and_then_its_tool_can_clean_up(env, tmp_path, started):
    # What the trap prints wakes `subprocess.run`, which kills its process on any exception.
    trap = "trap 'echo bye; sleep 0.2 && touch trapped; exit' TERM"

    def work() -> str:
        try:
            return str(run(tree(tmp_path, trap)))
        finally:
            subprocess.run("sleep 0.2 && touch cleaned", shell=True, cwd=tmp_path)

    async with env.worker({"a": calling(work)}) as belay:
        await assert_a_stop_ends_the_tree(belay, tmp_path, started)
    assert {it.name for it in tmp_path.iterdir()} == {"pids", "trapped", "cleaned"}


async def test_a_tool_that_swallows_the_stop_cannot_start_its_command_again(env, tmp_path, started):
    codes = []

    def work() -> str:
        with suppress(BaseException):
            run(tree(tmp_path))
        codes.append(subprocess.run(["sleep", "600"]).returncode)
        return "Built."

    async with env.worker({"a": calling(work)}) as belay:
        await assert_a_stop_ends_the_tree(belay, tmp_path, started)
    assert codes == [-signal.SIGTERM]


async def test_a_timeout_ends_them_before_the_model_hears_of_it(env, tmp_path, started):
    def then(messages):
        return str([is_gone(pid) for pid in pids_in(tmp_path)])

    agent = starting(run, tmp_path, then=then, timeout=timedelta(seconds=1))
    async with env.worker({"a": agent}) as belay:
        timed = await belay.start("a", "go")
        assert (await result_of(timed)).text == "[True, True, True]"
    assert "was interrupted" in result_texts(await timed.messages())[0]


async def test_a_stop_spares_the_processes_of_other_runs_the_factory_and_finished_calls(
    env, tmp_path, started
):
    (ours := tmp_path / "ours").mkdir()
    (theirs := tmp_path / "theirs").mkdir()
    spared = []

    @tool
    def work() -> str:
        """Work."""
        return str(run(tree(ours)))

    def after_serving(messages):
        spared.extend(map(int, result_texts(messages)))
        return ToolUse("work")

    def factory():
        spared.append(int(serve()))
        return Agent(model=ScriptedModel(ToolUse("serve"), after_serving), tools=[serve, work])

    async with env.worker({"a": factory, "b": starting(run, theirs)}) as belay:
        other = await belay.start("b", "go")
        others = await started(theirs)
        await assert_a_stop_ends_the_tree(belay, ours, started)
        assert [is_gone(pid) for pid in others + await started(spared)] == [False] * 5
        await other.stop()
        await result_of(other)


async def test_a_stop_spares_what_runs_share_though_the_stopped_call_started_it(
    env, tmp_path, started
):
    arguments = [str(ROOT / "tests/apps/mcp_server.py"), str(tmp_path)]
    server = StdioServerParameters(command=sys.executable, args=arguments)
    mcp = MCPClient(lambda: stdio_client(server, errlog=subprocess.DEVNULL))
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    client, gate, spared = SharedClient(lambda _: asyncio.to_thread(serve)), Gate(), []

    async def work() -> str:
        await asyncio.to_thread(mcp.start)
        spared.append(await asyncio.wrap_future(pool.submit(os.getpid)))
        spared.append(int(await client.ask("hello")))
        spared.append(int(serve()))
        await gate.wait()

    with pool:
        try:
            async with env.worker({"a": calling(work)}) as belay:
                result = await stop_at(await belay.start("a", "go"), gate)
            assert result.stop.still_running == []
            assert [is_gone(pid) for pid in spared] == [False, False, True]
            await started(spared[1:2])
            assert pool.submit(os.getpid).result() == spared[0]
            added = await mcp.call_tool_async("id", "add", {"a": 1, "b": 2})
            assert (added["content"][0]["text"], len(pids_in(tmp_path))) == ("3", 1)
        finally:
            mcp.stop(None, None, None)
            client.task.get_loop().call_soon_threadsafe(client.task.cancel)


async def test_a_process_is_as_in_plain_python_but_for_one_variable(env):
    def observe() -> str:
        def output(*command, **options):
            return subprocess.check_output(command, text=True, **options).splitlines()

        show = "import os, signal as s; print(os.getpgrp(), s.pthread_sigmask(s.SIG_BLOCK, []))"
        seen = [
            *output(sys.executable, "-Sc", show, preexec_fn=int),
            *output("/usr/bin/env", env={"A": "1"}),
            *(os.system(it) for it in ("true", b"exit 3", "kill -9 $$", "no-such-thing 2>&-")),
        ]
        return "\n".join(map(str, seen))

    async with env.worker({"a": calling(observe)}) as belay:
        await result_of(observed := await belay.start("a", "go"))
    inside = result_texts(await observed.messages())[0].splitlines()
    assert inside.pop(2).startswith("BELAY_CALL=")
    assert inside == observe().splitlines()


async def test_an_id_that_has_gone_to_another_process_is_never_signalled(started):
    [pid] = await started([int(serve())])
    answers = []
    watcher = monitor.Monitor(answers.append)
    # An earlier process of this id differs only in its starting time, and so in its identity.
    watcher.obey("add", "gone", str(pid), str(hash(psutil.Process(pid)) + 1))
    watcher.obey("end", "gone")
    watcher.send_signals()
    assert (answers, is_gone(pid)) == (["gone"], False)


async def test_a_monitor_that_dies_is_replaced(env, tmp_path, started):
    async with env.worker({"a": starting(run, tmp_path)}) as belay:
        stopped = await belay.start("a", "go")
        pids = await started(tmp_path)
        monitor_link._send("add a line that it cannot read")
        await stopped.stop()
        assert (await result_of(stopped)).stop.still_running == []
    assert all(map(is_gone, pids))


async def test_a_worker_outlives_its_forks_and_its_death_ends_its_calls_processes(
    env, tmp_path, started
):
    async with Fleet(env, "tests.apps.process_agents") as fleet:
        worker = await fleet.start()

        async def call(name, **input):
            return await fleet.belay.start("calling", "go", context={name: input})

        async def result_of_call(name):
            await result_of(called := await call(name))
            return result_texts(await called.messages())[0]

        assert await result_of_call("end_children") == "SIGTERM"
        [server] = await started([int(await result_of_call("serve"))])
        runs, pids = [], []
        for way, first in [("os.system", "trap '' TERM"), ("fork", ":"), ("Pool", ":")]:
            (folder := tmp_path / way).mkdir()
            runs.append(await call("build", way=way, folder=str(folder), first=first))
            pids += await started(folder)
        pids += {it.pid for it in psutil.Process(worker.pid).children()} - {server}
        assert "Draining" not in worker.log
        await worker.kill()
        await eventually(lambda: all(map(is_gone, pids)))
        assert not is_gone(server)
        assert not list(tmp_path.glob("*/went-on"))
    for each in runs:
        await env.client.get_workflow_handle(each.id).terminate()
