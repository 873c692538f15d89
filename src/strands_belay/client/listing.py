"""Lists runs through Temporal's visibility store, with no search attribute to register."""

import base64
import json
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import get_args

from temporalio.client import Client, WorkflowExecution
from temporalio.client import WorkflowExecutionStatus as Temporal

from strands_belay.contract import names
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.models import ENDINGS, RunSummary, Status
from strands_belay.contract.protocol import Memo
from strands_belay.history.source import RPC_TIMEOUT, translate_rpc_errors

_MAX_PAGE = 1000
_SCAN_SIZE = 250
_MAX_SCANS = 4
"""For one page. Temporal allows a namespace ten listing requests a second by default."""
# For endings that the workflow had no chance to put in its memo.
_IMPOSED_ENDINGS: dict[Temporal | None, Status] = {
    Temporal.TERMINATED: "stopped",
    Temporal.CANCELED: "stopped",
    Temporal.TIMED_OUT: "timed_out",
    Temporal.FAILED: "failed",
}


async def everything(
    client: Client,
    task_queue: str,
    status: Status | None,
    agent: str | None,
    conversation: str | None,
) -> AsyncIterator[RunSummary]:
    token = None
    while True:
        rows, token = await page(client, task_queue, status, agent, conversation, 200, token)
        for row in rows:
            yield row
        if token is None:
            return


async def page(
    client: Client,
    task_queue: str,
    status: Status | None,
    agent: str | None,
    conversation: str | None,
    size: int,
    token: str | None,
) -> tuple[list[RunSummary], str | None]:
    if status is not None and status not in get_args(Status):
        raise InvalidRequestError(f"No status {status!r}. Use: {', '.join(get_args(Status))}.")
    if not 0 < size <= _MAX_PAGE:
        raise InvalidRequestError(f"A page holds 1 to {_MAX_PAGE} runs, not {size}.")
    position = _position(token) if token else b""

    async def scan(count: int) -> tuple[list[tuple[int, RunSummary]], bytes | None]:
        """The matches among the next `count` workflows, with their places, and the new position."""
        executions = client.list_workflows(
            _query(task_queue, status),
            page_size=count,
            next_page_token=position or None,
            rpc_timeout=RPC_TIMEOUT,
        )
        with translate_rpc_errors("runs"):
            await executions.fetch_next_page()
        # Filters are applied here, from the memo, so no caller's text reaches the query.
        return [
            (place, row)
            for place, execution in enumerate(executions.current_page or [])
            if (row := await _summary(execution))
            and status in (None, row.status)
            and agent in (None, row.agent)
            and conversation in (None, row.conversation)
        ], executions.next_page_token

    rows: list[RunSummary] = []
    for count in [size] + [max(size, _SCAN_SIZE)] * (_MAX_SCANS - 1):
        room = size - len(rows)
        matches, after = await scan(count)
        overflowed = len(matches) > room
        if overflowed:
            # Only Temporal can make a position, so ask again for just the workflows that fit.
            matches, after = await scan(matches[room][0])
            if len(matches) > room:
                break
        rows += [row for _, row in matches]
        if not after:
            return rows, None
        position = after
        if overflowed or len(rows) == size:
            break
    return rows, _token(position)


def _token(position: bytes) -> str:
    # With a checksum, because Temporal's SDK retries a damaged token for ten seconds.
    return base64.urlsafe_b64encode(zlib.crc32(position).to_bytes(4) + position).decode()


def _position(token: str) -> bytes:
    with suppress(ValueError):
        if _token(position := base64.urlsafe_b64decode(token)[4:]) == token:
            return position
    raise InvalidRequestError("The page token is not one that a listing gave.")


def _query(task_queue: str, status: Status | None) -> str:
    clauses = [
        f"TaskQueue = {json.dumps(task_queue, ensure_ascii=False)}",
        f"WorkflowType != '{names.CATALOG_WORKFLOW}'",
        f"WorkflowType != '{names.CONVERSATION_WORKFLOW}'",
        "ExecutionStatus != 'ContinuedAsNew'",
    ]
    if status:
        clauses.append(f"ExecutionStatus {'!=' if status in ENDINGS else '='} 'Running'")
    return " AND ".join(clauses)


async def _summary(execution: WorkflowExecution) -> RunSummary | None:
    fields = await execution.memo_value(names.MEMO, None)
    if fields is None and execution.workflow_type != names.RUN_WORKFLOW:
        return None
    memo = Memo.model_validate(fields or {})
    return RunSummary(
        id=execution.id,
        agent=memo.agent,
        status=_IMPOSED_ENDINGS.get(execution.status, memo.status),
        conversation=memo.conversation,
        started_at=execution.start_time,
        ended_at=execution.close_time,
    )
