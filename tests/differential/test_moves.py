"""A move changes nothing that a model, a tool, a hook or the caller can see."""

import asyncio
import os
from dataclasses import replace
from pprint import pformat

import pytest
from hypothesis import HealthCheck, Phase, given, settings

from tests.differential.calls import CALLS, Call
from tests.differential.comparing import World, differences
from tests.differential.generating import FEATURES, WORK, example_of, stories, switched_on
from tests.differential.running import Workers, in_plain_strands
from tests.differential.setups import SETUPS
from tests.differential.story import Script, Story

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(stop_event_loop|conversation_manager):DeprecationWarning"
)

ON_DEMAND = int(os.environ.get("BELAY_STORIES", 0))


@pytest.fixture(scope="module")
async def workers(env):
    async with Workers.on(env) as workers:
        yield workers


def assert_same(story, plain, belay):
    if story.has_branches and plain.notes["caller"][-1][0] == "failure":
        # How far the other branches have got when one fails is a matter of timing.
        plain.notes, belay.notes = ({"caller": it.notes["caller"]} for it in (plain, belay))
    if found := differences(plain, belay):
        raise AssertionError(
            "\n".join(["Belay differs from plain Strands.", *found, pformat(story)])
        )


async def check(workers, story):
    assert_same(story, await in_plain_strands(story), await workers.under_belay(story))


async def for_generated_stories(check_one, in_ci):
    """Hypothesis is synchronous, so it gets a thread, and sends each story back to this loop."""
    loop = asyncio.get_running_loop()

    @settings(
        max_examples=ON_DEMAND or in_ci,
        derandomize=not ON_DEMAND,
        phases=[Phase.generate, *[Phase.shrink] * bool(ON_DEMAND)],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(stories())
    def each(story):
        asyncio.run_coroutine_threadsafe(check_one(story), loop).result()

    await asyncio.to_thread(each)


@pytest.mark.parametrize("feature", switched_on(FEATURES))
async def test_a_move_changes_nothing_in_an_example_of(workers, feature):
    await check(workers, example_of(feature))


async def test_a_stop_between_a_reply_and_its_retry_changes_nothing(workers):
    await check(workers, replace(example_of("retry_model"), move="stop_before_the_reply_ends"))


async def test_a_node_sees_the_request_state_that_a_finished_node_left(workers):
    await check(workers, Story([Script([[("request_state", "x")]])], shape="graph_with_cycle"))


@pytest.mark.slow
@pytest.mark.timeout(0 if ON_DEMAND else 600)
async def test_a_move_changes_nothing_in_generated_stories(workers):
    await for_generated_stories(lambda story: check(workers, story), in_ci=30)


@pytest.mark.timeout(0 if ON_DEMAND else 300)
async def test_plain_strands_tells_a_story_the_same_way_twice():
    async def twice(story):
        assert_same(story, await in_plain_strands(story), await in_plain_strands(story))

    await for_generated_stories(twice, in_ci=15)


async def test_each_example_shows_its_feature_and_completes_in_plain_strands():
    idle, failed = [], []
    for feature in switched_on([*CALLS, *SETUPS]):
        story = example_of(feature)
        [script] = story.scripts
        replies = [[WORK if it[0] == feature else it for it in reply] for reply in script.replies]
        without = await in_plain_strands(replace(story, scripts=[Script(replies)]))
        world = await in_plain_strands(story)
        idle += [] if differences(world, without) else [feature]
        failed += [feature for kind, _ in world.notes["caller"] if kind == "failure"]
    assert (idle, failed) == (["async_tool"], [])


async def test_the_comparison_finds_what_a_move_really_loses(workers, monkeypatch):
    def count_on_the_agent(context, value):
        context.agent.model.own_count = getattr(context.agent.model, "own_count", 0) + 1
        return f"Count {context.agent.model.own_count}."

    monkeypatch.setitem(CALLS, "forgetful", Call(body=count_on_the_agent))
    with pytest.raises(AssertionError, match=r"(?s)plain: [^\n]*Count 2.*Belay: [^\n]*Count 1"):
        await check(workers, Story([Script([[("forgetful", None)]] * 2)]))


@pytest.mark.parametrize(
    ("one", "other"),
    [(1, 1.0), (1, True), ((1,), [1]), ({1: 0}, {"1": 0}), ({"a": 1, "b": 2}, {"b": 2, "a": 1})],
)
def test_the_comparison_minds_types_and_order(one, other):
    plain, belay = World(), World()
    plain.note("a", "tool call", arguments=one)
    belay.note("a", "tool call", arguments=other)
    assert differences(plain, belay) and not differences(plain, plain)
