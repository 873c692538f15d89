"""A private Temporal server, and a worker on a task queue of its own."""

import asyncio
import subprocess
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self

from temporalio.client import Client
from temporalio.worker import Worker

from strands_belay.app.spec import AgentSpec
from strands_belay.client import Belay
from strands_belay.devserver.process import HOST, free_port, start_server
from strands_belay.plugin import BelayPlugin

# The development server allows ids of 1,000 bytes and 100 listings a second, which would let a
# test pass on code that a production cluster refuses.
_PRODUCTION_LIMITS = (
    *("--dynamic-config-value", "limit.maxIDLength=255"),
    *("--dynamic-config-value", "frontend.namespaceRPS.visibility=10"),
)


class Server:
    """Temporal's development server, on a free port and a file that is deleted afterwards.

    It has a production cluster's limits: ids of 255 bytes, and 10 visibility requests a second.
    """

    def __init__(self, *, options: Sequence[str] = ()) -> None:
        """`options` are further arguments for `temporal server start-dev`, and override ours."""
        self._options = (*_PRODUCTION_LIMITS, *options)
        self._port = free_port()
        self.address = f"{HOST}:{self._port}"
        self._process: subprocess.Popen[bytes] | None = None

    async def __aenter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="belay-test-")
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.kill()
        self._folder.cleanup()

    async def start(self) -> None:
        """Start it again after `kill`, with all that it had stored."""
        self._process = await start_server(
            Path(self._folder.name), self._port, options=self._options
        )

    async def kill(self) -> None:
        if self._process:
            self._process.kill()
            await asyncio.to_thread(self._process.wait)


class Environment:
    """A server that many tests can share. Each `worker` has a task queue to itself."""

    client: Client

    def __init__(self, server: Server | None = None, **client_options: Any) -> None:
        """`client_options` go to `temporalio.client.Client.connect`."""
        self.server = server or Server()
        self._client_options = client_options

    async def __aenter__(self) -> Self:
        await self.server.__aenter__()
        self.client = await Client.connect(self.server.address, **self._client_options)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.server.__aexit__(*exception)

    @asynccontextmanager
    async def worker(
        self,
        agents: BelayPlugin | Mapping[str, Callable[..., Any] | AgentSpec],
        *,
        task_queue: str | None = None,
        move_after_every_step: bool = False,
        **worker_options: Any,
    ) -> AsyncIterator[Belay]:
        """Run a worker in this process, and give a client for it. Leaving drains the worker.

        With `move_after_every_step`, the agent is built again and restored after each recorded
        reply and tool result, as it would be after a deploy at that point.
        """
        plugin = agents if isinstance(agents, BelayPlugin) else BelayPlugin(agents)
        plugin._move_after_every_step(move_after_every_step)
        task_queue = task_queue or f"test-{uuid.uuid4().hex[:12]}"
        plugins = [plugin, *worker_options.pop("plugins", [])]
        async with Worker(self.client, task_queue=task_queue, plugins=plugins, **worker_options):
            yield Belay(self.client, task_queue=task_queue)
