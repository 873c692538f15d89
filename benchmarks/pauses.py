"""What paused runs hold, and how soon they are at work again."""

import asyncio
import time

from benchmarks.measures import Arena, Row, Rows
from benchmarks.work import Job
from strands_belay import Event, Run

DAY = 86_400
_CALLER = [{"name": "caller", "description": "Ask the caller."}]


async def pause(arena: Arena, job: Job, seconds: float | None) -> tuple[Run, Event]:
    """With no `seconds`, the run waits for an answer."""
    run = await arena.ours.belay.start("pausing", job.prompt, context=seconds, client_tools=_CALLER)
    async for event in run.events():
        if event.pauses:
            return run, event
    raise AssertionError(await run.result())


async def wake(arena: Arena) -> Rows:
    timers, answers = [], []
    for _ in range(arena.rounds * 5):
        _, event = await pause(arena, job := Job(marks=True), 6)
        assert event.pauses and event.pauses[0].until
        timers.append((await arena.ours.marks("begin", job))[0] - event.pauses[0].until.timestamp())
        run, _ = await pause(arena, job := Job(marks=True), None)
        await asyncio.sleep(1)
        asked = time.time()
        await run.respond({"q1": "yes"})
        answers.append((await arena.ours.marks("begin", job))[0] - asked)
    for what, seconds in [("A timer's time", timers), ("`respond`", answers)]:
        yield Row(
            f"{what} until the next model call", "ms", {"Belay": [it * 1e3 for it in seconds]}
        )


async def paused(arena: Arena) -> Rows:
    runs: list[Run] = []
    for _ in range(50):
        batch = (pause(arena, Job(), seconds) for seconds in [DAY, None] * 10)
        runs += [run for run, _ in await asyncio.gather(*batch)]

    async def events_and_activities() -> tuple[int, int]:
        found = [await arena.ours.client.get_workflow_handle(run.id).describe() for run in runs]
        activities = sum(len(it.raw_description.pending_activities) for it in found)
        return sum(it.history_length for it in found), activities

    await asyncio.sleep(5)
    before, _ = await events_and_activities()
    await asyncio.sleep(60)
    after, activities = await events_and_activities()
    yield Row("Activities of 500 sleeping and 500 waiting runs", "", {"Belay": [activities]})
    yield Row("History events that they add in a minute", "", {"Belay": [after - before]})


MEASURES = {measure.__name__: measure for measure in (wake, paused)}
