"""The pages of a conversation's log: workflows that never run, and whose signals are its records.

Temporal keeps a history for as long as its workflow is open, and no longer than the retention
after that. A record that is to outlive its run, without being copied at every rollover, must
therefore be in a workflow that stays open. A page's start is delayed by a century, so it costs no
worker anything, has no code to replay, and shows a signal to readers as soon as it is sent.

An operator's clean-up can still end a page. A cancelled one stays open, and takes no more records.
A terminated one is copied into a new Temporal run of the same workflow, so positions still hold.
"""

import hashlib
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import SignalWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.exceptions import WorkflowAlreadyStartedError

from strands_belay.contract import names, owners, sizes
from strands_belay.contract.conversations import LogRecord
from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.journal import chunks, signals
from strands_belay.contract.journal.entries import Chunk, Unpack
from strands_belay.contract.journal.state import Position
from strands_belay.contract.wire import to_bytes
from strands_belay.history.payloads import in_order
from strands_belay.history.source import NEVER, RPC_TIMEOUT, Source, numbered, translate_rpc_errors

# Temporal warns of a history at 10 MB, and allows a workflow 10,000 signals.
_PAGE_BYTES = 8 * sizes.MIB
_PAGE_EVENTS = 1000
_TASK_TIMEOUT = timedelta(minutes=2)
"""A page that is cancelled gives a worker all its records in one task."""
_COPY_MEMO = "belay_copy_of"
CLOSED = "The conversation was closed."
ORPHANED = "The conversation's workflow was terminated or deleted."

Found = tuple[Position, LogRecord, int]
"""A record, with its position and its size in bytes."""


class LostPageError(NotFoundError):
    """Records that a conversation needs are no longer in Temporal."""


class Pages:
    """`after_start` is awaited between the start of a page and the first write to it."""

    def __init__(
        self,
        client: Client,
        task_queue: str,
        conversation: str,
        after_start: Callable[[Source], Awaitable[None]] | None = None,
    ) -> None:
        self.client, self.task_queue, self.conversation = client, task_queue, conversation
        self._after_start = after_start
        self.first: int | None = None
        """The page where the log begins, if that is known. No record is written before it."""

    def source(self, page: int) -> Source:
        id = names.page_workflow_id(self.task_queue, self.conversation, page)
        what = f"page {page} of the conversation {owners.unqualified(self.conversation)!r}"
        return Source(self.client, id, what)

    async def write(self, record: LogRecord) -> tuple[Position, int]:
        """Add a record, and return its position and size. To write one twice does no harm."""
        raw = to_bytes([record.wire()])
        # The key is a digest that covers the parent's key, so it stands for a whole context.
        key = hashlib.sha256(raw).hexdigest()[:24]
        parts, [closing], size = chunks.pack([record.wire()])
        page = await self._page_with_room(record.parent, size)
        for value in [*(part.wire() for part in parts), closing]:
            await self.source(page).signal(key, in_order(value))
        return Position(page=page, key=key), len(raw)

    async def lineage(self, position: Position | None) -> AsyncGenerator[Found]:
        """The record at `position`, then its parent, and so on to the first."""
        while position:
            page, wanted = position.page, {position.key}
            async with aclosing(self._newest_first(page, wanted.__contains__)) as records:
                async for found in records:
                    yield found
                    position = found[1].parent
                    if position is None or position.page != page:
                        break
                    wanted.clear()
                    wanted.add(position.key)
                else:
                    raise self._lost(page)

    async def records_of(self, page: int) -> list[LogRecord]:
        """All of them, including those of turns that were replaced."""
        return [record async for _, record, _ in self._newest_first(page, lambda key: True)]

    async def existing(self, at_least: int) -> dict[int, WorkflowExecutionDescription]:
        """The pages by number. Up to the page `at_least`, a gap does not end the search."""
        return await numbered(self.source, at_least)

    async def close(self, at_least: int, reason: str = CLOSED) -> None:
        for page in await self.existing(at_least):
            await self.source(page).terminate(reason)

    async def outlive_a_conversation(self) -> bool:
        """Whether they hold the past of a conversation that was neither closed nor deleted.

        An import writes its page before its conversation starts, so that alone does not count.
        """
        for page, description in (await self.existing(at_least=2)).items():
            with suppress(NotFoundError):
                if description.close_time:
                    if await self.source(page).why_terminated(description) == ORPHANED:
                        return True
                    continue
                async with aclosing(self._newest_first(page, lambda key: True)) as records:
                    async for _, record, _ in records:
                        if record.turn:
                            return True
        return False

    async def keep_open(self, head: Position) -> bool:
        """Open again each page up to `head` that was terminated. False if one has gone for good.

        A clean-up takes the oldest pages or all of them. So to keep the cost of a turn fixed,
        only the two ends and one page at random are looked at, until one of those is harmed.
        """
        if self.first is None:
            try:
                self.first = min([position.page async for position, _, _ in self.lineage(head)])
            except LostPageError:
                return False
        pages = range(min(self.first, head.page), head.page + 1)
        for page in {pages[0], pages[-1], random.choice(pages)}:
            description = await self.source(page).describe()
            if not description or description.close_time or await self.originals(description):
                return all([await self._reopen(page) for page in pages])
        return True

    async def originals(self, page: WorkflowExecutionDescription) -> list[str]:
        """The ids of the Temporal runs that a page is a copy of. They go once the copy is whole."""
        source = Source(self.client, page.id, "page")
        return [id for id in await page.memo_value(_COPY_MEMO, []) if await source.describe(id)]

    async def _reopen(self, page: int) -> bool:
        """It can be cut short anywhere, and the next call carries on."""
        source = self.source(page)
        if (description := await source.describe()) is None:
            return False
        originals = await self.originals(description)
        originals += [description.run_id] if description.close_time else []
        if not originals:
            return True
        # An earlier copy may have been terminated before it was whole.
        held = max([await _signals_in(source, id) for id in originals], key=len)
        if description.close_time:
            if not held and not await source.describe(description.run_id):
                return False
            await self._start(page, copy_of=originals)
        for number, event in list(enumerate(held))[len(await _signals_in(source, "")) :]:
            await _send_again(source, event, request_id=f"copy-{number}")
        for id in originals:
            await source.delete(id)
        return True

    async def _page_with_room(self, parent: Position | None, size: int) -> int:
        page = parent.page if parent else self.first or 1
        while description := await self.source(page).describe():
            info = description.raw_info
            is_empty = info.history_length <= 1
            fits = info.history_size_bytes + size <= _PAGE_BYTES
            has_room = is_empty or (fits and info.history_length < _PAGE_EVENTS)
            # A cancelled page has workflow tasks, and during one a signal is hidden from readers.
            is_cancelled = description.raw_description.workflow_extended_info.cancel_requested
            if has_room and description.close_time is None and not is_cancelled:
                return page
            page += 1
        if parent and page == parent.page:
            raise self._lost(page)
        await self._start(page)
        return page

    async def _start(self, page: int, copy_of: list[str] | None = None) -> None:
        source = self.source(page)
        with suppress(WorkflowAlreadyStartedError), translate_rpc_errors(source.what):
            await self.client.start_workflow(
                names.PAGE_WORKFLOW,
                id=source.workflow_id,
                task_queue=self.task_queue,
                start_delay=NEVER,
                task_timeout=_TASK_TIMEOUT,
                memo={_COPY_MEMO: copy_of} if copy_of else None,
                static_summary="Holds a conversation's turns, and never runs. Do not terminate it.",
                rpc_timeout=RPC_TIMEOUT,
            )
        if self._after_start:
            await self._after_start(source)

    def _lost(self, page: int) -> LostPageError:
        return LostPageError(
            f"Earlier turns of the conversation {owners.unqualified(self.conversation)!r} are "
            f"lost: the workflow {self.source(page).workflow_id} was deleted, or was terminated "
            "and has left Temporal's retention. If the conversation cannot take a turn, delete it. "
            "Its name is then free, and create(messages=) takes any copy of its past that you have."
        )

    async def _events_newest_first(self, page: int) -> AsyncIterator[HistoryEvent]:
        """What a copy does not hold yet follows, from its originals."""
        source = self.source(page)
        with suppress(NotFoundError):
            async for event in source.events_newest_first():
                yield event
        description = await source.describe()
        if description is None or not await description.memo_value(_COPY_MEMO, []):
            return
        # The copy is read again at the end, in case it became whole and its originals went.
        for run_id in [*await self.originals(description), ""]:
            with suppress(NotFoundError):
                async for event in source.events_newest_first(run_id):
                    yield event

    async def _newest_first(self, page: int, wants: Callable[[str], bool]) -> AsyncGenerator[Found]:
        """A record that is too large for one signal is its chunks, and then an `Unpack`."""
        source = self.source(page)
        counts: dict[str, int] = {}
        parts: dict[str, dict[int, str]] = {}
        async for event in self._events_newest_first(page):
            signal = event.workflow_execution_signaled_event_attributes
            if not (key := signal.signal_name) or not wants(key):
                continue
            args = await source.try_decode(signal.input.payloads) or []
            if unpack := signals.read(Unpack, args):
                counts[key] = unpack.count
                continue
            if chunk := signals.read(Chunk, args):
                parts.setdefault(key, {})[chunk.index] = chunk.data
                if len(parts[key]) != counts.get(key):
                    continue
                args = chunks.unpack(parts.pop(key), counts.pop(key))
            if record := signals.read(LogRecord, args):
                yield Position(page=page, key=key), record, len(to_bytes(args))


async def _signals_in(source: Source, run_id: str) -> list[HistoryEvent]:
    with suppress(NotFoundError):
        events = await source.undecoded_events(run_id)
        return [it for it in events if it.HasField("workflow_execution_signaled_event_attributes")]
    return []


async def _send_again(source: Source, event: HistoryEvent, request_id: str) -> None:
    """The payloads stay as they were encoded. Temporal takes each `request_id` only once."""
    signal = event.workflow_execution_signaled_event_attributes
    request = SignalWorkflowExecutionRequest(
        namespace=source.client.namespace,
        workflow_execution=WorkflowExecution(workflow_id=source.workflow_id),
        signal_name=signal.signal_name,
        input=signal.input,
        identity=source.client.identity,
        request_id=request_id,
    )
    with translate_rpc_errors(source.what):
        await source.client.workflow_service.signal_workflow_execution(
            request, retry=True, timeout=RPC_TIMEOUT
        )
