"""Belay beside DBOS and LangGraph.

The work is not quite the same. Only Belay runs Strands' loop, which the column for plain Strands
prices, and only Belay stores the stream for watchers. Belay writes through Temporal's development
server to SQLite, and the other two write straight to PostgreSQL.
"""

import asyncio
import tempfile
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial

from benchmarks import measures, postgres
from benchmarks.contenders import Contender, Ours, Plain
from benchmarks.libraries import Dbos, LangGraph, LangGraphDelta, OnPostgres
from benchmarks.measures import Arena, Row, Rows, hundred_steps, in_turns, steps_a_second
from benchmarks.work import STUCK_STEP, Job

_LIBRARIES = (Dbos, LangGraph, LangGraphDelta)
COLUMNS = ("Belay", "Read-only", *(kind.name for kind in _LIBRARIES), "Peer", "Strands")
_RECOVERY_SECONDS = 180


async def alternatives(arena: Arena) -> Rows:
    async with postgres.cluster() as cluster, AsyncExitStack() as stack:
        libraries = [
            await stack.enter_async_context(kind(await postgres.new_database(cluster)))
            for kind in _LIBRARIES
        ]
        contenders = [arena.ours, arena.ours.read_only(), *libraries]

        times, sizes = await hundred_steps([*contenders, Plain()], arena.rounds)
        yield Row("A step, in 100 with 2 kB results", "ms", times)
        yield Row("Stored after those 100 steps", "kB", sizes)

        yield Row(
            "Cancel to last token (LangGraph has no stop from another process, so a pipe of ours "
            "has its worker cancel the task)",
            "ms",
            await _stops(contenders, arena.rounds * 3),
        )
        yield Row(
            "The same, 0.5 s into a 2 s reply, with DBOS's default step and LangGraph's "
            "`request_drain`, which both let the reply finish",
            "ms",
            await in_turns(libraries[:2], _stop_between_steps, 1),
        )

        # A kill ends a whole worker, so the read-only agent needs one of its own here.
        async with Ours(arena.ours.address).read_only() as reading:
            victims, kills = [arena.ours, reading, *libraries, arena.peer], arena.rounds + 2
            # They go side by side, because this row is a count and most of its time is waiting.
            async with asyncio.TaskGroup() as group:
                counts = {it.name: group.create_task(_repeats(it, kills)) for it in victims}
        repeats = {name: [count.result()] for name, count in counts.items()}
        yield Row(f"Effects repeated after {kills} `kill -9`s inside a tool call", "", repeats)

        # The kills replaced the workers, so they are warmed up again.
        await in_turns(contenders, partial(steps_a_second, runs=6, steps=3), 1)

        # This row is last, so that PostgreSQL's tidying up after it disturbs no other.
        runs = measures.RUNS_AT_ONCE
        once = partial(steps_a_second, runs=runs, steps=100)
        rates = await in_turns(contenders, once, arena.slow_rounds)
        yield Row(f"Steps a second, {runs} runs of 100 at once", "", rates, True)


async def _stops(contenders: Sequence[Contender], count: int) -> dict[str, list[float]]:
    """The stops are spread evenly over each contender's cycle, so that a few give a fair median."""
    phases = {it.name: [(number + 0.5) / count for number in range(count)] for it in contenders}
    return await in_turns(
        contenders, lambda it: measures.until_silent(it, phase=phases[it.name].pop()), count
    )


async def _stop_between_steps(it: OnPostgres) -> float:
    job = Job(steps=2, words=200, pause=0.01, marks=True)
    await it.start(job, interrupt=False)
    await it.marks("begin", job)
    await asyncio.sleep(0.5)
    asked = time.time()
    await it.cancel(job)
    await it.ended(job)
    return ((await it.marks("end", job))[-1] - asked) * 1000


async def _repeats(it: Contender, kills: int) -> int:
    """Kill one run after another, each when a tool has had its effect and has not yet returned."""
    repeats = 0
    for _ in range(kills):
        with tempfile.NamedTemporaryFile("r", prefix="belay-bench-") as log:
            job = Job(steps=STUCK_STEP + 2, pause=0.1, effects=log.name)
            async with asyncio.timeout(_RECOVERY_SECONDS):
                await it.start(job)
                await it.marks("stuck", job)
                await it.crash(job)
                await it.finish(job)
            effects = [int(line) for line in log]
        assert set(effects) == set(range(1, job.steps)), f"{it.name} lost an effect: {effects}"
        repeats += len(effects) - len(set(effects))
    return repeats


MEASURES = {"alternatives": alternatives}
