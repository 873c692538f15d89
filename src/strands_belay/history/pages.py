"""The pages of a conversation's log: workflows that never run, and whose signals are its records.

Temporal keeps a history for as long as its workflow is open, and no longer than the retention
after that. A record that is to outlive its run, without being copied at every rollover, must
therefore be in a workflow that stays open. A page's start is delayed by a century, so it costs no
worker anything, has no code to replay, and shows a signal to readers as soon as it is sent.
"""

import hashlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import timedelta
from itertools import count

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.exceptions import WorkflowAlreadyStartedError

from strands_belay.contract import names, owners, sizes
from strands_belay.contract.conversations import LogRecord
from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.journal import chunks, signals
from strands_belay.contract.journal.entries import Chunk, Unpack
from strands_belay.contract.journal.state import Position
from strands_belay.contract.wire import to_bytes
from strands_belay.history.payloads import in_order
from strands_belay.history.source import RPC_TIMEOUT, Source, translate_rpc_errors

_NEVER = timedelta(days=36_500)
# Temporal warns of a history at 10 MB, and allows a workflow 10,000 signals.
_PAGE_BYTES = 8 * sizes.MIB
_PAGE_EVENTS = 1000

Found = tuple[Position, LogRecord, int]
"""A record, with its position and its size in bytes."""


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
        page = await self._page_with_room(record.parent.page if record.parent else 1, size)
        source = self.source(page)
        handle = self.client.get_workflow_handle(source.workflow_id)
        with translate_rpc_errors(source.what):
            for value in [*(part.wire() for part in parts), closing]:
                await handle.signal(key, in_order(value), rpc_timeout=RPC_TIMEOUT)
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
                    raise NotFoundError(f"A record is missing from {self.source(page).what}.")

    async def records_of(self, page: int) -> list[LogRecord]:
        """All of them, including those of turns that were replaced."""
        return [record async for _, record, _ in self._newest_first(page, lambda key: True)]

    async def existing(self, at_least: int) -> dict[int, WorkflowExecutionDescription]:
        """The pages by number. Up to the page `at_least`, a gap does not end the search."""
        pages = {}
        for page in count(1):
            if description := await self.source(page).describe():
                pages[page] = description
            elif page >= at_least:
                break
        return pages

    async def close(self, at_least: int) -> None:
        for page in await self.existing(at_least):
            await self.source(page).terminate("The conversation was closed.")

    async def _page_with_room(self, page: int, size: int) -> int:
        while description := await self.source(page).describe():
            info = description.raw_info
            is_empty = info.history_length <= 1
            fits = info.history_size_bytes + size <= _PAGE_BYTES
            has_room = is_empty or (fits and info.history_length < _PAGE_EVENTS)
            if has_room and description.status == WorkflowExecutionStatus.RUNNING:
                return page
            page += 1
        source = self.source(page)
        with suppress(WorkflowAlreadyStartedError), translate_rpc_errors(source.what):
            await self.client.start_workflow(
                names.PAGE_WORKFLOW,
                id=source.workflow_id,
                task_queue=self.task_queue,
                start_delay=_NEVER,
                static_summary="Holds a conversation's turns, and never runs. Do not terminate it.",
                rpc_timeout=RPC_TIMEOUT,
            )
        if self._after_start:
            await self._after_start(source)
        return page

    async def _newest_first(self, page: int, wants: Callable[[str], bool]) -> AsyncGenerator[Found]:
        """A record that is too large for one signal is its chunks, and then an `Unpack`."""
        source = self.source(page)
        counts: dict[str, int] = {}
        parts: dict[str, dict[int, str]] = {}
        async for event in source.events_newest_first():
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
