"""One call of a tool: its phases, its permit, its policy, and how it is interrupted."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from enum import Enum, auto
from typing import Any

from strands.interrupt import InterruptException
from strands.middleware import ToolResultEvent
from strands.types.tools import AgentTool

from strands_belay.app.spec import ToolPolicy
from strands_belay.app.toolcall import DurableTool
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal import pauses, repairs
from strands_belay.contract.journal.messages import error_result
from strands_belay.contract.journal.state import ActivityCall, CutBy
from strands_belay.contract.views.models import Child, PauseKind
from strands_belay.contract.wire import Json, encode
from strands_belay.engine.attempt.attempt import ActiveCall, Attempt
from strands_belay.engine.attempt.lifecycle import Attachment, ExitReason, Standing
from strands_belay.engine.internals import mcp_clients, tool_kinds
from strands_belay.engine.steps.pause import ActivePause
from strands_belay.engine.steps.policies import may_run_again
from strands_belay.engine.steps.tool_task import ToolTask, YieldsAsProgress


class CallKind(Enum):
    LOCAL = auto()
    """An ordinary tool, which a recorded reply asked for."""
    SUB_AGENT = auto()
    """`agent.as_tool()`. The sub-agent's own calls are recorded, so it can carry on."""
    REMOTE = auto()
    """A tool whose work goes on in another system, where it can be found again."""
    WAITING = auto()
    """A tool that only waits for an activity or for the caller."""
    NESTED = auto()
    """A call that is in no recorded reply: a tool or a hook made it directly."""


REATTACHED = (CallKind.SUB_AGENT, CallKind.REMOTE, CallKind.WAITING)


class ToolPhase(Enum):
    NEW = auto()
    """The agent's hooks are deciding whether and how to make the call."""
    AWAITING_PERMIT = auto()
    RUNNING = auto()
    RETURNED = auto()
    """The tool has given its result, and the agent's hooks may still change it."""
    REPORTED = auto()
    """The tool is not run. The model gets an error that says why."""
    TIMED_OUT = auto()
    """The tool is being cancelled, and the model gets an error that says so."""
    CANCELLING = auto()
    """The tool is being cancelled, and the call gets no result."""
    WITHDRAWN = auto()
    """The tool was never started, and a later attempt may start it."""
    PAUSED = auto()
    """A hook or the tool has a question for a person."""
    RETRIED = auto()
    """A hook asked for the call again, and a new `ActiveToolCall` has taken its place."""
    RECORDED = auto()
    CANCELLED = auto()
    STILL_RUNNING = auto()


CANCELLED = (ToolPhase.CANCELLING, ToolPhase.CANCELLED, ToolPhase.STILL_RUNNING)


class ToolEvent(Enum):
    PERMIT_REQUESTED = auto()
    PERMIT_GRANTED = auto()
    NOT_TO_BE_RUN = auto()
    RESULT_GIVEN = auto()
    QUESTION_ASKED = auto()
    TIME_RAN_OUT = auto()
    CANCEL_REQUESTED = auto()
    """By a stop, a refused permit, a handover, or Strands itself."""
    RETRY_REQUESTED = auto()
    RESULT_RECORDED = auto()
    EXITED = auto()
    GAVE_UP_WAITING = auto()


_P, _E = ToolPhase, ToolEvent
_NEXT = {
    (_P.NEW, _E.PERMIT_REQUESTED): _P.AWAITING_PERMIT,
    (_P.NEW, _E.NOT_TO_BE_RUN): _P.REPORTED,
    (_P.NEW, _E.QUESTION_ASKED): _P.PAUSED,
    (_P.NEW, _E.CANCEL_REQUESTED): _P.WITHDRAWN,
    # A hook or middleware can give the result, or ask again, with the tool never reached.
    (_P.NEW, _E.RESULT_RECORDED): _P.RECORDED,
    (_P.NEW, _E.RETRY_REQUESTED): _P.RETRIED,
    (_P.AWAITING_PERMIT, _E.PERMIT_GRANTED): _P.RUNNING,
    (_P.AWAITING_PERMIT, _E.CANCEL_REQUESTED): _P.WITHDRAWN,
    (_P.RUNNING, _E.RESULT_GIVEN): _P.RETURNED,
    (_P.RUNNING, _E.QUESTION_ASKED): _P.PAUSED,
    (_P.RUNNING, _E.TIME_RAN_OUT): _P.TIMED_OUT,
    (_P.RUNNING, _E.CANCEL_REQUESTED): _P.CANCELLING,
    (_P.RETURNED, _E.RESULT_RECORDED): _P.RECORDED,
    (_P.RETURNED, _E.RETRY_REQUESTED): _P.RETRIED,
    (_P.RETURNED, _E.QUESTION_ASKED): _P.PAUSED,
    (_P.RETURNED, _E.CANCEL_REQUESTED): _P.CANCELLING,
    (_P.REPORTED, _E.RESULT_RECORDED): _P.RECORDED,
    (_P.REPORTED, _E.CANCEL_REQUESTED): _P.WITHDRAWN,
    (_P.TIMED_OUT, _E.RESULT_RECORDED): _P.RECORDED,
    (_P.TIMED_OUT, _E.RETRY_REQUESTED): _P.RETRIED,
    (_P.TIMED_OUT, _E.CANCEL_REQUESTED): _P.CANCELLING,
    (_P.CANCELLING, _E.EXITED): _P.CANCELLED,
    (_P.CANCELLING, _E.GAVE_UP_WAITING): _P.STILL_RUNNING,
}


def transition(phase: ToolPhase, event: ToolEvent) -> ToolPhase:
    """An event that is not listed for a phase leaves it as it is.

    That is how races are settled: a permit that arrives after a stop finds the call WITHDRAWN,
    and a result that arrives after one finds it CANCELLING.
    """
    return _NEXT.get((phase, event), phase)


def accepts(phase: ToolPhase, event: ToolEvent) -> bool:
    return (phase, event) in _NEXT


EXIT_SECONDS = 3.0
"""For what was cancelled to end, or for a remote task to confirm that it has."""
_MAX_REPORT = 500
_CUT_BY: dict[ExitReason, CutBy] = {
    ExitReason.SHUTDOWN: "shutdown",
    ExitReason.OPERATOR: "operator",
    ExitReason.ROLLOVER: "rollover",
}


class ActiveToolCall(ActiveCall):
    """It is also the `toolcall.Journaled` that code inside the tool sees."""

    def __init__(
        self, attempt: Attempt, parent: ActiveCall, name: str, key: str, kind: CallKind
    ) -> None:
        super().__init__(attempt, name, parent)
        self.key, self.kind = key, kind
        self.phase = ToolPhase.NEW
        self.tool: AgentTool | None = None
        self.policy = ToolPolicy()
        """This, `tool` and `kind` are final only once the agent's hooks have chosen the tool."""
        known = attempt.state.checkpoint.calls.get(key)
        self.note = known.note if known else None
        self.earlier_status = known.tool.status if known else None
        self.cut_by = known.cut_by if known else None
        self.scope_key = (known and known.scope) or key
        """What is inside it is recorded under this. It differs if it carries on an earlier call."""
        self.is_in_the_background = False
        """It is a background task of Strands, so its agent does not wait for it."""
        self.is_held_up = False
        """An agent inside it has halted, so it cannot finish in this attempt."""
        self.own_result: Any = None
        """The error that Belay gives the model in place of the tool's result."""
        self._task: ToolTask | None = None
        self._began: float | None = None
        self._ended: float | None = None
        self._permit: e.Call | None = None
        """Set once it has been asked for."""
        self._yields = YieldsAsProgress(lambda text: self.report(text, None, None))
        attempt.begin_call(self)

    def advance(self, event: ToolEvent) -> bool:
        """False if the call is in no phase for `event`, which then changes nothing."""
        with self.attempt.lock:
            accepted, self.phase = accepts(self.phase, event), transition(self.phase, event)
            if self._began and self._ended is None and self.phase is not ToolPhase.RUNNING:
                self._ended = self.attempt.now()
            if self.phase in (ToolPhase.RECORDED, ToolPhase.PAUSED, ToolPhase.RETRIED):
                self.attempt.end_call(self)
        self.attempt.notify()
        return accepted

    # Starting and running.

    async def request_permit(self, entry: e.Call) -> bool:
        """True once the workflow has recorded the call and lets it start.

        A read-only call starts at once, unless the journal's writes have fallen behind.
        """
        attempt = self.attempt
        with attempt.lock:
            # A read-only call needs no permit, so the hook or tool that it is part of can finish.
            finishes = self.policy.read_only and not self.can_be_found_again
            if attempt.lifecycle.is_interrupted or (attempt.lifecycle.stopped and not finishes):
                self.advance(ToolEvent.CANCEL_REQUESTED)
            if not self.advance(ToolEvent.PERMIT_REQUESTED):
                return False
            scope = None if self.scope_key == self.key else self.scope_key
            if self.policy.read_only or scope:
                entry = entry.model_copy(
                    update={"read_only": self.policy.read_only, "scope": scope}
                )
            self._permit, written_with_it = entry, list(attempt.unconfirmed_results)
            if entry.read_only and not attempt.journal.is_behind:
                attempt.journal.add(entry)
                return self.advance(ToolEvent.PERMIT_GRANTED)
        permitted = await self._is_permitted()
        with attempt.lock:
            for key in written_with_it:
                attempt.unconfirmed_results.pop(key, None)
            if not permitted or attempt.lifecycle.is_interrupted:
                self.advance(ToolEvent.CANCEL_REQUESTED)
            return self.advance(ToolEvent.PERMIT_GRANTED)

    async def _is_permitted(self) -> bool:
        assert self._permit
        while True:
            asked_at = time.monotonic()
            if not await asyncio.wrap_future(self.attempt.journal.write_now(self._permit)):
                self.attempt.request_exit(ExitReason.STOPPED)
                return False
            # If the permit took over half a heartbeat timeout to arrive, another worker may own
            # the run by now. Ask again.
            if time.monotonic() - asked_at < self.attempt.heartbeat_seconds / 2:
                return True

    async def run(
        self, events: AsyncGenerator[Any, None], tool_use_id: Any, on_start: Callable[[], object]
    ) -> AsyncGenerator[Any, None]:
        """Pass the tool's events on. If the call is cancelled, they end with no result."""
        with self.attempt.lock:
            if self.phase is not ToolPhase.RUNNING:
                return
            assigned: dict[ContextVar[Any], Any] = {}
            events = _noting_assignments(events, assigned)
            task = ToolTask(self.attempt, self.name, events, on_start, self._on_event)
            self._task, self._began = task, self.attempt.now()
        timeout, timer, expired = self.policy.timeout, None, object()
        if timeout:
            loop = asyncio.get_running_loop()
            timer = loop.call_later(timeout.total_seconds(), task.queue.put_nowait, expired)
        try:
            while (event := await task.queue.get()) is not task.task:
                if event is expired:
                    if self.advance(ToolEvent.TIME_RAN_OUT):
                        self.own_result = self.cut_short(tool_use_id, await self._time_out(task))
                        yield ToolResultEvent(self.own_result)
                        return
                elif not self.is_cancelled:
                    if tool_kinds.is_interrupt(event):
                        self.pause()
                        _assign(assigned)  # Strands reads no further.
                    yield event
            _assign(assigned)
            self._check_ending(task)
        except InterruptException:
            self.pause()
            raise
        finally:
            if timer:
                timer.cancel()
            if self.phase is ToolPhase.RUNNING:
                # Strands dropped the call: a graph's node timed out, or its sibling failed.
                self.cancel()
            # Strands closes `events` next, which raises while a task is still inside it.
            if self.own_result is None:
                await task.wait()

    @property
    def timing(self) -> e.Timing:
        """None if the tool was never started. The agent's hooks are no part of it."""
        if self._began is None:
            return None
        return e.timing(self._began, self._ended or self.attempt.now())

    def cut_short(self, tool_use_id: Any, reason: str) -> Json:
        """The result of a call that was ended before it could give its own."""
        return error_result(tool_use_id, reason)

    def _on_event(self, event: Any) -> None:
        if isinstance(event, ToolResultEvent):
            self.advance(ToolEvent.RESULT_GIVEN)
        elif self.kind is not CallKind.SUB_AGENT and self.attempt.spec.text_interval:
            self._yields.add(tool_kinds.yielded_by(event))

    def _check_ending(self, task: ToolTask) -> None:
        lifecycle = self.attempt.lifecycle
        if task.task.cancelled() and (lifecycle.stopped or lifecycle.is_interrupted):
            # An agent inside the tool has heard that the attempt is ending before this call has.
            self.cancel()
        if self.is_cancelled:
            self.cancel()
            if not task.task.cancelled():
                task.task.exception()
            return
        if not task.task.cancelled() and isinstance(task.task.exception(), InterruptException):
            task.task.result()
        self.advance(ToolEvent.RESULT_GIVEN)  # Strands turns an exception into an error result.
        if task.task.cancelled():
            raise RuntimeError("The tool was cancelled by something other than a stop.")
        task.task.result()

    def pause(self) -> None:
        with self.attempt.lock:
            if self.advance(ToolEvent.QUESTION_ASKED) and self._permit:
                paused = e.CallInterrupted(key=self.key, status="paused", at=self.timing)
                self.attempt.journal.add(paused)

    async def _time_out(self, task: ToolTask) -> str:
        """Cancel the tool, and return what the model is to be told."""
        self._cancel_work()
        confirmed = self.kind is not CallKind.REMOTE
        if self.note is not None and isinstance(self.tool, DurableTool):
            confirmed = await abandon(self.tool, self.note)
        waiting = self.attempt.until(lambda: self.has_exited, EXIT_SECONDS)
        exited = asyncio.run_coroutine_threadsafe(waiting, self.attempt.worker_loop)
        if await asyncio.wrap_future(exited):
            with self.attempt.lock:
                self.attempt.cancelled.discard(self)
        if not confirmed:
            self.attempt.journal.add(e.StillRunning(names=[self.name]))
        seconds = self.policy.timeout.total_seconds() if self.policy.timeout else 0
        ended = confirmed and self.has_exited and not self.may_run_elsewhere
        fate = "was interrupted" if ended else "may still be running"
        return (
            f"The call timed out after {seconds:g} s and {fate}. It may have partly taken effect."
        )

    # Pausing.

    @property
    def can_be_found_again(self) -> bool:
        """A later attempt would come back to it by itself."""
        return self.kind is not CallKind.NESTED and bool(self.parent and self.parent.can_carry_on)

    @property
    def can_move(self) -> bool:
        """A later attempt can make the call again. A timeout could not count the time between."""
        return self.can_be_found_again and self.policy.timeout is None

    @property
    def is_paused(self) -> bool:
        return any(child.standing.is_a_pause for child in list(self.children))

    async def wait_for(self, entry: e.BeginPause, *, can_move: bool = True) -> Any:
        """Pause inside the tool. If the run moves meanwhile, the tool runs again from its top."""
        pause = ActivePause(self, entry, can_move=can_move and self.can_move)
        if not pause.standing.is_a_pause or pause.question.answer is not None:
            return await pause.wait()
        self.attempt.journal.add(e.CallInterrupted(key=self.key, status="paused"))
        return await pause.wait(None if self.kind is CallKind.WAITING else self._may_go_on)

    async def after_a_cancelled_pause(self, key: str) -> None:
        """The tool itself has cancelled its wait, as after a timeout, and is about to go on."""
        self.attempt.journal.add(e.EndPause(key=key))
        if not await self._may_go_on():
            self.cancel()

    async def _may_go_on(self) -> bool:
        """What follows a pause may have effects, so it needs a permit of its own."""
        return await self._is_permitted() and not self.attempt.lifecycle.is_interrupted

    def question(self, place: str, kind: PauseKind, **fields: Any) -> e.BeginPause:
        source, _, name = self.name.rpartition("/")
        return e.BeginPause(
            key=f"{self.key}/{place}", kind=kind, name=name, source=source, **fields
        )

    # What the attempt's shutdown asks of it.

    @property
    def standing(self) -> Standing:
        lifecycle = self.attempt.lifecycle
        # A drain whose time is up cuts any call short. The process is about to end, and only a
        # call that is ended in good order can be recorded with the true reason.
        is_drained = lifecycle.is_interrupted and lifecycle.exit is ExitReason.SHUTDOWN
        is_protected = self.policy.on_stop == "finish" and not is_drained
        match self.phase:
            case _ if self.is_paused or self.is_held_up:
                return Standing.IDLE
            case ToolPhase.NEW | ToolPhase.REPORTED | ToolPhase.TIMED_OUT:
                return Standing.WORKING
            case ToolPhase.AWAITING_PERMIT:
                # A draining worker runs no workflow tasks, so the permit might never come.
                is_draining = ExitReason.SHUTDOWN in lifecycle.exits
                return Standing.IDLE if is_draining else Standing.WORKING
            case ToolPhase.RUNNING if self._can_be_taken_up:
                return Standing.PROTECTED_ELSEWHERE if is_protected else Standing.IDLE
            case ToolPhase.RUNNING | ToolPhase.RETURNED if is_protected:
                return Standing.PROTECTED
            case ToolPhase.RUNNING if self.kind is not CallKind.REMOTE:
                return Standing.WORKING
            case ToolPhase.RUNNING | ToolPhase.RETURNED:
                return Standing.NEARLY_DONE
        return Standing.IDLE

    @property
    def _can_be_taken_up(self) -> bool:
        """A later attempt can carry on the calls inside it, or find its remote task by its note."""
        return bool(self.children) if self._waits_for_calls_that_carry_on else self.note is not None

    @property
    def _waits_for_calls_that_carry_on(self) -> bool:
        """Its work is being done by calls that a later attempt can carry on."""
        return self.kind is CallKind.SUB_AGENT or any(it.can_carry_on for it in list(self.children))

    @property
    def is_cancelled(self) -> bool:
        has_timed_out = self._task is not None and self.own_result is not None
        timed_out = has_timed_out or self.phase is ToolPhase.TIMED_OUT
        return self.phase in CANCELLED or timed_out or super().is_cancelled

    @property
    def has_threads(self) -> bool:
        return bool(self._task and self._task.threads)

    @property
    def has_exited(self) -> bool:
        """A sub-agent's own calls answer for it."""
        return self.kind is CallKind.SUB_AGENT or self._task is None or self._task.has_exited

    @property
    def may_run_elsewhere(self) -> bool:
        return self._task is not None and mcp_clients.server_may_be_running(self.tool)

    @property
    def can_be_repeated(self) -> bool:
        is_under_way = self.phase in (ToolPhase.RUNNING, ToolPhase.RETURNED) and not self.is_paused
        return not is_under_way or self.kind in REATTACHED or may_run_again(self.policy)

    def notice_attachment(self) -> None:
        """While the run has no activity, a call that waits for work elsewhere shows as paused."""
        attempt = self.attempt
        known = attempt.state.checkpoint.calls.get(self.key)
        waits = self.kind in REATTACHED and self.phase is ToolPhase.RUNNING and not self.is_paused
        if not (waits and known and self._permit):
            return
        if attempt.attachment is Attachment.DETACHED:
            attempt.journal.add(e.CallInterrupted(key=self.key, status="paused"))
        elif attempt.attachment is Attachment.ATTACHED and known.tool.status == "paused":
            attempt.journal.add(self._permit)

    def interrupt(self) -> None:
        # A sub-agent call is not cancelled here, because one of its tools may have
        # on_stop="finish". Its calls are interrupted one by one.
        if not self._waits_for_calls_that_carry_on:
            self.cancel()

    def cancel(self) -> None:
        with self.attempt.lock:
            if self.advance(ToolEvent.CANCEL_REQUESTED) and self.phase is ToolPhase.CANCELLING:
                self._cancel_work()

    def _cancel_work(self) -> None:
        with self.attempt.lock:
            self.attempt.cancelled.add(self)
            for invocation in list(self.children):
                invocation.cancel()
        if self._task:
            self._task.cancel()

    def record_unfinished(self) -> None:
        attempt, lifecycle = self.attempt, self.attempt.lifecycle
        with attempt.lock:
            if self not in attempt.calls:
                return
            attempt.end_call(self)
            if self.phase is ToolPhase.WITHDRAWN:
                if self._permit:
                    attempt.journal.add(e.Withdraw(key=self.key, status=self.earlier_status))
                return
            self.advance(ToolEvent.EXITED if self.has_exited else ToolEvent.GAVE_UP_WAITING)
            paused = e.CallInterrupted(key=self.key, status="paused", at=self.timing)
            if self.is_paused:
                attempt.journal.add(paused)
            elif lifecycle.stopped or lifecycle.failure or not lifecycle.is_interrupted:
                attempt.journal.add(e.CallInterrupted(key=self.key, at=self.timing))
                # Its agent may carry on in this attempt, if the tool around it has timed out.
                attempt.calls_left_open[self.key] = "stopped"
                if self.kind is CallKind.REMOTE and self.note is None:
                    attempt.journal.add(e.StillRunning(names=[self.name]))
            elif self.kind in REATTACHED:
                attempt.journal.add(paused)
            elif causes := [by for exit, by in _CUT_BY.items() if exit in lifecycle.exits]:
                # The call stays "running", as after a crash, since its outcome is as unknown.
                attempt.journal.add(e.CutShort(key=self.key, by=causes[0], at=self.timing))

    # What code inside the tool can ask of it.

    @property
    def durable(self) -> bool:
        return self.kind is CallKind.REMOTE

    @property
    def in_doubt(self) -> bool:
        return self.earlier_status is not None and self.policy.on_crash != "retry"

    def report(self, message: str, done: float | None, total: float | None) -> None:
        if self.phase is ToolPhase.RUNNING:
            text = str(message)[:_MAX_REPORT]
            report = e.Report(key=self.key, message=text, done=done, total=total)
            self.attempt.journal.add_report(report)

    async def save(self, note: Any) -> None:
        self.note = encode(note)
        written = self.attempt.journal.write_now(e.RemoteHandle(key=self.key, note=self.note))
        self.attempt.notify()
        await asyncio.wrap_future(written)

    @property
    def owner(self) -> str | None:
        return self.attempt.state.owner

    @property
    def task_queue(self) -> str:
        return self.attempt.task_queue

    async def run_activity(self, activity: ActivityCall) -> Json:
        answer: Json = await self.wait_for(self.question("activity", "activity", activity=activity))
        return {"error": repairs.INTERRUPTED} if answer == pauses.CUT_SHORT else answer

    async def add_child_run(self, run_id: str, agent: str) -> None:
        child = Child(id=run_id, source=run_id, agent=agent, status="running")
        await asyncio.wrap_future(self.attempt.journal.write_now(e.ChildRun(child=child)))


async def _noting_assignments(
    events: AsyncGenerator[Any, None], assigned: dict[ContextVar[Any], Any]
) -> AsyncGenerator[Any, None]:
    """At an interrupt or the end, `assigned` has the variables that were set, less Belay's own."""
    before = copy_context()

    def note() -> None:
        for variable, value in copy_context().items():
            is_new = variable not in before or before[variable] is not value
            if is_new and not variable.name.startswith("belay_"):
                assigned[variable] = value

    try:
        async for event in events:
            if tool_kinds.is_interrupt(event):
                note()
            yield event
    finally:
        note()


def _assign(assigned: dict[ContextVar[Any], Any]) -> None:
    """In Strands a tool runs in its caller's task, so its hooks see what it has set."""
    for variable, value in list(assigned.items()):
        variable.set(value)


async def abandon(tool: DurableTool, note: Any) -> bool:
    """Cancel a remote task. True if it is known to have ended."""
    with suppress(Exception):
        async with asyncio.timeout(EXIT_SECONDS):
            return await tool.abandon(note)
    return False
