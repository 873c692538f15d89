"""Keeps large values out of the journal, in pages: workflows that never run, as a log's do.

A conversation has one archive, and so has a run outside a conversation. A record refers to a value
by its bundle, so no rollover, turn, resume or fork copies it. Pages stay open, which keeps them
from Temporal's retention. The archive's own workflow removes them once every run and conversation
that refers to them has gone.
"""

import asyncio
import hashlib
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import RawValue, WorkflowIDConflictPolicy

from strands_belay.contract import names, sizes
from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.stores import PAGES_MEMO, Bundle, Holders, Part
from strands_belay.history.source import NEVER, RPC_TIMEOUT, Source, numbered, translate_rpc_errors

# Just under the size at which Temporal starts to warn of a payload.
_PART_BYTES = 480 * sizes.KIB
# A read fetches a page's events until it meets its own, so pages are small.
_PAGE_BYTES = 4 * sizes.MIB
_PAGE_EVENTS = 1000
_WHAT = "page of an agent's archive"


@dataclass
class _OpenPage:
    part: Part
    size: int = 0
    events: int = 0

    @property
    def has_room(self) -> bool:
        return self.size < _PAGE_BYTES and self.events < _PAGE_EVENTS


class ArchiveWriter:
    """Adds bundles to the archive of `holder`, which is a conversation's or a run's workflow id."""

    def __init__(self, client: Client, task_queue: str, holder: str) -> None:
        self._client, self._task_queue, self._holder = client, task_queue, holder
        self._id = names.archive_workflow_id(holder)
        self._page: _OpenPage | None = None

    async def write(self, data: bytes) -> Bundle:
        packed = await asyncio.to_thread(zlib.compress, data, 1)
        digest, parts = hashlib.sha256(packed).hexdigest()[:24], []
        for index, start in enumerate(range(0, len(packed), _PART_BYTES)):
            piece = packed[start : start + _PART_BYTES]
            try:
                parts.append(await self._send(f"{digest}:{index}", piece))
            except NotFoundError:  # Somebody has closed the page.
                self._page = None
                parts.append(await self._send(f"{digest}:{index}", piece))
        return Bundle(archive=self._id, digest=digest, parts=parts)

    async def _send(self, name: str, piece: bytes) -> Part:
        if (page := self._page) is None or not page.has_room:
            page = self._page = await self._page_with_room()
        page.size, page.events = page.size + len(piece), page.events + 1
        value = RawValue(Payload(metadata={"encoding": b"binary/plain"}, data=piece))
        await _page(self._client, self._id, page.part.page).signal(name, value, page.part.run_id)
        return page.part

    async def _page_with_room(self) -> _OpenPage:
        number = self._page.part.page + 1 if self._page else await _last(self._client, self._id)
        while True:
            source = _page(self._client, self._id, number)
            found = await source.describe()
            if found is None or found.status != WorkflowExecutionStatus.RUNNING:
                return _OpenPage(Part(page=number, run_id=await self._start(source, number)))
            info, part = found.raw_info, Part(page=number, run_id=found.run_id)
            if (page := _OpenPage(part, info.history_size_bytes, info.history_length)).has_room:
                return page
            number += 1

    async def _start(self, page: Source, number: int) -> str:
        """The archive's workflow is told first, so that no page exists that it will not remove."""
        with translate_rpc_errors(_WHAT):
            await self._client.start_workflow(
                names.ARCHIVE_WORKFLOW,
                {},
                id=self._id,
                task_queue=self._task_queue,
                start_signal=names.HOLD,
                start_signal_args=[Holders(ids=[self._holder], pages=number).wire()],
                static_summary="Removes an agent's archive once nothing refers to it.",
                rpc_timeout=RPC_TIMEOUT,
            )
            started = await self._client.start_workflow(
                names.ARCHIVE_PAGE_WORKFLOW,
                id=page.workflow_id,
                task_queue=self._task_queue,
                start_delay=NEVER,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                static_summary="Holds an agent's archive, and never runs. Do not terminate it.",
                rpc_timeout=RPC_TIMEOUT,
            )
        return started.result_run_id or ""


async def read(client: Client, bundle: Bundle) -> bytes:
    pieces: dict[str, bytes] = {}
    wanted = {f"{bundle.digest}:{index}": part for index, part in enumerate(bundle.parts)}
    for part in dict.fromkeys(bundle.parts):
        source = _page(client, bundle.archive, part.page)
        missing = {name for name, place in wanted.items() if place == part}
        async for event in source.events_newest_first(part.run_id):
            signal = event.workflow_execution_signaled_event_attributes
            if signal.signal_name in missing:
                converter = client.data_converter.with_context(source.context)
                [value] = await converter.decode(signal.input.payloads, [RawValue])
                pieces[signal.signal_name] = value.payload.data
                missing.remove(signal.signal_name)
                if not missing:
                    break
        else:
            raise NotFoundError(f"A value is missing from a {_WHAT}, {source.workflow_id!r}.")
    return await asyncio.to_thread(zlib.decompress, b"".join(pieces[name] for name in wanted))


async def hold(client: Client, archive: str, holder: str) -> None:
    """Keep another's archive for as long as Temporal keeps `holder`, which refers to it."""
    with suppress(NotFoundError):
        await Source(client, archive, _WHAT).signal(names.HOLD, Holders(ids=[holder]).wire())


async def pages_of(client: Client, archive: str, at_least: int = 0) -> list[tuple[Source, str]]:
    """Each page with its Temporal run id, last first, which is the order to remove them in."""
    page = partial(_page, client, archive)
    found = await numbered(page, max(at_least, await _last(client, archive)))
    return [(page(number), found[number].run_id) for number in reversed(found)]


async def _last(client: Client, archive: str) -> int:
    """The number of the last page, as far as the archive's workflow has heard."""
    description = await Source(client, archive, "archive").describe()
    if description is None or description.status != WorkflowExecutionStatus.RUNNING:
        return 1
    return max(1, int(await description.memo_value(PAGES_MEMO, 1)))


def _page(client: Client, archive: str, number: int) -> Source:
    return Source(client, f"{archive}:{number}", _WHAT)
