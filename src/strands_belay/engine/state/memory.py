"""Records the messages that a `MemoryManager` has buffered and has yet to give to its stores.

The buffer is in its agent's record. How far each store has got is in a record of the run's, since
a batch can end after the agent's last step. A batch that a crash cuts short is sent again, with the
same sequence numbers.
"""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from strands_belay.contract import stores
from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.journal.state import UNSTORED, Checkpoint
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import Json, decode, encode
from strands_belay.engine.attempt.attempt import ActiveCall, Attempt
from strands_belay.engine.internals import store_internals as internals

_BUFFER = f"{stores.PREFIX}memory.buffer"
_PLACE = f"{stores.PREFIX}memory.place"


class MemoryBuffer:
    def __init__(self, coordinator: Any, attempt: Attempt) -> None:
        self._coordinator, self._attempt = coordinator, attempt
        self._key = f"memory.{uuid.uuid4().hex[:12]}"
        self._saved = internals.marks_of(coordinator)
        """By each store's name: the number of the last message that it is known to have."""
        self._buffer: list[Any] = []
        """Numbers with encoded messages. Strands drops one while a store is still being sent it."""
        self._next = 0
        internals.around_saves(coordinator, self._save)

    async def flush(self) -> None:
        await self._coordinator.flush()

    def read(self) -> Json:
        new = internals.buffered_from(self._coordinator, self._next)
        self._next, oldest = internals.next_number(self._coordinator), min(self._saved.values())
        self._buffer += [[number, encode(message, exact=True)] for number, message in new]
        self._buffer = [it for it in self._buffer if it[0] > oldest]
        return {_BUFFER: list(self._buffer), _PLACE: [self._key, self._next]}

    def load(self, values: Json) -> None:
        if _PLACE not in values:
            return
        self._key, self._buffer = values[_PLACE][0], list(values[_BUFFER])
        _restore(self._coordinator, values, self._attempt.state.checkpoint)
        self._saved = internals.marks_of(self._coordinator)
        self._next = internals.next_number(self._coordinator)

    async def _save(self, store: str, send: Callable[[], Awaitable[None]]) -> None:
        """A save counts as a call, so that an orderly move waits until it is recorded."""
        attempt = self._attempt
        call = ActiveCall(attempt, f"the memory store {store!r}", None)
        with attempt.lock:
            if attempt.lifecycle.is_moving:
                return  # The next attempt has the buffer, and would send this batch again.
            attempt.begin_call(call)
        try:
            await send()
            if (mark := internals.marks_of(self._coordinator)[store]) != self._saved[store]:
                self._saved = self._saved | {store: mark}
                attempt.journal.add(Edit(source=stores.SOURCE, put={self._key: self._saved}))
        finally:
            attempt.end_call(call)


async def flush_recorded(checkpoint: Checkpoint, members: dict[str, Any]) -> list[Edit]:
    """Flush the buffers of a run that is ending with no live attempt, through agents built anew."""
    saved = {}
    for source, member in members.items():
        values = Values.of(checkpoint, source).stored
        if _PLACE in values and (coordinator := internals.coordinator_of(member)):
            _restore(coordinator, values, checkpoint)
            await coordinator.flush()
            saved[values[_PLACE][0]] = internals.marks_of(coordinator)
    return [Edit(source=stores.SOURCE, put=saved, drop=[UNSTORED])] if saved else []


def _restore(coordinator: Any, values: Json, checkpoint: Checkpoint) -> None:
    key, count = values[_PLACE]
    saved = Values.of(checkpoint, stores.SOURCE).stored.get(key, {})
    buffer = [internals.Buffered(number, decode(it)) for number, it in values[_BUFFER]]
    # A store may have been sent messages that a crash kept from the journal.
    count = max([count, *(mark + 1 for mark in saved.values())])
    internals.load_buffer(coordinator, buffer, saved, count)
