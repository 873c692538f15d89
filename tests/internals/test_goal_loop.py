"""Fails when `GoalLoop` keeps its count of attempts elsewhere, or keeps more."""

import dataclasses
import time

from strands.vended_plugins.goal import GoalLoop, plugin

from strands_belay.engine.internals import goal_loop
from tests.internals.support import agent_of


def test_the_attempts_that_format_2_stored_are_loaded():
    goal = GoalLoop(lambda response, agent: False, max_attempts=2)
    agent = agent_of(plugins=[goal])
    attempt = {"attempt": 1, "passed": False, "feedback": "No."}
    goal_loop.load(agent, {"started_at": time.time() - 60, "attempts": [attempt], "snapshot": None})
    assert [dataclasses.asdict(it) for it in goal._runs[agent].attempts] == [attempt]
    assert round(time.monotonic() - goal._runs[agent].start_time) == 60


def test_it_has_no_field_that_belay_does_not_know():
    names = " ".join(field.name for field in dataclasses.fields(plugin._RunState))
    assert names == "start_time attempts result resumed initial_snapshot answer_before_pass"
