"""Tools on a real stdio MCP server, through either way of giving them to an agent."""

import asyncio
import os
import shutil
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager

import psutil
import pytest
from strands import Agent

from strands_belay import BelayPlugin
from strands_belay.contract.journal.repairs import UNKNOWN
from tests.apps import mcp_agents
from tests.processes import ROOT, Fleet, Process
from tests.support import assert_valid, eventually, is_gone, result_texts

APP = "tests.apps.mcp_agents"
each_way = pytest.mark.parametrize("agent", ["opened", "provided"])


class Servers:
    """What the MCP servers of one test have logged."""

    def __init__(self, folder):
        self.folder = folder

    def context(self, *names, **inputs):
        return {"folder": str(self.folder), "uses": {name: {} for name in names} | inputs}

    def lines(self, name):
        file = self.folder / name
        return file.read_text().split() if file.exists() else []

    def alive(self):
        pids = set(map(int, self.lines("pids")))
        found = (it for it in psutil.process_iter(["cmdline"]) if it.pid in pids)
        return [it for it in found if str(self.folder) in (it.info["cmdline"] or [])]


@pytest.fixture
def servers(tmp_path):
    yield (servers := Servers(tmp_path))
    for process in servers.alive():
        process.kill()


@each_way
async def test_a_call_works_and_the_server_is_closed_afterwards(env, servers, agent):
    async with env.worker(mcp_agents.plugin) as belay:
        run = await belay.start(agent, "go", context=servers.context(add={"a": 1, "b": 2}))
        result = await run.result()
        assert (len(servers.lines("pids")), servers.alive()) == (1, [])
    assert (result.status, result_texts(await run.messages())) == ("completed", ["3"])


@each_way
async def test_after_a_crash_only_read_only_and_idempotent_tools_run_again(env, servers, agent):
    names = ["look", "put", "pay", "send", "peek"]
    async with Fleet(env, APP) as fleet:
        worker = await fleet.start()
        run = await fleet.belay.start(agent, "go", context=servers.context(*names))
        await eventually(lambda: len(servers.lines("calls")) == len(names), seconds=60)
        await worker.kill()
        (servers.folder / "open").touch()
        await fleet.start()
        result = await run.result()
    assert result.status == "completed"
    assert Counter(servers.lines("calls")) == {"look": 2, "put": 2, "pay": 1, "send": 1, "peek": 1}
    assert sorted(call.name for call in result.unknown_calls) == ["pay", "peek", "send"]
    assert_valid(messages := await run.messages())
    assert Counter(result_texts(messages)) == {"look done": 1, "put done": 1, UNKNOWN: 3}


async def stop_and_shut_down(env, servers, agent, tool, log):
    """Stop once the server has written `log`. Gives the result, and the servers alive by then."""
    async with Fleet(env, APP) as fleet:
        worker = await fleet.start()
        run = await fleet.belay.start(agent, "go", context=servers.context(tool))
        await eventually(lambda: servers.lines(log), seconds=60)
        await run.stop()
        result, alive = await asyncio.wait_for(run.result(), 20), servers.alive()
        worker.signal(signal.SIGTERM)
        assert await asyncio.wait_for(worker.exited(), 30) == 0
    await eventually(lambda: not servers.alive())
    assert (result.status, len(servers.lines("pids"))) == ("stopped", 1)
    assert_valid(await run.messages())
    return result, alive


# MCP's client takes 4 s to kill a wedged server, which leaves a second of the time that a stop has.
@each_way
@pytest.mark.parametrize("tool", ["send", pytest.param("wedge", marks=pytest.mark.alone)])
async def test_a_stop_closes_a_server_that_never_answers_a_call(env, servers, agent, tool):
    result, alive = await stop_and_shut_down(env, servers, agent, tool, "calls")
    assert (result.stop.still_running, alive) == ([], [])


async def test_a_client_is_closed_only_once_it_has_dealt_with_the_cancelled_call(env, servers):
    loops, closing = [], threading.Event()

    @contextmanager
    def factory(run):
        with mcp_agents.client(run) as client:
            loops.append(client._background_thread_event_loop)
            yield Agent(model=mcp_agents.model(run), tools=client.list_tools_sync())
            closing.set()

    async with env.worker(BelayPlugin({"slow": factory})) as belay:
        run = await belay.start("slow", "go", context=servers.context("send"))
        await eventually(lambda: servers.lines("calls"), seconds=60)
        # A close that comes too soon now reaches the client's thread together with the cancel.
        loops[0].call_soon_threadsafe(lambda: closing.wait(0.4) and time.sleep(0.1))
        await run.stop()
        assert (await run.result()).stop.still_running == []
    assert asyncio.all_tasks(loops[0]) == set()


@each_way
async def test_a_server_that_never_answers_the_handshake_is_named(env, servers, agent):
    # Strands' client cannot be closed during its handshake, so this server ends with the worker.
    (servers.folder / "mute").touch()
    result, _ = await stop_and_shut_down(env, servers, agent, "send", "pids")
    assert result.stop.still_running == ["the agent's factory"]


# This gives the worker a PID namespace, as a container does. docs/stopping.md names the command.
UNSHARE = ["unshare", "--map-current-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


async def test_in_a_pid_namespace_a_killed_worker_takes_its_tools_processes_along(env, servers):
    assert " ".join(UNSHARE) in (ROOT / "docs/stopping.md").read_text()
    if not shutil.which("unshare") or (await (await Process.start(*UNSHARE, "true")).ended()).code:
        pytest.skip("This system does not let a user create a PID namespace.")
    async with Fleet(env, "tests.apps.mcp_and_shell") as fleet:
        wrapper = await fleet.start(*UNSHARE)
        run = await fleet.belay.start("both", "go", context=servers.context())
        await eventually(lambda: sorted(servers.lines("calls")) == ["shell", "wedge"], seconds=60)
        [worker] = psutil.Process(wrapper.pid).children()
        children = worker.children(recursive=True)
        # Each tool's process, and the monitor, leads a session that a kill of the group would miss.
        assert len({os.getsid(it.pid) for it in [worker, *children]}) == 4
        worker.kill()
        await eventually(lambda: all(is_gone(child.pid) for child in children))
    await env.client.get_workflow_handle(run.id).terminate()
