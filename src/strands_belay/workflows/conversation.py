"""The `BelayConversation` workflow: it hands out turns, and keeps the work of the last one.

The work is in its history and not in its memory. `history.conversations` reads it from there.
"""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import Field
from temporalio import workflow
from temporalio.exceptions import FailureError

from strands_belay.contract import names, sizes
from strands_belay.contract.protocol import Collect, Collected, Join, Turn
from strands_belay.contract.request import StopRequest
from strands_belay.contract.state import Record
from strands_belay.contract.wire import Wire

_REMEMBERED = 200
_MAX_HISTORY_EVENTS = 1000
_MAX_HISTORY_BYTES = 8 * sizes.MIB
# A terminated turn cannot say that it has ended, so the conversation looks now and then.
_LOOK_WITH_QUEUE_SECONDS = 30
_LOOK_SECONDS = 1800


class TurnQueue(Record):
    """Who is speaking, and who wants to."""

    current: str | None = None
    leaving: bool = False
    queue: list[str] = Field(default_factory=list)
    inbox: list[Join] = Field(default_factory=list)
    seen: list[str] = Field(default_factory=list)
    closed: bool = False


@workflow.defn(name=names.CONVERSATION_WORKFLOW, sandboxed=False)
class BelayConversation:
    @workflow.init
    def __init__(self, input: Any) -> None:
        self._floor = TurnQueue.model_validate(input)
        self._refused: list[str] = []
        self._looks = 0
        self._grown = False

    @workflow.run
    async def run(self, input: Any) -> None:
        floor = self._floor
        if previous := workflow.info().continued_run_id:
            await self._collect(Collect(segment=previous))
        while True:
            if floor.current:
                await self._see_if_ended(floor.current)
            await self._grant()
            while floor.inbox or self._refused:
                await self._answer()
                await self._grant()
            if floor.closed and not floor.current:
                return
            if self._is_full():
                workflow.continue_as_new(floor.wire())
            with suppress(TimeoutError):
                await workflow.wait_condition(self._has_news, timeout=self._next_look())

    @workflow.signal(name=names.JOIN)
    def _on_join(self, input: Any) -> None:
        join, floor = Join.model_validate(input), self._floor
        key = f"{join.if_busy}:{join.run}"
        if key in floor.seen or join.run in (floor.current, *floor.queue):
            return
        floor.seen = [*floor.seen, key][-_REMEMBERED:]
        if floor.closed:
            self._refused.append(join.run)
        else:
            floor.inbox.append(join)

    @workflow.signal(name=names.LEAVE)
    def _on_leave(self, run: Any) -> None:
        floor = self._floor
        floor.leaving |= run == floor.current
        floor.queue = [queued for queued in floor.queue if queued != run]
        floor.inbox = [join for join in floor.inbox if join.run != run]

    @workflow.signal(name=names.CLOSE, description="Take no new turns. Those asked for still run.")
    def _on_close(self, *args: Any) -> None:
        self._floor.closed = True

    @workflow.signal(name=names.PART)
    def _on_part(self, part: Any) -> None:
        """Being in history is all that a part is for."""

    def _has_news(self) -> bool:
        floor = self._floor
        idle_and_closed = floor.closed and not floor.current
        return bool(floor.inbox or self._refused or floor.leaving or idle_and_closed)

    def _next_look(self) -> float | None:
        if not self._floor.current:
            return None
        if not self._floor.queue:
            return _LOOK_SECONDS
        self._looks += 1
        return min(self._looks, _LOOK_WITH_QUEUE_SECONDS)

    def _is_full(self) -> bool:
        info = workflow.info()
        large = self._grown and info.get_current_history_size() > _MAX_HISTORY_BYTES
        return large or info.get_current_history_length() > _MAX_HISTORY_EVENTS

    async def _see_if_ended(self, run: str) -> None:
        collected = await self._collect(Collect(run=run, leaving=self._floor.leaving))
        if collected.ended:
            self._floor.current, self._floor.leaving = None, False
            self._looks, self._grown = 0, True

    async def _collect(self, collect: Collect) -> Collected:
        return Collected.model_validate(
            await workflow.execute_activity(
                names.COLLECT_ACTIVITY,
                collect.wire(),
                start_to_close_timeout=timedelta(minutes=10),
            )
        )

    async def _answer(self) -> None:
        floor = self._floor
        if self._refused:
            await _tell(self._refused.pop(0), names.TURN, Turn(verdict="closed"))
            return
        if floor.current and floor.leaving:
            await self._see_if_ended(floor.current)
            return
        join = floor.inbox.pop(0)
        if floor.current and join.if_busy in ("reject", "steer"):
            busy = Turn(
                verdict="busy" if join.if_busy == "reject" else "steer", current=floor.current
            )
            await _tell(join.run, names.TURN, busy)
            return
        ahead = [floor.current, *floor.queue] if floor.current else []
        floor.queue.append(join.run)
        if ahead and await _tell(join.run, names.TURN, Turn(verdict="queued")):
            stop = StopRequest(cause="superseded", reason=f"The run {join.run!r} took over.")
            for run in ahead if join.if_busy == "interrupt" else []:
                await _tell(run, names.STOP, stop)

    async def _grant(self) -> None:
        floor = self._floor
        while floor.queue and not floor.current:
            floor.current = floor.queue.pop(0)
            if not await _tell(floor.current, names.TURN, Turn(verdict="go")):
                floor.current, floor.leaving = None, False


async def _tell(run: str, signal: str, message: Wire) -> bool:
    """False if the run has ended."""
    try:
        await workflow.get_external_workflow_handle(run).signal(signal, message.wire())
    except FailureError:
        return False
    return True
