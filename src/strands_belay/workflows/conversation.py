"""The `BelayConversation` workflow: it hands out turns, and keeps the work of the last one.

The work is in its history and not in its memory. `history.conversations` reads it from there.
"""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import Field
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from strands_belay.contract import names, signals, sizes
from strands_belay.contract.protocol import Collect, Collected, Join, Turn
from strands_belay.contract.request import StopRequest
from strands_belay.contract.state import Failure, Record
from strands_belay.contract.wire import Wire
from strands_belay.workflows import patches
from strands_belay.workflows.activity_errors import describe

_REMEMBERED = 200
_COLLECT_RETRIES = RetryPolicy(maximum_attempts=4)
_MAX_HISTORY_EVENTS = 1000
_MAX_HISTORY_BYTES = 8 * sizes.MIB
# A terminated turn cannot say that it has ended, so the conversation checks now and then.
_CHECK_WITH_QUEUE_SECONDS = 30
_CHECK_SECONDS = 1800


class TurnQueue(Record):
    """The running turn and those that wait. It is the input of the next segment."""

    current: str | None = None
    leaving: bool = False
    """The running turn has said that it is ending."""
    queue: list[str] = Field(default_factory=list)
    inbox: list[Join] = Field(default_factory=list)
    """Requests that have had no reply yet."""
    seen: list[str] = Field(default_factory=list)
    """Recent requests. The client and the run both send each one."""
    closed: bool = False


@workflow.defn(name=names.CONVERSATION_WORKFLOW, sandboxed=False)
class BelayConversation:
    @workflow.init
    def __init__(self, input: Any) -> None:
        self._turns = TurnQueue.model_validate(input)
        self._refused: list[str] = []
        self._checks = 0
        self._has_new_turn = False
        self._uncopied_segment = workflow.info().continued_run_id
        """The segment before this one, until its work has been copied."""
        self._size_after_copy = 0

    @workflow.run
    async def run(self, input: Any) -> None:
        turns = self._turns
        while True:
            try:
                await self._catch_up()
            except ActivityError as error:
                await self._fail_waiting_turns(describe(error))
            if turns.closed and not turns.current:
                return
            if self._is_full():
                workflow.continue_as_new(turns.wire())
            with suppress(TimeoutError):
                await workflow.wait_condition(self._has_work, timeout=self._seconds_to_next_check())

    async def _catch_up(self) -> None:
        turns = self._turns
        if self._uncopied_segment:
            await self._collect(Collect(segment=self._uncopied_segment))
            self._uncopied_segment = None
            self._size_after_copy = workflow.info().get_current_history_size()
        if turns.current:
            await self._collect_if_ended(turns.current)
        await self._grant()
        while turns.inbox or self._refused:
            await self._reply()
            await self._grant()

    async def _fail_waiting_turns(self, failure: Failure) -> None:
        """No turn can start without the last one's work. The next request tries the copy again."""
        turns = self._turns
        waiting = [*turns.queue, *(join.run for join in turns.inbox), *self._refused]
        turns.queue, turns.inbox, turns.leaving, self._refused = [], [], False, []
        message = f"The conversation could not copy its last turn. {failure.message}"
        failure = failure.model_copy(update={"message": message})
        for run in waiting:
            await _tell(
                run, names.TURN, Turn(verdict="busy", current=turns.current, failure=failure)
            )

    @workflow.signal(name=names.JOIN)
    def _on_join(self, *args: Any) -> None:
        join, turns = signals.read(Join, args), self._turns
        if join is None or not _can_be_signalled(join.run):
            return
        key = f"{join.if_busy}:{join.run}"
        if key in turns.seen or join.run in (turns.current, *turns.queue):
            return
        turns.seen = [*turns.seen, key][-_REMEMBERED:]
        if turns.closed:
            self._refused.append(join.run)
        else:
            turns.inbox.append(join)

    @workflow.signal(name=names.LEAVE)
    def _on_leave(self, *args: Any) -> None:
        turns, run = self._turns, args[0] if len(args) == 1 else None
        if not isinstance(run, str):
            return
        turns.leaving |= run == turns.current
        turns.queue = [queued for queued in turns.queue if queued != run]
        turns.inbox = [join for join in turns.inbox if join.run != run]

    @workflow.signal(name=names.CLOSE, description="Take no new turns. Those asked for still run.")
    def _on_close(self, *args: Any) -> None:
        self._turns.closed = True

    @workflow.signal(name=names.PART)
    def _on_chunk(self, *args: Any) -> None:
        """Readers take chunks from history, so the workflow has nothing to do with one."""

    def _has_work(self) -> bool:
        turns = self._turns
        idle_and_closed = turns.closed and not turns.current
        return bool(turns.inbox or self._refused or turns.leaving or idle_and_closed)

    def _seconds_to_next_check(self) -> float | None:
        if not self._turns.current and not self._uncopied_segment:
            return None
        if self._turns.queue:
            self._checks += 1
            return min(self._checks, _CHECK_WITH_QUEUE_SECONDS)
        if not names.fits(workflow.info().workflow_id):
            # Turns do not signal their end to an id this long, since a server may refuse it.
            self._checks += 1
            return min(self._checks**2, _CHECK_SECONDS)
        return _CHECK_SECONDS

    def _is_full(self) -> bool:
        if self._uncopied_segment:
            return False
        info = workflow.info()
        size = info.get_current_history_size()
        if info.get_current_history_length() > _MAX_HISTORY_EVENTS:
            return True
        if self._has_new_turn and size > _MAX_HISTORY_BYTES:
            return True
        # The copied work alone can bring on Temporal's suggestion, and a rollover would not help.
        return (
            self._has_new_turn
            and info.is_continue_as_new_suggested()
            and size >= 2 * self._size_after_copy
            and workflow.patched(patches.HEED_SUGGESTED_ROLLOVER)
        )

    async def _collect_if_ended(self, run: str) -> None:
        collected = await self._collect(Collect(run=run, leaving=self._turns.leaving))
        if collected.ended:
            self._turns.current, self._turns.leaving = None, False
            self._checks, self._has_new_turn = 0, True

    async def _collect(self, collect: Collect) -> Collected:
        return Collected.model_validate(
            await workflow.execute_activity(
                names.COLLECT_ACTIVITY,
                collect.wire(),
                start_to_close_timeout=timedelta(minutes=10),
                retry_policy=_COLLECT_RETRIES,
            )
        )

    async def _reply(self) -> None:
        turns = self._turns
        if self._refused:
            await _tell(self._refused.pop(0), names.TURN, Turn(verdict="closed"))
            return
        if turns.current and turns.leaving:
            await self._collect_if_ended(turns.current)
            return
        join = turns.inbox.pop(0)
        if turns.current and join.if_busy in ("reject", "steer"):
            busy = Turn(
                verdict="busy" if join.if_busy == "reject" else "steer", current=turns.current
            )
            await _tell(join.run, names.TURN, busy)
            return
        ahead = [turns.current, *turns.queue] if turns.current else []
        turns.queue.append(join.run)
        if ahead and await _tell(join.run, names.TURN, Turn(verdict="queued")):
            stop = StopRequest(cause="superseded", reason=f"The run {join.run!r} took over.")
            for run in ahead if join.if_busy == "interrupt" else []:
                await _tell(run, names.STOP, stop)

    async def _grant(self) -> None:
        turns = self._turns
        while turns.queue and not turns.current:
            turns.current = turns.queue.pop(0)
            if not await _tell(turns.current, names.TURN, Turn(verdict="go")):
                turns.current, turns.leaving = None, False


def _can_be_signalled(run: str) -> bool:
    """A signal to any other id would fail this workflow's task, every time."""
    if not run or not run.isprintable():
        return False
    return names.fits(run) or not workflow.patched(patches.LIMIT_ID_BYTES)


async def _tell(run: str, signal: str, message: Wire) -> bool:
    """False if the run has ended."""
    try:
        await workflow.get_external_workflow_handle(run).signal(signal, message.wire())
    except FailureError:
        return False
    return True
