"""What HTTP and WebSocket callers both do, with the checks that go with it."""

import asyncio
import hashlib
import logging
import uuid
from contextlib import aclosing, suppress

from starlette.requests import HTTPConnection

from strands_belay.client import Belay, Run
from strands_belay.contract.models import ENDINGS
from strands_belay.gateway.access import Access
from strands_belay.gateway.catalog import Catalog
from strands_belay.gateway.fanout import EventFanout
from strands_belay.gateway.responses import REFUSALS
from strands_belay.gateway.schemas import ResumeRun, RunState, StartRun

logger = logging.getLogger("strands_belay.gateway")

_ENDED_OR_WAITING = (*ENDINGS, "waiting")


class Service:
    def __init__(self, belay: Belay, access: Access) -> None:
        self.belay = belay
        self.access = access
        self.catalog = Catalog(belay)
        self.fanout = EventFanout()

    async def run(self, connection: HTTPConnection, action: str, id: str) -> Run:
        """The handle, if the caller may do `action` to it."""
        run = self.belay.get(id)
        await self.access.require(connection, action, id)
        return run

    async def start(
        self, connection: HTTPConnection, body: StartRun, key: str | None = None
    ) -> Run:
        if body.conversation:
            # A turn hears all that was said before it, and can stop or steer the one running.
            await self.access.require(connection, "conversation.join", body.conversation)
        id = body.id or self._new_id(key)
        await self.access.require(connection, "start", id)
        await self.catalog.find(body.agent)
        return await self.belay.start(
            body.agent,
            body.prompt,
            id=id,
            conversation=body.conversation,
            if_busy=body.if_busy,
            **body.arguments(),
        )

    async def resume(
        self, connection: HTTPConnection, id: str, body: ResumeRun, key: str | None
    ) -> Run:
        run = await self.run(connection, "resume", id)
        new_id = body.id or self._new_id(key)
        await self.access.require(connection, "start", new_id)
        return await run.resume(body.prompt, id=new_id, **body.arguments())

    async def state(self, run: Run, wait: float = 0) -> RunState:
        """With `wait`, hold on for that long or until the run ends or needs a person."""
        progress = await run.progress()
        if wait and progress.status not in _ENDED_OR_WAITING:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait), aclosing(self.fanout.watch(run)) as frames:
                    async for frame in frames:
                        event = frame.event
                        if event.type == "waiting" and event.time >= progress.updated_at:
                            break
            progress = await run.progress()
        fields = dict(progress)
        if progress.status in ENDINGS:
            fields |= dict(await run.result())
        return RunState(**fields)

    async def stop_after_disconnect(self, run: Run) -> None:
        """Stop a run whose watcher asked for that and has gone."""
        try:
            await run.stop("The client disconnected.")
        except REFUSALS as error:
            logger.warning("Could not stop %r after its client disconnected: %s", run.id, error)

    def _new_id(self, key: str | None) -> str:
        if key is None:
            return f"run-{uuid.uuid4().hex[:16]}"
        # Ids are unique in a namespace, where another task queue may be given the same key.
        digest = hashlib.sha256(f"{self.belay.task_queue}\n{key}".encode()).hexdigest()
        return f"run-{digest[:32]}"
