"""What people do to runs while the faults go on. Each story notes what it was told."""

import asyncio
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.service import RPCError, RPCStatusCode

from strands_belay import ConflictError, Limits, UnavailableError
from strands_belay.contract import names
from strands_belay.history.source import Source
from strands_belay.retries.judge import TRANSIENT_RPC_STATUS
from tests.chaos import script


@dataclass(eq=False)
class Seen:
    """One run, as the people who used it saw it."""

    run: Any
    agent: str
    limits: Limits | None = None
    causes: set[str] = field(default_factory=set)
    """Of every stop that it may have been sent."""
    parent: "Seen | None" = None
    edits: int = 0
    """How many edits its conversation had had when it began."""
    replaced: bool = False
    stopped_at: float | None = None
    """When Temporal confirmed a stop."""
    events: list = field(default_factory=list)
    """From a live watcher, which hangs up now and then and comes back with its cursor."""
    result: Any = None
    following: Any = None
    # Read afresh once the faults are over.
    reread: list = field(default_factory=list)
    late_result: Any = None
    messages: dict = field(default_factory=dict)
    temporal_status: str = ""
    task_failures: list = field(default_factory=list)

    @property
    def id(self):
        return self.run.id


@dataclass
class Turn:
    prompt: str
    if_busy: str
    """Or `replace`, for an edit."""
    seen: Seen


@dataclass
class Deletion:
    runs: list[str]
    time: float
    """When the delete returned."""
    left: list[str]
    """The conversation's workflows that Temporal still had then."""


async def insist(call):
    """Try again while there is no server or no worker, as a careful caller would."""
    while True:
        with suppress(UnavailableError):
            return await call()
        await asyncio.sleep(0.2)


class Story:
    def __init__(self, belay, kind, number, chance):
        self.kind, self.name = kind, f"{kind}-{number}"
        self.runs: list[Seen] = []
        self.turns: list[Turn] = []
        self.steers: dict[str, str] = {}
        """Taken, refused or in doubt."""
        self.answers: dict[str, tuple[str, float]] = {}
        """By tool call: the answer, and when it was first sent."""
        self.accepted: list[str] = []
        """The tool call, each time that an answer about it was accepted."""
        self.remembered: list = []
        """The conversation's messages at the end."""
        self.listed: list = []
        """The conversation's `turns()` at the end."""
        self.deletion: Deletion | None = None
        self.stored: list = []
        """What its session's store holds at the end."""
        self.told = False
        self._belay, self._chance = belay, chance

    async def tell(self):
        async with asyncio.TaskGroup() as self._tasks:
            await KINDS[self.kind](self)
        self.told = True

    async def plain(self):
        await self._start("clerk", 8)

    async def stopped(self):
        await self._stop_and_resume("clerk", 8, always=True)

    async def approval(self):
        await self._stop_and_resume("banker", 3)

    async def delegation(self):
        await self._stop_and_resume("boss", 2)

    async def graph(self):
        await self._stop_and_resume("graph", 2)

    async def program(self):
        await self._stop_and_resume("program", 2)

    async def session(self):
        await self._stop_and_resume("keeper", 6)

    async def paused(self):
        """Its budget runs out again and again, and each time somebody adds to it."""
        tools = [{"name": "locate", "description": "Locate."}]
        await self._stop_and_resume(
            "waiter", 4, client_tools=tools, limits=Limits(steps=2, on_limit="ask")
        )

    async def expired(self):
        await self._stop_and_resume("ignored", 2)

    async def shared_budget(self):
        seen = await self._start(
            "pipeline", 0, limits=(limits := Limits(steps=self._chance.randint(1, 11)))
        )
        seen.limits = limits
        seen.causes.add("budget")

    async def pipeline(self):
        seen = await self._start("pipeline", 0)
        if self._chance.random() < 0.5:
            await self._stop(seen, self._chance.choice(["now", "after_step", "cancel"]))

    async def steered(self):
        seen = await self._start("clerk", 4)
        stop = self._chance.random() < 0.4 and self._tasks.create_task(self._stop(seen, "now"))
        for number in range(4):
            await self._some_way_into(seen, 8)
            self.steers[text := f"<steer {self.name}.{number}>"] = "in doubt"
            with suppress(UnavailableError):
                try:
                    await seen.run.steer(text)
                    self.steers[text] = "taken"
                except ConflictError:
                    self.steers[text] = "refused"
        if stop:
            await stop
            await self._resume(seen)

    async def budget(self):
        amount = self._chance.randint(1, 4)
        tokens = Limits(tokens=amount * sum(script.TOKENS) - self._chance.choice([0, 7]))
        limits = self._chance.choice([Limits(steps=amount), tokens])
        seen = await self._start(self._chance.choice(["clerk", "boss"]), 5, limits=limits)
        seen.limits = limits
        seen.causes.add("budget")
        await self._resume(seen, limits=Limits(steps=1000, tokens=10**6))

    async def conversation(self):
        ways = ["queue", "reject", "interrupt", "steer"]
        for number, if_busy in enumerate(["queue", *self._chance.sample(ways, 4)]):
            id = f"{self.name}.{number}"
            if if_busy == "interrupt":
                for earlier in self.runs:
                    earlier.causes.add("superseded")
            await self._take_turn(id, if_busy=if_busy)
            await asyncio.sleep(self._chance.choice([0, 0.3, 1, 3]))
        await self._read_and_close()

    async def edited(self):
        """Two people edit one turn at once. It may have ended, be running, or still wait."""
        earlier = [await self._take_turn(f"{self.name}.{number}") for number in range(3)]
        await self._some_way_into(self._chance.choice(earlier), 30)
        dropped = earlier[self._chance.randrange(3) :]
        for seen in dropped:
            seen.replaced = True
            seen.causes.add("superseded")
        edits = [self._take_turn(f"{self.name}.{it}", replace=dropped[0].id) for it in "ab"]
        for seen in [*await asyncio.gather(*edits), await self._take_turn(f"{self.name}.last")]:
            seen.edits = 1
        await self._read_and_close()

    async def deleted(self):
        """A conversation is deleted with turns open, and its name is used again."""
        ids = [f"{self.name}.{number}" for number in range(3)]
        for id in ids:
            start = partial(self._belay.start, "clerk", script.task(id, 2), id=id)
            await insist(partial(start, conversation=self.name))
        watched, wanted = self._belay.get(self._chance.choice(ids)), self._chance.randrange(20)

        async def watch():
            async with aclosing(watched.events()) as events:
                for _ in range(wanted):
                    await anext(events, None)

        await insist(watch)
        conversation, queue = self._belay.conversation(self.name), self._belay.task_queue
        with suppress(TimeoutError, UnavailableError):
            async with asyncio.timeout(self._chance.random() / 4):
                await conversation.delete()
        await insist(conversation.delete)
        own = names.conversation_workflow_id(queue, self.name)
        self.deletion = Deletion(ids, time.time(), [])
        for id in [*ids, own, names.page_workflow_id(queue, self.name, 1)]:
            if await insist(Source(self._belay.client, id, id).describe):
                self.deletion.left.append(id)
        await self._take_turn(f"{self.name}.again")
        await self._read_and_close()

    async def _take_turn(self, id, **options):
        seen = await self._start("clerk", 2, id=id, conversation=self.name, **options)
        way = "replace" if "replace" in options else options.get("if_busy", "queue")
        self.turns.append(Turn(script.task(id, 2), way, seen))
        return seen

    async def _read_and_close(self):
        await asyncio.wait([seen.following for seen in self.runs])
        conversation = self._belay.conversation(self.name)

        async def turns():
            return [turn async for turn in conversation.turns()]

        self.remembered, self.listed = await insist(conversation.messages), await insist(turns)
        await insist(conversation.close)

    async def _stop_and_resume(self, agent, steps, always=False, **options):
        ways = ["now", "now", "after_step", "cancel", "terminate", "deadline"]
        how = self._chance.choice(ways) if always or self._chance.random() < 0.5 else None
        timeout = timedelta(seconds=self._chance.uniform(0.2, 5)) if how == "deadline" else None
        seen = await self._start(agent, steps, timeout=timeout, **options)
        if how == "deadline":
            seen.causes.add("deadline")
        elif how:
            await self._stop(seen, how)
        if how:
            await self._resume(seen, follow_up=agent == "clerk" and self._chance.random() < 0.4)

    async def _start(self, agent, steps, id=None, **options):
        id = id or self.name
        try:
            await insist(lambda: self._belay.start(agent, script.task(id, steps), id=id, **options))
        except ConflictError:
            if options.get("if_busy") != "reject" and "replace" not in options:
                raise
        return self._follow(id, agent)

    async def _resume(self, seen, follow_up=False, **options):
        await seen.following
        if seen.result.status != "completed" or follow_up:
            id = f"{seen.id}.resumed"
            prompt = script.task(id, 2) if follow_up else None
            await insist(lambda: seen.run.resume(prompt, id=id, **options))
            self._follow(id, seen.agent)

    async def _stop(self, seen, how):
        await self._some_way_into(seen, 30)
        handle = self._belay.client.get_workflow_handle(seen.id)

        async def by_temporal():
            try:
                await getattr(handle, how)()
            except RPCError as error:
                if error.status in TRANSIENT_RPC_STATUS:
                    raise UnavailableError from error
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
            # Temporal also confirms the cancel of a run that has ended.
            return False

        if how in ("cancel", "terminate"):
            seen.causes.add(how)
            await insist(by_temporal)
        else:
            seen.causes.add("request")
            if await insist(lambda: seen.run.stop("chaos", mode=how)):
                seen.stopped_at = time.time()

    async def _some_way_into(self, seen, most):
        wanted, delay = len(seen.events) + self._chance.randrange(most), self._chance.random() / 5
        while len(seen.events) < wanted and not seen.following.done():
            await asyncio.sleep(0.01)
        await asyncio.sleep(delay)

    def _follow(self, id, agent):
        self.runs.append(seen := Seen(self._belay.get(id), agent))
        seen.following = self._tasks.create_task(self._watch(seen, self._chance.randint(5, 40)))
        return seen

    async def _watch(self, seen, patience):
        async def watch_a_while():
            after = seen.events[-1].cursor if seen.events else None
            async with aclosing(seen.run.events(after=after)) as events:
                async for event in events:
                    seen.events.append(event)
                    self._react(seen, event)
                    if len(seen.events) % patience == 0:
                        return True
            return False

        result = self._tasks.create_task(insist(seen.run.result))
        while await insist(watch_a_while):
            pass
        seen.result = await result

    def _react(self, seen, event):
        if event.type == "child_started" and event.child.id:
            self._follow(event.child.id, event.child.agent).parent = seen
        for question in (
            event.interrupts if event.type == "waiting" and seen.agent != "ignored" else ()
        ):
            # Two people answer at once.
            for _ in range(2):
                self._tasks.create_task(self._answer(seen, question))

    async def _answer(self, seen, question):
        await asyncio.sleep(self._chance.choice([0, 0, 0.5]))
        call, choice = f"{seen.id} {question.id}", {"steps": 1}
        if question.kind == "interrupt":
            call, choice = question.reason, self._chance.choice(["yes", "yes", "no"])
        elif question.kind == "client_tool":
            choice = question.reason["call"]
        elif question.kind == "unknown_outcome":
            choice = self._chance.choice([{"result": question.reason["input"]["call"]}, "unknown"])
        answer, _ = self.answers.setdefault(call, (choice, time.time()))
        with suppress(ConflictError):
            await insist(lambda: seen.run.respond({question.id: answer}))
            self.accepted.append(call)


KINDS = {
    story.__name__: story
    for story in (
        *(Story.plain, Story.stopped, Story.steered, Story.budget, Story.approval),
        *(Story.conversation, Story.delegation, Story.graph, Story.pipeline),
        *(Story.edited, Story.deleted, Story.program, Story.session),
        *(Story.paused, Story.expired, Story.shared_budget),
    )
}
