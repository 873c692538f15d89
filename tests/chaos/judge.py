"""Reads a story's runs again once the faults are over, and applies the checks."""

import asyncio
import traceback
from contextlib import suppress

from strands.types.exceptions import SessionException
from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.service import RPCError

from strands_belay import Belay, NotFoundError
from strands_belay.contract import names, owners
from tests.chaos import checks, script
from tests.chaos.checks.evidence import Evidence
from tests.chaos.report import tally
from tests.support import all_events, segments

_BUGS = (
    Cause.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR,
    Cause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
)


_READ_SECONDS = 120


async def judge(env, story, records, report, folder):
    """A story that cannot be read or checked is a violation, and the others are still judged."""
    try:
        async with asyncio.timeout(_READ_SECONDS):
            await _judge(env, story, records, report, folder)
    except Exception:
        report.violate("the_story_can_be_judged", story.name, traceback.format_exc())
    if any(violation.story == story.name for violation in report.violations):
        with suppress(RPCError):
            await keep_histories(env, story, folder)


async def _judge(env, story, records, report, folder):
    if not story.told:
        open_runs = [seen.id for seen in story.runs if seen.result is None]
        text = f"the story did not end; still open: {open_runs}"
        report.violate("every_run_ends_once", story.name, text)
        return
    if not story.runs:  # All of its runs are in its parts.
        return
    if story.kind == "session":
        repository = script.session_of(story.name, folder)
        with suppress(SessionException):  # No agent was ever built on it.
            rows = repository.list_messages(repository.session_id, "default")
            story.stored = [row.to_message() for row in rows]
    for seen in story.runs:
        await read_afresh(env, seen)
    report.evidence.append(evidence := Evidence(story, records))
    for check in checks.CHECKS:
        for text in check(evidence):
            report.violate(check.__name__, story.name, text)
    tally(evidence, report)


async def read_afresh(env, seen):
    run = Belay(env.client, owner=seen.owner).get(seen.run.id)
    seen.reread, seen.late_result = await all_events(run), await run.result()
    if seen.agent != "pipeline":
        for source in ["", *script.MEMBERS.get(seen.agent, [])]:
            with suppress(NotFoundError):
                seen.messages[source] = await run.messages(source)
    seen.temporal_status = (await env.client.get_workflow_handle(seen.id).describe()).status.name
    for history in await segments(env, seen.id):
        for event in history.events:
            if (failed := event.workflow_task_failed_event_attributes).cause in _BUGS:
                began = history.events[failed.started_event_id - 1]
                span = [it.event_time.ToMicroseconds() / 1e6 for it in (began, event)]
                seen.task_failures.append((failed.failure.message, failed.identity, *span))


async def keep_histories(env, story, folder):
    name = owners.qualify(story.belay.owner, story.conversation)
    conversation = [names.conversation_workflow_id(names.TASK_QUEUE, name)] if story.turns else []
    for id in [*(seen.id for seen in story.runs), *conversation]:
        for segment, history in enumerate(await segments(env, id)):
            (folder / f"{id}.{segment}.history.json").write_text(history.to_json())
