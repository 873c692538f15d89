"""A crash, a stop and a resume, with real processes and a scripted model."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from temporalio.client import Client

from strands_belay.cli import exits, output
from strands_belay.cli.interactive.following import Follower, report_ending
from strands_belay.cli.render import formatting
from strands_belay.cli.runtime.lifetime import first_of, run_until_signalled
from strands_belay.cli.runtime.options import ConnectionOptions
from strands_belay.cli.runtime.session import CommandSession
from strands_belay.client import Belay, Run
from strands_belay.contract.errors import UnavailableError
from strands_belay.contract.views.transcript import Transcript
from strands_belay.devserver.process import HOST, free_port, start_server

_APP = "strands_belay.demo"
_PROMPT = "Why was checkout down?"
# The demo's model pauses after each of these texts.
_KILL_AT = "ten times larger,"
_STOP_AT = "the database allows"


def demo() -> int:
    """See a run survive `kill -9`, then keep its work through a stop. It needs no API key."""
    return run_until_signalled(_demo())


async def _demo() -> int:
    output.write(
        "The model in this demo is scripted. The Temporal server, the worker processes and the "
        "kill are real, and are gone when it ends."
    )
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="belay-demo-")))
        port = free_port()
        cleanup.callback(_kill, await start_server(folder, port, detach=True))
        address = f"{HOST}:{port}"
        workers = _Workers(address, folder, cleanup)
        session = CommandSession(Belay(await Client.connect(address)), ConnectionOptions())
        return await first_of(_show(session, workers), workers.raise_if_exited())


async def _show(session: CommandSession, workers: "_Workers") -> int:
    output.write(f"\n1. Worker {workers.start()} takes a run: {_PROMPT}")
    run = await session.belay.start("researcher", _PROMPT, id="demo", context="stall")
    follower = Follower(session, run)

    def heading(text: str) -> None:
        follower.screen.end_line()
        follower.screen.text(f"\n{text}\n")

    async def kill_then_stop() -> None:
        await _wait_for_text(run, _KILL_AT)
        killed = workers.kill()
        heading(f"2. kill -9 {killed}, in the middle of a reply. Worker {workers.start()} starts.")
        await _wait_for_text(run, _STOP_AT)
        heading("3. Stop the run, in the middle of its answer.")
        await run.stop("seen enough")
        await asyncio.Event().wait()

    stopped = await follower.follow(kill_then_stop(), has_worker=True)
    assert stopped
    report_ending(session, stopped)
    if stopped.status != "stopped":
        return exits.FAILED
    output.write("It kept this:")
    for line in formatting.dialogue(await run.messages()):
        output.write(f"   {line}")

    output.write("\n4. Resume it.")
    resumed = await run.resume(id="demo-resumed", context="go")
    finished = await Follower(session, resumed).follow(has_worker=True)
    assert finished
    code = report_ending(session, finished)
    output.write("\nEvery tool call that ran, from the workers' own logs:")
    for pid, notes in workers.notes_read().items():
        output.write(f"   worker {pid} read: {', '.join(notes)}")
    output.write("\nNow your own agent: belay run app.py AGENT PROMPT")
    return code


async def _wait_for_text(run: Run, words: str) -> None:
    transcript = Transcript()
    async for event in run.events():
        transcript.feed(event)
        if words in transcript.text:
            break
    # Give the screen time to draw the text, and the person time to read it.
    await asyncio.sleep(0.7)


class _Workers:
    def __init__(self, address: str, folder: Path, cleanup: ExitStack) -> None:
        self._address, self._folder, self._cleanup = address, folder, cleanup
        self._logs: dict[int, Path] = {}
        self._current: subprocess.Popen[bytes] | None = None

    def start(self) -> int:
        # The user's own settings could point a worker at a real cluster.
        variables = {k: v for k, v in os.environ.items() if not re.match("TEMPORAL_|BELAY_", k)}
        variables["TEMPORAL_CONFIG_FILE"] = str(self._folder / "none.toml")
        log = self._folder / f"worker-{len(self._logs)}.log"
        with log.open("wb") as file:
            self._current = process = subprocess.Popen(
                [sys.executable, "-P", "-m", "strands_belay", "worker", _APP],
                env=variables | {"TEMPORAL_ADDRESS": self._address},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._cleanup.callback(_kill, process)
        self._logs[process.pid] = log
        return process.pid

    def kill(self) -> int:
        assert self._current
        process, self._current = self._current, None
        _kill(process)
        return process.pid

    async def raise_if_exited(self) -> NoReturn:
        while not self._current or self._current.poll() is None:
            await asyncio.sleep(0.2)
        last = self._read(self._current.pid).strip().rpartition("\n")[2]
        raise UnavailableError(f"The demo's worker exited: {last}")

    def notes_read(self) -> dict[int, list[str]]:
        return {pid: re.findall(r"Reading the note '(\w+)'", self._read(pid)) for pid in self._logs}

    def _read(self, pid: int) -> str:
        return self._logs[pid].read_text(errors="replace")


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
