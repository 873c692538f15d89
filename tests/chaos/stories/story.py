"""The steps that stories are made of, and the notes that a story keeps of what it was told."""

import asyncio
import random
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from temporalio.service import RPCError, RPCStatusCode

from strands_belay import ConflictError, Limits, UnavailableError
from strands_belay.retries.judge import TRANSIENT_RPC_STATUS
from tests.chaos import script


@dataclass(eq=False)
class Seen:
    """One run, as the people who used it saw it."""

    run: Any
    agent: str
    owner: str | None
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
        return self.run.workflow_id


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


@dataclass
class Served:
    """One reply, as a client of the gateway put it together."""

    prompt: str
    text: str = ""
    shown: list[str] = field(default_factory=list)
    """What the text was each time that the client lost its connection."""
    cursors: list[str] | None = None
    """Of the events that it got, in the protocols that have them."""
    is_answer_alone: bool = False
    """The protocol replaces the running text with the last reply."""
    seen: Seen | None = None


async def insist(call):
    """Try again while there is no server or no worker, as a careful caller would."""
    while True:
        with suppress(UnavailableError):
            return await call()
        await asyncio.sleep(0.2)


class Story:
    """Each of its prompts begins with its name, by which its text can be traced anywhere."""

    def __init__(self, belay, gateways, ledger, kind, name, chance):
        self.kind, self.name = kind, name
        self.conversation = name
        self.parts: list[Story] = []
        """Further stories that it set off. Each is judged by itself."""
        self.served: list[Served] = []
        self.probes: list[tuple[str, int]] = []
        """Each request for another owner's work, with the HTTP status that it got."""
        self.reconnects: list[str] = []
        """The cause, each time that it had to connect to a gateway again."""
        self.runs: list[Seen] = []
        self.second_resumes: list[tuple[str, str]] = []
        """The id of each resume, with that of the run that a second resume gave."""
        self.turns: list[Turn] = []
        self.expired: list[str] = []
        """The ids of the turns whose histories have left retention."""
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
        self.allowance: tuple[int, int] | None = None
        """The steps that its owner's runs recorded in all, and those that `spend` counted."""
        self.told = False
        self.belay, self.gateways, self.ledger, self.chance = belay, gateways, ledger, chance

    def part(self, name, belay):
        chance = random.Random(self.chance.random())
        self.parts.append(Story(belay, self.gateways, self.ledger, self.kind, name, chance))
        return self.parts[-1]

    async def tell(self, plot):
        async with asyncio.TaskGroup() as self.tasks:
            await plot(self)
        self.told = True

    async def take_turn(self, id, **options):
        seen = await self.start("clerk", 2, id=id, conversation=self.conversation, **options)
        way = "replace" if "replace" in options else options.get("if_busy", "queue")
        self.turns.append(Turn(script.task(id, 2), way, seen))
        return seen

    async def read_and_close(self):
        await asyncio.wait([seen.following for seen in self.runs])
        conversation = self.belay.conversation(self.conversation)

        async def turns():
            return [turn async for turn in conversation.turns()]

        self.remembered, self.listed = await insist(conversation.messages), await insist(turns)
        await insist(conversation.close)

    async def stop_and_resume(self, agent, steps, always=False, **options):
        ways = ["now", "now", "after_step", "cancel", "terminate", "deadline"]
        how = self.chance.choice(ways) if always or self.chance.random() < 0.5 else None
        timeout = timedelta(seconds=self.chance.uniform(0.2, 5)) if how == "deadline" else None
        seen = await self.start(agent, steps, timeout=timeout, **options)
        if how == "deadline":
            seen.causes.add("deadline")
        elif how:
            await self.stop(seen, how)
        if how:
            follow_up = agent == "clerk" and self.chance.random() < 0.4
            await self.resume(seen, follow_up, timeout=timeout and timedelta(days=1))

    async def start(self, agent, steps, id=None, **options):
        id = id or self.name
        try:
            await insist(lambda: self.belay.start(agent, script.task(id, steps), id=id, **options))
        except ConflictError:
            if options.get("if_busy") != "reject" and "replace" not in options:
                raise
        return self.follow(id, agent)

    async def resume(self, seen, follow_up=False, **options):
        await seen.following
        if seen.result.status != "completed" or follow_up:
            id = f"{seen.run.id}.resumed"
            prompt = script.task(id, 2) if follow_up else None
            await insist(lambda: seen.run.resume(prompt, id=id, **options))
            self.follow(id, seen.agent)
            # Somebody who has not heard of that resume asks for one too.
            with suppress(ConflictError):
                self.second_resumes.append((id, (await insist(seen.run.resume)).id))

    async def stop(self, seen, how, within=30):
        await self.some_way_into(seen, within)
        handle = self.belay.client.get_workflow_handle(seen.id)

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

    async def some_way_into(self, seen, most):
        wanted, delay = len(seen.events) + self.chance.randrange(most), self.chance.random() / 5
        while len(seen.events) < wanted and not seen.following.done():
            await asyncio.sleep(0.01)
        await asyncio.sleep(delay)

    def follow(self, id, agent):
        self.runs.append(seen := Seen(self.belay.get(id), agent, self.belay.owner))
        seen.following = self.tasks.create_task(self._watch(seen, self.chance.randint(5, 40)))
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

        result = self.tasks.create_task(insist(seen.run.result))
        while await insist(watch_a_while):
            pass
        seen.result = await result

    def _react(self, seen, event):
        if event.type == "child_started" and event.child.id:
            self.follow(event.child.id, event.child.agent).parent = seen
        for question in (
            event.interrupts if event.type == "waiting" and seen.agent != "ignored" else ()
        ):
            # Two people answer at once.
            for _ in range(2):
                self.tasks.create_task(self._answer(seen, question))

    async def _answer(self, seen, question):
        await asyncio.sleep(self.chance.choice([0, 0, 0.5]))
        call, choice = f"{seen.id} {question.id}", {"steps": 1}
        if question.kind == "interrupt":
            call, choice = question.reason, self.chance.choice(["yes", "yes", "no"])
        elif question.kind == "client_tool":
            choice = question.reason["call"]
        elif question.kind == "unknown_outcome":
            choice = self.chance.choice([{"result": question.reason["input"]["call"]}, "unknown"])
        answer, _ = self.answers.setdefault(call, (choice, time.time()))
        with suppress(ConflictError):
            await insist(lambda: seen.run.respond({question.id: answer}))
            self.accepted.append(call)
