"""The worker of `--worker APP`, which runs one run and is the only worker that may.

The run is pinned to a task queue that only this command polls. Its workflow stays on the shared
queue, with that queue's workers. If there are none, the command polls that queue too, and hands
back every other run's agent.

It then also runs the runs that its run starts. If `resume` leaves before the end, the run stays
pinned, and waits even once it is answered. If `respond` does, any worker may have the run again,
except after `kill -9`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from strands_belay.cli.interactive.inline_worker import (
    InlineWorker,
    check_agent,
    hosting,
)
from strands_belay.cli.interactive.stalls import find_shortage
from strands_belay.cli.runtime.lifetime import first_of
from strands_belay.cli.runtime.options import ConnectionOptions, LogLevel
from strands_belay.cli.runtime.session import CommandSession
from strands_belay.cli.runtime.workers import a_worker_is_alive
from strands_belay.client import Belay, Run
from strands_belay.contract import names
from strands_belay.contract.errors import BelayError, ConflictError, NotFoundError
from strands_belay.contract.journal.entries import Pin
from strands_belay.contract.journal.state import State
from strands_belay.history.payloads import in_order
from strands_belay.history.runs import RunReader
from strands_belay.worker import App, working

_LOOK_AGAIN_SECONDS = 5


class OneRunWorker:
    def __init__(
        self, session: CommandSession, app: App, stack: AsyncExitStack, *, for_good: bool
    ) -> None:
        self._for_good = for_good
        self.session, self._app, self._stack = session, app, stack
        self._run: Run | None = None
        self._has_a_run = asyncio.Event()
        self._serves_the_queue = False
        self._own: set[str] = set()
        """The workflow ids of the run, and of the runs that it is known to have started."""

    async def state_of(self, run: Run) -> State:
        """Raises if this worker could not run it, before anything has been changed."""
        state = await run._reader.state(whole=False)
        info = check_agent(state.agent, self._app.plugin.agents, self._app.target)
        if info.kind == "pipeline" and not self._serves_the_queue:
            raise ConflictError(
                "A pipeline's code runs on whichever worker polls its task queue, and one does. "
                "Leave out --worker."
            )
        return state

    async def pin(self, run: Run) -> None:
        await self._send(run, Pin(queue=names.pinned_queue(run.workflow_id)))
        await self.take(run)
        if not self._for_good:
            # This comes before the worker drains, so that the run moves to the shared queue.
            self._stack.push_async_callback(self._send, run, Pin())

    async def take(self, run: Run) -> None:
        """Poll the queue that the run is pinned to."""
        self._run = run
        self._own.add(run.workflow_id)
        self._has_a_run.set()
        belay = Belay(self.session.belay.client, task_queue=names.pinned_queue(run.workflow_id))
        await self._stack.enter_async_context(working(self._app, belay))

    async def serve_if_nobody_does(self) -> None:
        if not await a_worker_is_alive(self.session):
            self._serves_the_queue = True
            await self._stack.enter_async_context(working(self._app, self.session.belay))

    async def watch_the_queue(self) -> int:
        """The queue's last worker may leave while the run goes on."""
        await self._has_a_run.wait()
        while self._run and not self._serves_the_queue:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            with suppress(BelayError):
                if await find_shortage(self.session, self._run.id) == "absent":
                    await self.serve_if_nobody_does()
        return await asyncio.Future[int]()

    async def takes(self, id: str) -> bool:
        for parent in [] if id in self._own else list(self._own):
            with suppress(NotFoundError):
                children = (await RunReader(self.session.belay.client, parent).progress()).children
                self._own |= {it.id for it in children if it.id}
        return id in self._own

    async def _send(self, run: Run, pin: Pin) -> None:
        with suppress(NotFoundError):
            await run._reader.source.signal(names.DELIVER, in_order(pin.wire()))


def with_a_worker_for_one_run(
    app: App,
    connection: ConnectionOptions,
    log_level: LogLevel | None,
    begin: Callable[[OneRunWorker], Awaitable[Run]],
    *,
    json: bool,
    for_good: bool,
) -> int:
    """`begin` must give its run to the worker's `take` or `pin`.

    Without `for_good`, a run that it pins is any worker's again once the command has left.
    """

    async def hosted(session: CommandSession) -> int:
        async with AsyncExitStack() as stack:
            worker = OneRunWorker(session, app, stack, for_good=for_good)
            app.plugin._take_only(worker.takes)
            await worker.serve_if_nobody_does()
            inline = InlineWorker(session, app, keeps_its_run=for_good)
            following = inline.follow_and_report(lambda: begin(worker), json=json)
            return await first_of(following, worker.watch_the_queue())

    return hosting(app, connection, log_level, hosted)
