"""The run's state machine, over every phase and event."""

import itertools
from typing import get_args

import pytest

from strands_belay.contract.journal.entries import End
from strands_belay.contract.journal.state import Failure
from strands_belay.contract.protocol import AttemptResult, HandoverCause
from strands_belay.contract.views.models import Cause
from strands_belay.workflows.run.lifecycle import (
    AttemptEnded,
    Ended,
    Event,
    JournalRead,
    PreparationFailed,
    RunLifecycle,
    RunPhase,
    Started,
    StopTaken,
    Tries,
    WaitEnded,
    transition,
)

TRANSIENT = Failure(type="Busy", message="Busy.", retryable=True)
PERMANENT = Failure(type="Bug", message="Bug.")
LOST = Failure(type="WorkerLost", message="Lost.", retryable=True)
FIRST, LAST = Tries(0, 3), Tries(2, 3)


def attempt(kind, tries=FIRST, idle=False, **fields):
    return AttemptEnded(AttemptResult(kind=kind, **fields), tries, idle)


EVENTS = {
    "stop": StopTaken("request"),
    "stop after step": StopTaken("request", "after_step"),
    "deadline": StopTaken("deadline"),
    "superseded": StopTaken("superseded"),
    "started": Started(needs_turn=False),
    "started a turn": Started(needs_turn=True),
    "wait ended": WaitEnded(),
    "preparation failed": PreparationFailed(TRANSIENT, FIRST),
    "preparation failed again": PreparationFailed(TRANSIENT, LAST),
    "preparation refused": PreparationFailed(PERMANENT, FIRST),
    "more to do": JournalRead(),
    "questions": JournalRead(has_questions=True),
    "answer": JournalRead(has_answer=True),
    "full": JournalRead(history_full=True),
    "done": attempt("done"),
    "pipeline": attempt("pipeline", workflow="fan"),
    "failed": attempt("error", failure=TRANSIENT),
    "failed again": attempt("error", LAST, failure=TRANSIENT),
    "failed for good": attempt("error", failure=PERMANENT),
    "lost": attempt("error", failure=LOST),
    "ended": Ended(End(status="completed")),
}
STOPS = ["stop", "stop after step", "deadline", "superseded"]
WORK = {RunPhase.ATTEMPTING, RunPhase.PAUSED, RunPhase.BACKING_OFF, RunPhase.ROLLING_OVER}


def after(state, *events):
    for event in events:
        state = transition(state, event)
    return state


def test_a_stopped_run_begins_nothing_and_an_ending_stands():
    assert {type(event) for event in EVENTS.values()} == set(get_args(Event))
    for phase, name, stopped in itertools.product(RunPhase, EVENTS, [False, True]):
        end = End(status="failed") if phase is RunPhase.CLOSING else None
        before = RunLifecycle(phase, stop_mode="now" if stopped else None, end=end)
        state = transition(before, EVENTS[name])
        if stopped and state.phase is not phase:
            assert state.phase not in WORK, (phase, name)
        assert (state.end is not None) == (state.phase is RunPhase.CLOSING)
        assert end is None or state.end is end
        assert bool(state.stop_mode) == (stopped or name in STOPS)


@pytest.mark.parametrize("phase", [RunPhase.PAUSED, RunPhase.BACKING_OFF, RunPhase.ROLLING_OVER])
def test_a_stop_closes_a_run_that_only_waits(phase):
    for name in STOPS:
        assert after(RunLifecycle(phase), EVENTS[name]).end.status == "stopped"


def test_a_run_that_fails_for_good_as_it_is_stopped_keeps_the_failure():
    stopping = RunLifecycle(RunPhase.ATTEMPTING, stop_mode="now")
    assert after(stopping, EVENTS["failed for good"]).end == End(
        status="stopped", failure=PERMANENT
    )
    assert after(stopping, EVENTS["failed"]).end == End(status="stopped")


@pytest.mark.parametrize("phase", RunPhase)
def test_a_later_stop_never_weakens_an_earlier_one(phase):
    stops = [StopTaken(c, mode) for c in get_args(Cause) for mode in ("now", "after_step")]
    for pair in itertools.product(stops, stops):
        state = after(RunLifecycle(phase), *pair)
        assert (state.stop_mode == "now") == any(stop.mode == "now" for stop in pair)
        assert state.called_off == any(
            s.cause not in ("superseded", "budget", "unanswered") for s in pair
        )


@pytest.mark.parametrize("phase", [RunPhase.WAITING_FOR_TURN, RunPhase.LOADING])
def test_a_failed_preparation_is_tried_again_and_a_stop_shows_its_failure(phase):
    waiting = after(RunLifecycle(phase), PreparationFailed(TRANSIENT, Tries(3, 10)))
    assert (waiting.backoff_seconds, after(waiting, WaitEnded()).phase) == (8, phase)
    assert after(waiting, StopTaken("deadline")).end.failure == TRANSIENT
    assert after(waiting, WaitEnded(), WaitEnded()).failure is None


@pytest.mark.parametrize("cause", [None, *get_args(HandoverCause)])
def test_idle_attempts_in_a_row_back_off_and_count_unless_a_deploy_or_an_operator_caused_them(
    cause,
):
    idle = attempt("handover", idle=True, cause=cause)
    once = after(RunLifecycle(RunPhase.ATTEMPTING), idle, JournalRead())
    assert once.phase is RunPhase.ATTEMPTING
    twice = after(once, idle)
    assert twice.phase is RunPhase.BACKING_OFF and twice.backoff_seconds > 0
    # Only format 1 gives no cause.
    assert (twice.failure is None) == (cause in (None, "shutdown", "operator", "suspect"))
    assert after(once, attempt("handover"), JournalRead(), idle).phase is RunPhase.READY
