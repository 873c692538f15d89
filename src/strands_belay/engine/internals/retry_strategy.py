"""Takes the back-off out of Strands' retry strategy, so that it can outlast a move."""

import asyncio
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from strands import Agent, ModelRetryStrategy
from strands.hooks import AfterModelCallEvent

from strands_belay.contract.wire import Json

_LOOK_AGAIN_SECONDS = 0.05
_deferred: ContextVar[tuple[Any, list[float], Callable[[], bool]] | None] = ContextVar(
    "belay_delays", default=None
)


@contextmanager
def deferring_delays(agent: Agent, may_wait: Callable[[], bool]) -> Iterator[list[float]]:
    """Inside, the agent's strategy does not wait. It adds the seconds to the list instead.

    If a hook of the app's follows the strategy's, it is to hear of the failure after the back-off.
    So the strategy then waits while `may_wait` allows, and adds only what is left.
    """
    _patch_once()
    delays: list[float] = []
    token = _deferred.set((agent.cancel_signal, delays, lambda: _is_followed(agent) and may_wait()))
    try:
        yield delays
    finally:
        _deferred.reset(token)


def _is_followed(agent: Agent) -> bool:
    callbacks = agent.hooks.get_callbacks_for(AfterModelCallEvent(agent=agent))
    later = itertools.dropwhile(
        lambda it: getattr(it, "__self__", None) is not agent._retry_strategy, callbacks
    )
    return any(
        not str(getattr(it, "__module__", "")).startswith("strands.") for it in list(later)[1:]
    )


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
            signal, delays, waits = deferred
            until = time.monotonic() + delay
            while delay > 0 and waits() and not signal.is_set():
                await asyncio.sleep(min(delay, _LOOK_AGAIN_SECONDS))
                delay = max(until - time.monotonic(), 0)
            delays.append(delay)
        else:
            await original(delay, cancel_signal)

    model_retry_strategy._wait_for_retry_delay = wait
