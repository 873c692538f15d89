"""One attempt at a run, in five steps: restore, build, invoke, shut down, and give the result."""

import asyncio
import time
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from strands_belay.app.spec import AgentSpec
from strands_belay.contract.journal import fold, messages
from strands_belay.contract.journal.entries import AttemptStarted, Result
from strands_belay.contract.journal.state import FORMAT, AgentRecord, Checkpoint, State
from strands_belay.contract.protocol import OPERATOR_HOLD, AttemptInput, AttemptResult
from strands_belay.engine.attempt.attempt import Attempt, logger
from strands_belay.engine.attempt.journal import Journal
from strands_belay.engine.attempt.late_results import shared_with_next_attempt
from strands_belay.engine.attempt.lifecycle import ExitReason
from strands_belay.engine.attempt.link import Refused, own_workflow
from strands_belay.engine.runner.driver import Driver
from strands_belay.engine.runner.exits import ExitWatcher, Settings
from strands_belay.engine.runner.shutdown import shut_down
from strands_belay.engine.state.values import Values
from strands_belay.history.runs import RunReader

_LOOK_AGAIN_SECONDS = 0.05
"""Some calls keep the worker only for a time, and nothing tells of the end of that."""
_RESULTS: dict[ExitReason, dict[str, Any]] = {
    ExitReason.TEST_MOVE: {"kind": "handover", "cause": "test"},
    ExitReason.ANSWERED: {"kind": "handover", "cause": "answered"},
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
    return await AttemptRunner(input, state, spec, settings).run()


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
        self, input: AttemptInput, state: State, spec: AgentSpec, settings: Settings
    ) -> None:
        journal = Journal(own_workflow(), state, input.writes, spec.text_interval)
        timeout = activity.info().heartbeat_timeout or settings.heartbeat_timeout
        self._attempt = Attempt(
            journal,
            spec,
            timeout.total_seconds(),
            move_after_every_step=settings.move_after_every_step,
        )
        self._exits = ExitWatcher(self._attempt, settings, input.room, input.parent)
        self._started = AttemptStarted(max_attempts=settings.max_attempts, format=FORMAT)
        self._usage_before = state.usage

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
        attempt = self._attempt
        attempt.journal.add(self._started, *_lost_nested_calls(attempt.state.checkpoint))
        with shared_with_next_attempt(attempt):
            async with self._exits.watching():
                driver = Driver(attempt)  # It builds and invokes the agent, on the agents' loop.
                await self._until_it_is_to_end()
                await shut_down(attempt, driver)
                if attempt.lifecycle.exit is ExitReason.WAITING:
                    attempt.wait_for(attempt.awaited)
                if attempt.lifecycle.exit is ExitReason.OPERATOR:
                    await self._hold_for_operator()
            self._measure()
            return await self._result()

    async def _until_it_is_to_end(self) -> None:
        attempt = self._attempt

        def has_an_exit() -> bool:
            is_held_up = attempt.awaited and not any(
                it.standing.keeps_the_worker for it in attempt.calls
            )
            # With another reason to end, an agent may have halted that has nothing to wait for.
            if is_held_up and attempt.lifecycle.exit is None:
                attempt.request_exit(ExitReason.WAITING)
            return attempt.lifecycle.exit is not None

        while not await attempt.until(has_an_exit, _LOOK_AGAIN_SECONDS if attempt.awaited else 0):
            await attempt.until(lambda: attempt.awaited or attempt.lifecycle.exit)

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
        exit = attempt.lifecycle.exit
        assert exit
        reason = _RESULTS[exit].get("cause", _RESULTS[exit]["kind"])
        logger.info("Run %r leaves this worker: %s.", attempt.state.id, reason)
        try:
            entries = [] if exit is ExitReason.FENCED else await attempt.journal.unsent_entries()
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
            ).record(timedelta(seconds=max(0.0, time.time() - self._exits.stopped_at)))


def _lost_nested_calls(checkpoint: Checkpoint) -> list[Result]:
    """Results for open calls that are in no recorded reply, since nothing will make them again."""
    results = []
    of_programs = {(Values(it.values).call or {}).get("id") for it in checkpoint.agents.values()}
    for key, call in checkpoint.calls.items():
        if key in of_programs:
            continue
        said = checkpoint.agents.get(call.tool.source, AgentRecord()).messages
        if (call.slot or call.tool.id) not in messages.open_tool_uses(said):
            running = call.tool.status == "running"
            results.append(Result(key=key, status="unknown" if running else "stopped"))
    return results
