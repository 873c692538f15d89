"""Fails when `GoalLoop` keeps its count of attempts elsewhere, or keeps more."""

import dataclasses
import json

from strands.vended_plugins.goal import GoalLoop, plugin

from strands_belay.engine.internals import goal_loop
from tests.internals.support import agent_of


def agent_with_a_goal():
    goal = GoalLoop(lambda response, agent: False, max_attempts=2, preserve_context=False)
    return agent_of(lambda messages: "No.", plugins=[goal])


async def test_the_attempts_and_the_snapshot_go_from_one_agent_to_another():
    first, second = agent_with_a_goal(), agent_with_a_goal()
    assert goal_loop.save(first) is None and goal_loop.save(agent_of()) is None
    await first.invoke_async("go")
    saved = json.loads(json.dumps(goal_loop.save(first)))
    goal_loop.load(second, saved)
    assert len(saved["attempts"]) == 2 and saved["snapshot"]
    assert goal_loop.save(second) | {"started_at": 0} == saved | {"started_at": 0}


def test_it_has_no_field_that_belay_does_not_know():
    names = " ".join(field.name for field in dataclasses.fields(plugin._RunState))
    assert names == "start_time attempts result resumed initial_snapshot answer_before_pass"
