"""Each measure gives rows of samples. Within a round, the contenders take turns."""

import asyncio
import os
import random
import statistics
import sys
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from temporalio.client import WorkflowFailureError

from benchmarks.belay_app import plain
from benchmarks.contenders import Contender, OnTemporal, Ours, Peer, Plain
from benchmarks.work import Job

T = TypeVar("T")

FOREVER = 10**9
RUNS_AT_ONCE = 30
_jitter = random.Random(0)


@dataclass
class Row:
    title: str
    unit: str
    samples: dict[str, list[float]] = field(default_factory=dict)
    more_is_better: bool = False
    headline: str | None = None
    """Its label in the chart, if it is to be there."""


@dataclass
class Arena:
    ours: Ours
    peer: Peer
    metrics_url: str
    rounds: int
    slow_rounds: int = 1
    """The rounds of the throughput rows, in which one turn can take minutes."""
    is_quick: bool = False

    def size(self, full: int, quick: int) -> int:
        """The quick size only shows that a measure works."""
        return quick if self.is_quick else full

    async def compare(
        self, once: Callable[[Any], Awaitable[float]], times: int = 1, *, peer: bool = True
    ) -> dict[str, list[float]]:
        contenders = [self.ours, self.peer] if peer else [self.ours]
        return await in_turns(contenders, once, self.rounds * times)

    def everyone(self) -> list[Contender | Plain]:
        return [self.ours, self.ours.read_only(), Plain(), self.peer]


Rows = AsyncIterator[Row]


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def twenty_at_a_time(works: Iterable[Awaitable[T]]) -> list[T]:
    room = asyncio.Semaphore(20)

    async def limited(work: Awaitable[T]) -> T:
        async with room:
            return await work

    return await asyncio.gather(*map(limited, works))


async def in_turns(
    contenders: Sequence[Contender | Plain], once: Callable[[Any], Awaitable[float]], rounds: int
) -> dict[str, list[float]]:
    """Each round gives each contender one turn, in the reverse of the last round's order."""
    order = list(contenders)
    samples: dict[str, list[float]] = {each.name: [] for each in order}
    for _ in range(rounds):
        for each in order:
            samples[each.name].append(await once(each))
        order.reverse()
    return samples


async def hundred_steps(
    contenders: Sequence[Contender | Plain], rounds: int
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """The milliseconds that a step takes in a run of 100, and the kilobytes that the run stores."""
    sizes: dict[str, list[float]] = {}

    async def once(it: Contender | Plain) -> float:
        seconds = await timed(it.run(job := Job(steps=100)))
        if isinstance(it, Contender):
            sizes.setdefault(it.name, []).append(await it.history_bytes(job) / 1000)
        return seconds * 10

    return await in_turns(contenders, once, rounds), sizes


async def steps(arena: Arena) -> Rows:
    times, sizes = await hundred_steps(arena.everyone(), arena.rounds)
    yield Row("A step, in 100 with 2 kB results", "ms", times, headline="Time per step")
    yield Row("History after those 100 steps", "kB", sizes, headline="History after 100 steps")


async def steps_a_second(it: Contender | Plain, runs: int, steps: int = 20) -> float:
    jobs = [Job(steps=steps) for _ in range(runs)]
    return runs * steps / await timed(asyncio.gather(*map(it.run, jobs)))


async def throughput(arena: Arena) -> Rows:
    for length in (20, 100):
        once = partial(steps_a_second, runs=RUNS_AT_ONCE, steps=length)
        samples = await in_turns(arena.everyone(), once, arena.slow_rounds)
        title = f"Steps a second, {RUNS_AT_ONCE} runs of {length}"
        yield Row(f"{title} at once", "", samples, True, title if length == 100 else None)


async def until_silent(
    it: Contender,
    stop: Callable[[Job], Awaitable[object]] | None = None,
    phase: float | None = None,
) -> float:
    """Milliseconds from a stop to the end of a reply that would never end by itself.

    `phase`, from 0 to 1, is the point of the contender's `stop_cycle` at which the stop is sent.
    Left out, it is random.
    """
    job = Job(words=FOREVER, pause=0.01, marks=True, heartbeat=1)
    await it.start(job)
    await it.marks("begin", job)
    await asyncio.sleep(0.2 + it.stop_cycle * (_jitter.random() if phase is None else phase))
    asked = time.time()
    await (stop or it.cancel)(job)
    [ended] = await it.marks("end", job)
    await it.ended(job)
    return (ended - asked) * 1000


async def cancel(arena: Arena) -> Rows:
    samples = await arena.compare(until_silent, 4)
    yield Row("Cancel to last token", "ms", samples, headline="Cancel to last token")
    by_signal = partial(until_silent, stop=lambda job: arena.ours.handle(job).signal("stop"))
    signalled = await arena.compare(by_signal, 4, peer=False)
    yield Row("`stop` signal to last token", "ms", signalled)
    waiting = [Job(pause=FOREVER, marks=True) for _ in range(200)]
    await twenty_at_a_time(arena.ours.start(job) for job in waiting)
    await twenty_at_a_time(arena.ours.marks("begin", job) for job in waiting)
    [loaded] = (await arena.compare(until_silent, 20, peer=False)).values()
    yield Row("Cancel to last token, beside 200 waiting runs", "ms", {"Belay": loaded})
    worst = statistics.quantiles(loaded, n=100, method="inclusive")[-1]
    yield Row(f"The same, 99th percentile of {len(loaded)}", "ms", {"Belay": [worst]})
    await twenty_at_a_time(arena.ours.handle(job).terminate() for job in waiting)


async def slow_model(arena: Arena) -> Rows:
    def job() -> Job:
        return Job(steps=20, words=50, pause=0.02, batch=0.25)

    # Side by side, since they are nearly idle and it takes 20 s.
    samples: dict[str, list[float]] = {"Belay": [], "Peer": [], "Strands": []}
    for _ in range(min(arena.rounds, 3)):
        works = arena.ours.run(job()), arena.peer.run(job()), plain().invoke_async(job().prompt)

        async def staggered(place: int, work: Awaitable[object]) -> float:
            await asyncio.sleep(place / 3)
            return await timed(work)

        times = await asyncio.gather(*(staggered(*pair) for pair in enumerate(works)))
        for sample, seconds in zip(samples.values(), times, strict=True):
            sample.append(seconds)
    yield Row("20 steps of a model that streams for 1 s", "s", samples)


async def start(arena: Arena) -> Rows:
    async def to_model(it: Contender) -> float:
        began, job = time.time(), Job(marks=True)
        await it.run(job)
        return ((await it.marks("begin", job))[0] - began) * 1000

    async def to_watcher(it: OnTemporal) -> float:
        began, job = time.time(), Job(pause=0.3, batch=0.005)
        await it.start(job)
        await anext(it.text(job))
        seconds = time.time() - began
        await it.finish(job)
        return seconds * 1000

    async def whole(it: Contender) -> float:
        return await timed(it.run(Job())) * 1000

    yield Row("Start to first token, at the model", "ms", await arena.compare(to_model, 8))
    yield Row("Start to first token, at a watcher", "ms", await arena.compare(to_watcher, 4))
    yield Row("A whole one-step run", "ms", await arena.compare(whole, 8))


async def memory(arena: Arena) -> Rows:
    samples = {}
    for kind in (Ours, Peer):
        async with kind(arena.ours.address) as it:
            before, jobs = it.memory(), [Job(pause=FOREVER, marks=True) for _ in range(500)]
            await twenty_at_a_time(it.start(job) for job in jobs)
            await twenty_at_a_time(it.marks("begin", job) for job in jobs)
            await asyncio.sleep(3)
            samples[it.name] = [(it.memory() - before) / 500 / 1000]
            await twenty_at_a_time(it.handle(job).terminate() for job in jobs)
    yield Row("Worker memory for each of 500 active runs", "kB", samples)


async def billed_for(arena: Arena, it: OnTemporal, job: Job, *, watch: bool) -> float:
    """The actions that the server counts for the job."""

    def so_far() -> float:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(arena.metrics_url) as reply:
            lines = reply.read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("action{"))

    await asyncio.sleep(2)  # The server reports its metrics once a second.
    before = so_far()
    await it.start(job)
    if watch:
        async for _ in it.text(job):
            pass
    await it.finish(job)
    await asyncio.sleep(2)
    return so_far() - before


async def actions(arena: Arena) -> Rows:
    async def count(
        job_of: Callable[[], Job], per: float, watch: bool, *others: OnTemporal
    ) -> dict[str, list[float]]:
        return {
            it.name: [await billed_for(arena, it, job_of(), watch=watch) / per]
            for it in (arena.ours, arena.peer, *others)
        }

    quick = await count(lambda: Job(steps=100), 100, False)
    yield Row("Billable actions a step, instant model", "", quick)
    slow = await count(lambda: Job(steps=50, pause=0.1), 50, False, arena.ours.read_only())
    yield Row("Billable actions a step, model that takes 0.1 s", "", slow)
    slow = await count(lambda: Job(steps=50, pause=0.1, batch=0.25), 50, False)
    yield Row("The same, with the peer streaming too", "", slow)
    streaming = await count(lambda: Job(words=1500, pause=0.02, batch=0.25), 0.5, True)
    yield Row("Billable actions a minute of streaming, one watcher", "", streaming)


async def tenfold(arena: Arena) -> Rows:
    """Once each. A contender that Temporal terminates has no figure."""
    for title, job_of in [
        ("1,000 with 2 kB results", lambda: Job(steps=1000)),
        ("100 with 20 kB results", lambda: Job(steps=100, size=20_000)),
    ]:
        times, sizes = {}, {}
        for it in (arena.ours, arena.peer):
            job = job_of()
            try:
                times[it.name] = [await timed(it.run(job)) / job.steps * 1000]
                sizes[it.name] = [await it.history_bytes(job) / 1000]
            except WorkflowFailureError:
                times[it.name] = sizes[it.name] = []
        yield Row(f"A step, in {title}", "ms", times)
        yield Row("History after those", "kB", sizes)
    samples = {"Belay": [await steps_a_second(arena.ours, 300)]}
    yield Row("Steps a second, 300 runs of 20 at once", "", samples, True)


async def long_run(arena: Arena) -> Rows:
    async with Ours(arena.ours.address) as it:
        job, memory = Job(steps=10_000, marks=True), []
        await it.start(job, "bounded")
        for count in (2000, 10_000):
            times = await it.marks("begin", job, count)
            memory.append(it.memory() / 1e6)
        await it.finish(job)
    yield Row("A step, first 1,000 of 10,000", "ms", {"Belay": [times[1000] - times[0]]})
    yield Row("A step, last 1,000 of 10,000", "ms", {"Belay": [times[-1] - times[-1001]]})
    yield Row("Worker memory at step 2,000", "MB", {"Belay": memory[:1]})
    yield Row("Worker memory at step 10,000", "MB", {"Belay": memory[1:]})


async def fan_out(arena: Arena) -> Rows:
    address, samples = arena.ours.address, []
    async with Ours(address) as one, Ours(address, one.queue) as two:

        async def all_200(what: str, job: Job) -> list[float]:
            while len(times := await one.marks(what, job, 0) + await two.marks(what, job, 0)) < 200:
                await asyncio.sleep(0.05)
            return times

        for _ in range(min(arena.rounds, 3)):
            job = Job(pause=FOREVER, marks=True)
            await one.start(job, "fan", context=200)
            await all_200("begin", job)
            await asyncio.sleep(2)
            asked = time.time()
            await one.belay.get(job.id).stop()
            samples.append(max(await all_200("end", job)) - asked)
            await one.belay.get(job.id).result()
    yield Row(
        "Stop of a pipeline until the last of 200 children is silent", "s", {"Belay": samples}
    )


async def recovery(arena: Arena) -> Rows:
    address, samples = arena.ours.address, []
    for _ in range(min(arena.rounds, 3)):
        job = Job(steps=FOREVER, pause=0.2, marks=True)
        async with Ours(address) as doomed:
            await doomed.start(job)
            await doomed.marks("begin", job)
            async with Ours(address, doomed.queue) as successor:
                await asyncio.sleep(5 * _jitter.random())
                killed = time.time()
                doomed.process.kill()
                samples.append((await successor.marks("begin", job))[0] - killed)
                await successor.handle(job).terminate()
    yield Row("`kill -9` until work goes on, 10 s heartbeat timeout", "s", {"Belay": samples})


async def command_line(arena: Arena) -> Rows:
    async def call(*arguments: str) -> float:
        began = time.perf_counter()
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, *arguments),
            env=os.environ | {"TEMPORAL_ADDRESS": arena.ours.address},
            stdout=asyncio.subprocess.DEVNULL,
        )
        assert await process.wait() == 0
        return (time.perf_counter() - began) * 1000

    await arena.ours.run(job := Job())
    status = ("-m", "strands_belay", "status", job.id, "--task-queue", arena.ours.queue)
    pairs = [
        (await call(*status), await call("-c", "import temporalio.client"))
        for _ in range(arena.rounds * 2)
    ]
    yield Row("`belay status`, whole command", "ms", {"Belay": [pair[0] for pair in pairs]})
    yield Row("`import temporalio.client` alone", "ms", {"Belay": [pair[1] for pair in pairs]})


MEASURES = {
    measure.__name__: measure
    for measure in (
        *(start, steps, throughput, cancel, slow_model, actions, command_line, memory),
        *(recovery, fan_out, tenfold, long_run),
    )
}
