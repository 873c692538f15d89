"""The `BelayConversation` workflow: it hands out turns, and knows where its log's head is.

It holds no message. Its activity writes each ended turn to the log, which `history.pages` keeps,
and its memo tells readers where the head is and which turns are open.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from strands_belay.contract import names, sizes
from strands_belay.contract.conversations import (
    LOST_PAGE,
    Close,
    LogAction,
    LogReply,
    LogRequest,
    TurnQueue,
)
from strands_belay.contract.journal import signals
from strands_belay.contract.journal.entries import Base
from strands_belay.contract.journal.state import WORKER_LOST, Failure
from strands_belay.contract.protocol import Collect, Collected, Join, Verdict
from strands_belay.contract.requests.request import StopRequest
from strands_belay.contract.wire import Wire
from strands_belay.workflows import patches
from strands_belay.workflows.activity_errors import describe
from strands_belay.workflows.conversation.pages import watch_this_segment

_REMEMBERED = 200
_WAITING_SHOWN = 20
_ACTIVITY_TIMEOUT = timedelta(minutes=10)
_FEW_RETRIES = RetryPolicy(maximum_attempts=4)
"""For work that turns wait on. When these run out, the turns fail and say why."""
_ROUNDS_OF_LOST_WORKERS = 3
_MAX_HISTORY_EVENTS = 1000
_MAX_HISTORY_BYTES = 8 * sizes.MIB
# A terminated turn cannot say that it has ended, so the conversation checks now and then.
_CHECK_WITH_QUEUE_SECONDS = 30
_CHECK_SECONDS = 1800


@workflow.defn(name=names.CONVERSATION_WORKFLOW, sandboxed=False)
class BelayConversation:
    @workflow.init
    def __init__(self, input: Any) -> None:
        info = workflow.info()
        turns = self._turns = TurnQueue.model_validate(input)
        turns.name = turns.name or names.conversation_in(info.workflow_id) or ""
        turns.created_at = turns.created_at or info.workflow_start_time.timestamp()
        turns.updated_at = turns.updated_at or turns.created_at
        self._refused: list[str] = []
        self._checks = 0
        self._has_new_turn = False
        self._memo: object = None
        self._upgrade_points = 0
        self._uncopied_segment = None if turns.head else info.continued_run_id
        """In format 1, the segment before this one, until its work has been copied."""
        self._size_after_copy = 0
        self._watcher: asyncio.Task[None] | None = None
        self._watch_points = 0
        self._has_lost_a_page = False

    @workflow.run
    async def run(self, input: Any) -> None:
        # The work is a task of its own, so that Temporal's cancellation reaches it as a close.
        serving = asyncio.create_task(self._serve())
        while not serving.done():
            try:
                await workflow.wait_condition(serving.done)
            except asyncio.CancelledError:
                if workflow.cancellation_reason() is None:
                    raise
                if not self._take_cancellation():
                    serving.cancel()
        serving.result()

    async def _serve(self) -> None:
        turns = self._turns
        while True:
            try:
                self._has_lost_a_page = False
                await self._catch_up()
            except ActivityError as error:
                await self._fail_waiting_turns(failure := describe(error))
                self._has_lost_a_page = failure.type == LOST_PAGE
            if turns.closed and self._has_lost_a_page:
                # The last turn cannot be recorded, and must not keep the other pages open.
                turns.current = None
            await self._close_if_idle()
            self._publish()
            if turns.closed and not turns.current and not turns.inbox:
                return await self._end()
            if self._is_full():
                self._take_cancellation()
                workflow.continue_as_new(turns.wire(), memo=dict(workflow.memo()))
            self._start_watcher()
            with suppress(TimeoutError):
                await workflow.wait_condition(self._has_work, timeout=self._seconds_to_next_check())

    async def _catch_up(self) -> None:
        turns = self._turns
        await self._stop_turns_if_asked()
        await self._upgrade()
        if self._uncopied_segment:
            await self._collect(Collect(segment=self._uncopied_segment))
            self._uncopied_segment = None
            self._size_after_copy = workflow.info().get_current_history_size()
        if turns.current:
            await self._record_if_ended(turns.current)
        await self._grant()
        while turns.inbox or self._refused:
            await self._reply()
            await self._grant()

    async def _fail_waiting_turns(self, failure: Failure) -> None:
        """No turn can start without the last one's work. The next request tries again."""
        turns = self._turns
        waiting = [*turns.queue, *(join.run for join in turns.inbox), *self._refused]
        turns.queue, turns.inbox, turns.leaving, self._refused = [], [], False, []
        message = f"The conversation could not read or write its turns. {failure.message}"
        failure = failure.model_copy(update={"message": message})
        for run in waiting:
            await _tell(
                run, names.TURN, Verdict(verdict="busy", current=turns.current, failure=failure)
            )

    # What runs and people send.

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
        self._publish()

    @workflow.signal(
        name=names.CLOSE,
        description='Take no new turns. Those asked for still run, unless given {"stop": true}.',
    )
    def _on_close(self, *args: Any) -> None:
        self._turns.closed = True
        if (close := signals.read(Close, args) or Close()).stop:
            self._turns.stop_turns, self._turns.stopped_by = True, close.by
        self._publish()

    def _take_cancellation(self) -> bool:
        """Treat Temporal's cancellation as `close(stop=True)`. False if there has been none."""
        if workflow.cancellation_reason() is None or not workflow.patched(patches.CANCEL_CLOSES):
            return False
        self._on_close(Close(stop=True).wire())
        return True

    @workflow.signal(name=names.PART)
    def _on_chunk(self, *args: Any) -> None:
        """Readers of format 1 take chunks from history, so the workflow has no use for one."""

    # When to wake, to roll over and to end.

    def _has_work(self) -> bool:
        turns = self._turns
        is_over = turns.closed and (not turns.current or self._has_lost_a_page)
        return bool(turns.inbox or self._refused or turns.leaving or turns.stop_turns or is_over)

    def _seconds_to_next_check(self) -> float | None:
        if not self._turns.current and not self._uncopied_segment:
            left = self._idle_seconds_left()
            return None if left is None else max(left, 0.001)
        if self._turns.queue:
            self._checks += 1
            return min(self._checks, _CHECK_WITH_QUEUE_SECONDS)
        if not names.fits(workflow.info().workflow_id):
            # Turns do not signal their end to an id this long, since a server may refuse it.
            self._checks += 1
            return min(self._checks**2, _CHECK_SECONDS)
        return _CHECK_SECONDS

    def _idle_seconds_left(self) -> float | None:
        turns = self._turns
        return (
            turns.updated_at + turns.idle_seconds - workflow.time() if turns.idle_seconds else None
        )

    def _is_past_idle_timeout(self) -> bool:
        left = self._idle_seconds_left()
        return left is not None and left <= 0

    async def _close_if_idle(self) -> None:
        turns = self._turns
        if turns.head is None or turns.current or self._has_work():
            return
        if turns.idle_seconds is None or self._is_past_idle_timeout():
            # A deploy may have raised or removed the timeout since the timer was set.
            await self._log("settings", retries=None)
            turns.closed |= self._is_past_idle_timeout() and not turns.inbox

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

    def _start_watcher(self) -> None:
        if self._watcher or self._turns.head is None:
            return
        # Temporal remembers its answer for each patch id, so each point has an id of its own.
        self._watch_points += 1
        if workflow.patched(f"{patches.WATCH_CONVERSATION}-{self._watch_points}"):
            self._watcher = asyncio.create_task(watch_this_segment(self._request("close_if_ended")))

    async def _end(self) -> None:
        if self._turns.head:
            await self._log("close", retries=None)
            while self._refused:
                await self._reply()

    def _publish(self) -> None:
        if self._turns.head is None:
            return
        memo = self._turns.memo(waiting=_WAITING_SHOWN).wire()
        if memo != self._memo:
            self._memo = memo
            workflow.upsert_memo({names.CONVERSATION_MEMO: memo})

    # Turns.

    async def _reply(self) -> None:
        turns = self._turns
        if self._refused:
            await _tell(self._refused.pop(0), names.TURN, Verdict(verdict="closed"))
            return
        if turns.current and turns.leaving:
            await self._record_if_ended(turns.current)
            return
        join = turns.inbox[0]
        if join.replace:
            return await self._replace(join, join.replace)
        turns.inbox.remove(join)
        if turns.current and join.if_busy in ("reject", "steer"):
            busy = Verdict(
                verdict="busy" if join.if_busy == "reject" else "steer", current=turns.current
            )
            await _tell(join.run, names.TURN, busy)
            return
        ahead = [turns.current, *turns.queue] if turns.current else []
        if await self._enqueue(join) and join.if_busy == "interrupt":
            for run in ahead:
                await _tell(run, names.STOP, _superseded_by(join.run))

    async def _enqueue(self, join: Join) -> bool:
        """True if the run has to wait, and has been told so."""
        turns = self._turns
        turns.queue.append(join.run)
        turns.agent, turns.updated_at = join.agent or turns.agent, workflow.time()
        if not turns.current:
            return False
        self._publish()
        return await _tell(join.run, names.TURN, Verdict(verdict="queued"))

    async def _replace(self, join: Join, replaced: str) -> None:
        """Requests are answered one by one, so the second of two edits finds the turn gone."""
        turns, head = self._turns, None
        await self._upgrade()
        if replaced == turns.current and not turns.dropped:
            head = turns.head
        elif replaced not in turns.queue:
            head = (await self._log("rewind", replaced)).head
        if join not in turns.inbox:
            return  # It was stopped meanwhile.
        turns.inbox.remove(join)
        if head is None and replaced not in turns.queue:
            await _tell(join.run, names.TURN, Verdict(verdict="unknown_turn"))
            return
        place = 0 if head else turns.queue.index(replaced)
        turns.queue, waiting = turns.queue[:place], turns.queue[place:]
        running = turns.current if head else None
        if head:
            turns.head, turns.latest, turns.dropped = head, join.run, running is not None
        await self._enqueue(join)
        if running:
            await _tell(running, names.STOP, _superseded_by(join.run))
        for run in waiting:
            # A run that is only superseded would go on waiting for its turn.
            await _tell(run, names.STOP, _superseded_by(join.run))
            await _tell(run, names.TURN, Verdict(verdict="dropped"))

    async def _grant(self) -> None:
        turns = self._turns
        await self._stop_turns_if_asked()
        if turns.queue and not turns.current:
            await self._upgrade()
        while turns.queue and not turns.current:
            latest = turns.latest
            turns.current = turns.latest = turns.queue.pop(0)
            self._publish()
            go = Verdict(verdict="go", base=turns.head)
            if not await _tell(turns.current, names.TURN, go):
                turns.current, turns.leaving, turns.latest = None, False, latest

    async def _stop_turns_if_asked(self) -> None:
        turns = self._turns
        if not turns.stop_turns:
            return
        open = [turns.current, *turns.queue, *(join.run for join in turns.inbox)]
        turns.stop_turns, turns.queue, turns.inbox = False, [], []
        for run in filter(None, open):
            stop = StopRequest(reason="Its conversation was closed.", by=self._turns.stopped_by)
            await _tell(run, names.STOP, stop)

    # The log.

    async def _record_if_ended(self, run: str) -> None:
        turns = self._turns
        await self._upgrade()
        if turns.head is None:
            if not (await self._collect(Collect(run=run, leaving=turns.leaving))).ended:
                return
        elif head := (await self._log("discard" if turns.dropped else "record", run)).head:
            turns.head = head
        else:
            return
        turns.current, turns.leaving, turns.dropped = None, False, False
        turns.latest, turns.updated_at = turns.latest or run, workflow.time()
        self._checks, self._has_new_turn = 0, True

    async def _log(
        self, action: LogAction, run: str = "", *, retries: RetryPolicy | None = _FEW_RETRIES
    ) -> LogReply:
        turns = self._turns
        reply = await _run_log_activity(self._request(action, run), retries)
        turns.idle_seconds = reply.idle_seconds
        turns.first_page = reply.first_page or turns.first_page
        return reply

    def _request(self, action: LogAction, run: str = "") -> LogRequest:
        turns = self._turns
        return LogRequest(
            action=action,
            conversation=turns.name,
            head=turns.head.position if turns.head else None,
            first_page=turns.first_page,
            run=run,
            leaving=turns.leaving,
        )

    async def _upgrade(self) -> None:
        """Move a conversation from format 1 to a log, unless that format's history is replaying."""
        turns = self._turns
        if turns.head:
            return
        # Temporal remembers its answer for each patch id, so each point has an id of its own.
        self._upgrade_points += 1
        if not workflow.patched(f"{patches.CONVERSATION_LOG}-{self._upgrade_points}"):
            return
        is_new = self._upgrade_points == 1 and not workflow.info().continued_run_id
        reply = LogReply(head=Base()) if is_new else await self._log("upgrade")
        turns.head, self._uncopied_segment = reply.head, None
        turns.latest = turns.current or turns.latest or reply.origin or None

    async def _collect(self, collect: Collect) -> Collected:
        """Format 1's activity. It is reached only in replay."""
        return Collected.model_validate(
            await workflow.execute_activity(
                names.COLLECT_ACTIVITY,
                collect.wire(),
                start_to_close_timeout=_ACTIVITY_TIMEOUT,
                retry_policy=_FEW_RETRIES,
            )
        )


async def _run_log_activity(request: LogRequest, retries: RetryPolicy | None) -> LogReply:
    """Tries that ended with a lost worker are made again."""
    losses = 0
    while True:
        try:
            return LogReply.model_validate(
                await workflow.execute_activity(
                    names.LOG_ACTIVITY,
                    request.wire(),
                    start_to_close_timeout=_ACTIVITY_TIMEOUT,
                    retry_policy=retries,
                )
            )
        except ActivityError as error:
            failure = describe(error)
            losses += failure.type == WORKER_LOST
            was_lost = failure.type == WORKER_LOST and losses < _ROUNDS_OF_LOST_WORKERS
            # Stored histories also hold further tries after a worker of format 1 took the task.
            if not (was_lost or "is not registered on this worker" in failure.message):
                raise


def _superseded_by(run: str) -> StopRequest:
    return StopRequest(cause="superseded", reason=f"The run {run!r} took over.")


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
