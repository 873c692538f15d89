import asyncio
import dataclasses
import datetime
import decimal
import os
import sqlite3
import uuid

import pytest

from strands_belay import InvalidRequestError, UnknownOutcomeError, idempotency_key, once
from strands_belay.testing import Gate
from tests.endings import result_of, stop_at
from tests.programs.support import Work, run_program, serving, text


@dataclasses.dataclass
class Order:
    id: uuid.UUID
    total: decimal.Decimal


VALUES = [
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


async def test_a_result_that_cannot_be_recorded_names_its_type(env):
    result = await run_program(env, lambda prompt: once(lambda: sqlite3.connect(":memory:"))())
    assert result.status == "failed" and "Connection" in result.error
