"""The short activities that move work and messages between runs and conversations."""

import asyncio
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus, WorkflowUpdateFailedError
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from strands_belay.activities import resuming
from strands_belay.contract import names
from strands_belay.contract.conversations import (
    LOST_PAGE,
    LogRecord,
    LogReply,
    LogRequest,
    StoredTurn,
)
from strands_belay.contract.errors import BelayError, ConflictError, NotFoundError
from strands_belay.contract.journal import changes
from strands_belay.contract.journal.entries import Base, LoadedCheckpoint
from strands_belay.contract.journal.state import Checkpoint, Failure, State
from strands_belay.contract.protocol import AttemptResult, Collect, Collected, Forward, Join, Load
from strands_belay.contract.requests.request import check_id
from strands_belay.contract.views import readings
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.link import heartbeating, own_workflow, send_entries
from strands_belay.history import format1, log, turns
from strands_belay.history.conversations import (
    is_being_deleted,
    is_still_open_to,
    join_conversation,
    memo_of,
    read_conversation,
    source_of,
)
from strands_belay.history.pages import ORPHANED, LostPageError, Pages
from strands_belay.history.payloads import in_order
from strands_belay.history.runs import RunReader
from strands_belay.history.source import Source, is_open, translate_rpc_errors

_LEAVING_SECONDS = 5
_TRY_ANOTHER_WORKER = timedelta(milliseconds=200)
"""One that has served the conversation may still have its context in memory."""


@activity.defn(name=names.LOAD_ACTIVITY)
async def load(input: Any) -> RawValue:
    """Give this run its earlier work, so that it never depends on another run's retention."""
    async with heartbeating():
        try:
            base, loaded, memos = await _earlier_work(Load.model_validate(input))
        except Exception as error:
            return in_order(AttemptResult(kind="error", failure=_failure_to_load(error)).wire())
        entries, _ = await send_entries(own_workflow(), [loaded.wire()])
        # The base stays outside the chunks, where a reader can see it and fetch the context.
        entries = [base.wire(), *entries] if base else entries
        return in_order(AttemptResult(kind="done", entries=entries, memo=memos).wire())


def _failure_to_load(error: Exception) -> Failure:
    failure = failures.describe(error, during="Reading the earlier work raised ")
    if isinstance(error, BelayError):
        return failure
    # A codec or external storage raised it. That may pass, or another worker may have the key.
    return failure.model_copy(update={"retryable": True, "private": True})


async def _earlier_work(load: Load) -> tuple[Base | None, LoadedCheckpoint, Json]:
    """Whatever the conversation's log holds is referred to, and the rest is copied."""
    client, info = activity.client(), activity.info()
    if load.segment:
        state = await RunReader(client, info.workflow_id or "").state(load.segment)
        earlier = log.Context(state.base, state.earlier or Checkpoint())
        carried = LoadedCheckpoint(how="rollover", checkpoint=state.checkpoint)
        return *_relative_to(earlier, carried), {}
    context, copy = log.Context(), None
    if load.conversation:
        conversation = await read_conversation(client, info.task_queue, load.conversation)
        context, copy = await conversation.context(), conversation.copy
    resumed, memos = await resuming.take_over(load, context) if load.resume else (None, {})
    if resumed is None and context.position:
        return context.base(), LoadedCheckpoint(steers=context.steers), memos
    if resumed is None:
        return None, copy or LoadedCheckpoint(), memos
    inherited = {
        name: getattr(resumed, name)
        for name in ("agent", "context", "limits", "client_tools", "files", "is_fork", "labels")
    }
    loaded = _checkpoint_of(resumed).model_copy(update={"how": "resume", **inherited})
    return *_relative_to(context, loaded), memos


def _relative_to(
    context: log.Context, loaded: LoadedCheckpoint
) -> tuple[Base | None, LoadedCheckpoint]:
    if context.position is None or loaded.checkpoint is None:
        return None, loaded
    change = changes.diff(context.checkpoint, loaded.checkpoint, spell_out_ends=True)
    base = log.base_of(context.position, context.checkpoint)
    return base, loaded.model_copy(update={"checkpoint": None, "change": change})


def _checkpoint_of(state: State) -> LoadedCheckpoint:
    return LoadedCheckpoint(origin=state.id, checkpoint=state.checkpoint, steers=state.steers)


class LogActivity:
    def __init__(self, idle_timeout: timedelta | None) -> None:
        self._idle_seconds = idle_timeout.total_seconds() if idle_timeout else 0

    @activity.defn(name=names.LOG_ACTIVITY)
    async def run(self, input: Any) -> RawValue:
        """Do what `LogRequest` describes. Every reply carries this worker's idle timeout."""
        request, info = LogRequest.model_validate(input), activity.info()
        pages = Pages(activity.client(), info.task_queue, request.conversation, _undo_if_deleted)
        pages.first = request.first_page
        try:
            async with heartbeating():
                context = await _carry_out(pages, request)
        except LostPageError as error:
            raise ApplicationError(
                str(error), type=LOST_PAGE, next_retry_delay=_TRY_ANOTHER_WORKER
            ) from None
        reply = LogReply(
            head=context.base() if context else None,
            first_page=pages.first,
            origin=context.origin if context and request.action == "upgrade" else "",
            idle_seconds=self._idle_seconds,
        )
        return in_order(reply.wire())


async def _carry_out(pages: Pages, request: LogRequest) -> log.Context | None:
    match request.action:
        case "record" | "discard":
            return await _record(pages, request)
        case "rewind":
            return await _rewind(pages, request)
        case "upgrade":
            context = log.Context()
            async for record in format1.records(_own_source()):
                context = await log.append(pages, context, record)
            return context
        case "close":
            await pages.close(request.head.page if request.head else 1)
        case "close_if_ended":
            await _close_if_ended(pages, request)
    return None


async def _record(pages: Pages, request: LogRequest) -> log.Context | None:
    # This comes first, since a turn that waits for a person can outlast Temporal's retention.
    is_whole = request.head is None or await pages.keep_open(request.head)
    if not await _has_ended(request.run, wait=request.leaving):
        return None
    # A page that is missing is an error. Only a run that is missing may be passed over.
    head, keeps = await log.read_context(pages, request.head), request.action == "record"
    if not is_whole:
        head = await log.begin_again(pages, head)
    try:
        story = await RunReader(pages.client, request.run).story(whole=keeps)
    except LostPageError:
        raise
    except NotFoundError:
        return head
    if keeps:
        return await log.append(pages, head, turns.record_of_run(story, head))
    if story.children:
        turn = StoredTurn(run=request.run, children=story.children)
        await pages.write(LogRecord(parent=head.position, turn=turn))
    return head


async def _rewind(pages: Pages, request: LogRequest) -> log.Context | None:
    async with aclosing(pages.lineage(request.head)) as records:
        async for _, record, _ in records:
            if record.turn and record.turn.run == request.run:
                return await log.read_context(pages, record.parent)
            if record.kind == "import" and (shorter := turns.import_before(record, request.run)):
                return await log.append(pages, log.Context(), shorter)
    return None


async def _close_if_ended(pages: Pages, request: LogRequest) -> None:
    source = await source_of(pages.client, pages.task_queue, pages.conversation)
    latest = await source.describe()
    if latest and (is_open(latest) or await is_being_deleted(source, latest)):
        return
    head = ((await memo_of(latest)).head if latest else None) or request.head
    # The log may have begun again since, on the page after one that has gone.
    await pages.close((head.page if head else 1) + 1, ORPHANED)


async def _undo_if_deleted(page: Source) -> None:
    """A delete ends the conversation and then looks for pages, so it may have missed this one."""
    own = await _own_source().describe(activity.info().workflow_run_id or "")
    if own is None or own.status == WorkflowExecutionStatus.TERMINATED:
        await page.delete()
        raise ConflictError("The conversation has been deleted.")


def _own_source() -> Source:
    return Source(activity.client(), activity.info().workflow_id or "", "conversation")


@activity.defn(name=names.COLLECT_ACTIVITY)
async def collect(input: Any) -> RawValue:
    """Format 1's copy of a turn or segment. A worker of that format may have scheduled one."""
    wanted, client = Collect.model_validate(input), activity.client()
    async with heartbeating():
        loaded = None
        if wanted.segment:
            loaded, _ = await format1.read_latest(_own_source(), wanted.segment)
        elif wanted.run:
            with suppress(NotFoundError):
                if not await _has_ended(wanted.run, wait=wanted.leaving):
                    return in_order(Collected(ended=False).wire())
                state = await RunReader(client, wanted.run).state()
                loaded = _checkpoint_of(state) if readings.is_worth_keeping(state) else None
        entries, _ = await send_entries(own_workflow(), [loaded.wire()] if loaded else [])
        return in_order(Collected(entries=entries).wire())


async def _has_ended(run: str, *, wait: bool) -> bool:
    """A run that Temporal no longer has counts as ended."""
    client = activity.client()
    if wait:
        with suppress(TimeoutError, NotFoundError):
            async with asyncio.timeout(_LEAVING_SECONDS):
                await RunReader(client, run).ending()
                return True
    description = await Source.of_run(client, run).describe()
    return description is None or not is_open(description)


@activity.defn(name=names.JOIN_ACTIVITY)
async def join(input: Any) -> bool:
    request = Join.model_validate(input)
    check_id(request.run, "run id")
    return await join_conversation(activity.client(), activity.info().task_queue, request)


@activity.defn(name=names.CHECK_ACTIVITY)
async def check(input: Any) -> bool:
    """False if a run waits for a turn in a conversation whose workflow has ended."""
    request = Join.model_validate(input)
    return await is_still_open_to(activity.client(), activity.info().task_queue, request)


@activity.defn(name=names.FORWARD_ACTIVITY)
async def forward(input: Any) -> bool:
    """Steer the running turn. False if it can no longer be steered."""
    steer = Forward.model_validate(input)
    handle = activity.client().get_workflow_handle(steer.run)
    try:
        with translate_rpc_errors("run"):
            await handle.execute_update(names.STEER, steer.text, id=steer.id)
    except (WorkflowUpdateFailedError, NotFoundError):
        # An earlier try may have got through, before a rollover made Temporal forget its id.
        with suppress(NotFoundError):
            state = await RunReader(activity.client(), steer.run).state(whole=False)
            return steer.id in state.steer_ids
        return False
    return True
