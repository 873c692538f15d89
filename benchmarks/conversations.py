"""What a conversation stores, and how long its turns take. The peer has no conversations."""

import asyncio
import os
import time
import uuid
from statistics import median
from typing import Any

from benchmarks.contenders import Ours
from benchmarks.measures import Arena, Row, Rows, timed
from benchmarks.work import noise

_SETTLE_SECONDS = 0.5
"""A turn is written to its conversation after its result is out, and a listing trails that."""


class Chat:
    """A new conversation with the `chat` agent."""

    def __init__(self, ours: Ours) -> None:
        self._belay = ours.belay.as_owner(owner := uuid.uuid4().hex)
        self.conversation = self._belay.conversation(owner)

    async def say(self, prompt: Any, reply_size: int = 100, seconds: float = 0) -> None:
        name, reply = self.conversation.name, {"size": reply_size, "seconds": seconds}
        run = await self._belay.start("chat", prompt, conversation=name, context=reply)
        result = await run.result()
        assert (result.status, len(result.text)) == ("completed", reply_size), result

    async def send_photo(self) -> None:
        image = {"format": "png", "source": {"bytes": os.urandom(10**6)}}
        await self.say([{"text": "What is this?"}, {"image": image}])

    async def say_three_things(self) -> None:
        for _ in range(3):
            await self.say(noise(100))


async def stored(ours: Ours) -> int:
    """The bytes in the histories of all the workflows on the server."""
    await asyncio.sleep(4 * _SETTLE_SECONDS)
    histories = ours.client.list_workflows().map_histories()
    return sum([event.ByteSize() async for history in histories for event in history.events])


def _row(title: str, unit: str, *samples: float) -> Row:
    return Row(title, unit, {"Belay": list(samples)})


async def tenth_turn(arena: Arena) -> Rows:
    """Each turn has 1,000 characters from either side, and a reply that streams for 0.3 s."""

    async def first_token(conversation: str | None) -> float:
        began, reply = time.perf_counter(), {"size": 1000, "seconds": 0.3}
        run = await arena.ours.belay.start(
            "chat", noise(1000), conversation=conversation, context=reply
        )
        times = [time.perf_counter() async for event in run.events() if event.type == "text"]
        await asyncio.sleep(_SETTLE_SECONDS)
        return (times[0] - began) * 1000

    lone, tenth = [], []
    await first_token(None)
    for _ in range(arena.rounds * arena.size(3, 1)):
        name = uuid.uuid4().hex
        for _ in range(9):
            await first_token(name)
        tenth.append(await first_token(name))
        lone.append(await first_token(None))
    yield _row("Start to first token at a watcher, a lone run", "ms", *lone)
    yield _row("The same, a conversation's tenth turn", "ms", *tenth)
    yield _row("The tenth turn over the lone run", "times", median(tenth) / median(lone))


async def storage(arena: Arena) -> Rows:
    ours = arena.ours
    for prompt, reply in [(4000, 4000), (100, 7900)]:
        chat, before = Chat(ours), await stored(ours)
        for turn in range(1, 201):
            await chat.say(noise(prompt), reply)
            if turn in (20, 200):
                ratio = (await stored(ours) - before) / (turn * (prompt + reply))
                title = f"Stored over said, {turn} turns of {prompt:,} + {reply:,} bytes"
                yield _row(title, "times", ratio)

    sizes = []
    for seconds in (0, 20):
        before = await stored(ours)
        await Chat(ours).say(noise(100), 7900, seconds)
        sizes.append(await stored(ours) - before)
    yield _row("Stored for each second that a reply streams", "kB", (sizes[1] - sizes[0]) / 20e3)


async def photos(arena: Arena) -> Rows:
    ours = arena.ours
    chat = Chat(ours)
    await chat.send_photo()
    before = await stored(ours)
    await chat.say_three_things()
    yield _row(
        "Stored by three text turns after a photo", "kB", (await stored(ours) - before) / 1e3
    )

    times: dict[bool, list[float]] = {True: [], False: []}
    for _ in range(arena.rounds * 7):
        for has_photo, samples in times.items():
            chat = Chat(ours)
            await (chat.send_photo() if has_photo else chat.say("What is this?"))
            await asyncio.sleep(_SETTLE_SECONDS)
            samples.append(await timed(chat.say_three_things()) * 1000)
    yield _row("Three text turns after a photo", "ms", *times[True])
    yield _row("Three text turns after no photo", "ms", *times[False])
    yield _row("The first over the second", "times", median(times[True]) / median(times[False]))

    chat, before = Chat(ours), await stored(ours)
    seconds = [await timed(chat.send_photo()) for _ in range(30)]
    yield _row("The last 10 of 30 turns that each have a photo", "s", *seconds[-10:])
    yield _row("Stored over said, those 30 photos", "times", (await stored(ours) - before) / 30e6)


async def long_conversation(arena: Arena) -> Rows:
    chat = Chat(arena.ours)
    times = [await timed(chat.say(noise(1000), 1000)) * 1000 for _ in range(2000)]
    yield _row("A turn of 2 kB, 31st to 60th", "ms", *times[30:60])
    yield _row("A turn of 2 kB, last 30 of 2,000", "ms", *times[-30:])

    async def read_all() -> None:
        assert len([turn async for turn in chat.conversation.turns()]) == 2000

    yield _row(
        "`turns_page()`, the last 50", "ms", await timed(chat.conversation.turns_page()) * 1e3
    )
    yield _row("`turns()`, all 2,000", "s", await timed(read_all()))
    yield _row("`delete()` of those 2,000", "s", await timed(chat.conversation.delete()))


MEASURES = {measure.__name__: measure for measure in (storage, photos, long_conversation)}
