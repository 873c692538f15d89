"""Draws a story from a seed, makes a story smaller, and gives an example of each feature."""

import copy
from dataclasses import replace
from random import Random

from tests.differential.calls import IMAGE
from tests.differential.features import CALLS, ORDERED_SETUPS, SETUPS
from tests.differential.running import MOVES
from tests.differential.shapes import SHAPES
from tests.differential.story import Script, Story
from tests.differential.switches import SWITCHED_OFF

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


def story_of(seed):
    """A seed gives the same story for as long as the same features are switched on."""
    random = Random(seed)
    while not is_comparable(story := _story(random)):
        pass
    return story


def _story(random):
    is_alone = random.random() < 0.5
    parts = [
        _script(random, 3 if is_alone else 1)
        for _ in range(1 if is_alone else random.randint(1, 2))
    ]
    uses_helper = any(CALLS[name].uses_helper for it in parts for name, _ in it.calls)
    move = random.choice(switched_on(MOVES))
    return Story(
        parts,
        helper=_script(random, 1, has_helper=False) if uses_helper else Script(),
        shape="agent" if is_alone else random.choice(switched_on(SHAPES)),
        move=move,
        prompts=[
            PROMPTS[it] for it in random.choices(switched_on(PROMPTS), k=random.randint(1, 2))
        ],
        is_kept_alive=move != "every_step" and random.random() < 0.5,
    )


def _script(random, most_replies, has_helper=True):
    calls = switched_on(name for name, it in CALLS.items() if has_helper or not it.uses_helper)
    # What a call leaves behind mostly shows when the same call is made again, so each script
    # keeps to a few calls.
    calls = random.sample(calls, random.randint(1, 5))
    replies = [
        [(name, _value(random)) for name in random.choices(calls, k=random.randint(1, 3))]
        for _ in range(random.randint(1, most_replies))
    ]
    if first := [CALLS[name].follows for it in replies for name, _ in it if CALLS[name].follows]:
        replies.insert(0, [(first[0], "x")])
    names = random.sample(switched_on(SETUPS), random.randint(0, 3))
    if "sequential_executor" not in names and (_is_racy(replies, names) or random.random() < 0.3):
        names.append("sequential_executor")
    return Script(replies, [(name, _value(random)) for name in names])


def _value(random, depth=2):
    kind = random.random() if depth else 1
    if kind < 0.15:
        return [_value(random, depth - 1) for _ in range(random.randint(0, 2))]
    if kind < 0.3:
        return {
            key: _value(random, depth - 1) for key in random.sample("zma", random.randint(0, 2))
        }
    return copy.deepcopy(random.choice(["x", *VALUES[random.choice(switched_on(VALUES))]]))


def _is_racy(replies, setups):
    if ORDERED_SETUPS.intersection(setups):
        return any(len(reply) > 1 for reply in replies)
    return any(sum(CALLS[name].is_shared for name, _ in reply) > 1 for reply in replies)


def is_comparable(story):
    """Whether plain Strands tells it in one way."""
    for script in [*story.scripts, story.helper]:
        setups = dict(script.setups)
        if _is_racy(script.replies, setups) and "sequential_executor" not in setups:
            return False
        # A background task ends when it likes, even if the other calls take turns.
        if "background_task" in dict(script.calls) and not ORDERED_SETUPS.isdisjoint(setups):
            return False
        # Strands refuses to build an agent with a context manager and this kind of session.
        if "session_manager" in setups and "archived_result" in dict(script.calls):
            return False
        # The accepted difference of a live value: a replayed call does not set it again.
        if story.is_program and _can_change(setups.get("hook_sets_context_variable")):
            return False
        # Pydantic cannot write a lone surrogate, so such an output fails in plain Strands too.
        outputs = ascii([value for name, value in script.setups if "output" in name])
        if "\\ud800" in outputs or "\\udfff" in outputs:
            return False
        for reply in script.replies:
            # A second call finds the helper locked or not, as asyncio's timing has it.
            helpers = [name for name, _ in reply if CALLS[name].uses_helper]
            if len(helpers) != len(set(helpers)):
                return False
    # Branches add to one total.
    return not (story.has_branches and "cost_estimator_plugin" in features_of(story))


def _can_change(value):
    return isinstance(value, list | dict)


def features_of(story):
    parts = [*story.scripts, story.helper]
    names = {name for part in parts for name, _ in [*part.setups, *part.calls]}
    names |= {name for name, prompt in PROMPTS.items() if prompt in story.prompts}
    return {*names, story.shape, story.move, "kept_alive" if story.is_kept_alive else "moved"}


def smaller(story):
    """Stories that each lack one part of this one, or have a plainer one in its place."""
    found = [replace(story, shape="agent", scripts=[it]) for it in story.scripts]
    found += [
        replace(story, prompts=it)
        for it in (["go"], story.prompts[:1], ["go", "go"])
        if len(it) <= len(story.prompts)
    ]
    found += [replace(story, scripts=it) for it in _without_one(story.scripts) if it]
    found += [replace(story, helper=it) for it in _smaller_scripts(story.helper)]
    for place, script in enumerate(story.scripts):
        before, after = story.scripts[:place], story.scripts[place + 1 :]
        found += [replace(story, scripts=[*before, it, *after]) for it in _smaller_scripts(script)]
    return [it for it in found if ascii(it) != ascii(story) and is_comparable(it)]


def _smaller_scripts(script):
    def plain(features):
        return [(name, "x") for name, _ in features]

    yield Script([plain(reply) for reply in script.replies], plain(script.setups))
    yield from (replace(script, replies=it) for it in _without_one(script.replies))
    yield from (replace(script, setups=it) for it in _without_one(script.setups))
    for place, reply in enumerate(script.replies):
        before, after = script.replies[:place], script.replies[place + 1 :]
        yield from (
            replace(script, replies=[*before, it, *after]) for it in _without_one(reply) if it
        )


def _without_one(items):
    return [items[:place] + items[place + 1 :] for place in range(len(items))]


WORK = ("async_tool", "x")


def example_of(feature):
    """A short story in which the feature acts, the run moves, and a later step can see it."""
    if feature in CALLS:
        call = CALLS[feature]
        first = [[(call.follows, "x")]] if call.follows else []
        again = [[(feature, "y")]] if call.uses_helper or (call.needs and not first) else []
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
