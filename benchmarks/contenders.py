"""One face for the systems that are compared, each with a worker process of its own."""

import asyncio
import copy
import json
import os
import sys
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

import psutil
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.contrib.workflow_streams import WorkflowStreamClient

from benchmarks import belay_app
from benchmarks.work import Job
from strands_belay import Belay


class Contender(ABC):
    name: str
    stop_cycle: float = 0.25
    """Seconds over which stops are spread, so that they meet every phase of any polling."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._marks: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._marked = asyncio.Condition()

    async def __aenter__(self) -> Self:
        self._command = await self._prepare()
        await self._launch()
        try:
            for _ in range(6):
                await self.run(Job(steps=3))
        except BaseException:
            await self._kill()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._kill()

    async def run(self, job: Job, **options: Any) -> None:
        await self.start(job, **options)
        await self.finish(job)

    async def crash(self, job: Job) -> None:
        """Kill the worker with SIGKILL, and start another that carries the job on."""
        await self._kill()
        await self._launch()

    async def marks(self, what: str, job: Job, count: int = 1) -> list[float]:
        """The times at which the job's replies began or ended, once there are `count`."""
        times = self._marks[what, job.id]
        async with self._marked:
            await self._marked.wait_for(lambda: len(times) >= count)
        return times

    def memory(self) -> int:
        return int(psutil.Process(self.process.pid).memory_info().rss)

    async def _launch(self) -> None:
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", *self._command),
            env=os.environ | self._environment,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if os.environ.get("BENCH_LOGS") else asyncio.subprocess.DEVNULL,
        )
        self._reading = asyncio.create_task(self._read())
        while not await self._is_ready():
            if self.process.returncode is not None:
                raise RuntimeError(f"{self.name}'s worker exited. Set BENCH_LOGS=1 to see why.")
            await asyncio.sleep(0.1)

    async def _kill(self) -> None:
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()

    async def _read(self) -> None:
        assert self.process.stdout
        async for line in self.process.stdout:
            if line.startswith(b'{"mark"'):
                mark = json.loads(line)
                async with self._marked:
                    self._marks[mark["mark"], mark["id"]].append(mark["at"])
                    self._marked.notify_all()

    @abstractmethod
    async def _prepare(self) -> list[str]:
        """Connect, and give the worker's module and arguments."""

    @abstractmethod
    async def _is_ready(self) -> bool:
        """Whether the worker has begun to take work."""

    @abstractmethod
    async def start(self, job: Job, **options: Any) -> None: ...

    @abstractmethod
    async def finish(self, job: Job) -> None:
        """Wait for the job to complete, and raise if it ends in any other way."""

    @abstractmethod
    async def cancel(self, job: Job) -> None:
        """Ask for the job to stop."""

    @abstractmethod
    async def ended(self, job: Job) -> None:
        """Wait for the job to end in any way."""

    @abstractmethod
    async def history_bytes(self, job: Job) -> int:
        """The size of what is stored about the job."""


class OnTemporal(Contender):
    client: Client

    def __init__(
        self,
        address: str,
        queue: str | None = None,
        *,
        proxy: str | None = None,
        variables: dict[str, str] | None = None,
    ) -> None:
        """The worker reaches the server through `proxy`, if there is one. The client never does."""
        super().__init__({"TEMPORAL_ADDRESS": proxy or address, **(variables or {})})
        self.address, self.queue = address, queue or uuid.uuid4().hex

    def handle(self, job: Job) -> WorkflowHandle[Any, Any]:
        return self.client.get_workflow_handle(job.id)

    async def cancel(self, job: Job) -> None:
        await self.handle(job).cancel()

    async def ended(self, job: Job) -> None:
        with suppress(WorkflowFailureError):
            await self.handle(job).result()

    async def history_bytes(self, job: Job) -> int:
        total, run_id = 0, None
        while True:
            history = await self.client.get_workflow_handle(job.id, run_id=run_id).fetch_history()
            total += sum(event.ByteSize() for event in history.events)
            started = history.events[0].workflow_execution_started_event_attributes
            if not (run_id := started.continued_execution_run_id):
                return total

    async def _is_ready(self) -> bool:
        # Another worker on the queue would otherwise do the warming up while this one loads.
        pollers = await Belay(self.client, task_queue=self.queue).workers()
        return any(name.startswith(f"{self.process.pid}@") for name in pollers)

    @abstractmethod
    def text(self, job: Job) -> AsyncIterator[object]:
        """What a watcher gets of the streamed text."""


class Ours(OnTemporal):
    name = "Belay"
    app = "benchmarks.belay_app"
    _agent = "plain"

    def read_only(self) -> Self:
        """The same worker as a contender of its own, whose tool is read-only."""
        view = copy.copy(self)
        view.name, view._agent = "Read-only", "reading"
        return view

    async def _prepare(self) -> list[str]:
        self.belay = await Belay.connect(self.address, task_queue=self.queue)
        self.client, self._runs = self.belay.client, dict[str, Any]()
        return ["strands_belay", "worker", self.app, "--task-queue", self.queue]

    async def start(self, job: Job, agent: str = "", **options: Any) -> None:
        self._runs[job.id] = await self.belay.start(
            agent or self._agent, job.prompt, id=job.id, **options
        )

    async def finish(self, job: Job) -> None:
        result = await self._runs.pop(job.id).result()
        assert (result.status, result.steps) == ("completed", job.steps), result

    async def text(self, job: Job) -> AsyncIterator[object]:
        async for event in self._runs[job.id].events():
            if event.type == "text":
                yield event


class Peer(OnTemporal):
    """Its library is imported only on use, so that the other measures run without it."""

    name = "Peer"
    stop_cycle = 0.8

    async def _prepare(self) -> list[str]:
        from benchmarks import peer_app

        self._app = peer_app
        self.client = await peer_app.connect(self.address)
        return ["benchmarks.peer_app", self.queue]

    async def start(self, job: Job, **options: Any) -> None:
        await self.client.start_workflow("Peer", job.prompt, id=job.id, task_queue=self.queue)

    async def finish(self, job: Job) -> None:
        await self.handle(job).result()

    async def text(self, job: Job) -> AsyncIterator[object]:
        stream = WorkflowStreamClient.create(self.client, job.id)
        cooldown = timedelta(milliseconds=1)
        async for item in stream.subscribe(
            [self._app.TOPIC], result_type=dict, poll_cooldown=cooldown
        ):
            if "contentBlockDelta" in item.data:
                yield item


class Plain:
    """Strands alone, in this process. It stores nothing, so it can only be timed."""

    name = "Strands"

    async def run(self, job: Job) -> None:
        await belay_app.plain().invoke_async(job.prompt)
