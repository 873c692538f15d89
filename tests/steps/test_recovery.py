"""What a later attempt does with a tool call, over every recorded status, policy and kind."""

from datetime import timedelta
from itertools import product
from typing import get_args

from strands_belay import ToolPolicy
from strands_belay.contract.views.models import ToolStatus
from strands_belay.engine.steps.calling import Recovery, recover
from strands_belay.engine.steps.tool_call import CallKind

STATUSES = [None, *get_args(ToolStatus)]
POLICIES = [
    ToolPolicy(on_crash=on_crash, on_stop=on_stop, timeout=timeout, isolate=isolate)
    for on_crash, on_stop, timeout, isolate in product(
        [None, "report", "retry"], ["interrupt", "finish"], [None, timedelta(1)], [False, True]
    )
]


def test_a_call_that_may_have_taken_effect_runs_again_only_if_its_policy_allows_it():
    for status, policy, kind in product(STATUSES, POLICIES, CallKind):
        if recover(status, policy, kind) is Recovery.RUN:
            assert status in (None, "paused") or policy.on_crash == "retry"


def test_a_call_that_paused_or_may_be_repeated_runs_again():
    for status, policy in product(STATUSES, POLICIES):
        if status == "paused" or policy.on_crash == "retry":
            assert recover(status, policy, CallKind.LOCAL) is Recovery.RUN


def test_a_call_that_was_never_permitted_is_never_reported_or_looked_for():
    assert {recover(None, *rest) for rest in product(POLICIES, CallKind)} == {Recovery.RUN}


def test_no_policy_starts_a_second_sub_agent_or_remote_task():
    for rest in product(POLICIES, [CallKind.SUB_AGENT, CallKind.REMOTE]):
        assert {recover(status, *rest) for status in STATUSES if status} == {Recovery.REATTACH}
