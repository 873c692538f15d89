"""Finds the resumes and forks of runs in Temporal's listing, by the memos that name their origins.

The listing trails a start by a moment, so it never decides whether a run may be resumed.
"""

import json
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from temporalio.client import Client, WorkflowExecution

from strands_belay.contract import names, owners
from strands_belay.contract.journal.state import State
from strands_belay.contract.protocol import Memo
from strands_belay.contract.wire import Json, Wire
from strands_belay.history.runs import RunReader
from strands_belay.history.source import RPC_TIMEOUT, Source, translate_rpc_errors


class Lineage(Wire):
    """The memo of a resume or a fork. One in format 1 or 2 has only the id of its origin."""

    fork: bool = False
    conversation: str | None = None
    """The conversation whose messages it holds, however many runs have passed them on."""


@dataclass(frozen=True)
class Descendant:
    id: str
    origin: str
    lineage: Lineage | None
    started_at: datetime


async def lineage_of(execution: WorkflowExecution) -> Lineage | None:
    fields = await execution.memo_value(names.LINEAGE_MEMO, None)
    return None if fields is None else Lineage.model_validate(fields)


async def memos_for(client: Client, origin: State, *, fork: bool) -> Json:
    """The memos of a new run that carries on from `origin`."""
    conversation = origin.conversation
    if conversation is None and origin.origin:
        described = await Source.of_run(client, origin.id).describe()
        earlier = await lineage_of(described) if described else None
        conversation = earlier.conversation if earlier else None
    lineage = Lineage(fork=fork, conversation=conversation)
    return {names.RESUMES_MEMO: origin.id, names.LINEAGE_MEMO: lineage.wire()}


async def descendants_of(client: Client, task_queue: str, run: State) -> list[Descendant]:
    """The resumes and forks that name this run as their origin, oldest first."""
    # No run is resumed before its end, which is its last update.
    since = datetime.fromtimestamp(run.updated_at, UTC)
    found = _descendants(client, task_queue, owners.prefix_of(run.id), since)
    return sorted([it async for it in found if it.origin == run.id], key=lambda it: it.started_at)


async def is_fork(client: Client, run: Descendant) -> bool:
    if run.lineage:
        return run.lineage.fork
    return (await RunReader(client, run.id).first_segment()).from_step is not None


async def copies_of(
    client: Client,
    task_queue: str,
    conversation: str,
    turns: Iterable[str],
    since: datetime | None,
) -> list[str]:
    """The runs other than its turns that hold a conversation's messages, newest first."""
    turns, copies = set(turns), dict[str, None]()
    listed = _descendants(client, task_queue, owners.prefix_of(conversation), since)
    for run in sorted([it async for it in listed], key=lambda it: it.started_at):
        if run.id in turns:
            continue
        if run.origin in copies or (run.lineage and run.lineage.conversation == conversation):
            copies[run.id] = None
        elif run.lineage is None and run.origin in turns:
            # Once a turn has left retention, an unrelated run can take its id.
            now = await Source.of_run(client, run.origin).describe()
            memo = Memo.model_validate(await now.memo_value(names.MEMO, {})) if now else None
            if memo is None or memo.conversation == conversation:
                copies[run.id] = None
    return list(reversed(copies))


def query(task_queue: str, id_prefix: str, since: datetime | None, *clauses: str) -> str:
    """Asks Temporal's listing for the latest segment of each workflow that matches."""
    every = [
        f"TaskQueue = {json.dumps(task_queue, ensure_ascii=False)}",
        "ExecutionStatus != 'ContinuedAsNew'",
        *([f"WorkflowId STARTS_WITH '{id_prefix}'"] if id_prefix else []),
        *([f"StartTime >= '{since.replace(microsecond=0).isoformat()}'"] if since else []),
    ]
    return " AND ".join([*every, *clauses])


async def _descendants(
    client: Client, task_queue: str, id_prefix: str, since: datetime | None
) -> AsyncIterator[Descendant]:
    wanted = query(task_queue, id_prefix, since)
    with translate_rpc_errors("runs"):
        async for it in client.list_workflows(wanted, rpc_timeout=RPC_TIMEOUT):
            if origin := await it.memo_value(names.RESUMES_MEMO, None):
                yield Descendant(it.id, origin, await lineage_of(it), it.start_time)
