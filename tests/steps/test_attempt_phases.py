"""An attempt's lifecycle, over every state that it can reach and every event."""

from functools import cache, reduce
from itertools import combinations, permutations, product

from strands_belay.contract.journal.state import Failure
from strands_belay.engine.attempt.lifecycle import (
    AttemptLifecycle,
    AttemptPhase,
    ExitReason,
    ExitRequested,
    Milestone,
    transition,
)
from tests.steps.machines import reachable

FAILURES = {
    ExitReason.TRANSIENT_ERROR: Failure(type="ConnectionError", message="Lost.", retryable=True),
    ExitReason.PERMANENT_ERROR: Failure(type="KeyError", message="Missing."),
}
REQUESTS = [
    ExitRequested(it, urgent, FAILURES.get(it)) for it in ExitReason for urgent in (False, True)
]
EVENTS = [*REQUESTS, *Milestone]

MILESTONES = [Milestone.NO_CALL_BLOCKS_EXIT, Milestone.PROTECTED_CALLS_ENDED, Milestone.CLEANED_UP]
STRONGEST_FIRST = [
    ExitReason.FENCED,  # It may write nothing more, whatever else has happened.
    ExitReason.DONE,
    ExitReason.PERMANENT_ERROR,
    ExitReason.STOPPED,  # A stopped run is not retried, asked about or moved.
    ExitReason.TRANSIENT_ERROR,  # An error that hid behind a move would go uncounted.
    ExitReason.WAITING,
    ExitReason.OPERATOR,
    ExitReason.ROLLOVER,
    ExitReason.SHUTDOWN,
    ExitReason.TEST_MOVE,
]


@cache
def states():
    return reachable(transition, AttemptLifecycle(), EVENTS)


def after(*events):
    return reduce(transition, events, AttemptLifecycle())


def test_the_states_are_running_or_any_later_phase_with_any_reasons_to_exit():
    assert len(states()) == 1 + (len(AttemptPhase) - 1) * (2 ** len(ExitReason) - 1)
    assert [state for state in states() if state.phase is AttemptPhase.RUNNING] == [
        AttemptLifecycle()
    ]
    assert AttemptLifecycle().exit is None


def test_no_event_takes_an_attempt_back_or_counts_twice():
    for state, event in product(states(), EVENTS):
        is_request, new = isinstance(event, ExitRequested), transition(state, event)
        assert new.exits - state.exits == ({event.exit} - state.exits if is_request else set())
        assert new.exits >= state.exits and new.phase >= state.phase
        assert transition(new, event) == new


def test_the_strongest_reason_wins_and_only_its_failure_is_kept():
    assert set(STRONGEST_FIRST) == set(ExitReason)
    for state in states() - {AttemptLifecycle()}:
        assert state.exit is next(exit for exit in STRONGEST_FIRST if exit in state.exits)
        assert state.failure == FAILURES.get(state.exit)


def test_of_two_errors_of_one_kind_the_first_is_the_cause():
    later = Failure(type="RuntimeError", message="A consequence.")
    for exit, first in FAILURES.items():
        errors = ExitRequested(exit, False, first), ExitRequested(exit, True, later)
        assert after(*errors).failure == first


def test_the_order_in_which_reasons_arrive_does_not_matter():
    for requests in combinations(REQUESTS, 3):
        assert len({after(*order) for order in permutations(requests)}) == 1, requests


def test_the_milestones_close_every_attempt_that_has_a_reason_to_exit():
    for state in states():
        closed = reduce(transition, MILESTONES, state).phase is AttemptPhase.CLOSED
        assert closed is bool(state.exits)


def test_once_calls_are_refused_no_event_allows_them_again():
    for state, event in product(states(), EVENTS):
        new = transition(state, event)
        assert new.starts_steps <= state.starts_steps
        assert new.continues_steps <= state.continues_steps
