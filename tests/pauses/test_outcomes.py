"""Settling a call whose outcome is unknown."""

import asyncio
import json
import threading
from contextlib import suppress

import pytest
from strands import tool

from examples.payments import Charges, Service
from strands_belay import (
    AgentSpec,
    BelayPlugin,
    InvalidRequestError,
    ToolPolicy,
    idempotency_key,
    once,
)
from strands_belay.contract.journal import repairs
from strands_belay.testing import Gate, ToolUse
from tests.pauses.support import calling, paused
from tests.processes import Fleet
from tests.support import all_events, eventually


class Payments:
    """Each call waits at the gate until it is opened."""

    def __init__(self):
        self.gate, self.keys = Gate(), []

    async def pay(self, cents: int) -> str:
        """Pay."""
        self.keys.append(idempotency_key())
        await self.gate.wait()
        return "paid again"

    def plugin(self, on_crash, **options):
        tools, policies = [tool(self.pay)], {"pay": ToolPolicy(on_crash=on_crash)}
        spec = AgentSpec(lambda: calling(ToolUse("pay", cents=5), tools=tools), tools=policies)
        return BelayPlugin({"a": spec}, **options)

    async def cut_short(self, run, calls=1):
        await self.gate.entered(calls)
        await run.stop()
        await run.result()
        return await run.resume()


ANSWERS = [
    ({"result": "paid"}, "paid", 1),
    ("retry", "paid again", 2),
    ("unknown", repairs.INTERRUPTED, 1),
]


@pytest.mark.parametrize(("answer", "text", "calls"), ANSWERS)
async def test_a_person_settles_it(env, answer, text, calls):
    async with env.worker((payments := Payments()).plugin("ask")) as belay:
        run = await payments.cut_short(await belay.start("a", "go"))
        progress = await paused(run)
        [question] = progress.interrupts
        assert question.reason == {
            "tool": "pay",
            "input": {"cents": 5},
            "idempotency_key": payments.keys[0],
        }
        for wrong in ("yes", {"paid": True}, {"result": 1, "retry": True}, 7):
            with pytest.raises(InvalidRequestError, match='"retry" or "unknown"'):
                await run.respond({question.id: wrong})
        assert (await run.progress(), progress.tools) == (progress, [])
        payments.gate.open()
        await run.respond({question.id: answer})
        assert ((await run.result()).text, payments.keys) == (text, payments.keys[:1] * calls)


async def test_one_retry_does_not_allow_a_second(env):
    async with env.worker((payments := Payments()).plugin("ask")) as belay:
        await paused(run := await payments.cut_short(await belay.start("a", "go")))
        await run.respond({"q1": "retry"})
        run = await payments.cut_short(run, calls=2)
        assert [it.id for it in (await paused(run)).interrupts] == ["q2"]
    assert len(payments.keys) == 2


async def test_a_function_that_raises_is_asked_again_and_the_tool_is_not_run(env):
    asked = []

    async def settle(call, key):
        asked.append((call["name"], call["input"], key))
        if len(asked) == 1:
            raise OSError("The service is down.")
        return {"result": "paid"}

    async with env.worker((payments := Payments()).plugin(settle)) as belay:
        run = await payments.cut_short(await belay.start("a", "go"))
        assert (await run.result()).text == "paid"
    assert asked == [("pay", {"cents": 5}, *payments.keys)] * 2
    [retry] = [it.reason for it in await all_events(run) if it.type == "retrying"]
    assert retry == "Settling a call of 'pay' raised OSError: The service is down."


async def test_a_function_with_a_wrong_answer_fails_the_run(env):
    async with env.worker((payments := Payments()).plugin(lambda call, key: True)) as belay:
        result = await (await payments.cut_short(await belay.start("a", "go"))).result()
    assert ("must return" in result.error, len(payments.keys)) == (True, 1)
    with pytest.raises(InvalidRequestError, match="the call and its idempotency key"):
        ToolPolicy(on_crash=lambda call: "retry")


async def test_a_once_function_is_settled_too(env):
    pay = once(on_crash="ask")((payments := Payments()).pay)

    async def program(prompt):
        return await pay(5)

    async with env.worker(BelayPlugin(programs={"a": program})) as belay:
        run = await payments.cut_short(await belay.start("a", "go"))
        assert (await paused(run)).interrupts[0].reason["input"] == {"cents": 5}
        await run.respond({"q1": {"result": {"id": 7}}})
        assert ((await run.result()).output, len(payments.keys)) == ({"id": 7}, 1)


@pytest.mark.slow
async def test_the_example_charges_once_wherever_its_worker_is_killed(env):
    points = ["lost on the way", "arrives late", "charged", "killed while settling"]
    held, requests, killed_twice, looked_up = [], [], threading.Event(), threading.Event()

    class Holding(Charges):
        def charge(self, order):
            requests.append(point := order["order"])
            if requests.count(point) > 1:
                return super().charge(order)
            if point in ("charged", "killed while settling"):
                super().charge(order)
            held.append(point)
            killed_twice.wait(200)
            return order if point == "lost on the way" else super().charge(order)

        def reply(self, charge):
            if self.command == "GET" and charge and charge["order"] == "killed while settling":
                looked_up.set()
                killed_twice.wait(200)
            with suppress(OSError):
                super().reply(charge)

    with Service(0, Holding) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{service.server_port}"
        try:
            async with Fleet(env, "examples.payment", PAYMENTS_URL=url) as fleet:
                worker = await fleet.start()
                runs = [await fleet.belay.start("cashier", point) for point in points]
                await eventually(lambda: len(held) == len(points), 60)
                await worker.kill()
                worker = await fleet.start()
                await eventually(looked_up.is_set, 60)
                await worker.kill()
                killed_twice.set()
                await fleet.start()
                results = await asyncio.gather(*(run.result() for run in runs))
        finally:
            killed_twice.set()
            service.shutdown()
    charges = [{"order": point, "cents": 1250, "status": "paid"} for point in points]
    assert sorted(service.charges.values(), key=str) == sorted(charges, key=str)
    assert [it.text for it in results] == [f"Receipt: {json.dumps(it)}" for it in charges]
    assert [requests.count(point) for point in points[2:]] == [1, 1]
    assert not any(it.unknown_calls for it in results)
