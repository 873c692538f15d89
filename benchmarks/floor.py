"""A step beside its floor, which shows how much of the time is Belay's to win."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from temporalio.client import Client

from benchmarks import floor_app
from benchmarks.contenders import OnTemporal
from benchmarks.measures import RUNS_AT_ONCE, Arena, Row, Rows, in_turns, steps_a_second
from benchmarks.work import Job

COLUMNS = ("Belay", "Floor")


class Floor(OnTemporal):
    name = "Floor"

    async def _prepare(self) -> list[str]:
        self.client = await Client.connect(self.address)
        return [floor_app.__name__, self.queue]

    async def start(self, job: Job, **options: Any) -> None:
        run = floor_app.FloorRun.run
        await self.client.start_workflow(run, job.prompt, id=job.id, task_queue=self.queue)

    async def finish(self, job: Job) -> None:
        await self.handle(job).result()

    def text(self, job: Job) -> AsyncIterator[object]:
        raise NotImplementedError("The floor has no watchers.")


async def floor(arena: Arena) -> Rows:
    async with Floor(arena.ours.address) as bare:
        for runs, steps in [
            (1, arena.size(100, 20)),
            (arena.size(RUNS_AT_ONCE, 4), arena.size(30, 5)),
        ]:
            once = partial(steps_a_second, runs=runs, steps=steps)
            rates = await in_turns([arena.ours, bare], once, arena.rounds)
            times = {name: [1000 / it for it in each] for name, each in rates.items()}
            ratios = [ours / least for ours, least in zip(*times.values(), strict=True)]
            what = f"{runs} runs of {steps} at once" if runs > 1 else f"one run of {steps}"
            yield Row(f"A step, in {what}", "ms", times)
            yield Row("The same, over the floor of its round", "times", {"Belay": ratios})


MEASURES = {floor.__name__: floor}
