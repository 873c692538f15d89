"""The runs that one `--id` stands for.

A run that has stopped or failed cannot go on, so its work passes to the runs `ID~2`, `ID~3` and so
on. They share a task queue that no other id has, so no other command's worker can take them.
"""

import errno
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from temporalio.exceptions import ApplicationError

from strands_belay.cli.runtime.queues import digest
from strands_belay.client import Belay, Run
from strands_belay.contract.errors import ConflictError, InvalidRequestError, NotFoundError
from strands_belay.contract.journal.state import WORKER_LOST
from strands_belay.contract.views.models import Progress, ToolCall
from strands_belay.devserver.embedded import data_folder
from strands_belay.history.source import RPC_TIMEOUT, translate_rpc_errors

AGENT = "script"


class ScriptRuns:
    def __init__(self, belay: Belay, id: str, script: Path, arguments: Sequence[str]) -> None:
        self.id, self._belay = id, belay
        # Arguments can hold secrets, so only their digest is stored.
        self._command = {"script": str(script), "arguments": digest(list(arguments))}
        self._count = 0

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands on this machine from the id. The lock ends with its process."""
        import fcntl

        client, folder = self._belay.client, data_folder()
        key = [client.service_client.config.target_host, client.namespace, self._belay.task_queue]
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = os.open(folder / "scripts.lock", os.O_RDWR | os.O_CREAT, 0o600)
            # Each id locks one byte. The script's child processes do not inherit such a lock.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(digest(key)[:15], 16))
        except OSError as error:
            if error.filename is None and error.errno in (errno.EAGAIN, errno.EACCES):
                raise ConflictError(
                    f"Another `belay exec` is running the id {self.id!r}. Wait for it, or end it."
                ) from None
            raise InvalidRequestError(
                f"Cannot lock a file in {folder}: {error.strerror}. "
                "Set BELAY_DATA_DIR to a folder that you can write to."
            ) from None
        try:
            yield
        finally:
            os.close(file)

    async def find_latest(self) -> Progress | None:
        """Where the id's latest run stands, if it has one. That must be a run of this command."""
        # The first runs may have left Temporal's retention, and a listing may lack the last.
        numbers = [row.id.removeprefix(f"{self.id}~") async for row in self._belay.list()]
        self._count = max(
            (int(it) for it in numbers if it.isdecimal() and it != self.id), default=0
        )
        with suppress(NotFoundError):
            while True:
                await self._command_of(self._count + 1)
                self._count += 1
        if not self._count:
            return None
        self._check_same_command(await self._command_of(self._count))
        return await self.latest.progress()

    async def cut_calls(self) -> list[ToolCall]:
        """Those that the latest run began and did not finish.

        Those that only read or wait are left out, as is a sub-agent's, which carries on.
        """
        checkpoint = (await self.latest._reader.state(whole=False)).checkpoint
        calls = [it.tool for it in checkpoint.calls.values() if not it.read_only]
        return [it for it in calls if it.status != "paused" and it.path not in checkpoint.agents]

    @property
    def latest(self) -> Run:
        return self._run(self._count)

    @property
    def next_id(self) -> str:
        return self._run(self._count + 1).id

    async def start_next(self, options: dict[str, Any]) -> Run:
        """Start a run that has the work of all earlier ones."""
        options = options | {"id": self.next_id, "context": self._command}
        if self._count:
            return await self.latest.resume(**options)
        return await self._belay.start(AGENT, Path(self._command["script"]).name, **options)

    async def take_over(self) -> str | None:
        """Spare an open run the wait for its heartbeat timeout. Call it with the id locked.

        If a worker on another machine has the run, that one may be alive, and its name is returned.
        """
        client = self._belay.client
        with suppress(NotFoundError), translate_rpc_errors("run"):
            described = await self.latest._reader.source.description()
            for activity in described.raw_description.pending_activities:
                if not activity.HasField("last_started_time"):
                    continue
                if activity.last_worker_identity.partition("@")[2] != socket.gethostname():
                    return activity.last_worker_identity
                await client.get_async_activity_handle(
                    workflow_id=described.id,
                    run_id=described.run_id,
                    activity_id=activity.activity_id,
                ).fail(
                    ApplicationError("The command was killed.", type=WORKER_LOST),
                    rpc_timeout=RPC_TIMEOUT,
                )
        return None

    def _run(self, number: int) -> Run:
        return self._belay.get(self.id if number == 1 else f"{self.id}~{number}")

    async def _command_of(self, number: int) -> Any:
        return (await self._run(number)._reader.opening()).state.context

    def _check_same_command(self, earlier: Any) -> None:
        if earlier == self._command:
            return
        script = earlier.get("script") if isinstance(earlier, dict) else None
        if script == self._command["script"]:
            difference = "this script with other arguments"
        else:
            difference = f"the script {script}" if script else "a run that is not a script's"
        raise ConflictError(
            f"The id {self.id!r} belongs to {difference}. Give the same command, or a new id."
        )
