"""The phases of an agent run's workflow, as one frozen value and one pure function.

A deadline is a stop with the cause `deadline` and the mode `now`.

| Phase | Waits for | A stop |
|---|---|---|
| STARTING | A large prompt's chunks | Ends the wait; a run that has its prompt goes on to load |
| WAITING_FOR_TURN | The conversation | Ends the wait, unless the run is only superseded |
| LOADING | The copy of earlier work | Gives the copy a few seconds, so that the run keeps it |
| READY | Nothing: it picks the next phase | Closes |
| ATTEMPTING | The agent activity | Tells the activity, and closes when that has ended |
| QUEUED | A place among its owner's runs | Closes |
| PAUSED | Answers, a timer or an activity | Closes |
| BACKING_OFF | A timer | Closes, and the result shows the last failure |
| ROLLING_OVER | Tools' activities, open updates | Closes |
| CLOSING | Remote tasks, activities, children, open updates | Is passed on to background runs |
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from strands_belay.contract.journal.entries import End
from strands_belay.contract.journal.state import WAITS_FOR_A_WORKER, WORKER_LOST, Failure
from strands_belay.contract.protocol import AttemptResult
from strands_belay.contract.requests.request import StopMode
from strands_belay.contract.views.models import Cause

MILD_CAUSES = ("superseded", "budget", "unanswered")
"""These end a turn, but leave its message in the conversation and its background runs going."""

_LONGEST_BACKOFF_SECONDS = 60
_LONGEST_IDLE_BACKOFF_SECONDS = 4
_OTHER_WORKER_SECONDS = 2


class RunPhase(Enum):
    STARTING = auto()
    WAITING_FOR_TURN = auto()
    LOADING = auto()
    READY = auto()
    ATTEMPTING = auto()
    QUEUED = auto()
    PAUSED = auto()
    BACKING_OFF = auto()
    ROLLING_OVER = auto()
    CLOSING = auto()


@dataclass(frozen=True)
class RunLifecycle:
    phase: RunPhase = RunPhase.STARTING
    stop_mode: StopMode | None = None
    called_off: bool = False
    """Some stop has had a cause that is not among `MILD_CAUSES`."""
    failure: Failure | None = None
    """Of the last try. The next try records it in the journal, which counts it."""
    idle_attempts: int = 0
    """Attempts in a row that neither failed nor wrote anything."""
    backoff_seconds: float = 0
    after_backoff: RunPhase = RunPhase.READY
    segment_full: bool = False
    pipeline: str | None = None
    """The workflow type to continue as, if the agent has turned out to be a pipeline."""
    end: End | None = None
    """Set in CLOSING."""


@dataclass(frozen=True)
class Tries:
    """The journal's count of failures since the last progress, and the limit on it."""

    failed: int
    allowed: int


@dataclass(frozen=True)
class StopTaken:
    cause: Cause
    mode: StopMode = "now"


@dataclass(frozen=True)
class Started:
    """The run has its prompt."""

    needs_turn: bool


@dataclass(frozen=True)
class WaitEnded:
    """What the phase waited for has come: the turn, the earlier work, the answers or the timer."""


@dataclass(frozen=True)
class PreparationFailed:
    """The activity that asks for a turn, or that copies earlier work, has failed."""

    failure: Failure
    tries: Tries


@dataclass(frozen=True)
class JournalRead:
    """What the journal says between two attempts."""

    has_questions: bool = False
    has_answer: bool = False
    history_full: bool = False


@dataclass(frozen=True)
class AttemptEnded:
    result: AttemptResult
    tries: Tries
    idle: bool = False
    """It wrote nothing, except that it had started."""


@dataclass(frozen=True)
class Ended:
    """The phase has found that the run cannot, or need not, go on."""

    end: End


Event = StopTaken | Started | WaitEnded | PreparationFailed | JournalRead | AttemptEnded | Ended


def transition(state: RunLifecycle, event: Event) -> RunLifecycle:
    """The state after `event`. An event that does not belong to the phase changes nothing."""
    match state.phase, event:
        case _, StopTaken():
            return _after_stop(state, event)
        case RunPhase.CLOSING, _:
            return state
        case _, Ended(end):
            return _close(state, end)
        case RunPhase.STARTING, Started(needs_turn):
            return replace(
                state, phase=RunPhase.WAITING_FOR_TURN if needs_turn else RunPhase.LOADING
            )
        case RunPhase.WAITING_FOR_TURN, WaitEnded():
            return replace(state, phase=RunPhase.LOADING, failure=None)
        case RunPhase.LOADING, WaitEnded():
            return replace(state, phase=RunPhase.READY, failure=None)
        case RunPhase.WAITING_FOR_TURN | RunPhase.LOADING, PreparationFailed(failure, tries):
            if state.stop_mode:
                return _close(state, End(status="stopped", failure=failure))
            return _after_failure(state, failure, tries, retry_in=state.phase)
        case RunPhase.READY, JournalRead():
            return _between_attempts(state, event)
        case RunPhase.ATTEMPTING, AttemptEnded():
            return _after_attempt(state, event)
        case RunPhase.QUEUED | RunPhase.PAUSED, WaitEnded():
            return replace(state, phase=RunPhase.READY)
        case RunPhase.BACKING_OFF, WaitEnded():
            return replace(state, phase=state.after_backoff)
    return state


def _after_stop(state: RunLifecycle, stop: StopTaken) -> RunLifecycle:
    state = replace(
        state,
        stop_mode="now" if state.stop_mode == "now" else stop.mode,
        called_off=state.called_off or stop.cause not in MILD_CAUSES,
    )
    if state.phase in (
        RunPhase.QUEUED,
        RunPhase.PAUSED,
        RunPhase.BACKING_OFF,
        RunPhase.ROLLING_OVER,
    ):
        return _close(state, End(status="stopped", failure=state.failure))
    # Each of the other phases may have an activity to wind down, and reports when it has.
    return state


def _between_attempts(state: RunLifecycle, journal: JournalRead) -> RunLifecycle:
    if state.stop_mode:
        return _close(state, End(status="stopped"))
    if journal.has_questions:
        return replace(state, phase=RunPhase.PAUSED)
    if journal.has_answer:
        return _close(state, End(status="completed"))
    if state.segment_full or journal.history_full:
        return replace(state, phase=RunPhase.ROLLING_OVER)
    return replace(state, phase=RunPhase.ATTEMPTING)


def _after_attempt(state: RunLifecycle, ended: AttemptEnded) -> RunLifecycle:
    result = ended.result
    if result.failure:
        if state.stop_mode:
            # A retryable failure may be the stop's own doing. Any other is the agent's.
            failure = None if result.failure.retryable else result.failure
            return _close(state, End(status="stopped", failure=failure))
        return _after_failure(state, result.failure, ended.tries, retry_in=RunPhase.READY)
    state = replace(
        state,
        phase=RunPhase.READY,
        failure=None,
        segment_full=result.kind == "rollover",
        idle_attempts=state.idle_attempts + 1 if ended.idle else 0,
    )
    if state.stop_mode:
        return state
    if result.kind == "queued":
        return replace(state, phase=RunPhase.QUEUED)
    if result.workflow:
        return replace(state, phase=RunPhase.ROLLING_OVER, pipeline=result.workflow)
    # One idle attempt is ordinary: a worker can begin to shut down just as it takes the activity.
    if state.idle_attempts < 2:
        return state
    is_in_format_1 = result.kind == "handover" and result.cause is None
    if is_in_format_1 or result.cause in ("shutdown", "operator", "suspect"):
        seconds = min(2 ** min(state.idle_attempts, 10) / 16, _LONGEST_IDLE_BACKOFF_SECONDS)
        return _back_off(state, seconds, retry_in=RunPhase.READY)
    message = f"The attempt ended ({result.cause or result.kind}) without recording anything."
    failure = Failure(type="NoProgress", message=message, retryable=True)
    return _after_failure(state, failure, ended.tries, retry_in=RunPhase.READY)


def _after_failure(
    state: RunLifecycle, failure: Failure, tries: Tries, retry_in: RunPhase
) -> RunLifecycle:
    if not failure.retryable:
        return _close(state, End(status="failed", failure=failure))
    if failure.type in WAITS_FOR_A_WORKER:
        # A worker that lacks the agent ends the wait in time, by a failure that is not retryable.
        return _back_off(replace(state, failure=failure), _OTHER_WORKER_SECONDS, retry_in)
    if tries.failed + 1 >= tries.allowed:
        message = f"Gave up after {tries.allowed} attempts with no progress. {failure.message}"
        if failure.type == WORKER_LOST:
            message += " This run may be what kills its workers, as by using up their memory."
        failure = failure.model_copy(update={"message": message})
        return _close(state, End(status="failed", failure=failure))
    state = replace(state, failure=failure)
    if failure.type == WORKER_LOST:
        # The heartbeat timeout has been wait enough.
        return replace(state, phase=retry_in)
    return _back_off(state, min(2**tries.failed, _LONGEST_BACKOFF_SECONDS), retry_in)


def _back_off(state: RunLifecycle, seconds: float, retry_in: RunPhase) -> RunLifecycle:
    return replace(
        state, phase=RunPhase.BACKING_OFF, backoff_seconds=seconds, after_backoff=retry_in
    )


def _close(state: RunLifecycle, end: End) -> RunLifecycle:
    return replace(state, phase=RunPhase.CLOSING, end=end)
