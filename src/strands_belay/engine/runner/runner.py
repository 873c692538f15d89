"""One attempt at a run, in five steps: restore, build, invoke, shut down, and give the result."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowHandle
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from strands_belay.app.spec import AgentSpec
from strands_belay.contract import names
from strands_belay.contract.journal import fold, messages
from strands_belay.contract.journal.entries import AttemptStarted, Entry, Result, Stay, Steer, Wake
from strands_belay.contract.journal.state import FORMAT, Checkpoint, State
from strands_belay.contract.journal.values import Values
from strands_belay.contract.protocol import OPERATOR_HOLD, AttemptInput, AttemptResult
from strands_belay.engine.attempt import clock
from strands_belay.engine.attempt.attempt import Attempt, logger
from strands_belay.engine.attempt.journal import Journal
from strands_belay.engine.attempt.late_results import shared_with_next_attempt
from strands_belay.engine.attempt.lifecycle import Attachment, ExitReason
from strands_belay.engine.attempt.link import Refused, own_workflow, signal
from strands_belay.engine.runner import suspects
from strands_belay.engine.runner.build import takes_turns
from strands_belay.engine.runner.driver import Driver
from strands_belay.engine.runner.exits import ExitWatcher, Settings, take_answers
from strands_belay.engine.runner.gauges import counting_a_run
from strands_belay.engine.runner.kept_runs import KeptRun, KeptRuns, current_kept_runs
from strands_belay.engine.runner.shutdown import shut_down
from strands_belay.history.runs import RunReader

_LOOK_AGAIN_SECONDS = 0.05
"""Some calls keep the worker only for a time, and nothing tells of the end of that."""
_RESULTS: dict[ExitReason, dict[str, Any]] = {
    ExitReason.TEST_MOVE: {"kind": "handover", "cause": "test"},
    ExitReason.SHUTDOWN: {"kind": "handover", "cause": "shutdown"},
    ExitReason.ROLLOVER: {"kind": "rollover"},
    ExitReason.OPERATOR: {"kind": "handover", "cause": "operator"},
    ExitReason.WAITING: {"kind": "waiting"},
    ExitReason.TRANSIENT_ERROR: {"kind": "error"},
    ExitReason.STOPPED: {"kind": "stopped"},
    ExitReason.PERMANENT_ERROR: {"kind": "error"},
    ExitReason.DONE: {"kind": "done"},
    ExitReason.FENCED: {"kind": "handover", "cause": "fenced"},
}


async def run_attempt(input: AttemptInput, spec: AgentSpec, settings: Settings) -> AttemptResult:
    info = activity.info()
    clock.note(info.started_time)
    if info.attempt > 1 or info.heartbeat_details:
        # An operator has brought this activity back, and its claim may be half used.
        return AttemptResult(**_RESULTS[ExitReason.OPERATOR])
    if activity.is_worker_shutdown():
        return AttemptResult(**_RESULTS[ExitReason.SHUTDOWN])
    state = await _restore(input)
    if (state.claim, state.seq) != (input.claim.claim, 0):
        return AttemptResult(kind="handover", cause="stale")
    if input.claim.after and state.attempts_without_progress >= settings.max_attempts:
        # Every earlier attempt failed before its first write, which tells the workflow this limit.
        started = AttemptStarted(max_attempts=settings.max_attempts)
        return AttemptResult(kind="error", entries=[started.wire()], failure=input.claim.after)
    kept_runs = current_kept_runs.get()
    kept = None if kept_runs is None else await kept_runs.take(state)
    if kept is None and suspects.must_wait(state, settings.max_attempts):
        return AttemptResult(kind="handover", cause="suspect")
    attempt = _take_up(kept.attempt, input, state) if kept else _begin(input, state, spec, settings)
    with suspects.watching(attempt, settings.max_attempts), counting_a_run(attempt.task_queue):
        return await AttemptRunner(attempt, kept.driver if kept else None, input, settings).run()


def _begin(input: AttemptInput, state: State, spec: AgentSpec, settings: Settings) -> Attempt:
    info = activity.info()
    return Attempt(
        Journal(own_workflow(), state, input.writes, spec.text_interval),
        spec,
        (info.heartbeat_timeout or settings.heartbeat_timeout).total_seconds(),
        input.task_queue or info.task_queue,
        move_after_every_step=settings.move_after_every_step,
    )


def _take_up(attempt: Attempt, input: AttemptInput, recorded: State) -> Attempt:
    """Tell an attempt that was kept alive what the workflow has taken while it had no activity."""
    questions = recorded.checkpoint.questions
    answers = {id: it.answer_as_sent for id, it in questions.items() if it.answer is not None}
    with attempt.lock:
        attempt.journal.attach(own_workflow(), input.writes)
        attempt.state.segment = recorded.segment
        for id, text in recorded.steers.items():
            fold.apply(attempt.state, Steer(id=id, text=text))
        take_answers(attempt, answers)
        fold.apply(attempt.state, input.claim)
    return attempt


async def _restore(input: AttemptInput) -> State:
    snapshot = input.starting_state
    if snapshot is not None:
        fold.check_format(snapshot["format"])
        if "base" not in snapshot:
            return State.model_validate(snapshot)
    info = activity.info()
    reader = RunReader(activity.client(), info.workflow_id or "")
    return await reader.state(info.workflow_run_id or "")


class AttemptRunner:
    """Runs on the worker's loop, where nothing that the agent does can hold it up."""

    def __init__(
        self, attempt: Attempt, driver: Driver | None, input: AttemptInput, settings: Settings
    ) -> None:
        """`driver` is that of an attempt that was kept alive."""
        self._attempt, self._driver, self._settings = attempt, driver, settings
        # A paused run must not hold an agent object that other runs take turns to use.
        must_move = settings.move_after_every_step or takes_turns(attempt.spec.factory)
        self._kept_runs = None if must_move else current_kept_runs.get()
        self._exits = ExitWatcher(attempt, settings, input, can_be_kept=self._kept_runs is not None)
        self._usage_before = attempt.state.usage
        self._left: tuple[ExitReason, list[list[Entry]]] | None = None
        """Once the attempt is detached: why, and what the activity's result is to carry."""

    async def run(self) -> AttemptResult:
        """Temporal's cancellation of the activity is a request, so it is kept from the steps."""
        steps = asyncio.create_task(self._steps())
        while True:
            try:
                return await asyncio.shield(steps)
            except asyncio.CancelledError:
                if steps.done():
                    return steps.result()
                self._exits.on_activity_cancel()

    async def _steps(self) -> AttemptResult:
        attempt, is_kept = self._attempt, self._driver is not None
        started = AttemptStarted(
            max_attempts=self._settings.max_attempts,
            format=FORMAT,
            kept_alive=is_kept,
            worker=activity.client().identity,
            version=self._settings.version,
        )
        lost = [] if is_kept else _lost_nested_calls(attempt.state.checkpoint)
        attempt.journal.add(started, *lost)
        with shared_with_next_attempt(attempt):
            async with self._exits.watching():
                attempt.set_attachment(Attachment.ATTACHED)
                # The driver builds and invokes the agent, on the agents' loop.
                self._driver = driver = self._driver or Driver(attempt)
                while not await attempt.until(self._is_to_return, self._look_again_seconds):
                    await attempt.until(lambda: attempt.may_leave or attempt.lifecycle.exit)
                if self._left is None:
                    await self._shut_down(driver)
            self._measure()
            return await self._result()

    @property
    def _look_again_seconds(self) -> float:
        return _LOOK_AGAIN_SECONDS if self._attempt.may_leave else 0

    def _is_to_return(self) -> bool:
        """This runs under the lock, so no call can begin between the check and the change."""
        attempt = self._attempt
        # With another reason to end, an agent may have halted that has nothing to wait for.
        if attempt.lifecycle.exit is None and (reason := self._reason_to_leave()):
            is_protecting = any(call.standing.stop_grace != 0 for call in attempt.calls)
            if self._kept_runs is None or is_protecting or attempt.state.checkpoint.answer:
                attempt.request_exit(reason)
            elif not attempt.journal.is_awaited:
                self._detach(self._kept_runs, reason)
        return self._left is not None or attempt.lifecycle.exit is not None

    def _reason_to_leave(self) -> ExitReason | None:
        attempt = self._attempt
        if attempt.awaited and not any(it.standing.keeps_the_worker for it in attempt.calls):
            return ExitReason.WAITING
        is_full = attempt.attachment is Attachment.DETACHING
        return ExitReason.ROLLOVER if is_full and attempt.is_idle else None

    def _detach(self, kept_runs: KeptRuns, reason: ExitReason) -> None:
        attempt, id = self._attempt, uuid.uuid4().hex[:12]
        assert self._driver
        attempt.set_attachment(Attachment.DETACHED)
        attempt.journal.add(Stay(queue=kept_runs.address(), id=id))
        if reason is ExitReason.WAITING:
            attempt.wait_for(attempt.awaited)
            attempt.journal.on_need = _waker(attempt, own_workflow(), id)
        self._left = (reason, attempt.journal.take_unsent())
        kept_runs.keep(KeptRun(id, attempt, self._driver))

    async def _shut_down(self, driver: Driver) -> None:
        attempt, kept_runs = self._attempt, self._kept_runs
        await shut_down(attempt, driver)
        if attempt.lifecycle.exit is ExitReason.WAITING:
            attempt.wait_for(attempt.awaited)
        if attempt.lifecycle.exit is ExitReason.OPERATOR:
            await self._hold_for_operator()
        # Under worker versioning, the next turn must be free to go to the current version.
        has_next_turn = attempt.state.conversation and attempt.lifecycle.ends_the_run
        if has_next_turn and kept_runs is not None and not kept_runs.queue.is_versioned:
            attempt.journal.add(Stay(queue=kept_runs.address()))

    async def _hold_for_operator(self) -> None:
        """Temporal holds a paused activity only if it fails, and a failure carries no entries."""
        attempt = self._attempt
        written = attempt.journal.write_now()
        written.add_done_callback(lambda _: attempt.notify())

        def is_overtaken() -> bool:
            lifecycle = attempt.lifecycle
            return (
                ExitReason.SHUTDOWN in lifecycle.exits or lifecycle.exit is not ExitReason.OPERATOR
            )

        await attempt.until(lambda: written.done() or is_overtaken())
        if written.done() and attempt.lifecycle.exit is ExitReason.OPERATOR:
            raise ApplicationError(
                "Paused or reset by an operator.",
                type=OPERATOR_HOLD,
                category=ApplicationErrorCategory.BENIGN,
            )

    async def _result(self) -> AttemptResult:
        attempt = self._attempt
        exit, unsent = self._left or (attempt.lifecycle.exit, attempt.journal.take_unsent())
        assert exit
        reason = _RESULTS[exit].get("cause", _RESULTS[exit]["kind"])
        what = "stays alive on" if self._left else "leaves"
        logger.info("Run %r %s this worker: %s.", attempt.state.id, what, reason)
        try:
            entries = (
                [] if exit is ExitReason.FENCED else await attempt.journal.for_a_result(unsent)
            )
        except Refused:
            attempt.request_exit(exit := ExitReason.FENCED)
            entries = []
        failure = attempt.lifecycle.failure if _RESULTS[exit]["kind"] == "error" else None
        return AttemptResult(**_RESULTS[exit], entries=entries, failure=failure)

    def _measure(self) -> None:
        meter, state = activity.metric_meter(), self._attempt.state
        used = {
            "input": state.usage.input_tokens - self._usage_before.input_tokens,
            "output": state.usage.output_tokens - self._usage_before.output_tokens,
        }
        for direction, tokens in used.items():
            if tokens > 0:
                counter = meter.create_counter("belay_tokens", "Model tokens")
                counter.add(tokens, {"agent": state.agent, "direction": direction})
        if self._exits.stopped_at:
            meter.create_histogram_timedelta(
                "belay_stop_latency", "From a stop being taken to the agent's silence", "duration"
            ).record(timedelta(seconds=max(0.0, self._attempt.now() - self._exits.stopped_at)))


def _waker(attempt: Attempt, workflow: WorkflowHandle[Any, Any], id: str) -> Callable[[], None]:
    """A paused run can get work with no answer, as when a program gives up on its own sleep."""

    async def wake() -> None:
        with suppress(Refused, RPCError):
            await signal(workflow, names.DELIVER, Wake(id=id).wire())

    def on_need() -> None:
        attempt.journal.on_need = None
        with suppress(RuntimeError):  # A thread can outlive the worker's loop.
            Context().run(asyncio.run_coroutine_threadsafe, wake(), attempt.worker_loop)

    return on_need


def _lost_nested_calls(checkpoint: Checkpoint) -> list[Result]:
    """Results for open calls that are in no recorded reply, since nothing will make them again."""
    results = []
    of_programs = {(Values(it.values).call or {}).get("id") for it in checkpoint.agents.values()}
    records = checkpoint.agents.values()
    of_tasks = {task["key"] for it in records for task in Values(it.values).tasks.values()}
    for key, call in checkpoint.calls.items():
        if key in of_programs or key in of_tasks:
            continue
        said = checkpoint.record_of(call.tool.source).messages
        if (call.slot or call.tool.id) not in messages.open_tool_uses(said):
            running = call.tool.status == "running"
            results.append(Result(key=key, status="unknown" if running else "stopped"))
    return results
