"""Lists an agent's tasks in A2A's order: by the time of their status, newest first."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from a2a.types import GetTaskRequest, ListTasksRequest, ListTasksResponse, Task
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, TERMINAL_TASK_STATES
from a2a.utils.errors import InvalidParamsError
from a2a.utils.task import (
    ListTasksCursor,
    apply_history_length,
    decode_list_tasks_cursor,
    encode_list_tasks_cursor,
    validate_history_length,
    validate_page_size,
)

from strands_belay.a2a.task import ENDED_AS, TaskView
from strands_belay.contract.errors import NotFoundError
from strands_belay.gateway.a2a.call import A2aCall

COUNTED = 1000
"""How many ended tasks are counted from a page's start. Each 200 more would cost a request."""
_READERS = 8

SortKey = tuple[int, str]
"""Where a task sorts in a listing: the time of its status in nanoseconds, and its id."""


async def list_tasks(call: A2aCall, params: ListTasksRequest) -> ListTasksResponse:
    await call.service.check_list()
    validate_history_length(params)
    size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    start = _start_of(params.page_token)
    since = params.status_timestamp_after.ToNanoseconds()
    keys, open_ids = await _scan(call, params, start)
    # Temporal's listing has neither the status nor its time for a run that is still open.
    tasks = await _read(call, params, open_ids)
    keys += [
        (task.status.timestamp.ToNanoseconds(), id)
        for id, task in tasks.items()
        if params.status in (0, task.status.state)
    ]
    keys = sorted((key for key in keys if key[0] >= since), reverse=True)
    rest = [key for key in keys if start is None or key < start]
    ids = [id for _, id in rest[:size]]
    tasks |= await _read(call, params, [id for id in ids if id not in tasks])
    token = encode_list_tasks_cursor(ListTasksCursor(*rest[size - 1])) if rest[size:] else ""
    return ListTasksResponse(
        tasks=[apply_history_length(tasks[id], params) for id in ids if id in tasks],
        next_page_token=token,
        page_size=size,
        total_size=len(keys),
    )


def _start_of(token: str) -> SortKey | None:
    if not token:
        return None
    if not (cursor := decode_list_tasks_cursor(token)) or cursor.timestamp_ns is None:
        raise InvalidParamsError("The page token is not one that a listing gave.")
    return cursor.timestamp_ns, cursor.task_id


async def _scan(
    call: A2aCall, params: ListTasksRequest, start: SortKey | None
) -> tuple[list[SortKey], set[str]]:
    """The sort keys of the ended tasks that match, and the ids of open ones that might."""
    keys: list[SortKey] = []
    open_ids, counted = set(), 0
    since = params.status_timestamp_after.ToNanoseconds()
    only_open = params.status and params.status not in TERMINAL_TASK_STATES
    async for row in call.service.client.list(agent=call.agent):
        if params.context_id not in ("", row.conversation or row.id):
            continue
        if row.ended_at is None:
            if await call.service.may_read(row.id):
                open_ids.add(row.id)
            continue
        key = (_nanoseconds(row.ended_at), row.id)
        wanted = params.status in (0, ENDED_AS.get(row.status))
        if only_open or counted == COUNTED or key[0] < since:
            break
        if wanted and await call.service.may_read(row.id):
            keys.append(key)
            counted += start is None or key < start
    # A run that ends during the scan can be seen twice.
    return [key for key in keys if key[1] not in open_ids], open_ids


def wants_history(params: GetTaskRequest | ListTasksRequest) -> bool:
    return params.history_length > 0 or not params.HasField("history_length")


async def _read(call: A2aCall, params: ListTasksRequest, ids: Iterable[str]) -> dict[str, Task]:
    tasks, wanted = {}, iter(ids)

    async def reader() -> None:
        for id in wanted:
            with suppress(NotFoundError):  # It has just left Temporal's retention.
                view = await TaskView.open(call.service.client, call.agent, id, call.gateway)
                await view.catch_up(with_history=wants_history(params))
                tasks[id] = view.task()

    await asyncio.gather(*(reader() for _ in range(_READERS)))
    return tasks


def _nanoseconds(time: datetime) -> int:
    return (time - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1) * 1000
