"""Lists runs and conversations through Temporal's visibility store, with no set-up there."""

import base64
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, TypeVar, get_args

from temporalio.client import Client, WorkflowExecution
from temporalio.client import WorkflowExecutionStatus as Temporal

from strands_belay.contract import names, owners
from strands_belay.contract.errors import InvalidRequestError, NotFoundError
from strands_belay.contract.protocol import Join, Memo
from strands_belay.contract.requests.labels import check_labels
from strands_belay.contract.views.models import (
    ENDINGS,
    Attention,
    ConversationSummary,
    RunSummary,
    Status,
)
from strands_belay.history.conversations import is_being_deleted, memo_of
from strands_belay.history.lineage import lineage_of, query
from strands_belay.history.runs import RunReader
from strands_belay.history.source import RPC_TIMEOUT, Source, translate_rpc_errors

if TYPE_CHECKING:
    from strands_belay.client.belay import Belay

_MAX_PAGE = 1000
_SCAN_SIZE = 250
_MAX_SCANS = 4
"""For one page. Temporal allows a namespace ten listing requests a second by default."""
_ONLY_RUNS = [f"WorkflowType != '{workflow}'" for workflow in names.OTHER_WORKFLOWS]
# For endings that the workflow had no chance to put in its memo.
_IMPOSED_ENDINGS: dict[Temporal | None, Status] = {
    Temporal.TERMINATED: "stopped",
    Temporal.CANCELED: "stopped",
    Temporal.TIMED_OUT: "timed_out",
    Temporal.FAILED: "failed",
}


Row = TypeVar("Row")
Page = tuple[list[Row], str | None]


async def everything(
    read_page: Callable[..., Awaitable[Page[Row]]], size: int = 200
) -> AsyncIterator[Row]:
    token = None
    while True:
        rows, token = await read_page(size=size, token=token)
        for row in rows:
            yield row
        if token is None:
            return


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    """A run must match every field that is set."""

    status: Status | None = None
    agent: str | None = None
    conversation: str | None = None
    owner: str | None = None
    search: str | None = None
    """A part of its id or of a label's value, in any case."""
    started_after: datetime | None = None
    started_before: datetime | None = None
    needs_attention: bool = False
    parent: str | None = None
    resumes: str | None = None
    version: str | None = None
    labels: Mapping[str, str] | None = None
    """It must have each of these, and may have others."""

    def __post_init__(self) -> None:
        if self.labels is not None:
            try:
                check_labels(self.labels)
            except InvalidRequestError as error:
                raise InvalidRequestError(f"Invalid filter: {error}.") from None
        if self.status not in (None, *(known := get_args(Status))):
            raise InvalidRequestError(f"No status {self.status!r}. Use: {', '.join(known)}.")
        for time in (self.started_after, self.started_before):
            if time and not (
                isinstance(time, datetime) and time.tzinfo and 1970 < time.year < 2200
            ):
                raise InvalidRequestError("A time must have a time zone, and be in 1971 to 2199.")

    def clauses(self) -> list[str]:
        """Other fields are compared with the memo, so that no caller's text reaches the query."""
        found = [*_ONLY_RUNS]
        if self.status:
            found.append(f"ExecutionStatus {'!=' if self.status in ENDINGS else '='} 'Running'")
        for sign, time in ((">=", self.started_after), ("<", self.started_before)):
            found += [f"StartTime {sign} '{time.astimezone(UTC).isoformat()}'"] if time else []
        return found

    def matches(self, row: RunSummary) -> bool:
        exact = ("status", "agent", "owner", "parent", "resumes", "version")
        chats = (None, row.conversation, row.conversation and owners.unqualified(row.conversation))
        sought = (self.search or "").strip().casefold()
        # Any few hex digits would match the digest that an owner's ids start with.
        id = row.id if owners.prefix_of(sought) else owners.unqualified(row.id)
        return (
            all(getattr(self, name) in (None, getattr(row, name)) for name in exact)
            and (self.labels or {}).items() <= row.labels.items()
            and any(sought in text.casefold() for text in (id, *row.labels.values()))
            and self.conversation in chats
            and (row.attention is not None or not self.needs_attention)
        )


async def runs(belay: "Belay", wanted: RunFilter, size: int, token: str | None) -> Page[RunSummary]:
    async def match(execution: WorkflowExecution) -> RunSummary | None:
        row = await _summary(belay.owner, execution)
        return row if row and wanted.matches(row) else None

    prefix = owners.prefix(belay.owner or wanted.owner)
    rows, token = await _page(belay, prefix, wanted.clauses(), match, size, token)
    rows = await _with_resumes(belay, rows)
    return [row for row in rows if row.attention or not wanted.needs_attention], token


async def _with_resumes(belay: "Belay", rows: list[RunSummary]) -> list[RunSummary]:
    """A run that has ended cannot change its memo, so only a marker tells of its resume."""
    ends = [
        it.ended_at for it in rows if it.ended_at and (it.attention or it.status != "completed")
    ]
    if not ends:
        return rows
    prefix, by_id = owners.prefix(belay.owner), {row.id: row for row in rows}
    of_markers = f"WorkflowType = '{names.RESUMED_WORKFLOW}'"
    markers = query(belay.task_queue, names.RESUMED_PREFIX + prefix, min(ends), of_markers)
    with translate_rpc_errors("runs"):
        async for marker in belay.client.list_workflows(markers, rpc_timeout=RPC_TIMEOUT):
            id = (await marker.memo_value(names.RESUMED_RUN_MEMO, "")).removeprefix(prefix)
            if (row := by_id.get(id)) and row.started_at <= marker.start_time:
                resume = (await marker.memo_value(names.RESUMED_AS_MEMO)).removeprefix(prefix)
                by_id[id] = row.model_copy(update={"resumed_as": resume, "attention": None})
    return list(by_id.values())


async def row_of(belay: "Belay", workflow_id: str) -> RunSummary | None:
    """None if no run on this task queue has the id."""
    execution = await Source.of_run(belay.client, workflow_id).describe()
    if execution is None or execution.task_queue != belay.task_queue:
        return None
    return await _summary(belay.owner, execution)


async def open_runs(belay: "Belay") -> list[RunSummary]:
    """All of an owner's open runs, in one request if there are under a thousand."""
    clauses, match = [*_ONLY_RUNS, "ExecutionStatus = 'Running'"], partial(_summary, belay.owner)
    read_page = partial(_page, belay, owners.prefix(belay.owner), clauses, match)
    return [row async for row in everything(read_page, _MAX_PAGE)]


async def conversations(
    belay: "Belay", agent: str | None, size: int, token: str | None
) -> Page[ConversationSummary]:
    async def match(execution: WorkflowExecution) -> ConversationSummary | None:
        try:
            row = await _conversation_summary(belay.client, execution)
        except NotFoundError:
            return None  # Temporal's listing trails a delete.
        return owners.seen_by(belay.owner, row) if agent in (None, row.agent) else None

    clauses = [f"WorkflowType = '{names.CONVERSATION_WORKFLOW}'"]
    prefix = "" if belay.owner is None else names.conversation_prefix(owners.prefix(belay.owner))
    return await _page(belay, prefix, clauses, match, size, token)


def check_page_size(size: int) -> None:
    if not 0 < size <= _MAX_PAGE:
        raise InvalidRequestError(f"A page holds 1 to {_MAX_PAGE} rows, not {size}.")


async def _page(
    belay: "Belay",
    id_prefix: str,
    clauses: list[str],
    match: Callable[[WorkflowExecution], Awaitable[Row | None]],
    size: int,
    token: str | None,
) -> Page[Row]:
    check_page_size(size)
    position = position_in(token) if token else b""
    wanted = query(belay.task_queue, id_prefix, None, *clauses)

    async def scan(count: int) -> tuple[list[tuple[int, Row]], bytes | None]:
        """The matches among the next `count` workflows, with their places, and the new position."""
        executions = belay.client.list_workflows(
            wanted, page_size=count, next_page_token=position or None, rpc_timeout=RPC_TIMEOUT
        )
        with translate_rpc_errors("runs"):
            await executions.fetch_next_page()
        # The prefix is checked again, because SQLite compares it without regard to case.
        return [
            (place, row)
            for place, execution in enumerate(executions.current_page or [])
            if execution.id.startswith(id_prefix) and (row := await match(execution))
        ], executions.next_page_token

    rows: list[Row] = []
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
    return rows, token_of(position)


def token_of(position: bytes) -> str:
    # With a checksum, because Temporal's SDK retries a damaged token for ten seconds.
    return base64.urlsafe_b64encode(zlib.crc32(position).to_bytes(4) + position).decode()


def position_in(token: str) -> bytes:
    with suppress(ValueError):
        if token_of(position := base64.urlsafe_b64decode(token)[4:]) == token:
            return position
    raise InvalidRequestError("The page token is not one that a listing gave.")


async def _summary(owner: str | None, execution: WorkflowExecution) -> RunSummary | None:
    fields = await execution.memo_value(names.MEMO, None)
    if fields is None and execution.workflow_type != names.RUN_WORKFLOW:
        return None
    memo = Memo.model_validate(fields or {})
    status = _IMPOSED_ENDINGS.get(execution.status, memo.status)
    reasons: dict[Attention, bool] = {
        "question": status == "waiting" and not memo.paused,
        "unknown_calls": memo.unknown_calls > 0,
        "failed": status == "failed",
    }
    lineage = await lineage_of(execution)
    row = RunSummary(
        id=execution.id,
        agent=memo.agent,
        status=status,
        attention=next((reason for reason, holds in reasons.items() if holds), None),
        conversation=memo.conversation,
        owner=memo.owner,
        started_at=execution.start_time,
        ended_at=execution.close_time,
        resumes=await execution.memo_value(names.RESUMES_MEMO, None),
        fork=lineage is not None and lineage.fork,
        parent=execution.parent_id,
        labels=memo.labels,
        cost=memo.cost,
        version=memo.version,
    )
    return owners.seen_by(owner, row)


async def _conversation_summary(
    client: Client, execution: WorkflowExecution
) -> ConversationSummary:
    memo, source = await memo_of(execution), Source(client, execution.id, "conversation")
    agent, used = memo.agent, datetime.fromtimestamp(memo.updated_at, UTC)
    if not memo.name:
        agent, used = await _last_use(source, execution)
    elif not agent and memo.latest:
        # Its turns were asked for in format 1, whose requests do not name the agent.
        agent = await _agent_of(client, memo.latest)
    deleting = await is_being_deleted(source, execution)
    return ConversationSummary(
        name=memo.name or names.conversation_in(execution.id) or execution.id,
        agent=agent,
        status="deleting" if deleting else "closed" if memo.closed else "open",
        owner=memo.owner,
        created_at=datetime.fromtimestamp(memo.created_at, UTC)
        if memo.name
        else execution.start_time,
        updated_at=used,
    )


async def _last_use(source: Source, execution: WorkflowExecution) -> tuple[str, datetime]:
    """A conversation in format 1 has no memo, so its last request for a turn has to tell."""
    async for event in source.events_newest_first(execution.run_id):
        if join := await source.signal_in(event, names.JOIN, Join):
            return await _agent_of(source.client, join.run), event.event_time.ToDatetime(UTC)
    return "", execution.start_time


async def _agent_of(client: Client, run: str) -> str:
    with suppress(NotFoundError):
        return (await RunReader(client, run).opening()).state.agent
    return ""
