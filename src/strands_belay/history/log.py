"""Reads contexts from a conversation's log, and adds turns to it."""

from collections import OrderedDict
from contextlib import aclosing
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from temporalio.client import Client

from strands_belay.contract import sizes
from strands_belay.contract.conversations import LogRecord
from strands_belay.contract.journal import changes
from strands_belay.contract.journal.entries import Base
from strands_belay.contract.journal.state import Checkpoint, Position
from strands_belay.contract.wire import size_of
from strands_belay.history.pages import Found, Pages

_CACHE_BYTES = 128 * sizes.MIB
_SNAPSHOT_EVERY = 4 * sizes.MIB
_SNAPSHOT_RATIO = 4
"""A snapshot is written once the records since the last are this many times the context's size."""
_RECORD_OVERHEAD = 2 * sizes.KIB
"""Added to each record's size, because many small records are slow to read too."""


@dataclass(frozen=True)
class Context:
    """What the turn after a record begins with. It is shared, so nothing may change it."""

    position: Position | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    steers: dict[str, str] = field(default_factory=dict)
    origin: str = ""
    cost: int = 0
    """The bytes that a reader with no cache reads for it. It is no larger than that."""

    def base(self) -> Base:
        return base_of(self.position, self.checkpoint).model_copy(update={"steers": self.steers})

    def after(self, position: Position | None, record: LogRecord, size: int = 0) -> "Context":
        before = self if record.kind == "turn" else Context()
        return Context(
            position,
            changes.apply(before.checkpoint, record.change),
            record.steers,
            record.origin,
            before.cost + size + _RECORD_OVERHEAD,
        )


def base_of(position: Position | None, checkpoint: Checkpoint) -> Base:
    lengths = {source: len(record.messages) for source, record in checkpoint.agents.items()}
    return Base(
        position=position,
        lengths=lengths,
        asked=checkpoint.asked,
        format=checkpoint.format,
        queue=checkpoint.queue,
    )


async def read_context(pages: Pages, position: Position | None) -> Context:
    """Read back from `position` to a context that this process has, or else to a snapshot."""
    cache = _cache_of(pages.client)
    if context := Context() if position is None else cache.get(pages, position):
        return context
    context = Context()
    unread: list[Found] = []
    async with aclosing(pages.lineage(position)) as records:
        async for found in records:
            unread.append(found)
            record = found[1]
            if record.kind != "turn" or record.parent is None:
                break
            if known := cache.get(pages, record.parent):
                context = known
                break
    for found in reversed(unread):
        context = context.after(*found)
    cache.add(pages, context)
    return context


async def append(pages: Pages, parent: Context, record: LogRecord) -> Context:
    """Write `record` after `parent`, and return the context that it leads to."""
    context = await _write(pages, parent, record)
    # Measuring a context takes time, so that is done only as the cost passes each multiple.
    if record.kind == "turn" and context.cost // _SNAPSHOT_EVERY > parent.cost // _SNAPSHOT_EVERY:
        whole = changes.diff(Checkpoint(), context.checkpoint)
        if context.cost > _SNAPSHOT_RATIO * size_of(whole.wire()):
            snapshot = LogRecord(
                kind="snapshot", change=whole, steers=context.steers, origin=context.origin
            )
            context = await _write(pages, context, snapshot)
    _cache_of(pages.client).add(pages, context)
    return context


async def begin_again(pages: Pages, context: Context) -> Context:
    """Start the log afresh from `context`, because a page that led to it has gone.

    What the agent remembers becomes an import. The new log lies past all of the old one's pages,
    so a try that is cut short leaves the gap for the next one to find.
    """
    assert context.position
    pages.first = context.position.page + 1
    whole = changes.diff(Checkpoint(), context.checkpoint)
    record = LogRecord(kind="import", change=whole, steers=context.steers, origin=context.origin)
    return await _write(pages, Context(), record)


def forget(pages: Pages) -> None:
    _cache_of(pages.client).drop(pages)


async def _write(pages: Pages, parent: Context, record: LogRecord) -> Context:
    record = record.model_copy(update={"parent": parent.position})
    position, size = await pages.write(record)
    return parent.after(position, record, size)


class _Cache:
    """The last two contexts of each recent conversation: the next turn's, and a regenerate's.

    A position stands for one content for ever, so an entry is never out of date.
    """

    def __init__(self) -> None:
        self._contexts: OrderedDict[tuple[str, str], list[Context]] = OrderedDict()
        self._bytes = 0

    def get(self, pages: Pages, position: Position) -> Context | None:
        known = self._contexts.get((pages.task_queue, pages.conversation), [])
        return next((context for context in known if context.position == position), None)

    def add(self, pages: Pages, context: Context) -> None:
        kept = [*self.drop(pages)[-1:], context]
        self._contexts[pages.task_queue, pages.conversation] = kept
        self._bytes += _size(kept)
        while self._bytes > _CACHE_BYTES and len(self._contexts) > 1:
            self._bytes -= _size(self._contexts.popitem(last=False)[1])

    def drop(self, pages: Pages) -> list[Context]:
        dropped = self._contexts.pop((pages.task_queue, pages.conversation), [])
        self._bytes -= _size(dropped)
        return dropped


def _size(contexts: list[Context]) -> int:
    return sum(context.cost for context in contexts)


# Each client has its own, because another may be of another namespace, or lack the codec's key.
_caches: WeakKeyDictionary[Client, _Cache] = WeakKeyDictionary()


def _cache_of(client: Client) -> _Cache:
    return _caches.setdefault(client, _Cache())
