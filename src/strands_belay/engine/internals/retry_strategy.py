"""Takes the back-off out of Strands' retry strategy, so that it can outlast a move."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from strands import Agent, ModelRetryStrategy

from strands_belay.contract.wire import Json

_deferred: ContextVar[tuple[object, list[float]] | None] = ContextVar("belay_delays", default=None)


@contextmanager
def deferring_delays(agent: Agent) -> Iterator[list[float]]:
    """Inside, the agent's strategy does not wait. It adds the seconds to the list instead."""
    _patch_once()
    delays: list[float] = []
    token = _deferred.set((agent.cancel_signal, delays))
    try:
        yield delays
    finally:
        _deferred.reset(token)


def save(agent: Agent) -> Json:
    """What the strategy knows of the failures that it has retried."""
    strategy = agent._retry_strategy
    if not isinstance(strategy, ModelRetryStrategy) or strategy._first_failure_at is None:
        return {}
    return {
        "failures": strategy._current_attempt,
        "last_delay": strategy._last_delay,
        "failing_since": time.time() - (time.monotonic() - strategy._first_failure_at),
    }


def load(agent: Agent, saved: Json) -> None:
    if "failures" in saved and isinstance(strategy := agent._retry_strategy, ModelRetryStrategy):
        strategy._current_attempt, strategy._last_delay = saved["failures"], saved["last_delay"]
        strategy._first_failure_at = time.monotonic() - (time.time() - saved["failing_since"])


@functools.cache
def _patch_once() -> None:
    from strands.retry import model_retry_strategy

    original = model_retry_strategy._wait_for_retry_delay

    async def wait(delay: float, cancel_signal: Any) -> None:
        # A hook may invoke another agent, whose back-off is its own.
        if (deferred := _deferred.get()) and deferred[0] is cancel_signal:
            deferred[1].append(delay)
        else:
            await original(delay, cancel_signal)

    model_retry_strategy._wait_for_retry_delay = wait
