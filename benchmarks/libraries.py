"""DBOS and LangGraph as contenders. Each is a library in its worker, with a database to itself."""

import json
from typing import Any, Self

from dbos import DBOSClient

from benchmarks import postgres
from benchmarks.contenders import Contender
from benchmarks.work import Job


class OnPostgres(Contender):
    """Jobs reach the worker, and their ends come back, through pipes that cost almost nothing."""

    _worker: tuple[str, ...]
    _key: str
    """The column that holds a job's id, in each of the library's tables."""

    def __init__(self, url: str) -> None:
        super().__init__({"BENCH_DATABASE_URL": url})
        self._url = url

    async def start(self, job: Job, **options: Any) -> None:
        """With `interrupt=False`, a cancel lets the current step finish."""
        await self._send("start", job, **options)

    async def finish(self, job: Job) -> None:
        await self.ended(job)
        if not await self.marks("completed", job, 0):
            raise RuntimeError(f"{self.name} did not complete a job. Set BENCH_LOGS=1 to see why.")

    async def ended(self, job: Job) -> None:
        await self.marks("ended", job)

    async def crash(self, job: Job) -> None:
        await super().crash(job)
        await self._send("resume", job)

    async def history_bytes(self, job: Job) -> int:
        return await postgres.stored_bytes(self._url, self._key, job.id)

    async def _prepare(self) -> list[str]:
        return list(self._worker)

    async def _is_ready(self) -> bool:
        return bool(self._marks["ready", str(self.process.pid)])

    async def _send(self, command: str, job: Job, **options: Any) -> None:
        assert self.process.stdin
        line = json.dumps({"command": command, "prompt": job.prompt, "options": options})
        self.process.stdin.write(f"{line}\n".encode())
        await self.process.stdin.drain()


class Dbos(OnPostgres):
    name = "DBOS"
    stop_cycle = 1  # A worker looks for cancelled workflows once a second, which is not a setting.
    _worker = ("benchmarks.dbos_app",)
    _key = "workflow_uuid"

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._client = DBOSClient(system_database_url=self._url)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await super().__aexit__(*exception)
        self._client.destroy()

    async def cancel(self, job: Job) -> None:
        await self._client.cancel_workflow_async(job.id)


class LangGraph(OnPostgres):
    name = "LangGraph"
    _worker = ("benchmarks.langgraph_app",)
    _key = "thread_id"

    async def cancel(self, job: Job) -> None:
        """The library has no stop from another process. This one is ours, and is not stored."""
        await self._send("cancel", job)


class LangGraphDelta(LangGraph):
    name = "LangGraph, DeltaChannel"
    _worker = ("benchmarks.langgraph_app", "delta")
