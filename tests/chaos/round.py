"""One round: stories are told while faults strike, and then the evidence is checked.

The heartbeat timeout is 3 s, a run rolls over every 8 journal writes, and `max_attempts` is the
default. One model request in 50 ends in a connection error.

In a round with an upgrade, the workers begin on the released version and the clients are already
new. Halfway through the faults, all the old workers are drained and then new ones start.
"""

import asyncio
import itertools
import random
import time
import traceback
from contextlib import nullcontext, suppress

from temporalio.runtime import Runtime, TelemetryConfig

from strands_belay.testing import Environment, Server
from tests import production
from tests.chaos import faults, release, stories
from tests.chaos.fleet import Fleet
from tests.chaos.judge import judge
from tests.chaos.ledger import Ledger
from tests.chaos.report import Report
from tests.chaos.stories.story import Story
from tests.redis_server import used_by_every_process
from tests.support import eventually

LANES = 14
"""Stories at a time."""
_SILENCE_SECONDS = 45
_SETTLE_SECONDS = 300
_EXIT_SECONDS = 20


async def play(
    folder,
    *,
    seed,
    count,
    fencing=True,
    keep_alive=True,
    kinds=None,
    plots=None,
    upgrade=False,
    redis=False,
):
    """Leaves the ledger, the processes' logs and the histories of broken stories in `folder`."""
    source = release.unpack(folder) if upgrade else None
    ledger, report, told = Ledger(folder / "ledger.jsonl"), Report(), []
    ledger.write("round", seed=seed)
    plots = plots or (stories.RELEASED_KINDS if upgrade else list(stories.KINDS))
    plots = random.Random(seed).sample(plots, len(plots))
    left_out = faults.NEEDING_THIS_VERSION if upgrade else ()
    left_out += () if redis else faults.NEEDING_REDIS
    kinds = kinds or [it for it in faults.KINDS if it not in left_out]
    numbers = itertools.count()

    async def lane(belay):
        while (number := next(numbers)) < len(plots) or not striking.done():
            kind, chance = plots[number % len(plots)], random.Random(f"{seed}/{number}")
            story = Story(belay, fleet.gateways, ledger, kind, f"{kind}-{number}", chance)
            told.append(story)
            try:
                await story.tell(stories.KINDS[kind])
            except Exception:
                report.violate("clients_get_clear_answers", story.name, traceback.format_exc())

    # Each fault would fill the screen with the warnings of the harness's own clients.
    quiet = Runtime(telemetry=TelemetryConfig(logging=None))
    async with (
        Environment(Server(options=production.server_options()), runtime=quiet) as env,
        used_by_every_process() if redis else nullcontext() as redis_server,
    ):
        async with Fleet(
            env.server,
            ledger,
            runtime=quiet,
            fencing=fencing,
            keep_alive=keep_alive,
            release=source,
            redis=redis_server,
        ) as fleet:
            await fleet.set_up()
            saboteur = faults.Saboteur(fleet, ledger)
            async with asyncio.TaskGroup() as tasks:
                striking = tasks.create_task(
                    saboteur.strike(random.Random(seed), count, kinds, upgrade=upgrade)
                )
                clients = itertools.islice(itertools.cycle(fleet.clients), LANES)
                lanes = [tasks.create_task(lane(belay)) for belay in clients]
                await striking
                await settle(lanes, ledger)
            await note_survivors(ledger)
        for text in fleet.complaints:
            report.violate("processes_last_and_drain", "the fleet", text)
        for text in saboteur.poison_complaints:
            report.violate("a_poison_run_fails_and_is_named", "the fleet", text)
        report.count("faults", *(kind for kind, _ in saboteur.done))
        report.count("victims", *(role for _, role in saboteur.done))
        report.count("stories", *(story.kind for story in told))
        records = ledger.read()
        for story in told:
            for each in (story, *story.parts):
                await judge(env, each, records, report, folder)
    return report


async def settle(lanes, ledger):
    """Let the stories end. A slow machine keeps the ledger growing, and a hang does not."""
    deadline = time.time() + _SETTLE_SECONDS
    ledger.write("calm")
    while pending := (await asyncio.wait(lanes, timeout=1))[1]:
        if time.time() > min(deadline, ledger.path.stat().st_mtime + _SILENCE_SECONDS):
            for lane in pending:
                lane.cancel()


async def note_survivors(ledger):
    """Log the processes of tools that still run. It must come before the workers are killed."""
    with suppress(TimeoutError):
        await eventually(lambda: not ledger.living_processes(), _EXIT_SECONDS)
    for process in ledger.living_processes():
        ledger.write("survivor", victim=process.pid, of=process.of)
