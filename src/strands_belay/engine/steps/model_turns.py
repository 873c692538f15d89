"""Takes a call through its model's queue: it waits for a turn, and reports how the turn went."""

import asyncio
import functools
import threading
from collections.abc import AsyncGenerator
from typing import Any

from strands.middleware import ModelStopReason
from strands.types.exceptions import ModelThrottledException

from strands_belay.contract.journal.entries import ModelWait
from strands_belay.engine.attempt.attempt import Attempt, wait_until_cancelled
from strands_belay.engine.internals.http_statuses import on_429, watch_http_clients
from strands_belay.engine.internals.models import provider_and_id
from strands_belay.engine.queues.model_queue import ModelTurn
from strands_belay.retries import is_retryable

_SHOWN_AFTER_SECONDS = 0.5
"""A shorter wait is not worth the two writes that would show it."""


class QueuedCall:
    def __init__(self, attempt: Attempt, model: Any, source: str = "") -> None:
        self._attempt, self._source = attempt, source
        self._model = provider_and_id(model)[1] or type(model).__name__
        self._queue = attempt.model_queues.of(self._model) if attempt.model_queues else None
        self._turn: ModelTurn | None = None

    async def wait(self, input_tokens: int, cancel_signal: threading.Event | None) -> None:
        """Raises if no turn could ever come. With the signal set, Strands sends no request."""
        if self._queue is None:
            return
        state = self._attempt.state
        self._turn = turn = ModelTurn(state.id, state.owner, state.priority, input_tokens)
        self._queue.join(turn)
        if turn.granted.done():
            return self._queue.take(turn)
        granted, shown = asyncio.wrap_future(turn.granted), None
        try:
            while not (await asyncio.wait([granted], timeout=_SHOWN_AFTER_SECONDS))[0]:
                if cancel_signal and cancel_signal.is_set():
                    self.leave()
                    break
                if shown is None:
                    shown = ModelWait(id=turn.id, source=self._source, model=self._model)
                    self._attempt.journal.add(shown)
            self._queue.take(turn)
            if self._attempt.lifecycle.is_interrupted:
                await wait_until_cancelled()
        except BaseException:
            self.leave()
            raise
        finally:
            if shown:
                self._attempt.journal.add(ModelWait(id=turn.id, source=self._source))

    def leave(self, used: tuple[int, int] | None = None) -> None:
        """Any thread may call this, and more than once."""
        if self._queue and self._turn:
            self._queue.leave(self._turn, used)

    async def watch(self, events: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        """Pass the model's events on. The turn ends with the reply, before any hook runs."""
        if not (self._queue and self._turn):
            async for event in events:
                yield event
            return
        watch_http_clients()
        slow_down = functools.partial(self._queue.slow_down, self._turn)
        outer = on_429.get()
        on_429.set(slow_down)
        try:
            async for event in events:
                if isinstance(event, ModelStopReason):
                    self.leave(_used(event.usage))
                yield event
        except ModelThrottledException as error:
            if is_retryable(error):
                slow_down()
            self.leave((0, 0))
            raise
        finally:
            self.leave()
            on_429.set(outer)


def _used(usage: Any) -> tuple[int, int] | None:
    """None if the provider reported nothing, so that the estimate stands."""
    read = (usage.get("inputTokens") or 0) + (usage.get("cacheWriteInputTokens") or 0)
    return (read, usage.get("outputTokens") or 0) if read else None
