"""How late a word reaches a watcher in another process, and what streaming is billed."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from statistics import quantiles
from unittest.mock import patch

from benchmarks.contenders import Ours
from benchmarks.measures import Arena, Row, Rows, billed_for
from benchmarks.valkey import valkey
from benchmarks.work import Job

_WORD_SECONDS = 0.02


@asynccontextmanager
async def _with_redis(arena: Arena) -> AsyncIterator[Ours]:
    async with valkey() as variables:
        with patch.dict(os.environ, variables):
            async with Ours(arena.ours.address) as ours:
                yield ours


async def _delays(ours: Ours, words: int) -> list[float]:
    """The model's words are the times at which it said them."""
    await ours.start(job := Job(words=words, pause=_WORD_SECONDS, says_the_time=True))
    delays = []
    async for event in ours.belay.get(job.id).events():
        if event.type == "text" and event.text:
            now = time.time()
            delays += [(now - float(word)) * 1000 for word in event.text.split()]
    await ours.finish(job)
    assert len(delays) == words
    return delays


async def word_delay(arena: Arena) -> Rows:
    async def rows(ours: Ours, path: str) -> Rows:
        delays = [
            it for _ in range(arena.rounds) for it in await _delays(ours, arena.size(250, 50))
        ]
        yield Row(f"A word's delay at a watcher, {path}", "ms", {"Belay": delays})
        worst = quantiles(delays, n=100, method="inclusive")[-1]
        yield Row(f"The same, 99th percentile of {len(delays):,}", "ms", {"Belay": [worst]})

    async for row in rows(arena.ours, "through the journal"):
        yield row
    async with _with_redis(arena) as ours:
        async for row in rows(ours, "through Redis"):
            yield row


async def streaming_actions(arena: Arena) -> Rows:
    """A whole run of one reply, so its start and its end are counted too."""
    seconds = arena.size(60, 3)

    async def row(ours: Ours, path: str) -> Row:
        job = Job(words=round(seconds / _WORD_SECONDS), pause=_WORD_SECONDS)
        actions = await billed_for(arena, ours, job, watch=True)
        return Row(f"Billable actions for a reply of {seconds} s, {path}", "", {"Belay": [actions]})

    yield await row(arena.ours, "through the journal")
    async with _with_redis(arena) as ours:
        yield await row(ours, "through Redis")


MEASURES = {measure.__name__: measure for measure in (word_delay, streaming_actions)}
