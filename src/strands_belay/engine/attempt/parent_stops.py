"""Lets a child run hear of its parent's `stop` signal before Temporal delivers it.

A pipeline sends all its children's signals in one workflow task, and Temporal then takes seconds
to deliver hundreds of them. They are in the pipeline's history from the start, so a worker that
has several of its children follows that history, with one long poll for all of them. This only
saves time: each signal is still delivered.
"""

import asyncio
import contextvars
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from temporalio import activity
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client

from strands_belay.contract import names
from strands_belay.contract.protocol import ParentRun
from strands_belay.contract.requests.request import StopRequest
from strands_belay.engine.attempt.attempt import logger
from strands_belay.history.source import Source

_SEVERAL = 2


@dataclass(frozen=True)
class _Listener:
    since: datetime
    """When its attempt was scheduled. An earlier signal may be for an earlier run with its id."""
    on_stop: Callable[[StopRequest], None]


@contextmanager
def hearing_from(
    parent: ParentRun | None, on_stop: Callable[[StopRequest], None]
) -> Iterator[None]:
    if parent is None:
        yield
        return
    info = activity.info()
    history = _history_of(activity.client(), parent.id, parent.run_id)
    with history.listening(info.workflow_id or "", _Listener(info.scheduled_time, on_stop)):
        yield


class _ParentHistory:
    """It keeps its place between one batch of children and the next, to read each event once."""

    def __init__(self, client: Client, id: str, run_id: str) -> None:
        self._source = Source(client, id, f"workflow with the id {id!r}")
        self._place = self._source.start_of(run_id, follow=True)
        self._listeners: dict[str, _Listener] = {}
        self._following: asyncio.Task[None] | None = None

    @contextmanager
    def listening(self, child: str, listener: _Listener) -> Iterator[None]:
        self._listeners[child] = listener
        if len(self._listeners) >= _SEVERAL and self._following is None:
            # The task outlives the activity that starts it, so it takes none of its context.
            self._following = asyncio.create_task(self._follow(), context=contextvars.Context())
        try:
            yield
        finally:
            if self._listeners.get(child) is listener:
                del self._listeners[child]
            if self._following and not self._listeners:
                self._following.cancel()
                self._following = None

    async def _follow(self) -> None:
        try:
            async for event in self._source.events_from(self._place):
                await self._pass_on(event)
        except Exception as error:
            id, kind = self._source.workflow_id, type(error).__name__
            logger.info("The children of %r will hear of a stop only by signal: %s.", id, kind)

    async def _pass_on(self, event: HistoryEvent) -> None:
        signal = event.signal_external_workflow_execution_initiated_event_attributes
        if signal.signal_name != names.STOP or not signal.child_workflow_only:
            return
        child = signal.workflow_execution.workflow_id
        listener = self._listeners.get(child)
        if listener and listener.since < event.event_time.ToDatetime(UTC):
            context = self._source.context_of(child)
            args = await self._source.try_decode(signal.input.payloads, context)
            if args is not None and self._listeners.get(child) is listener:
                listener.on_stop(StopRequest.from_signal(args))


_history_of = lru_cache(maxsize=1024)(_ParentHistory)
