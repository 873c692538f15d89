"""A move changes nothing that a model, a tool, a hook or the caller can see."""

import re
from dataclasses import replace

import pytest

from tests.differential.calls import Call
from tests.differential.checking import compare, report_on, reports_on, shrink
from tests.differential.comparing import World, differences
from tests.differential.features import CALLS, SETUPS
from tests.differential.generating import (
    FEATURES,
    PROMPTS,
    VALUES,
    WORK,
    example_of,
    features_of,
    story_of,
    switched_on,
)
from tests.differential.listed import LISTED
from tests.differential.running import Workers, in_plain_strands
from tests.differential.story import Script, Story
from tests.support import sized

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

GROUPS = 8
"""The examples run in this many tests, each of which runs several at once."""


@pytest.fixture(scope="module")
async def workers(env):
    async with Workers.on(env) as workers:
        yield workers


async def check(workers, stories, *, but_for_the_listed=False):
    reports = await reports_on(workers, stories.items())
    found = [
        f"{name} differs: {report}"
        for name, report in reports.items()
        if report and not (but_for_the_listed and report.startswith(LISTED))
    ]
    assert len(reports) == len(stories)
    if found:
        pytest.fail("\n\n".join(found), pytrace=False)


@pytest.mark.parametrize("group", range(GROUPS))
async def test_a_move_changes_nothing_in_an_example_of_each_feature(workers, group):
    await check(workers, {it: example_of(it) for it in switched_on(FEATURES)[group::GROUPS]})


@pytest.mark.slow
@pytest.mark.parametrize("group", range(sized(2, GROUPS)))
async def test_staying_alive_changes_nothing_in_an_example_of_each_feature(workers, group):
    features = switched_on(FEATURES)[group::GROUPS]
    await check(workers, {it: example_of(it).kept_alive() for it in features})


def story(replies, *setups, **options):
    calls = [[(name, "x") for name in reply.split()] for reply in replies]
    return Story([Script(calls, [(name, "x") for name in setups])], **options)


WITH_BYTES = [PROMPTS["prompt_with_bytes"]] * 2
COMBINATIONS = {
    "a stop between a reply and its retry": story(
        ["async_tool"], "retry_model", move="stop_before_the_reply_ends"
    ),
    "a stop during a back-off": story(["async_tool"], "throttled_once", move="stop_and_resume"),
    "a back-off beside a branch that moves": story(
        ["async_tool"], "throttled_once", shape="graph_with_branches"
    ),
    "a summary beside a branch that moves": story(
        ["async_tool"] * 2, "summarizing", shape="graph_with_branches"
    ),
    "the request state of a finished node": story(["request_state"], shape="graph_with_cycle"),
    "a hook edits an input after a sub-agent's answer, beside a branch": Story(
        [Script([[("hook_denies", "x")]]), Script([[("agent_as_tool", "x")]])],
        Script([[("hook_approves", "x"), ("edit_input", "x")]], [("sequential_executor", "x")]),
        shape="graph_with_branches",
    ),
    "the request state of a node that asks": story(
        ["request_state", "hook_approves"], shape="graph"
    ),
    "a hook edits what a session stores": story(
        ["async_tool"],
        "session_manager",
        "edit_added_message",
        "edit_last_message",
        prompts=["go", "again"],
    ),
    "a goal after a cancelled turn": story(
        ["async_tool"], "goal_plugin", "cancel_invocation", prompts=["go", "again"]
    ),
    "a stop before a direct call": story(
        ["direct_call"], "direct_call_from_hook", shape="graph", move="stop_before_the_reply_ends"
    ),
    "a stop before an agent in a tool": story(
        ["agent_built_in_tool"], move="stop_before_the_reply_ends"
    ),
    "a stop refuses a hook's direct call": story(
        ["async_tool"],
        "count_invocations",
        "direct_call_from_hook",
        shape="graph",
        move="stop_and_resume",
    ),
    "a budget refuses an agent in a tool": story(
        ["count_in_state agent_built_in_tool"], move="budget_and_resume"
    ),
    "what a finished node's hook set up": story(
        ["async_tool"], "invocation_state_from_hook", shape="graph_with_cycle"
    ),
    "what a hook set up before an interrupt": story(
        ["hook_approves"], "invocation_state_from_hook", shape="swarm"
    ),
    "the cost of earlier nodes": story(
        ["hook_approves"], "cost_estimator_plugin", shape="nested_graph"
    ),
    "the cost of the steps before a stop": story(
        ["async_tool"] * 2, "cost_estimator_plugin", move="stop_and_resume"
    ),
    "a context variable from an earlier node": story(
        ["hook_approves", "tool_sets_context_variable"], "sequential_executor", shape="swarm"
    ),
    "the metrics of a second turn": story(
        ["tool_raises", "hook_approves"],
        "read_metrics",
        "structured_output",
        prompts=["go", "again"],
    ),
    "a plugin beside a class that the factory defines": story(
        ["async_tool"], "goal_plugin", "own_conversation_manager"
    ),
    "a context variable from before an interrupt": story(
        ["hook_approves"], "hook_sets_context_variable"
    ),
    "a rollover while a hook waits for a task": story(
        ["background_task"] * 3, "count_invocations", move="rollover"
    ),
    "a hook edits a refused reply": story(["async_tool"], "content_filter", "edit_reply"),
    "a direct call beside a background task": Story(
        [Script([[("background_task", "x"), ("direct_call", "x")]], [("sequential_executor", "x")])]
    ),
    "a summary between a background task and a later call": Story(
        [
            Script(
                [[("background_task", "x")], [WORK, ("background_task", "x")], [WORK]],
                [("summarizing", "x")],
            )
        ]
    ),
    "a move between two background calls with one id": Story(
        [
            Script(
                [[("background_task", "x"), ("background_task", "y")]],
                [("ids_repeat_in_a_reply", "x"), ("sequential_executor", "x")],
            )
        ]
    ),
    "a context variable from a sub-agent that interrupts": Story(
        [Script([[("agent_as_tool", "x")]], [("sequential_executor", "x")])],
        helper=Script([[("tool_interrupts", "x")]], [("hook_sets_context_variable", "x")]),
    ),
    "two calls with one id each interrupt": Story(
        [
            Script(
                [[("tool_interrupts", "x"), ("tool_interrupts", "x")]],
                [("ids_repeat_in_a_reply", "x")],
            )
        ]
    ),
    "a background task in a batch that ends the turn": Story(
        [Script([[("stop_tool", "x"), ("background_task", "x")]], [("sequential_executor", "x")])]
    ),
    "a move after a hook has dropped a reply that the session lacks": story(
        ["async_tool"], "session_manager", "goal_plugin_that_starts_afresh"
    ),
    "a stop after a hook has dropped a reply that the session lacks": story(
        ["background_task"],
        "session_manager",
        "goal_plugin_that_starts_afresh",
        move="stop_before_the_reply_ends",
    ),
    "two open sub-agents of one name at a resume": Story(
        [Script([[("agent_as_tool_with_context", "x")]])],
        helper=Script([[("async_tool", "x")]]),
        shape="program_in_parallel",
        move="budget_and_resume",
    ),
    "a stop before results that end the turn, in a repository": story(
        ["cancel_all_tools"],
        "session_manager",
        "forced_structured_output",
        move="stop_before_the_reply_ends",
    ),
    "a stop before a swarm in a graph fails": story(
        ["hook_denies"], "goal_plugin", shape="swarm_in_graph", move="stop_before_the_reply_ends"
    ),
    "the cost after a graph's own interrupt": story(
        ["async_tool"], "cost_estimator_plugin", shape="graph_that_asks_before_a_node"
    ),
    "a tool drops the messages of a program's earlier call": story(
        ["set_state", "drop_old_messages"], shape="program_in_sequence", move="no_added_move"
    ),
    "a tool that a program's agent gained before a resume": story(
        ["register_tool"], shape="program_in_sequence", move="budget_and_resume"
    ),
    "a tool edits the messages beside calls that ask": story(
        ["edit_first_message tool_interrupts tool_interrupts"], shape="nested_graph"
    ),
    "a hook drops a sub-agent's question": Story(
        [Script([[("agent_as_tool", "x")], [WORK]], [("goal_plugin_that_starts_afresh", "x")])],
        Script([[("hook_asks_before_tools", "x")]]),
    ),
    "a call has the id of one that was asked about": story(
        ["hook_denies async_tool"], "ids_repeat_in_a_reply", "sequential_executor"
    ),
    "a hook edits the task of a graph inside that has ended": story(
        ["async_tool"], "edit_added_message", shape="nested_graph", prompts=WITH_BYTES
    ),
    "a swarm in a graph fails as the run moves": story(
        ["hook_denies empty_result"], "goal_plugin", shape="swarm_in_graph"
    ),
    "a hook edits an input after a tool has dropped messages": story(
        ["set_state", "drop_old_messages edit_input"], "sequential_executor", move="no_added_move"
    ),
    "a stop while two sub-agents reply": Story(
        [Script([[WORK, ("agent_as_tool", "x")]], [("sequential_executor", "x")])],
        Script([[WORK]]),
        shape="program_in_parallel",
        move="stop_before_the_reply_ends",
    ),
    "a stop before a hook's second pass, beside a branch": story(
        ["async_tool"],
        "direct_call_from_hook",
        "goal_plugin",
        shape="graph_with_branches",
        move="stop_before_the_reply_ends",
    ),
    "a tool adds to a prompt that its program gives again": story(
        ["edit_first_message"], shape="program_that_reuses_its_prompt", prompts=WITH_BYTES[:1]
    ),
    "a hook edits a prompt that its program gives again": story(
        [], "edit_added_message", shape="program_that_reuses_its_prompt", prompts=WITH_BYTES[:1]
    ),
    "a tool drops a message that a program's later node was built with": story(
        ["set_state", "drop_old_messages"], "initial_messages", shape="program_in_parallel"
    ),
    "a tool gives its agent the system prompt that it had at first": Story(
        [Script([[("set_system_prompt", "one")], [("set_system_prompt", "two")]])],
        shape="program_in_sequence",
        move="no_added_move",
    ),
    "a request's usage through a resume that ends in a sub-agent": story(
        ["agent_as_tool_with_context json_result", "agent_as_tool_with_context"],
        "sequential_executor",
        helper=Script([], [("cost_estimator_plugin", "x")]),
        move="stop_and_resume",
    ),
    "the conversation is managed once before a hook's second pass": story(
        ["async_tool"],
        "resume_from_hook",
        "own_conversation_manager",
        move="stop_before_the_reply_ends",
    ),
    "two background tasks of one id wait for a resume": Story(
        [
            Script(
                [[("background_task", "first"), ("background_task", "second")]],
                [("ids_repeat_in_a_reply", "x"), ("sequential_executor", "x")],
            )
        ],
        move="budget_and_resume",
    ),
    "a swarm's second turn": story(["count_in_state"], shape="swarm", prompts=["go", "again"]),
    "a tool adds to a graph's task": story(
        ["edit_first_message"], shape="graph", prompts=WITH_BYTES
    ),
    "a hook edits a graph's task": story(
        ["async_tool"], "edit_added_message", shape="graph_with_cycle", prompts=WITH_BYTES
    ),
    "a hook edits the task of a node that set a context variable": Story(
        [
            Script([], [("hook_sets_context_variable", {})]),
            Script([[WORK]], [("edit_added_message", "x")]),
        ],
        shape="graph_that_resets_nodes",
        prompts=[WITH_BYTES[0], "go"],
    ),
    "a hook puts a block before the task of a graph inside": story(
        ["async_tool"], "prepend_to_prompt", shape="graph_in_a_later_node", prompts=WITH_BYTES[:1]
    ),
    "a hook puts a block before those that a program gives again": story(
        ["edit_first_message"],
        "prepend_to_prompt",
        "edit_added_message",
        shape="program_that_reuses_a_graphs_blocks",
        prompts=WITH_BYTES[:1],
    ),
    "a failed call whose id is a number, beside a question": story(
        ["tool_raises hook_approves"], "integer_ids"
    ),
    "a hook edits a swarm's task": story(
        ["async_tool"], "edit_added_message", shape="swarm_in_graph", prompts=WITH_BYTES
    ),
}


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_combinations_that_once_differed(workers):
    alive = {f"{name}, kept alive": it.kept_alive() for name, it in COMBINATIONS.items()}
    await check(workers, COMBINATIONS | sized({}, alive))


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_move_changes_nothing_in_generated_stories(workers):
    stories = {seed: story_of(seed) for seed in range(sized(20, 100))}
    await check(workers, stories, but_for_the_listed=True)


def test_a_seed_gives_one_story_and_the_seeds_give_every_feature():
    stories = [story_of(seed) for seed in range(500)]
    assert ascii(story_of(7)) == ascii(stories[7])
    assert {*switched_on(FEATURES)} - {*VALUES} <= set().union(*map(features_of, stories))


@pytest.mark.timeout(300)
async def test_plain_strands_tells_a_story_the_same_way_twice():
    for story in map(story_of, range(15)):
        sides = [await in_plain_strands(story) for _ in range(2)]
        assert compare(story, *sides) == [], story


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


async def test_the_comparison_finds_what_a_move_really_loses_and_shrinks_it(workers, monkeypatch):
    def count_in_a_generator(context, value):
        numbers = vars(context.agent.model).setdefault("numbers", (it for it in range(1, 9)))
        return f"Count {next(numbers)}."

    monkeypatch.setitem(CALLS, "forgetful", Call(body=count_in_a_generator))
    large = story(["forgetful"] * 2, "reasoning")
    report = await shrink(workers, large, await report_on(workers, large))
    assert re.search(r"(?s)plain: [^\n]*Count 2.*Belay: [^\n]*Count 1", report)
    assert report.startswith(ascii(story(["forgetful"] * 2)))


@pytest.mark.parametrize(
    ("one", "other"),
    [(1, 1.0), (1, True), ((1,), [1]), ({1: 0}, {"1": 0}), ({"a": 1, "b": 2}, {"b": 2, "a": 1})],
)
def test_the_comparison_minds_types_and_order(one, other):
    plain, belay = World(), World()
    plain.note("a", "tool call", arguments=one)
    belay.note("a", "tool call", arguments=other)
    assert differences(plain, belay) and not differences(plain, plain)
