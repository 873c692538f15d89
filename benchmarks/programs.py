"""What it costs to replay a program, and to give each run a copy of an agent object."""

import asyncio
import time
from statistics import median

from benchmarks.contenders import Ours
from benchmarks.measures import FOREVER, Arena, Row, Rows, timed
from benchmarks.work import Job


async def _replays(ours: Ours, rounds: int, calls: int, reuse: bool) -> list[float]:
    """The seconds from a resume until the call that follows the finished ones reaches its model."""
    job = Job(words=FOREVER, pause=0.1, marks=True)
    run = await ours.belay.start("many_calls", job.prompt, context={"calls": calls, "reuse": reuse})
    await ours.marks("begin", job)
    seconds = []
    for count in range(2, rounds + 2):
        await run.stop()
        await run.result()
        asked = time.time()
        run = await run.resume()
        seconds.append((await ours.marks("begin", job, count))[-1] - asked)
    await run.stop()
    await run.result()
    return seconds


async def program_resume(arena: Arena) -> Rows:
    for reuse, whose in [(False, "a new agent for each"), (True, "all of one agent")]:
        for calls in (250, 1000, 2000):
            seconds = await _replays(arena.ours, arena.rounds, calls, reuse)
            yield Row(f"Resume after {calls:,} finished calls, {whose}", "s", {"Belay": seconds})


async def recording(arena: Arena) -> Rows:
    result = await (await arena.ours.belay.start("recorded_calls", "200")).result()
    waits = [seconds * 1000 for seconds in result.output]
    yield Row("From a call's end until it returns, with its record", "ms", {"Belay": waits})


async def objects(arena: Arena) -> Rows:
    async def run(agent: str) -> None:
        result = await (await arena.ours.belay.start(agent, Job(steps=5).prompt)).result()
        assert result.status == "completed", result

    times: dict[str, list[float]] = {"object": [], "plain": []}
    for _ in range(arena.rounds * 3):
        for agent, samples in times.items():
            samples.append(await timed(asyncio.gather(*(run(agent) for _ in range(30)))))
        times = dict(reversed(times.items()))
    yield Row("30 runs of 5 steps at once, of one agent object", "s", {"Belay": times["object"]})
    yield Row("The same, of a factory", "s", {"Belay": times["plain"]})
    ratio = median(times["object"]) / median(times["plain"])
    yield Row("The object over the factory", "times", {"Belay": [ratio]})


MEASURES = {measure.__name__: measure for measure in (program_resume, recording, objects)}
