"""Generated programs, cut at a generated point, do what plain Python does and repeat no effect.

Every call is for one item, and its result names that item and the number of its effect in a
ledger. The test answers each question about a changed course as a person who knows the truth.
"""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from pydantic import BaseModel
from strands import Agent, tool
from temporalio.worker import Worker

from strands_belay import Belay, BelayPlugin, UnknownOutcomeError, once
from strands_belay.engine.state import call_records
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import result_texts, unique

SEEDS = range(int(os.environ.get("BELAY_PROGRAM_SEEDS", "12")))


@dataclasses.dataclass
class Cart:
    item: int

    def add(self, more):
        self.item += more


class Order(BaseModel):
    lines: list[int]


class Basket:
    def __init__(self, item):
        self._items = [item]


ARGUMENTS = [
    (lambda it: it, lambda it: it),
    (Cart, lambda it: it.item),
    (lambda it: Order(lines=[it]), lambda it: it.lines[0]),
    (Basket, lambda it: it._items[0]),
    (lambda it: collections.deque([it]), lambda it: it[0]),
    (lambda it: {"customer": it}, lambda it: it["customer"]),
    (lambda it: frozenset([decimal.Decimal(it)]), lambda it: int(*it)),
    (lambda it: datetime.date(2020, 1, it + 1), lambda it: it.day - 1),
    (lambda it: bytes([it]), lambda it: it[0]),
]
"""How an item is wrapped, and how it is read again."""


class DeclinedError(Exception):
    def __init__(self, item):
        super().__init__(f"{item} was declined")
        self.item = item


@dataclasses.dataclass
class Loop:
    """One loop of a program, over items that no other loop has."""

    items: list[int]
    call: str
    runs: str
    argument: int
    is_unordered: bool
    has_a_clock: bool
    skips_finished: bool
    declined: int | None
    last: int | None
    """An ordered loop in one thread ends early at this item."""

    @classmethod
    def draw(cls, draw, first):
        items = list(range(first, first + draw.randint(2, 3)))
        runs = draw.choice(["in turn", "in turn", "pool", "threads", "tasks"])
        is_unordered = draw.random() < 0.5
        return cls(
            items,
            draw.choice(["once", "once closure", "prompt", "tool closure"]),
            runs,
            draw.randrange(len(ARGUMENTS)),
            is_unordered,
            draw.random() < 0.4,
            draw.random() < 0.3,
            draw.choice([None, *items]),
            draw.choice([None, items[1]]) if runs == "in turn" and not is_unordered else None,
        )


class World:
    """What outlasts a program's passes, and the point at which it is held to be cut."""

    def __init__(self, seed, cut_at=None):
        self.ledger, self.files, self.seen = [], {}, []
        self.draw, self.gate = random.Random(seed), Gate()
        self._points, self._cut_at, self._lock = 0, cut_at, threading.Lock()

    def point(self):
        with self._lock:
            self._points += 1
            is_held = self._points == self._cut_at
        if is_held:
            self.gate.block()

    def effect(self, item):
        with self._lock:
            self.ledger.append(item)
            receipt = f"receipt {item} number {len(self.ledger)}"
        self.point()
        return receipt


def program_of(loops, world):
    def pay(loop, argument):
        receipt = world.effect(item := ARGUMENTS[loop.argument][1](argument))
        if item == loop.declined:
            raise DeclinedError(item)
        return receipt

    def ask(loop, argument, prompt, now):
        @tool
        def act(item: int) -> str:
            """Pay."""
            return pay(loop, argument or ARGUMENTS[loop.argument][0](item))

        def use(messages):
            return ToolUse("act", item=int(messages[0]["content"][0]["text"].split()[-1]))

        model = ScriptedModel(use, lambda messages: result_texts(messages)[-1])
        agent = Agent(model=model, tools=[act], system_prompt=now, callback_handler=None)
        return str(agent(prompt)).strip()

    def call(loop, item):
        argument = ARGUMENTS[loop.argument][0](item)
        now = f"It is {datetime.datetime.now()}." if loop.has_a_clock else "Hello."
        if loop.call == "once":
            return once(lambda argument, now: pay(loop, argument))(argument, now)
        if loop.call == "once closure":
            return once(lambda: now and pay(loop, argument))()
        if loop.call == "prompt":
            return ask(loop, None, f"Pay for {item}", now)
        return ask(loop, argument, "Pay for 0", now)

    def one(loop, item):
        if loop.skips_finished and item in world.files:
            return item, world.files[item]
        world.point()
        try:
            try:
                result = call(loop, item)
            except DeclinedError as error:
                raise LookupError(error.item)  # noqa: B904
        except LookupError as error:
            result = f"{error} was declined"
        except UnknownOutcomeError:
            result = "unknown"
        world.seen.append((item, result))
        world.files[item] = result
        return item, result

    def run(loop):
        items = world.draw.sample(loop.items, len(loop.items)) if loop.is_unordered else loop.items
        found = []
        if loop.runs == "pool":
            with ThreadPoolExecutor(2) as pool:
                jobs = [pool.submit(one, loop, item) for item in items]
                return [job.result() for job in as_completed(jobs)]
        if loop.runs == "tasks":

            async def gather():
                return await asyncio.gather(*(asyncio.to_thread(one, loop, it) for it in items))

            return asyncio.run(gather())
        if loop.runs == "threads":
            work = [
                threading.Thread(target=lambda it=it: found.append(one(loop, it))) for it in items
            ]
            for action in (threading.Thread.start, threading.Thread.join):
                for thread in work:
                    action(thread)
            return found
        for item in items:
            found.append(one(loop, item))
            if item == loop.last:
                break
        return found

    def program(prompt):
        results = {str(item): result for loop in loops for item, result in run(loop)}
        world.point()
        return results

    return program


async def ending_of(run):
    """No call here is another in a new form, so the true answer is always to run it."""
    async with asyncio.timeout(60):
        while (progress := await run.progress()).status in ("queued", "running", "waiting"):
            for question in progress.interrupts:
                assert question.kind == "changed_course"
                await run.respond({question.id: "run_again"})
            await asyncio.sleep(0.05)
        return await run.result()


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_program_that_is_cut_ends_as_plain_python_does(env, seed, monkeypatch):
    monkeypatch.setattr(call_records, "_LEAST_PATIENCE_SECONDS", 0.3)
    draw, plain, queue = random.Random(seed), World(seed), unique()
    loops = [Loop.draw(draw, first) for first in (1, 11)]
    expected = await asyncio.to_thread(program_of(loops, plain), "go")
    world = World(seed, cut_at=draw.randint(1, plain._points))
    is_stopped, keep_alive = seed % 2, datetime.timedelta(hours=seed // 2 % 2)
    program, belay = program_of(loops, world), Belay(env.client, task_queue=queue)

    def worker():
        plugin = BelayPlugin(
            programs={"p": program},
            keep_alive=keep_alive,
            drain_timeout=datetime.timedelta(milliseconds=1),
        )
        return Worker(env.client, task_queue=queue, plugins=[plugin])

    async with worker():
        run = await belay.start("p", "go")
        await world.gate.entered()
        if is_stopped:
            await run.stop()
            await run.result()
    world.gate.open()
    async with worker():
        result = await ending_of(await run.resume() if is_stopped else run)

    assert result.status == "completed", (result.error, loops)
    assert len(set(world.ledger)) == len(world.ledger), loops
    assert result.output.keys() == expected.keys()
    assert len(set(world.seen)) == len(dict(world.seen)), "It acted on two answers."
    for item, got in result.output.items():
        if got.startswith("receipt") and expected[item].startswith("receipt"):
            assert got == f"receipt {item} number {world.ledger.index(int(item)) + 1}", loops
        elif got != expected[item]:
            assert is_cut_short(got), (got, loops)
    cut = [it for it in result.output.values() if is_cut_short(it)]
    assert len(cut) <= max(1 if it.runs == "in turn" else len(it.items) for it in loops)
    assert set(world.ledger) <= set(plain.ledger)


def is_cut_short(result):
    return "unknown" in result or "interrupted" in result
