"""The embedded server: one for each data folder, shared by every command that needs it.

The first command in starts it and the last one out stops it. Nothing records that it is running,
because a record goes stale with a kill: it is the process whose arguments name the database.
"""

import asyncio
import json
import os
import socket
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import psutil
from filelock import AsyncFileLock, FileLock, Timeout
from platformdirs import user_data_path
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from strands_belay.contract.errors import InvalidRequestError, UnavailableError
from strands_belay.devserver import storage
from strands_belay.devserver.process import DATABASE, HOST, answers, free_port, start_server

_PORT = 7233
_UI_OFFSET = 1000
_WAKE_SECONDS = 20
_STOP_SECONDS = 5
_RETENTION = timedelta(days=90)


@dataclass(frozen=True)
class Embedded:
    """One command's share in the server."""

    folder: Path
    port: int
    ui_port: int
    lease: Path

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def ui(self) -> str:
        return f"http://{HOST}:{self.ui_port}"

    async def restart(self) -> None:
        """A server whose disk has been full does not recover when there is room again."""
        async with _turn(self.folder):
            await _stop(self.folder, at_once=True)
            await start_server(self.folder, self.port, ui_port=self.ui_port, detach=True)

    async def claim(self, task_queue: str, app: str) -> str | None:
        """Say that this command serves `app`, or name another app that has the task queue."""
        async with _turn(self.folder):
            for lease in _held_leases(self.folder):
                with suppress(FileNotFoundError):
                    serving = json.loads(lease.with_suffix(".json").read_bytes())
                    if (other := serving.get(task_queue, app)) != app:
                        return str(other)
            try:
                self.lease.with_suffix(".json").write_text(json.dumps({task_queue: app}))
            except OSError as error:
                self.lease.with_suffix(".json").unlink(missing_ok=True)
                raise UnavailableError(storage.describe(self.folder, error)) from error
        return None


def data_folder() -> Path:
    return Path(os.environ.get("BELAY_DATA_DIR") or user_data_path("belay")).expanduser().resolve()


def preferred_port() -> int:
    value = os.environ.get("BELAY_DEV_PORT") or str(_PORT)
    if not (value.isdecimal() and 0 < int(value) < 2**16):
        raise InvalidRequestError(f"BELAY_DEV_PORT must be a port number, not {value!r}.")
    return int(value)


def has_been_used() -> bool:
    return os.path.exists(data_folder() / "leases")


@asynccontextmanager
async def embedded_server() -> AsyncIterator[Embedded]:
    folder, port = data_folder(), preferred_port()
    lease = folder / "leases" / f"{uuid.uuid4().hex}.lock"
    # The system drops this lock when its process dies, however it dies.
    holding = FileLock(lease)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lease.parent.mkdir(exist_ok=True)
        async with _turn(folder):
            holding.acquire()
    except OSError as error:
        raise InvalidRequestError(storage.describe(folder, error)) from error
    try:
        async with _turn(folder):
            ports = await _find(folder) or await _start(folder, port)
        yield Embedded(folder, *ports, lease)
    finally:
        async with _turn(folder):
            holding.release()
            lease.with_suffix(".json").unlink(missing_ok=True)
            lease.unlink(missing_ok=True)
            if not list(_held_leases(folder)):
                await _stop(folder)


def _turn(folder: Path) -> AsyncFileLock:
    return AsyncFileLock(folder / "server.lock", run_in_executor=False)


def _held_leases(folder: Path) -> Iterator[Path]:
    for lease in folder.glob("leases/*.lock"):
        try:
            with FileLock(lease, timeout=0):
                lease.with_suffix(".json").unlink(missing_ok=True)
            lease.unlink(missing_ok=True)
        except Timeout:
            yield lease


def _servers(folder: Path) -> dict[psutil.Process, list[str]]:
    """There are two when `temporal` is a wrapper script."""
    wanted, user = {"start-dev", str(folder / DATABASE)}, psutil.Process().username()
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if wanted <= set(words := process.cmdline()) and process.username() == user:
                found[process] = words
    return found


async def _find(folder: Path) -> tuple[int, int] | None:
    for process, words in _servers(folder).items():
        port, ui_port = (int(words[words.index(flag) + 1]) for flag in ("--port", "--ui-port"))
        # Its command may have been killed while it was still starting.
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAKE_SECONDS):
                while _is_alive(process):
                    if await answers(port):
                        await _raise_retention(port)
                        return port, ui_port
                    await asyncio.sleep(0.05)
        await _stop(folder)
    return None


async def _start(folder: Path, preferred: int) -> tuple[int, int]:
    if problem := storage.file_problem(folder) or storage.disk_problem(folder):
        raise UnavailableError(problem)
    port, ui_port = _or_any(preferred), _or_any(preferred + _UI_OFFSET)
    # Detached, so that neither Ctrl-C nor a closed terminal takes it from the other commands.
    await start_server(folder, port, ui_port=ui_port, detach=True)
    if await _raise_retention(port):
        # The server caches its namespace, and a run that ended in the next 2 s would get a day.
        await _stop(folder, at_once=True)
        await start_server(folder, port, ui_port=ui_port, detach=True)
    return port, ui_port


async def _raise_retention(port: int) -> bool:
    """True if it had to be raised. The server starts with a day, and has no option for more."""
    service = (await Client.connect(f"{HOST}:{port}")).workflow_service
    described = await service.describe_namespace(DescribeNamespaceRequest(namespace="default"))
    if described.config.workflow_execution_retention_ttl.ToTimedelta() >= _RETENTION:
        return False
    request = UpdateNamespaceRequest(namespace="default")
    request.config.workflow_execution_retention_ttl.FromTimedelta(_RETENTION)
    try:
        await service.update_namespace(request, timeout=timedelta(seconds=_WAKE_SECONDS))
    except RPCError as error:
        raise UnavailableError(f"The embedded server cannot write: {error.message}") from error
    return True


def _or_any(port: int) -> int:
    try:
        with socket.create_server((HOST, port)):
            return port
    except (OSError, OverflowError):
        return free_port()


async def _stop(folder: Path, *, at_once: bool = False) -> None:
    servers, kill = _servers(folder), psutil.Process.kill
    for end in [kill] if at_once else [psutil.Process.terminate, kill]:
        for process in servers:
            with suppress(psutil.NoSuchProcess):
                end(process)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                while any(map(_is_alive, servers)):
                    await asyncio.sleep(0.02)
                return


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
