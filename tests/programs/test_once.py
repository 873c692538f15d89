import asyncio
import collections
import dataclasses
import datetime
import decimal
import json
import os
import sqlite3
import uuid

import httpx
import pydantic
import pytest
import requests

from strands_belay import InvalidRequestError, UnknownOutcomeError, idempotency_key, once
from strands_belay.engine.state.typed_values import freeze_error, thaw_error
from strands_belay.testing import Gate
from tests.endings import result_of, stop_at
from tests.programs.support import Work, run_program, serving, text


@dataclasses.dataclass
class Order:
    id: uuid.UUID
    total: decimal.Decimal


class Receipt:
    def __init__(self, id):
        self._id = id

    def __repr__(self):
        return f"Receipt({self._id})"


VALUES = [
    Receipt(collections.deque([1], maxlen=2)),
    collections.defaultdict(list, a=[collections.Counter("aa")]),
    None,
    {"b": (1, 2.0), "a": [b"\x00", {3}]},
    {1: "one"},
    datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC),
    Order(uuid.UUID(int=7), decimal.Decimal("1.10")),
]


def test_outside_belay_it_only_calls():
    async def double(number):
        return number * 2

    assert once(lambda: 1)() == 1
    assert asyncio.run(once(on_crash="retry")(double)(2)) == 4


def test_a_generator_is_refused():
    with pytest.raises(InvalidRequestError, match="returns a value"):
        once(lambda: (yield))


async def test_a_result_keeps_its_types_and_the_function_is_called_one_time(env):
    calls, seen = [], []

    @once
    def fetch(index):
        calls.append(index)
        return VALUES[index]

    def program(prompt):
        seen.append([fetch(index) for index in range(len(VALUES))])
        Work().agent(uses_tool=True)(prompt)

    assert (await run_program(env, program)).status == "completed"
    assert calls == list(range(len(VALUES)))
    assert repr(seen[-1]) == repr(VALUES)


async def test_an_async_function_and_its_error_are_recorded(env):
    calls = []

    @once
    async def charge(card):
        calls.append(card)
        if card == "bad":
            raise PermissionError("declined")
        return "paid"

    async def program(prompt):
        try:
            await charge("bad")
        except PermissionError as error:
            return text(await Work().agent().invoke_async(f"{error} {await charge('good')}"))

    assert (await run_program(env, program)).text == "agent(declined paid)"
    assert calls == ["bad", "good"]


async def test_it_runs_in_the_thread_that_calls_it(env):
    def program(prompt):
        connection = sqlite3.connect(":memory:")
        return once(lambda: connection.execute("select 42").fetchone()[0])()

    assert (await run_program(env, program)).output == 42


async def test_an_isolated_function_runs_in_another_process(env):
    result = await run_program(env, lambda prompt: once(isolate=True)(os.getpid)())
    assert result.output not in (None, os.getpid())


@pytest.mark.parametrize(
    ("policy", "calls", "answer"), [(None, 1, "unknown"), ("retry", 2, "paid")]
)
async def test_a_call_that_was_cut_short_follows_its_policy(env, policy, calls, answer):
    gate, keys = Gate(), []

    @once(on_crash=policy)
    def pay():
        keys.append(idempotency_key())
        gate.block()
        return "paid"

    def program(prompt):
        try:
            return pay()
        except UnknownOutcomeError:
            return "unknown"

    async with serving(env, program, moves=False) as belay:
        stopped = await stop_at(run := await belay.start("program", "go"), gate)
        gate.open()
        assert (await result_of(await run.resume())).text == answer
    assert stopped.stop.still_running == []
    assert (len(keys), len(set(keys))) == (calls, 1)


async def test_a_stop_waits_for_a_protected_call_and_keeps_its_result(env):
    gate = Gate()

    @once(on_stop="finish")
    def pay():
        gate.block()
        return "paid"

    async with serving(env, lambda prompt: text(Work().agent()(pay())), moves=False) as belay:
        run = await belay.start("program", "go")
        await gate.entered()
        await run.stop()
        assert (await run.progress()).status == "stopping"
        gate.open()
        assert (await result_of(run)).status == "stopped"
        assert (await result_of(await run.resume())).text == "agent(paid)"
    assert gate.calls == 1


async def test_a_timeout_is_raised_in_the_program(env):
    slow = once(timeout=datetime.timedelta(milliseconds=100))(Gate().block)
    assert (await run_program(env, lambda prompt: slow())).error_type == "TimeoutError"


async def test_a_result_that_cannot_be_recorded_names_its_type_and_the_call_counts_as_made(env):
    calls = []

    @once
    def pay():
        calls.append(1)
        return {"connection": sqlite3.connect(":memory:")}

    async with serving(env, lambda prompt: pay()) as belay:
        first = await result_of(run := await belay.start("program", "go"))
        second = await result_of(await run.resume())
    assert first.status == "failed" and "Connection" in first.error
    assert (second.error, calls) == (first.error, [1])


async def test_a_key_names_a_call_whose_arguments_cannot_be_compared(env):
    calls = []

    def total(order, rows):
        calls.append(order)
        return sum(rows)

    def program(prompt):
        with pytest.raises(InvalidRequestError, match=r"generator.*key="):
            once(total)(1, (it for it in [1, 2]))
        keyed = once(key=lambda order, rows: order)(total)
        return [keyed(order, (it for it in [order, 2])) for order in (1, 2)]

    assert ((await run_program(env, program)).output, calls) == ([3, 4], [1, 2])


async def test_a_programs_own_error_is_not_retried_and_a_resume_makes_failed_calls_again(env):
    mails, faults = [], [ConnectionRefusedError("The database is down.")]

    @once(on_crash="retry")
    def query():
        for fault in faults:
            raise fault
        return "rows"

    def program(prompt):
        mails.append(1)
        try:
            return query()
        except OSError:
            raise ConnectionError("No rows.")  # noqa: B904

    async with serving(env, program, moves=False) as belay:
        failed = await result_of(run := await belay.start("program", "go"))
        assert (failed.error_type, mails) == ("ConnectionError", [1])
        faults.clear()
        assert (await result_of(await run.resume())).text == "rows"


class Form(pydantic.BaseModel):
    count: int
    name: str

    @pydantic.field_validator("name")
    @classmethod
    def check(cls, name):
        raise ValueError("Taken.")


def refuse(library):
    headers = {"Authorization": "Bearer hunter2", "Accept": "text/plain"}
    if library is httpx:
        request = httpx.Request("GET", "http://localhost/", headers=headers)
        httpx.Response(404, request=request, json={"why": "gone"}).raise_for_status()
    response = requests.Response()
    response.status_code, response._content = 404, b'{"why": "gone"}'
    response.request = requests.Request("GET", "http://localhost/", headers=headers).prepare()
    response.raise_for_status()


def of_a_response(error):
    return error.response.status_code, error.response.json(), error.request.headers["accept"]


def throw(error, cause=None):
    raise error from cause


@pytest.mark.parametrize(
    ("fail", "read"),
    [
        (lambda: refuse(httpx), of_a_response),
        (lambda: refuse(requests), of_a_response),
        (lambda: Form(count="many", name="ada"), lambda it: repr(it.errors())),
        (lambda: os.stat("/no/such/file"), lambda it: (it.errno, it.filename)),
        (lambda: __import__("no_such_module"), lambda it: it.name),
        (lambda: throw(ExceptionGroup("Both.", [KeyError(1)])), lambda it: repr(it.exceptions)),
        (lambda: throw(KeyError(1), ValueError(2)), lambda it: repr(it.__cause__)),
    ],
)
def test_an_error_comes_back_with_its_class_and_data_and_with_no_credential(fail, read):
    with pytest.raises(Exception) as caught:
        fail()
    stored = json.dumps(freeze_error(error := caught.value))
    again = thaw_error(json.loads(stored))
    assert (type(again), str(again), read(again)) == (type(error), str(error), read(error))
    assert read is not of_a_response or "authorization" not in again.request.headers


async def test_what_it_changes_in_its_arguments_and_its_closure_is_there_after_a_move(env):
    calls = []

    def program(prompt):
        order, rows, count = Order(uuid.UUID(int=7), decimal.Decimal(0)), [], 0

        @once
        def add(order, rows, price):
            nonlocal count
            calls.append(price)
            order.total += price
            rows.append({"price": price})
            count += 1

        for price in (1, 2, 2):
            add(order, rows, price)
        return [int(order.total), rows, count]

    result = await run_program(env, program)
    assert result.output == [5, [{"price": 1}, {"price": 2}, {"price": 2}], 3]
    assert calls == [1, 2, 2]
