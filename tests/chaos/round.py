"""One round: stories are told while faults strike, and then the evidence is checked."""

import asyncio
import itertools
import random
import time
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from strands.types.exceptions import SessionException
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.runtime import Runtime, TelemetryConfig

from strands_belay import Belay, NotFoundError
from strands_belay.contract import names
from strands_belay.contract.cursors import Cursor
from strands_belay.testing import Environment
from tests.chaos import checks, faults, script, stories
from tests.chaos.ledger import Ledger
from tests.support import all_events

LANES = 12
"""Stories at a time."""
_SILENCE_SECONDS = 45
_SETTLE_SECONDS = 300
_BUGS = (
    Cause.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
)


class Violation(NamedTuple):
    check: str
    story: str
    text: str


@dataclass
class Report:
    violations: list[Violation] = field(default_factory=list)
    figures: dict[str, Counter] = field(default_factory=dict)

    def count(self, heading, *names):
        self.figures.setdefault(heading, Counter()).update(names)

    def __str__(self):
        lines = [
            f"{heading}: {counts.total()} ("
            + ", ".join(f"{count} {name}" for name, count in counts.most_common())
            + ")"
            for heading, counts in self.figures.items()
        ]
        lines += [f"VIOLATED {it.check}, in {it.story}: {it.text}" for it in self.violations]
        return "\n".join([*lines, f"violations: {len(self.violations)}"])


async def play(folder, *, seed, count, fencing=True, kinds=None, plots=None):
    """Leaves the ledger, the workers' logs and the histories of broken stories in `folder`."""
    ledger, report, told = Ledger(folder / "ledger.jsonl"), Report(), []
    ledger.write("round", seed=seed)
    plots = plots or list(stories.KINDS)
    numbers = itertools.count()

    async def lane():
        while (number := next(numbers)) < len(plots) or not striking.done():
            chance = random.Random(f"{seed}/{number}")
            told.append(story := stories.Story(belay, plots[number % len(plots)], number, chance))
            try:
                await story.tell()
            except Exception:
                text = traceback.format_exc()
                report.violations.append(Violation("clients_get_clear_answers", story.name, text))

    # Each server restart would fill the screen with the warnings of the harness's own client.
    quiet = Runtime(telemetry=TelemetryConfig(logging=None))
    async with Environment(runtime=quiet) as env:
        belay = Belay(env.client)
        async with faults.Saboteur(env.server, belay.task_queue, ledger, fencing) as saboteur:
            await saboteur.set_up()
            async with asyncio.TaskGroup() as tasks:
                strikes = saboteur.strike(random.Random(seed), count, kinds or list(faults.KINDS))
                striking = tasks.create_task(strikes)
                lanes = [tasks.create_task(lane()) for _ in range(LANES)]
                await striking
                await settle(lanes, ledger)
        for text in saboteur.complaints:
            report.violations.append(Violation("workers_last_and_drain", "the fleet", text))
        report.count("faults", *saboteur.done.elements())
        records = ledger.read()
        for story in told:
            if story.kind == "session":
                repository = script.session_of(story.name, folder)
                with suppress(SessionException):  # No agent was ever built on it.
                    rows = repository.list_messages(repository.session_id, "default")
                    story.stored = [row.to_message() for row in rows]
            await judge(env.client, story, records, report)
            if any(violation.story == story.name for violation in report.violations):
                await keep_histories(env.client, story, folder)
    return report


async def settle(lanes, ledger):
    """Let the stories end. A slow machine keeps the ledger growing, and a hang does not."""
    deadline = time.time() + _SETTLE_SECONDS
    ledger.write("calm")
    while pending := (await asyncio.wait(lanes, timeout=1))[1]:
        if time.time() > min(deadline, ledger.path.stat().st_mtime + _SILENCE_SECONDS):
            for lane in pending:
                lane.cancel()


async def judge(client, story, records, report):
    report.count("stories", story.kind)
    if not story.told:
        open_runs = [seen.id for seen in story.runs if seen.result is None]
        text = f"the story did not end; still open: {open_runs}"
        report.violations.append(Violation("every_run_ends_once", story.name, text))
        return
    for seen in story.runs:
        await read_afresh(client, seen)
    evidence = checks.Evidence(story, records)
    for check in checks.CHECKS:
        report.violations += [Violation(check.__name__, story.name, it) for it in check(evidence)]
    tally(evidence, report)


async def read_afresh(client, seen):
    run = seen.run
    seen.reread, seen.late_result = await all_events(run), await run.result()
    if seen.agent != "pipeline":
        for source in ["", *script.MEMBERS.get(seen.agent, [])]:
            with suppress(NotFoundError):
                seen.messages[source] = await run.messages(source)
    seen.temporal_status = (await client.get_workflow_handle(seen.id).describe()).status.name
    for history in await histories(client, seen.id):
        for event in history.events:
            if (failed := event.workflow_task_failed_event_attributes).cause in _BUGS:
                began = history.events[failed.started_event_id - 1]
                span = [it.event_time.ToMicroseconds() / 1e6 for it in (began, event)]
                seen.task_failures.append((failed.failure.message, failed.identity, *span))


async def histories(client, id):
    """Of each segment, oldest first."""
    found, run_id = [], None
    while run_id != "":
        found.insert(0, await client.get_workflow_handle(id, run_id=run_id).fetch_history())
        started = found[0].events[0].workflow_execution_started_event_attributes
        run_id = started.continued_execution_run_id
    return found


async def keep_histories(client, story, folder):
    conversation = (
        [names.conversation_workflow_id(names.TASK_QUEUE, story.name)] if story.turns else []
    )
    for id in [*(seen.id for seen in story.runs), *conversation]:
        for segment, history in enumerate(await histories(client, id)):
            (folder / f"{id}.{segment}.history.json").write_text(history.to_json())


def tally(it, report):
    """What the round exercised. A round in which nothing went wrong would prove nothing."""
    for seen in it.runs:
        result = seen.result
        report.count("runs", result.stop.cause if result.stop else result.status)
        report.count("recoveries", *["rollovers"] * Cursor.parse(seen.events[-1].cursor).segment)
        report.count("recoveries", *["unknown calls"] * len(result.unknown_calls))
        for event in seen.events:
            if event.type == "retrying":
                lost = "worker was lost" in event.reason
                report.count("recoveries", "lost workers" if lost else "other retries")
    late = {request.reply for request, _ in it.late_requests()}
    for id in it.requests:
        fate = "recorded" if id in it.recorded else "late" if id in late else "cut short"
        report.count("model requests", fate)
    report.count("tool calls", *(record.tool for record in it.calls))
    report.count("steers", *it.story.steers.values())
    report.count(
        "answers",
        *(
            answer if answer in ("yes", "no") else "other"
            for answer, _ in it.story.answers.values()
        ),
    )
    for turn in it.story.turns:
        result = turn.seen.result
        fate = "steered" if result.steered_into else result.status
        report.count("turns", f"{turn.if_busy} {fate}")
