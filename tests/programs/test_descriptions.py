"""Two values that differ never count as the same, and equal ones always do."""

import collections
import copy
import dataclasses
import datetime
import enum
import io
import sqlite3
import threading
import time
from pathlib import PurePosixPath

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from strands_belay.engine.programs import asked
from strands_belay.engine.state import clock
from strands_belay.engine.state.descriptions import Describer, IncomparableError


@dataclasses.dataclass
class Cart:
    items: object

    def add(self, item):
        self.items = [self.items, item]


class Model(BaseModel):
    value: object


class Plain:
    def __init__(self, value):
        self._value, self._lock = value, threading.Lock()


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class Colour(enum.Enum):
    RED, BLUE = 1, 2


def closure_over(value):
    return lambda: value


Pair = collections.namedtuple("Pair", "first second")
WRAPPERS = {
    "dataclass": Cart,
    "pydantic": lambda it: Model(value=it),
    "object": Plain,
    "slots": Slotted,
    "closure": closure_over,
    "list": lambda it: [it],
    "long list": lambda it: [*range(200), it, *range(200)],
    "tuple": lambda it: (it,),
    "deque": lambda it: collections.deque([it]),
    "dict": lambda it: {"customer": it},
    "ordered": lambda it: collections.OrderedDict(customer=it),
    "defaultdict": lambda it: collections.defaultdict(list, customer=it),
    "namedtuple": lambda it: Pair(it, 0),
    "error": ValueError,
}
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text("a'\", ()\0\ud800é1", max_size=4),
    st.binary(max_size=3),
    st.dates(),
    st.datetimes(),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.sampled_from(Colour),
    st.text("ab", min_size=1).map(PurePosixPath),
    st.lists(st.integers(0, 3), max_size=3),
    st.frozensets(st.integers(0, 3)).map(sorted).map(frozenset),
)
RECIPES = st.tuples(st.lists(st.sampled_from(list(WRAPPERS)), max_size=4), LEAVES)


def digest(recipe):
    wrappers, value = recipe[0], copy.deepcopy(recipe[1])
    for name in wrappers:
        value = WRAPPERS[name](value)
    return asked.of_function(closure_over, [value], {}, None).digest


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(RECIPES, RECIPES)
def test_values_share_a_digest_only_if_they_are_the_same(one, other):
    assert digest(one) == digest(one)
    for changed in [other, (one[0], other[1]), (other[0], one[1])]:
        assert (digest(one) == digest(changed)) == (repr(one) == repr(changed))


def text(value):
    return Describer().argument(value)


def test_data_counts_however_it_is_kept():
    def row(number):
        connection = sqlite3.connect(":memory:")
        connection.row_factory = sqlite3.Row
        return connection.execute("select ?", [number]).fetchone()

    def deep(value):
        for _ in range(3000):
            value = [value]
        return value

    def looped(value):
        (items := [value]).append(items)
        return items

    makers = [row, deep, looped, lambda it: SecretStr(str(it)), lambda it: io.BytesIO(bytes(it))]
    for make in makers:
        assert text(make(1)) == text(make(1)) != text(make(2))


def test_the_order_of_a_dict_or_a_set_and_the_state_of_a_client_do_not_count():
    assert text([{"a": 1, "b": 2}, {0, 8}]) == text([{"b": 2, "a": 1}, {8, 0}])
    transport = httpx.MockTransport(lambda request: httpx.Response(200))
    with httpx.Client(transport=transport) as client:
        before = text(client)
        client.get("http://localhost/")
        assert text(client) == before


def test_a_generator_cannot_be_compared():
    with pytest.raises(IncomparableError, match="generator"):
        text([(it for it in "ab")])


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S%z", "%H:%M", "%I:%M %p", "%c"),
        *("%A, %B %d, %Y", "%d %b %Y at %H:%M", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d_%H%M%S", "%s"),
    ],
)
def test_only_the_present_is_a_reading_of_the_clock(form):
    start, now = time.time() - 0.001, datetime.datetime.now().astimezone()
    earlier = now - datetime.timedelta(days=400, minutes=7)
    rest, readings = clock.split(f"From {earlier:{form}} to {now:{form}}.")
    assert rest == "From \0 to \0."
    assert [clock.is_between(it, start, time.time()) for it in readings] == [False, True]
