"""With no settings, every command uses the one embedded server."""

import signal
import socket
import urllib.request

import pytest

from tests.cli.shell import APP


@pytest.mark.slow
async def test_a_killed_run_carries_on_with_the_server_that_it_left(bare, latch):
    words = ("run", APP, "holder", "go", "--id", "r1", *latch.flag)
    killed = await bare.start(*words)
    await killed.logged("> hold")
    await killed.ended(signal.SIGKILL)
    [left] = bare.servers()

    again = await bare.start(*words)
    await again.ended()
    assert (again.code, again.out, latch.tally()) == (0, "One.\nTwo.\nDone: go\n", "x")
    assert "Outcome unknown: hold" in again.err
    assert left not in bare.servers()
    assert bare.processes() == []

    assert (await bare("result", "r1")).out == "Done: go\n"
    assert bare.processes() == []


@pytest.mark.slow
async def test_commands_share_one_server_and_the_last_one_out_stops_it(bare, latch):
    with socket.create_server(("127.0.0.1", int(bare.variables["BELAY_DEV_PORT"]))):
        first = await bare.start("run", APP, "holder", "go", "--id", "r1", *latch.flag)
        second = await bare.start("dev", APP, "--port", "0")
        await first.logged("> hold")
        await second.logged("Serving on http")
    [server] = bare.servers()
    for label, path in (("Serving on ", "/readyz"), ("Its UI is at ", "/")):
        url = second.err.partition(label)[2].split()[0].rstrip(",")
        with urllib.request.urlopen(url + path) as reply:
            assert reply.status == 200

    other = await bare("run", "strands_belay.demo", "researcher", "go")
    other.assert_one_line(2, APP, "--task-queue")

    assert (await bare("stop", "r1")).code == 0
    assert (await first.ended()).code == 3
    assert bare.servers() == [server]
    assert (await second.ended(signal.SIGINT)).code == 0
    assert "Traceback" not in second.err
    assert bare.processes() == []


async def test_a_client_command_never_creates_a_server(bare):
    (await bare("list")).assert_one_line(6, "Cannot reach Temporal", "belay dev")
    assert not bare.data.exists()


@pytest.mark.slow
async def test_the_demo_needs_no_settings_ignores_them_and_leaves_nothing(bare):
    demo = await bare("demo", TEMPORAL_NAMESPACE="elsewhere", BELAY_TASK_QUEUE="other")
    assert demo.code == 0, demo
    assert "scripted" in demo.out
    assert "Attempt 2" in demo.err
    assert "Run demo stopped (request: seen enough)" in demo.err
    kept = demo.out.partition("It kept this:")[2].partition("4. Resume")[0]
    assert kept.rstrip().endswith("and the database allows")
    reads = [line.partition("read: ")[2] for line in demo.out.splitlines() if " read: " in line]
    assert reads == ["alerts, deploys", "database"]
    assert (bare.processes(), list(bare.folder.iterdir())) == ([], [])
