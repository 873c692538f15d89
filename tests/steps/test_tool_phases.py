"""A tool call's phases, over every path through them."""

from strands_belay.engine.steps.tool_call import ToolEvent as E
from strands_belay.engine.steps.tool_call import ToolPhase as P
from strands_belay.engine.steps.tool_call import accepts, transition
from tests.steps.machines import paths, reachable

FINAL = {P.WITHDRAWN, P.PAUSED, P.RETRIED, P.RECORDED, P.CANCELLED, P.STILL_RUNNING}


def lives():
    """The phases of every life that a call can have. A cycle would make this recurse for ever."""
    return [[P.NEW, *(phase for _, phase in path)] for path in paths(transition, P.NEW, E)]


def test_every_phase_is_reached_and_every_life_ends():
    assert {phase for life in lives() for phase in life} == set(P)
    assert {life[-1] for life in lives()} == FINAL


def test_a_tool_runs_at_most_once_and_only_on_a_permit():
    for path in paths(transition, P.NEW, E):
        starts = [place for place, (_, phase) in enumerate(path) if phase is P.RUNNING]
        assert len(starts) <= 1
        for place in starts:
            assert [event for event, _ in path[: place + 1]] == [
                E.PERMIT_REQUESTED,
                E.PERMIT_GRANTED,
            ]


def test_after_a_cancel_no_call_starts_asks_retries_or_gets_a_result():
    for phase in set(P) - FINAL:
        later = reachable(transition, transition(phase, E.CANCEL_REQUESTED), E)
        assert later <= {P.WITHDRAWN, P.CANCELLING, P.CANCELLED, P.STILL_RUNNING}, phase


def test_only_a_call_that_never_ran_is_withdrawn_for_a_later_attempt_to_start():
    for life in lives():
        assert not {P.RUNNING, P.WITHDRAWN} <= set(life)
        assert P.RUNNING in life or life[-1] not in (P.CANCELLED, P.STILL_RUNNING)


def test_a_hook_cannot_make_a_reported_call_run():
    assert reachable(transition, P.REPORTED, E) == {P.REPORTED, P.RECORDED, P.WITHDRAWN}


def test_of_a_result_and_a_timeout_the_first_stands():
    for first, second in [(E.RESULT_GIVEN, E.TIME_RAN_OUT), (E.TIME_RAN_OUT, E.RESULT_GIVEN)]:
        assert not accepts(transition(P.RUNNING, first), second)
