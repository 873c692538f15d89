"""Gauges of how busy a worker is, to scale and alert on.

Temporal's backlog cannot show that alone: a worker takes runs until it is overloaded, so the
backlog reads zero until then.
"""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator, Sized
from contextlib import asynccontextmanager, contextmanager, suppress

from temporalio import activity
from temporalio.common import MetricMeter
from temporalio.runtime import Runtime
from temporalio.worker import Worker

from strands_belay.contract.errors import BelayError
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.history.source import RPC_TIMEOUT, describe_queue

SAMPLE_SECONDS = 1.0
BACKLOG_SECONDS = 15.0
_LAG_SAMPLES = 30
"""The gauge is the worst of this many, or a scrape would miss most stalls."""

_active: Counter[tuple[str, str]] = Counter()
"""By namespace and task queue, for every worker of this process."""


@contextmanager
def counting_a_run(task_queue: str) -> Iterator[None]:
    _active[key := (activity.info().namespace, task_queue)] += 1
    try:
        yield
    finally:
        _active[key] -= 1


@asynccontextmanager
async def measuring(worker: Worker, kept_runs: Sized = ()) -> AsyncIterator[None]:
    """Keep the gauges up to date. If the client's runtime has no metrics, this does nothing."""
    meter = (worker.client.service_client.config.runtime or Runtime.default()).metric_meter
    if meter is MetricMeter.noop:
        yield
        return
    key = (worker.client.namespace, worker.task_queue)
    meter = meter.with_additional_attributes({"namespace": key[0], "task_queue": key[1]})
    active = meter.create_gauge("belay_active_runs", "Runs that hold a slot on this worker")
    kept = meter.create_gauge("belay_kept_alive_runs", "Paused runs in this worker's memory")
    lag = meter.create_gauge_float("belay_event_loop_lag_seconds", "The worst recent delay")
    loops = {"agents": _Lag(agent_loop().loop), "worker": _Lag(asyncio.get_running_loop())}
    ended = threading.Event()

    def sample() -> None:
        while True:
            is_last = ended.is_set()
            active.set(_active[key])
            kept.set(len(kept_runs))
            if is_last:
                return
            for name, each in loops.items():
                lag.set(each.sample(), {"loop": name})
            ended.wait(SAMPLE_SECONDS)

    # This is a thread so that it can report a loop that is still blocked.
    threading.Thread(target=sample, name="belay-gauges", daemon=True).start()
    reading = asyncio.create_task(_read_the_backlog(worker, meter))
    try:
        yield
    finally:
        ended.set()
        reading.cancel()


async def _read_the_backlog(worker: Worker, meter: MetricMeter) -> None:
    """A run waits for a worker as an activity task. While Temporal is down, the gauges stand."""
    queued = meter.create_gauge("belay_queued_runs", "Runs that wait for any worker of the queue")
    age = meter.create_gauge_float("belay_queue_age_seconds", "How long the oldest has waited")
    queue = (worker.client, worker.task_queue)
    while True:
        with suppress(BelayError):
            stats = (
                await describe_queue(*queue, "activity", stats=True, timeout=RPC_TIMEOUT)
            ).stats
            queued.set(stats.approximate_backlog_count)
            age.set(max(0.0, stats.approximate_backlog_age.ToTimedelta().total_seconds()))
        await asyncio.sleep(BACKLOG_SECONDS)


class _Lag:
    """How long a callback waits for its turn on one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._asked_at: float | None = None
        self._last = 0.0
        self._recent: deque[float] = deque(maxlen=_LAG_SAMPLES)

    def sample(self) -> float:
        if (asked_at := self._asked_at) is not None:
            self._recent.append(time.monotonic() - asked_at)
        else:
            self._recent.append(self._last)
            self._asked_at = time.monotonic()
            with suppress(RuntimeError):  # The worker's loop has just closed.
                self._loop.call_soon_threadsafe(self._answer, self._asked_at)
        return max(self._recent)

    def _answer(self, asked_at: float) -> None:
        self._last, self._asked_at = time.monotonic() - asked_at, None
