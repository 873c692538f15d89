"""A model call's phases, over every path through them."""

from strands_belay.engine.steps.model_call import ModelEvent as E
from strands_belay.engine.steps.model_call import ModelPhase as P
from strands_belay.engine.steps.model_call import is_due, transition
from tests.steps.machines import paths, reachable


def test_every_phase_is_reached_and_every_call_is_recorded_or_discarded():
    assert reachable(transition, P.NEW, E) == set(P)
    assert {path[-1][1] for path in paths(transition, P.NEW, E)} == {P.RECORDED, P.DISCARDED}


def test_only_a_whole_reply_that_the_agent_accepted_becomes_a_step():
    [path] = [path for path in paths(transition, P.NEW, E) if path[-1][1] is P.RECORDED]
    events = [event for event, _ in path]
    assert events == [E.REQUEST_SENT, E.REPLY_ENDED, E.MESSAGE_ADDED, E.STEP_RECORDED]


def test_a_call_can_be_abandoned_until_it_is_recorded():
    for phase in P:
        expected = P.RECORDED if phase is P.RECORDED else P.DISCARDED
        assert transition(phase, E.ABANDONED) is expected


def test_a_call_counts_against_the_budget_exactly_while_it_can_still_become_a_step():
    for phase in P:
        can_become_one = phase is not P.RECORDED and P.RECORDED in reachable(transition, phase, E)
        assert is_due(phase) is can_become_one, phase
