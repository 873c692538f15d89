"""The runs that one worker keeps alive while they pause or roll over.

Such a run's attempt stays in memory with no activity. All that it did is in the journal, so to
close it loses only what is live, and the run's next attempt restores it as after any move.

At a pause or a rollover the attempt detaches: new steps wait, and the activity returns with a
`Stay` entry. The workflow offers its next activity to this worker's own queue first. The attempt
is taken up only if no other has started since. If it gets work while detached, it sends a `Wake`.
When the run ends, the activity `belay.release` closes it.
"""

import asyncio
import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from strands_belay.contract.journal.state import State
from strands_belay.engine.attempt.attempt import Attempt, logger
from strands_belay.engine.attempt.lifecycle import ExitReason
from strands_belay.engine.runner.driver import Driver
from strands_belay.engine.runner.own_queue import OwnQueue
from strands_belay.engine.runner.shutdown import shut_down
from strands_belay.history.source import is_open

CHECK_SECONDS = 10.0
"""A terminated workflow runs no code, so the worker asks this often whether its runs are open."""
_SECONDS_BETWEEN_CHECKS = 0.5


@dataclass(frozen=True)
class KeptRun:
    id: str
    """Of this stay. The journal has it until any attempt starts, on whichever worker."""
    attempt: Attempt
    driver: Driver


class KeptRuns:
    """Everything here runs on the worker's loop."""

    def __init__(self, client: Client, queue: OwnQueue, keep_alive: timedelta, most: int) -> None:
        self.queue = queue
        self._client, self._seconds, self._most = client, keep_alive.total_seconds(), most
        self._runs: dict[str, tuple[KeptRun, asyncio.TimerHandle]] = {}
        """By workflow id, oldest first."""
        self._closing: dict[str, asyncio.Task[None]] = {}
        self._context = contextvars.Context()

    def __len__(self) -> int:
        return len(self._runs)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """The worker runs inside this, and its activities find it in `current_kept_runs`."""
        token = current_kept_runs.set(self)
        self._context = contextvars.copy_context()
        checking = asyncio.create_task(self._close_those_that_have_ended())
        try:
            yield
        finally:
            current_kept_runs.reset(token)
            checking.cancel()
            await self.queue.close()
            await self.release_all()

    def address(self) -> str:
        """The task queue on which a run can come back here."""
        return self.queue.open(self._context)

    def keep(self, run: KeptRun) -> None:
        id = run.attempt.state.id
        self._close(id)
        expiry = asyncio.get_running_loop().call_later(
            self._seconds, self._close, id, context=self._context
        )
        self._runs[id] = (run, expiry)
        while len(self._runs) > self._most:
            self._close(next(iter(self._runs)))

    async def take(self, state: State) -> KeptRun | None:
        """The run's live attempt, unless another attempt has begun or failed since it was kept."""
        run, expiry = self._runs.get(state.id, (None, None))
        is_latest = run and state.kept and state.kept.id == run.id
        if run and expiry and is_latest and state.attempt == run.attempt.state.attempt:
            del self._runs[state.id]
            expiry.cancel()
            return run
        # The factory must close what it opened before it is called again.
        await self.release(state.id)
        return None

    async def release(self, id: str) -> None:
        self._close(id)
        if closing := self._closing.get(id):
            await asyncio.wait([closing])

    async def release_all(self) -> None:
        await asyncio.gather(*map(self.release, [*self._runs, *self._closing]))

    def _close(self, id: str) -> None:
        if id in self._runs:
            run, expiry = self._runs.pop(id)
            expiry.cancel()
            self._closing[id] = asyncio.create_task(self._shut_down(run), context=self._context)

    async def _shut_down(self, run: KeptRun) -> None:
        attempt = run.attempt
        try:
            attempt.journal.on_need = None
            attempt.request_exit(ExitReason.WAITING, urgent=True)
            await shut_down(attempt, run.driver)
            logger.info("Run %r is no longer kept alive.", attempt.state.id)
        finally:
            if self._closing.get(attempt.state.id) is asyncio.current_task():
                del self._closing[attempt.state.id]

    async def _close_those_that_have_ended(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            for id in list(self._runs):
                kept = self._runs.get(id)
                with suppress(RPCError):
                    if kept and await self._has_ended(id) and self._runs.get(id) is kept:
                        self._close(id)
                del kept  # This task must not keep a closed run in memory while it sleeps.
                await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)

    async def _has_ended(self, id: str) -> bool:
        try:
            return not is_open(await self._client.get_workflow_handle(id).describe())
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return True


current_kept_runs: contextvars.ContextVar[KeptRuns | None] = contextvars.ContextVar(
    "belay_kept_runs", default=None
)
