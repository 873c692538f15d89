"""The phases before the first attempt: get the prompt, a turn, and the work to carry on from."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from itertools import count

from temporalio import workflow
from temporalio.exceptions import ActivityError, CancelledError, FailureError

from strands_belay.contract import names
from strands_belay.contract.conversations import IS_CLOSED
from strands_belay.contract.errors import ConflictError, InvalidRequestError
from strands_belay.contract.journal.entries import Claim, End
from strands_belay.contract.journal.state import OLDER_WORKER, Failure
from strands_belay.contract.protocol import Forward, Join, Load, Retryable, Verdict
from strands_belay.contract.requests.request import IfBusy, Request, as_text
from strands_belay.workflows import patches
from strands_belay.workflows.activity_errors import describe
from strands_belay.workflows.core import RunCore
from strands_belay.workflows.run import activities
from strands_belay.workflows.run.lifecycle import (
    MILD_CAUSES,
    Ended,
    Event,
    PreparationFailed,
    RunLifecycle,
    Started,
    Tries,
    WaitEnded,
)

_UPLOAD_TIMEOUT = timedelta(minutes=5)
_LOAD_TIMEOUT = timedelta(minutes=10)
_SHORT_TIMEOUT = timedelta(seconds=10)
_SLOT_GRACE = timedelta(seconds=1)
"""How long a stopped run waits for a worker to take its activity."""
FIRST_CHECK = timedelta(seconds=10)
_LONGEST_PAUSE = timedelta(minutes=30)
_FREQUENT_CHECKS = 500
"""A run that waits cannot roll over, so after this many checks it makes one a day."""
_CHECK_TIMEOUT = timedelta(seconds=30)
_STOPPED = Ended(End(status="stopped"))


class Preparation:
    """Each phase is one method, which returns the event that ends the phase."""

    def __init__(self, core: RunCore, lifecycle: Callable[[], RunLifecycle]) -> None:
        self._core, self._lifecycle = core, lifecycle
        self._if_busy: IfBusy = "queue"
        self._replace: str | None = None
        self._load = Load(segment=workflow.info().continued_run_id)
        self._turn: Verdict | None = None
        """The conversation's verdict, once it is anything but a place in the queue."""
        self._queued = False

    def receive_turn(self, turn: Verdict) -> None:
        if turn.verdict == "queued":
            self._queued = True
        else:
            self._turn = turn

    async def start(self, request: Request | None) -> Event:
        """`request` is None in every segment but the first."""
        state = self._core.state
        if request is None:
            return Started(needs_turn=False)
        if request.upload:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: bool(state.checkpoint.prompt or self._lifecycle().stop_mode),
                    timeout=_UPLOAD_TIMEOUT,
                )
            if state.checkpoint.prompt is None:
                return _failed(InvalidRequestError, "The prompt did not arrive. Start a new run.")
        self._if_busy, self._replace = request.if_busy, request.replace
        self._load = Load(
            resume=request.resume,
            conversation=request.conversation,
            has_prompt=state.checkpoint.prompt is not None,
            from_step=request.from_step,
        )
        return Started(needs_turn=request.conversation is not None)

    async def wait_for_turn(self) -> Event:
        try:
            turn = await self._ask_for_turn()
            if turn and turn.verdict == "steer" and turn.current:
                if await self._forward_prompt(turn.current):
                    return Ended(End(status="completed", steered_into=turn.current))
                self._turn, self._if_busy = None, "queue"
                turn = await self._ask_for_turn()
        except ActivityError as error:
            return self._retry(describe(error))
        if turn is None or turn.verdict == "dropped":
            return _STOPPED
        if turn.gives_the_turn:
            return WaitEnded()
        if turn.failure:
            return Ended(End(status="failed", failure=turn.failure))
        why = {
            "closed": IS_CLOSED,
            "unknown_turn": f"has no turn {self._replace!r}, which may have been replaced already",
        }.get(turn.verdict, f"is busy with the run {turn.current!r}")
        return _failed(ConflictError, f"The conversation {self._core.state.conversation!r} {why}.")

    async def load(self) -> Event:
        if self._core.state.loaded:
            return WaitEnded()
        activity = self._start(names.LOAD_ACTIVITY, self._load, _LOAD_TIMEOUT)
        if not await self._wait_for(activity, _SLOT_GRACE):
            return _STOPPED
        result = await activities.fold_result(activity, self._core.apply)
        if failure := result.failure:
            if _is_from_format_1(failure) and workflow.patched(patches.WAIT_FOR_AN_UPGRADED_WORKER):
                message = (
                    "A worker with an older Belay took the run, which waits for one that is "
                    "upgraded."
                )
                failure = Failure(type=OLDER_WORKER, message=message, retryable=True)
            return self._retry(failure)
        # A Belay client has set these. Temporal's CLI and a pipeline have not.
        if memos := {name: it for name, it in result.memo.items() if name not in workflow.memo()}:
            workflow.upsert_memo(memos)
        return _STOPPED if result.kind == "stopped" else WaitEnded()

    async def leave_conversation(self) -> None:
        state, task_queue = self._core.state, workflow.info().task_queue
        if not state.conversation:
            return
        id = names.conversation_workflow_id(task_queue, state.conversation)
        spelled_out = names.spelled_out_conversation_id(task_queue, state.conversation)
        if id != spelled_out and not workflow.patched(patches.LIMIT_ID_BYTES):
            id = spelled_out
        # A conversation that misses this signal finds the ending when it next checks on the turn.
        with suppress(FailureError):
            await workflow.get_external_workflow_handle(id).signal(names.LEAVE, state.id)

    async def _ask_for_turn(self) -> Verdict | None:
        """The conversation's verdict, or None if the run was called off before it came."""
        state = self._core.state
        assert state.conversation
        if self._turn is None:
            # A Belay client has asked already, to fix the order. The Temporal CLI cannot.
            join = Join(
                conversation=state.conversation,
                run=state.id,
                if_busy=self._if_busy,
                replace=self._replace,
                agent=state.agent,
                owner=state.owner,
            )
            if await self._call(names.JOIN_ACTIVITY, join) is False:
                return self._turn or Verdict(verdict="closed")
            # A superseded run still takes its turn, so that its message is in the conversation.
            if not await _wait_while_open(join, self._has_waited_enough):
                return Verdict(verdict="closed")
        await workflow.wait_condition(self._has_waited_enough)
        first_stop_was_mild = state.stop and state.stop.cause in MILD_CAUSES
        if (
            not self._turn
            and first_stop_was_mild
            and not workflow.patched(patches.HEED_LATER_STOPS)
        ):
            await workflow.wait_condition(lambda: bool(self._turn))
        return self._turn

    def _has_waited_enough(self) -> bool:
        return bool(self._turn) or self._lifecycle().called_off

    async def _forward_prompt(self, current: str) -> bool:
        """Steer the running turn with this run's prompt. False if that is not possible."""
        state = self._core.state
        if (text := as_text(state.checkpoint.prompt)) is None:
            return False
        forward = Forward(run=current, id=names.within_limit(f"run:{state.id}"), text=text)
        return bool(await self._call(names.FORWARD_ACTIVITY, forward))

    async def _call(self, name: str, input: Retryable) -> bool | None:
        """The activity's answer, or None if the run was called off before it came."""
        activity = self._start(name, input, _SHORT_TIMEOUT)
        if not await self._wait_for(activity, None if self._queued else _SLOT_GRACE):
            return None
        try:
            return bool(await activities.value_of(activity))
        except ActivityError as error:
            if isinstance(error.cause, CancelledError):
                return None
            raise

    def _start(self, name: str, input: Retryable, timeout: timedelta) -> activities.Activity:
        if failure := self._lifecycle().failure:
            # Readers find this entry in the activity's input, and so show the failure too.
            retry = Claim(claim=self._core.state.claim, after=failure)
            self._core.apply(retry)
            input = input.model_copy(update={"retry": retry})
        # Histories in format 1 left these retries to Temporal.
        retries = activities.ONCE if workflow.patched(patches.RETRY_PREPARATION) else None
        return activities.start(name, input, timeout, retry_policy=retries)

    async def _wait_for(self, activity: activities.Activity, grace: timedelta | None) -> bool:
        """Wait for the activity to end. False if the run was called off and it did not."""
        await workflow.wait_condition(lambda: activity.done() or self._lifecycle().called_off)
        if activity.done() or not workflow.patched(patches.STOP_WHILE_PREPARING):
            return True
        if grace:
            await activities.wait_at_most(grace, activity.done)
        # An activity that no worker has taken ends at once. One that is running may still finish.
        activity.cancel()
        await activities.wait_at_most(activities.STOP_GRACE, activity.done)
        return activity.done()

    def _retry(self, failure: Failure) -> PreparationFailed:
        state = self._core.state
        return PreparationFailed(
            failure, Tries(state.attempts_without_progress, state.max_attempts)
        )


async def _wait_while_open(join: Join, is_over: Callable[[], bool]) -> bool:
    """Wait until `is_over`. False if the conversation's workflow has ended before that.

    A conversation that an operator terminates or deletes can tell nobody, so the run asks.
    """
    if not is_over() and workflow.patched(patches.CHECK_WHILE_QUEUED):
        for checks in count():
            pause = min(FIRST_CHECK * 2 ** min(checks, 20), _LONGEST_PAUSE)
            pause = pause if checks < _FREQUENT_CHECKS else timedelta(days=1)
            await activities.wait_at_most(pause, is_over)
            if is_over():
                break
            if await _has_ended(join, is_over):
                return False
    await workflow.wait_condition(is_over)
    return True


async def _has_ended(join: Join, is_over: Callable[[], bool]) -> bool:
    activity = activities.start(names.CHECK_ACTIVITY, join, _CHECK_TIMEOUT)
    await workflow.wait_condition(lambda: activity.done() or is_over())
    if not activity.done():
        activity.cancel()
        return False
    with suppress(ActivityError):
        return await activities.value_of(activity) is False and not is_over()
    return False


def _is_from_format_1(failure: Failure) -> bool:
    """Stored histories hold waits, which count as no attempt, after such a worker failed to load.

    Its activity raised these errors. Today's returns them, and its messages begin otherwise.
    """
    cannot_parse = failure.type in ("ValidationError", "KeyError", "AssertionError")
    raised = cannot_parse and failure.message.startswith(failure.type)
    return raised or "this Belay reads up to 1." in failure.message


def _failed(kind: type[Exception], message: str) -> Ended:
    return Ended(End(status="failed", failure=Failure(type=kind.__name__, message=message)))
