"""With no settings, every command uses the one embedded server."""

import os
import signal
import socket
import sqlite3
import urllib.request
from contextlib import closing
from datetime import UTC, datetime, timedelta
from subprocess import PIPE

import pytest
from temporalio.client import Client

from strands_belay import UnavailableError
from strands_belay.cli.runtime import session
from strands_belay.cli.runtime.options import CONNECTION
from strands_belay.devserver import embedded, storage
from strands_belay.devserver.embedded import embedded_server
from strands_belay.devserver.process import answers, free_port, start_server
from tests.cli.shell import APP, BELAY
from tests.processes import Process
from tests.support import eventually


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


@pytest.fixture
def folder(bare, monkeypatch):
    """The data folder of `bare`, which the embedded server in this process then uses too."""
    for name in ("BELAY_DATA_DIR", "BELAY_DEV_PORT"):
        monkeypatch.setenv(name, bare.variables[name])
    (bare.data / "leases").mkdir(parents=True)
    return bare.data


async def test_a_run_is_kept_for_90_days_from_the_first_moment_in_an_older_file_too(folder):
    earlier = await start_server(folder, free_port())  # As the last release made the file.
    earlier.kill()
    earlier.wait()
    async with embedded_server() as server:
        client = await Client.connect(server.address)
        await (await client.start_workflow("any", id="ended", task_queue="none")).terminate()
    # No API tells when a run will be deleted. Its timer is the latest that the server holds.
    with closing(sqlite3.connect(folder / "temporal.db")) as database:
        [(due,)] = database.execute("SELECT max(visibility_timestamp) FROM timer_tasks")
    assert round((datetime.fromisoformat(due) - datetime.now(UTC)) / timedelta(days=1)) == 90


async def test_a_read_only_database_is_named(bare, folder):
    (folder / "temporal.db").touch(0o444)
    # Root may write to any file unless it gives up that right.
    as_a_user = ["setpriv", "--bounding-set", "-dac_override"] * (os.geteuid() == 0)
    listing = await Process.start(*as_a_user, *BELAY, "list", env=bare.variables, stderr=PIPE)
    (await listing.ended()).assert_one_line(6, f"{folder / 'temporal.db'} is read-only")


async def test_a_file_that_is_no_database_is_named_and_kept(bare, folder):
    (folder / "temporal.db").write_text(text := "These are my notes. " * 100)
    (await bare("list")).assert_one_line(6, "not a database")
    assert (folder / "temporal.db").read_text() == text


async def test_a_full_disk_is_named_and_the_server_is_restarted_once_there_is_room(
    folder, monkeypatch, capsys
):
    def fill_the_disk(patch):
        patch.setattr(storage.tempfile, "TemporaryFile", lambda dir: open("/dev/full", "wb"))  # noqa: SIM115

    monkeypatch.setattr(session, "_DISK_CHECK_SECONDS", 0.01)
    monkeypatch.setattr(session, "set_default_runtime", lambda log: None)
    full = "No space left on device. Free some space"
    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match=full):
        fill_the_disk(patch)
        async with session.connected(CONNECTION, {}):
            pytest.fail("The server started.")
    with pytest.raises(UnavailableError, match=full):
        async with session.connected(CONNECTION, {}) as connected:
            [first] = embedded._servers(folder)
            with monkeypatch.context() as patch:
                fill_the_disk(patch)
                await eventually(lambda: full in capsys.readouterr().err)
            await eventually(lambda: set(embedded._servers(folder)) - {first})
            assert await eventually(lambda: answers(connected.server.port))
            fill_the_disk(monkeypatch)
            raise UnavailableError("Temporal did not answer.")
