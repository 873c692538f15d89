"""One development server process, tuned so that it adds no delay of its own to each task."""

import asyncio
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from strands_belay.contract.errors import UnavailableError
from strands_belay.devserver.binary import temporal_binary

HOST = "127.0.0.1"
DATABASE = "temporal.db"
_TRIES = 3
_START_SECONDS = 60
_TUNING = (
    "history.transferProcessorMaxPollRPS=2000",
    "history.timerProcessorMaxPollRPS=2000",
    "system.enableActivityEagerExecution=true",
    # Without this, deleting a workflow that has just ended takes a minute.
    "history.transferProcessorEnsureCloseBeforeDelete=false",
    # Each active run and each watcher holds a long poll.
    "frontend.namespaceCount=10000",
)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


async def start_server(
    folder: Path,
    port: int,
    *,
    ui_port: int | None = None,
    detach: bool = False,
    options: Sequence[str] = (),
) -> subprocess.Popen[bytes]:
    """Start a server whose file and log are in `folder`, and return once it answers."""
    command = [
        str(await temporal_binary()),
        *("server", "start-dev", "--ip", HOST, "--port", str(port), "--log-level", "error"),
        *("--db-filename", str(folder / DATABASE), "--sqlite-pragma", "journal_mode=WAL"),
        *(("--ui-port", str(ui_port)) if ui_port else ("--headless",)),
        *(word for value in _TUNING for word in ("--dynamic-config-value", value)),
        *options,
    ]
    log = folder / "temporal.log"
    for _ in range(_TRIES):
        if process := await _launch(command, port, log, detach):
            return process
        lines = log.read_text(errors="replace").strip().splitlines() or [""]
        # The server picks more ports for itself, and panics if another process takes one first.
        if not (panic := next((it for it in lines if it.startswith("panic:")), None)):
            break
    # An error of the server's is a long chain of wrappers, and its cause comes last.
    why = panic[:300] if panic else ": ".join(lines[-1].split(": ")[-3:])[-300:]
    raise UnavailableError(f"Temporal's server did not start: {why} Its log is {log}.")


async def _launch(
    command: list[str], port: int, log: Path, detach: bool
) -> subprocess.Popen[bytes] | None:
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=detach,
        )
    try:
        async with asyncio.timeout(_START_SECONDS):
            while process.poll() is None:
                if await answers(port):
                    return process
                await asyncio.sleep(0.05)
    except TimeoutError:
        pass
    except BaseException:
        process.kill()
        raise
    process.kill()
    process.wait()
    return None


async def answers(port: int) -> bool:
    try:
        client = await Client.connect(f"{HOST}:{port}")
        await client.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace="default")
        )
    except (RuntimeError, RPCError):
        return False
    return True
