"""Thousands of runs at once, more work than a worker can do, and a long soak."""

import asyncio
import time

import psutil

from benchmarks.contenders import Ours
from benchmarks.measures import FOREVER, Arena, Row, Rows, timed, twenty_at_a_time
from benchmarks.pauses import DAY, pause
from benchmarks.work import Job
from strands_belay import Run


class LongHeartbeat(Ours):
    app = "benchmarks.long_heartbeat_app"


def _row(title: str, unit: str, *samples: float) -> Row:
    return Row(title, unit, {"Belay": list(samples)})


async def _start(it: Ours, job: Job, agent: str = "plain") -> Run:
    return await it.belay.start(agent, job.prompt, id=job.id)


async def _marked(workers: list[Ours], what: str, job: Job) -> float:
    """When the job's first reply began or ended, on whichever worker has it."""
    waits = [asyncio.ensure_future(it.marks(what, job)) for it in workers]
    done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in pending:
        wait.cancel()
    return done.pop().result()[0]


async def _stop_one_by_one(workers: list[Ours], jobs: list[Job], gap: float) -> list[float]:
    """The milliseconds from each stop until its model is silent."""
    samples = []
    for job in jobs:
        await asyncio.sleep(gap)
        asked = time.time()
        await workers[0].handle(job).signal("stop")
        samples.append((await _marked(workers, "end", job) - asked) * 1000)
    return samples


async def _lost_attempts(runs: list[Run]) -> int:
    """No worker dies here, so any attempt after a run's first follows a timeout."""
    return sum(it.attempt - 1 for it in await twenty_at_a_time(run.progress() for run in runs))


async def active(arena: Arena) -> Rows:
    address = arena.ours.address
    async with LongHeartbeat(address) as one, LongHeartbeat(address, one.queue) as two:
        workers, jobs = [one, two], [Job(pause=FOREVER, marks=True) for _ in range(2000)]
        began = time.time()
        runs = await twenty_at_a_time(_start(one, job) for job in jobs)
        last = max([await _marked(workers, "begin", job) for job in jobs])
        yield _row("Until 2,000 runs are in a model call, on two workers", "s", last - began)
        await asyncio.sleep(5)
        processes = [psutil.Process(it.process.pid) for it in workers]
        for process in processes:
            process.cpu_percent()
        await asyncio.sleep(60)
        yield _row("Each worker's use of a core", "%", *(it.cpu_percent() for it in processes))
        yield _row("Each worker's memory", "MB", *(it.memory() / 1e6 for it in workers))
        stops = await _stop_one_by_one(workers, jobs[::50], 0.2)
        yield _row("Stop to last token, for 40 of them", "ms", *stops)
        yield _row("The slowest of those", "ms", max(stops))
        yield _row("Attempts lost to a timeout", "", await _lost_attempts(runs))


async def waiting(arena: Arena) -> Rows:
    it, jobs = arena.ours, [Job(marks=True) for _ in range(10_000)]
    works = (pause(arena, job, DAY if number % 2 else None) for number, job in enumerate(jobs))
    before, began = it.memory(), time.time()
    runs = [run for run, _ in await twenty_at_a_time(works)]
    yield _row("Until 5,000 runs sleep and 5,000 wait for an answer", "s", time.time() - began)
    await asyncio.sleep(10)
    process = psutil.Process(it.process.pid)
    process.cpu_percent()
    await asyncio.sleep(20)
    yield _row("The worker's use of a core", "%", process.cpu_percent())
    yield _row("The worker's memory before", "MB", before / 1e6)
    yield _row("The worker's memory with them", "MB", it.memory() / 1e6)
    samples = []
    for job, run in list(zip(jobs, runs, strict=True))[::250]:
        asked = time.time()
        await run.respond({"q1": "yes"})
        samples.append((await _marked([it], "begin", job) - asked) * 1000)
    yield _row("From an answer until the model is called, for 40 of them", "ms", *samples)


async def overload(arena: Arena) -> Rows:
    """Some runs are already in a model call, and are stopped while the others pour in."""
    it, earlier = arena.ours, [Job(pause=FOREVER, marks=True) for _ in range(30)]
    await twenty_at_a_time(_start(it, job) for job in earlier)
    await asyncio.gather(*(it.marks("begin", job) for job in earlier))
    began = time.time()
    stopping = asyncio.create_task(_stop_one_by_one([it], earlier, 0.7))
    runs = await twenty_at_a_time(_start(it, Job(steps=10)) for _ in range(500))
    queued = sum([(await run.progress()).status == "queued" for run in runs[::10]])
    results = await twenty_at_a_time(run.result() for run in runs)
    seconds, stops = time.time() - began, await stopping
    assert {(result.status, result.steps) for result in results} == {("completed", 10)}
    yield _row("Steps a second, 500 runs of 10 sent at once to one worker", "", 5000 / seconds)
    yield _row("Those that say `queued` once all are sent", "%", queued * 2)
    yield _row("Stop to last token meanwhile", "ms", *stops)
    yield _row(f"The slowest of those {len(stops)}", "ms", max(stops))
    yield _row("Attempts lost to a timeout", "", await _lost_attempts(runs))


async def soak(arena: Arena) -> Rows:
    """Each tenth has long runs that roll over and short ones, under both tool policies."""
    it = arena.ours

    async def run(agent: str, steps: int, times: int) -> None:
        for _ in range(times):
            await it.run(Job(steps=steps), agent=agent)

    for tenth in range(1, 11):
        lanes = [run("bounded", 1000, 1), run("bounded", 20, 25), run("bounded_reading", 20, 25)]
        lanes += [run("bounded_reading", 1000, 1) for _ in range(8)]
        seconds = await timed(asyncio.gather(*lanes))
        title = f"Worker memory after {tenth * 10_000:,} steps, at {10_000 / seconds:.0f} a second"
        yield _row(title, "MB", it.memory() / 1e6)


MEASURES = {measure.__name__: measure for measure in (active, waiting, overload, soak)}
