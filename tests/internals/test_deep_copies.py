"""The quicker copy is the standard library's, and Strands uses it only inside a run."""

import copy
import pickle
from collections import OrderedDict

from hypothesis import given, settings
from hypothesis import strategies as st

from strands_belay.engine.internals import deep_copies
from strands_belay.engine.internals.deep_copies import deep_copy
from tests.internals.support import agent_of

VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | st.binary(max_size=3).map(bytearray),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | inner.map(lambda it: [it, {"again": it}])
        | st.dictionaries(st.text(max_size=2) | st.integers(), inner, max_size=3)
        | st.dictionaries(st.text(max_size=2), inner, max_size=2).map(OrderedDict)
    ),
    max_leaves=8,
)


def changeable(value):
    inside = value.values() if isinstance(value, dict) else value
    own = {id(value)} if isinstance(value, dict | list | bytearray) else set()
    return own.union(*map(changeable, inside)) if isinstance(value, dict | list | tuple) else own


@settings(derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_a_copy_has_the_same_types_order_and_sharing_and_nothing_of_the_original(value):
    copied = deep_copy(value)
    assert pickle.dumps(copied) == pickle.dumps(copy.deepcopy(value))
    assert not changeable(copied) & changeable(value)


def test_a_cycle_is_copied():
    (value := []).append({"self": value})
    copied = deep_copy(value)
    assert copied[0]["self"] is copied is not value


async def test_strands_makes_both_copies_this_way_in_a_run_and_neither_outside(env, monkeypatch):
    copied = []
    monkeypatch.setattr(deep_copies, "deep_copy", lambda it: copied.append(it) or deep_copy(it))
    async with env.worker({"plain": agent_of}) as belay:
        await agent_of().invoke_async("outside")
        await (await belay.start("plain", "inside")).result()
    conversations = [it for it in copied if isinstance(it, list) and it and "role" in it[0]]
    assert [it[0]["content"] for it in conversations] == [[{"text": "inside"}]] * 2
