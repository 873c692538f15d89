"""The time that a graph or a swarm has worked, which is what its timeouts limit.

In Strands a graph that waits for an answer has returned, so that wait is not counted. Here it may
be waiting in place, or have no worker at all.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

from strands.multiagent import Swarm
from strands.multiagent.graph import Graph

from strands_belay.contract.wire import Json
from strands_belay.engine.attempt.attempt import ActiveCall
from strands_belay.engine.internals import node_timeouts
from strands_belay.engine.steps.invocation import Invocation

# The clocks are read a hundred times within the shortest timeout, and no more often than this.
_READINGS, _SHORTEST_TICK_SECONDS = 100, 0.02


@dataclass
class _Stopwatch:
    seconds: float
    running_since: float | None

    def read(self, *, is_running: bool) -> None:
        """The time since the last reading counts only if there was work at both ends of it."""
        now = time.monotonic()
        if is_running and self.running_since is not None:
            self.seconds += now - self.running_since
        self.running_since = now if is_running else None


@dataclass
class _Execution:
    key: str
    stopwatch: _Stopwatch
    timeout: asyncio.Timeout


class GraphClock:
    def __init__(self, invocation: Invocation, multi_agent: Graph | Swarm, saved: Json) -> None:
        self._invocation, self._multi_agent = invocation, multi_agent
        # A resume has all the time again, or a run that timed out could never go on.
        saved = saved if saved.get("run") == invocation.attempt.state.id else {}
        self._whole = _Stopwatch(saved.get("seconds", 0.0), time.monotonic())
        self._saved_nodes: dict[str, float] = saved.get("nodes", {})
        self._executions: dict[str | None, _Execution] = {}
        """Those that are under way, by their nodes' sources."""
        self._visits = Counter[str]()
        timeouts = (multi_agent.execution_timeout, multi_agent.node_timeout)
        self._shortest = min((it for it in timeouts if it is not None), default=None)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._stop)
            if self._multi_agent.node_timeout is not None:
                stack.enter_context(node_timeouts.replaced(self._multi_agent, self._limit))
            if self._shortest is not None:
                self._tick(max(self._shortest / _READINGS, _SHORTEST_TICK_SECONDS))
                stack.callback(lambda: self._next_tick.cancel())
            yield

    def save(self) -> Json | None:
        if self._shortest is None:
            return None
        self._read()
        under_way = list(self._executions.values())
        return {
            "run": self._invocation.attempt.state.id,
            "seconds": round(self._whole.seconds, 2),
            "nodes": {it.key: round(it.stopwatch.seconds, 2) for it in under_way},
        }

    def set_strands_clock(self, *, is_replaying: bool) -> None:
        """Strands checks `execution_timeout` between nodes. A replay passes, as it did before."""
        self._read()
        state = self._multi_agent.state
        state.execution_time = 0
        state.start_time = time.time() - (0 if is_replaying else self._whole.seconds)

    def carry_over_an_interrupt(self, *, is_replaying: bool) -> None:
        """Strands adds this to the time of the invocation that brings the answers."""
        seconds = 0 if is_replaying else self._whole.seconds
        self._multi_agent.state.execution_time = round(seconds * 1000)

    @asynccontextmanager
    async def _limit(self, node_id: str) -> AsyncIterator[None]:
        self._visits[node_id] += 1
        key = f"{node_id}#{self._visits[node_id]}"
        source = self._invocation.tree.source_of(self._multi_agent.nodes[node_id].executor)
        stopwatch = _Stopwatch(self._saved_nodes.get(key, 0.0), time.monotonic())
        async with asyncio.timeout(None) as timeout:
            self._executions[source] = _Execution(key, stopwatch, timeout)
            try:
                yield
            finally:
                del self._executions[source]

    def _stop(self) -> None:
        """A graph that has passed interrupts on does no work until it is given the answers."""
        self._read()
        self._whole.running_since = None

    def _tick(self, seconds: float) -> None:
        loop, limit = asyncio.get_running_loop(), self._multi_agent.node_timeout
        self._read()
        for it in list(self._executions.values()):
            is_over = limit is not None and it.stopwatch.seconds > limit
            if is_over and it.stopwatch.running_since and not it.timeout.expired():
                it.timeout.reschedule(loop.time())
        self._next_tick = loop.call_later(seconds, self._tick, seconds)

    def _read(self) -> None:
        attempt = self._invocation.attempt
        with attempt.lock:
            calls = self._invocation.children if attempt.awaited else ()
            waiting = {it.name for it in calls if not _is_at_work(it)}
            self._whole.read(is_running=not attempt.awaited or _is_at_work(self._invocation))
            for source, execution in list(self._executions.items()):
                execution.stopwatch.read(is_running=source not in waiting)


def _is_at_work(call: ActiveCall) -> bool:
    return call.standing.keeps_the_worker or any(map(_is_at_work, call.children))
