"""Draws stories from the features that are switched on, and gives an example of each feature."""

from dataclasses import replace

from hypothesis import assume
from hypothesis import strategies as st

from tests.differential.calls import CALLS, IMAGE
from tests.differential.running import MOVES
from tests.differential.setups import SETUPS
from tests.differential.shapes import SHAPES
from tests.differential.story import Script, Story
from tests.differential.switches import ACCEPTED_TOGETHER, SWITCHED_OFF

VALUES = {
    "unsorted_keys": [{"z": 1, "a": {"y": 2, "b": 3}}],
    "dollar_keys": [{"$base64": "AAAA"}, {"$ref": {"$$": 1}}, {"$": None}],
    "strands_bytes_marker": [{"__bytes_encoded__": True, "data": "AAAA"}],
    "equal_numbers": [1, 1.0, True, 0, -0.0, False],
    "big_numbers": [2**53 + 1, -(2**70), 1e308, 5e-324],
    "not_a_number": [float("nan"), float("inf")],
    "tuples": [(1, 2), ()],
    "integer_keys": [{2: "two", 1: "one"}],
    "lone_surrogates": ["\ud800", {"\udfff": "key"}],
    "odd_text": ["\x00", "é😀\u2028", " \n"],
    "empty_values": ["", [], {}, None, {"": ""}],
}
PROMPTS = {"text_prompt": "go", "prompt_with_bytes": [{"text": "Look."}, IMAGE]}
FEATURES = [*CALLS, *SETUPS, *SHAPES, *MOVES, *VALUES, *PROMPTS]


def switched_on(names):
    return [name for name in names if name not in SWITCHED_OFF]


def values():
    return st.recursive(
        st.sampled_from(["x", *(it for kind in switched_on(VALUES) for it in VALUES[kind])]),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("zma"), inner),
        max_leaves=3,
    )


@st.composite
def scripts(draw, most_replies, has_helper=True):
    def features(names, **sizes):
        return st.lists(st.tuples(st.sampled_from(switched_on(names)), values()), **sizes)

    setups = draw(features(SETUPS, max_size=3, unique_by=lambda feature: feature[0]))
    # Pydantic cannot write a lone surrogate, so such an output fails in plain Strands too.
    assume(not any("output" in name and "\\udfff" in ascii(value) for name, value in setups))
    calls = [name for name, call in CALLS.items() if has_helper or not call.uses_helper]
    reply = features(calls, min_size=1, max_size=3).filter(_calls_each_helper_once)
    replies = draw(st.lists(reply, min_size=1, max_size=most_replies))
    is_racy = any(sum(CALLS[name].is_shared for name, _ in it) > 1 for it in replies)
    is_sequential = is_racy or draw(st.booleans())
    if is_sequential and "sequential_executor" not in dict(setups):
        setups = [*setups, ("sequential_executor", None)]
    return Script(replies, setups)


def _calls_each_helper_once(reply):
    """In plain Strands a second call finds the helper locked or not, as asyncio's timing has it."""
    helpers = [name for name, _ in reply if CALLS[name].uses_helper]
    return len(helpers) == len(set(helpers))


@st.composite
def stories(draw):
    shape = draw(st.just("agent") | st.sampled_from(switched_on(SHAPES)))
    is_alone = shape == "agent"
    parts = draw(st.lists(scripts(3 if is_alone else 1), min_size=1, max_size=1 if is_alone else 2))
    calls = [CALLS[name] for script in parts for reply in script.replies for name, _ in reply]
    uses_helper = any(call.uses_helper for call in calls)
    prompts = st.sampled_from([PROMPTS[name] for name in switched_on(PROMPTS)])
    story = Story(
        parts,
        helper=draw(scripts(1, has_helper=False)) if uses_helper else Script(),
        shape=shape,
        move=draw(st.sampled_from(switched_on(MOVES))),
        prompts=draw(st.lists(prompts, min_size=1, max_size=2)),
    )
    has = _features_of(story)
    assume(not any(all(has & it for it in sets) for sets in ACCEPTED_TOGETHER.values()))
    return story


def _features_of(story):
    parts = [*story.scripts, story.helper]
    names = {name for part in parts for each in [part.setups, *part.replies] for name, _ in each}
    names |= {name for name, prompt in PROMPTS.items() if prompt in story.prompts}
    names |= {"second_turn"} if len(story.prompts) > 1 else set()
    names |= {"any_graph"} if "graph" in story.shape or "parallel" in story.shape else set()
    return {*names, story.shape, story.move}


WORK = ("async_tool", "x")


def example_of(feature):
    """A short story in which the feature acts, the run moves, and a later step can see it."""
    if feature in CALLS:
        first = [[("set_state", "x")]] if feature in ("delete_state", "drop_old_messages") else []
        again = [[(feature, "y")]] if CALLS[feature].uses_helper else []
        script = Script([*first, [(feature, "x")], *again])
        return Story([script], helper=Script([[("count_in_state", "x")]]))
    if feature in SETUPS:
        reply = [WORK, WORK] if "ids" in feature or feature == "sequential_executor" else [WORK]
        return Story([Script([reply], [(feature, "x")])], prompts=["go", "again"])
    if feature in VALUES:
        reply = [(name, VALUES[feature]) for name in ("set_state", "json_result", "hook_approves")]
        return Story([Script([reply])])
    story = Story([Script([[("count_in_state", "x")]])])
    if feature in SHAPES:
        return replace(story, shape=feature)
    if feature in PROMPTS:
        return replace(story, prompts=[PROMPTS[feature]] * 2)
    replies = [[("count_in_state", "x"), WORK], [("hook_approves", "x")], [WORK], [WORK]]
    return Story([Script(replies)], move=feature, prompts=["go", "again"])
