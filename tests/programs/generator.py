"""Generates programs in the shapes that people write.

Every call is for one item, and its result names that item and its effect's line in a ledger.
"""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from pydantic import BaseModel
from strands import Agent, tool

from strands_belay import UnknownOutcomeError, once
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import result_texts

GATES = collections.defaultdict(Gate)
"""By a world's folder."""
_lock = threading.Lock()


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


@dataclasses.dataclass
class World:
    """The files that outlast a program, and the point at which it is held or killed."""

    folder: Path
    cut_at: int | None = None
    kills: bool = False

    def read(self, name):
        file = self.folder / name
        return file.read_text().splitlines() if file.exists() else []

    def add(self, name, line):
        """Return the number of the new line."""
        with _lock:
            self.folder.mkdir(exist_ok=True)
            with open(self.folder / name, "a") as file:
                print(line, file=file)
            return len(self.read(name))

    def point(self):
        if self.add("points", "") == self.cut_at:
            if self.kills:
                os.kill(os.getpid(), signal.SIGKILL)
            GATES[self.folder].block()

    def effect(self, item):
        receipt = f"receipt {item} on line {self.add('ledger', item)}"
        self.point()
        return receipt


def loops_of(seed):
    draw = random.Random(seed)
    return [Loop.draw(draw, first) for first in (1, 11)]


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
        if loop.skips_finished and (kept := world.read(f"{item}.out")):
            return item, kept[0]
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
        world.add(f"{item}.out", result)
        return item, result

    def run(loop):
        items, found = list(loop.items), []
        if loop.is_unordered:
            random.Random(len(world.read("passes"))).shuffle(items)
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
        world.add("passes", "")
        results = {str(item): result for loop in loops for item, result in run(loop)}
        world.point()
        return results

    return program
