"""One stay of a run on one worker: what is in flight, and why the attempt must end.

The worker's loop, the agents' loop and tools' threads all use it, under the journal's lock.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NoReturn

from temporalio import activity

from strands_belay.activities.attempt.journal import Journal
from strands_belay.activities.runtime.threads import Threads
from strands_belay.contract.entries import TakeStop
from strands_belay.contract.request import Limits
from strands_belay.contract.state import Failure
from strands_belay.spec import AgentSpec

Reason = Literal["done", "stopped", "waiting", "rollover", "handover", "error", "fenced"]

logger = logging.getLogger("strands_belay")


class ActiveCall:
    """A model call or a tool call that has begun and is not yet recorded."""

    def __init__(self, attempt: "Attempt", name: str) -> None:
        self.attempt = attempt
        self.name = name
        self.threads = Threads(attempt.changed)

    @property
    def holds(self) -> bool:
        """An orderly end of the attempt waits for it."""
        return True

    @property
    def patience(self) -> float | None:
        """How long even a stop waits for it. None is for as long as it takes."""
        return 0

    @property
    def silent(self) -> bool:
        return not self.threads

    def interrupt(self) -> None:
        """Begin to end it. Called from any thread, and perhaps more than once."""

    def cancel(self) -> None:
        """The same, once nothing inside it has to finish."""
        self.interrupt()

    def settle(self) -> None:
        """Record what became of it, when the attempt ends before it does."""


class Attempt:
    def __init__(self, journal: Journal, spec: AgentSpec, heartbeat_seconds: float) -> None:
        self.journal = journal
        self.state = journal.state
        self.lock = journal.lock
        self.spec = spec
        self.heartbeat_seconds = heartbeat_seconds
        self.bounded = activity.client().data_converter.external_storage is None
        """The size limits apply."""
        self.reason: Reason | None = None
        """Once set, no model call or tool call starts."""
        self.failure: Failure | None = None
        self.stopping = False
        self.urgent = False
        """What is in flight is not to be waited for."""
        self.draining = False
        self.frozen = False
        """Tasks are being cancelled, and what Strands makes of that is not recorded."""
        self.flights: set[ActiveCall] = set()
        self.interrupted: set[ActiveCall] = set()
        self.calls_left_open = {
            key: call.tool.status for key, call in self.state.checkpoint.calls.items()
        }
        """Calls that an earlier attempt left open."""
        self.worker_loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        given, default = self.state.limits or Limits(), spec.limits or Limits()
        self._limits = Limits(
            steps=given.steps or default.steps, tokens=given.tokens or default.tokens
        )
        self.replies_due = 0
        self.move_after_every_step = False

    def step_recorded(self) -> None:
        if self.move_after_every_step:
            self.leave("handover")

    def leave(
        self, reason: Reason, *, urgent: bool = False, failure: Failure | None = None
    ) -> None:
        """End the attempt. The first reason stands, unless a later one leaves no choice."""
        with self.lock:
            lasting = failure is not None and not failure.retryable and self.reason != "done"
            if self.reason is None or reason == "fenced" or (lasting and self.reason != "fenced"):
                self.reason, self.failure = reason, failure
            self.stopping |= reason == "stopped"
            self.urgent |= urgent
        self.changed()

    def admit(self, flight: ActiveCall, *, guest: bool) -> bool:
        """Put `flight` in the air, unless the attempt is ending.

        A guest is part of a tool call that is in flight already, so only a stop holds it back.
        """
        with self.lock:
            if self.frozen or (self.stopping if guest else self.reason is not None):
                return False
            self.flights.add(flight)
            return True

    def land(self, flight: ActiveCall) -> None:
        with self.lock:
            self.flights.discard(flight)
        if self.reason:
            self.changed()

    def enforce_budget(self) -> None:
        state, limits = self.state, self._limits
        with self.lock:
            if limits.steps and state.steps + self.replies_due >= limits.steps:
                spent = f"{limits.steps} steps"
            elif limits.tokens and state.usage.total_tokens >= limits.tokens:
                spent = f"{limits.tokens} tokens"
            else:
                return
            if not self.stopping:
                reason = f"It reached its limit of {spent}."
                self.journal.add(TakeStop(cause="budget", reason=reason, mode="after_step"))
                self.leave("stopped")

    def changed(self) -> None:
        with suppress(RuntimeError):  # A tool's thread can outlive the worker's loop.
            self.worker_loop.call_soon_threadsafe(self._changed.set)

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        """Do it on the worker's loop, which no tool can block."""
        with suppress(RuntimeError):
            self.worker_loop.call_soon_threadsafe(self.worker_loop.call_later, seconds, action)

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait on the worker's loop. False if time ran out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    with self.lock:
                        if condition():
                            return True
                        self._changed.clear()
                    await self._changed.wait()
        return False


async def park() -> NoReturn:
    """Wait to be cancelled. The next attempt, if there is one, goes on from here."""
    await asyncio.Future()
    raise AssertionError
