"""The queue in front of a model, on one worker.

Calls join and leave it from any thread. While any waits, one task on the worker's loop hands out
the turns. With no limit and no recent 429, a call begins at once and no task is involved.

A call counts as Strands' estimate of its input plus the average recent output, and then as what the
provider reports. Summaries count too, and so do the 429s that the clients of OpenAI, Anthropic and
AWS retry by themselves. A stop ends a wait at once, but a stop after the step lets the call have
its turn.
"""

import asyncio
import math
import threading
import time
import uuid
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatchcase

from temporalio.worker import Worker

from strands_belay.app.rate_limits import RateLimit
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.engine.queues.divided import DividedLimit, WorkerCount
from strands_belay.engine.queues.order import FairOrder
from strands_belay.engine.queues.shared import LEASE_SECONDS, SharedLimit
from strands_belay.engine.queues.slowdown import Slowdown
from strands_belay.live.redis_link import RedisDownError, redis_link

_LOOK_AGAIN_SECONDS = 0.25
"""The pace, the count of workers and the line in Redis all change with no notice."""
_LATE_SECONDS = (0.05, 2.0)
"""A task that is this late to wake is on a busy loop. Past the second, it is not waited for."""
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.002, 0.05


class TurnPhase(Enum):
    WAITING = auto()
    GRANTED = auto()
    """It may begin, and its task is yet to wake."""
    CALLING = auto()
    ENDED = auto()


@dataclass(eq=False)
class ModelTurn:
    """One call's place in a queue."""

    run_id: str
    owner: str | None
    priority: int
    tokens: int
    """An estimate: of its input when it joins, and of its output too from then on."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    phase: TurnPhase = TurnPhase.WAITING
    began_at: float = math.inf
    granted: Future[None] = field(default_factory=Future)


class ModelQueue:
    def __init__(
        self,
        name: str,
        loop: asyncio.AbstractEventLoop,
        workers: WorkerCount,
        limit: RateLimit | None = None,
        shared: SharedLimit | None = None,
    ) -> None:
        self._name, self._loop, self._workers = name, loop, workers
        self._limit, self._shared = limit, shared
        self._divided = DividedLimit(limit) if limit else None
        """It counts the calls that Redis admits too, so that it can take over at any moment."""
        self._lock = threading.RLock()
        self._order = FairOrder[ModelTurn]()
        self._slowdown = Slowdown()
        self._last_run = ""
        """The run whose call began last."""
        self._granted: set[ModelTurn] = set()
        self._output_tokens = 0.0
        """A moving average over recent replies."""
        self._ended: list[ModelTurn] = []
        """Calls whose end Redis is yet to hear of."""
        self._renewed_at = -math.inf
        self._changed = asyncio.Event()
        self.task: asyncio.Task[None] | None = None

    def join(self, turn: ModelTurn) -> None:
        """`turn.granted` says when the call may begin. Whatever happens, `leave` must follow."""
        turn.granted.set_running_or_notify_cancel()
        with self._lock:
            if most := self._limit and self._limit.tokens_per_minute:
                if turn.tokens > most:
                    turn.phase = TurnPhase.ENDED
                    raise InvalidRequestError(
                        f"The request holds about {turn.tokens:,} tokens, and the rate limit for "
                        f"{self._name!r} allows {most:,.0f} a minute, so it could never be sent. "
                        "Raise tokens_per_minute, or shorten the conversation."
                    )
                turn.tokens = int(min(most, turn.tokens + self._output_tokens))
            # A run that has the model to itself is slowed by its own retry strategy alone.
            is_alone = turn.run_id == self._last_run and self._slowdown.is_refusing
            is_due = is_alone or not self._slowdown.delay(time.monotonic())
            if is_due and not (self._limit or self._order):
                self._begin(turn)
            else:
                self._order.add(turn, turn.owner, turn.priority)
                self._wake()

    def take(self, turn: ModelTurn) -> None:
        """The call has heard that its turn has come."""
        with self._lock:
            self._granted.discard(turn)
            if turn.phase is TurnPhase.GRANTED:
                turn.phase = TurnPhase.CALLING

    def leave(self, turn: ModelTurn, used: tuple[int, int] | None = None) -> None:
        """`used` is the input and output tokens, if the provider said. A repeat does nothing."""
        with self._lock:
            self.take(turn)
            before, turn.phase = turn.phase, TurnPhase.ENDED
            if before is TurnPhase.WAITING:
                self._order.remove(turn, turn.owner, had_its_turn=False)
            elif before is TurnPhase.CALLING and self._divided:
                if used:
                    turn.tokens = sum(used)
                    average = self._output_tokens or used[1]
                    self._output_tokens = average + (used[1] - average) / 5
                self._divided.end(turn.id, turn.tokens)
                self._ended += [turn] if self._shared else []
                self._wake()

    def slow_down(self, turn: ModelTurn) -> None:
        """The provider answered this call with a 429."""
        with self._lock:
            self._slowdown.note_429(turn.began_at, time.monotonic())

    def _begin(self, turn: ModelTurn) -> None:
        turn.phase, turn.began_at, self._last_run = TurnPhase.GRANTED, time.monotonic(), turn.run_id
        self._granted.add(turn)
        self._slowdown.note_call(turn.began_at)
        if self._divided:
            self._divided.begin(turn.id, turn.tokens, self._workers.latest, turn.began_at)
        turn.granted.set_result(None)

    def _wake(self) -> None:
        def wake() -> None:
            self._changed.set()
            if self.task is None or self.task.done():
                self.task = self._loop.create_task(self._hand_out_turns())

        # The task serves every run, so it must not inherit this one's context.
        with suppress(RuntimeError):  # A tool's thread can outlive the worker's loop.
            self._loop.call_soon_threadsafe(wake, context=Context())

    async def _hand_out_turns(self) -> None:
        poll = _FIRST_POLL_SECONDS
        while self._order or self._ended or (self._shared and self._divided and self._divided.open):
            self._changed.clear()
            await self._update_redis()
            if (delay := await self._offer_a_turn()) is None:
                poll = _FIRST_POLL_SECONDS
                continue
            if not delay:  # Another worker is ahead in the line, or has to end a call first.
                delay, poll = poll, min(poll * 1.5, _LONGEST_POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(delay, _LOOK_AGAIN_SECONDS)):
                    await self._changed.wait()

    async def _update_redis(self) -> None:
        with self._lock:
            ended, self._ended = self._ended, []
            open = list(self._divided.open) if self._divided else []
        if self._shared:
            await asyncio.gather(*(self._shared.end(it.id, it.tokens) for it in ended))
            if time.monotonic() - self._renewed_at > LEASE_SECONDS / 5:
                self._renewed_at = time.monotonic()
                await self._shared.renew(open)

    async def _offer_a_turn(self) -> float | None:
        """None if the first call has left the queue, or else the least seconds to wait."""
        with self._lock:
            now, (late, too_late) = time.monotonic(), _LATE_SECONDS
            turn, delay = self._order.first(), self._slowdown.delay(now)
            # Turns that were handed to a blocked loop would reach the provider all at once.
            if any(late < now - it.began_at < too_late for it in self._granted):
                delay = late
        if turn is None or delay:
            return delay or math.inf
        if self._limit:
            await self._workers.refresh()
        if (wait := await self._ask_the_limit(turn)) is not None:
            return wait
        with self._lock:
            if turn.phase is TurnPhase.WAITING:
                self._order.remove(turn, turn.owner, had_its_turn=True)
                self._begin(turn)
            elif self._shared:  # It was stopped while Redis gave it a place.
                turn.tokens = 0
                self._ended.append(turn)
        return None

    async def _ask_the_limit(self, turn: ModelTurn) -> float | None:
        if self._shared:
            with suppress(RedisDownError):
                return await self._shared.begin(turn.id, turn.tokens)
        if self._divided is None:
            return None
        with self._lock:
            return self._divided.delay(turn.tokens, self._workers.latest, time.monotonic()) or None


class ModelQueues:
    """Those of one worker. The models that match one pattern share a queue and its limit."""

    def __init__(self, worker: Worker, limits: Mapping[str, RateLimit]) -> None:
        self._loop, self._workers = asyncio.get_running_loop(), WorkerCount(worker)
        link, place = redis_link(), (worker.client.namespace, worker.task_queue)
        self.limited = {
            pattern: ModelQueue(
                pattern,
                self._loop,
                self._workers,
                limit,
                SharedLimit(link, limit, *place, pattern) if link else None,
            )
            for pattern, limit in limits.items()
        }
        self.others: dict[str, ModelQueue] = {}

    def of(self, model_id: str) -> ModelQueue:
        for pattern, queue in self.limited.items():
            if fnmatchcase(model_id, pattern):
                return queue
        return self.others.get(model_id) or self.others.setdefault(
            model_id, ModelQueue(model_id, self._loop, self._workers)
        )


current_model_queues: ContextVar[ModelQueues | None] = ContextVar("belay_queues", default=None)


@asynccontextmanager
async def queueing(worker: Worker, limits: Mapping[str, RateLimit]) -> AsyncIterator[None]:
    """The worker runs inside this, and its activities find its queues in the context."""
    token = current_model_queues.set(queues := ModelQueues(worker, limits))
    try:
        yield
    finally:
        current_model_queues.reset(token)
        every = [*queues.limited.values(), *queues.others.values()]
        if tasks := [it.task for it in every if it.task]:
            # The last calls' places in Redis are given back, if that is quick.
            await asyncio.wait(tasks, timeout=2 * _LOOK_AGAIN_SECONDS)
        for task in tasks:
            task.cancel()
