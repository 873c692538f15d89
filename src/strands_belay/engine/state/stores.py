"""Records what Strands keeps in memory: an archive, offloaded results and a memory buffer.

Storage in memory is replaced with a `RecordedStorage`, which is the run's own. Storage that lasts,
such as files or S3, is left to do its work.
"""

import asyncio
import functools
import weakref
from contextvars import ContextVar
from typing import Any

from strands import Agent
from strands.storage import InMemoryStorage
from strands.vended_plugins import context_offloader
from temporalio import activity

from strands_belay.contract import names, stores
from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.journal.messages import blocks_of
from strands_belay.contract.journal.state import UNSTORED
from strands_belay.contract.stores import Bundle
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt.attempt import Attempt, wait_until_cancelled
from strands_belay.engine.attempt.link import untraced
from strands_belay.engine.internals import session_internals
from strands_belay.engine.internals import store_internals as internals
from strands_belay.engine.state.memory import MemoryBuffer
from strands_belay.engine.state.recorded_storage import RecordedStorage, archive_named_in
from strands_belay.engine.state.sessions import unstored_as_added
from strands_belay.history import archives
from strands_belay.history.conversations import find_workflow_id

_ARCHIVE = f"{stores.PREFIX}archive."
_OFFLOADED = f"{stores.PREFIX}offloaded."
_AGES = f"{stores.PREFIX}ages"
_SESSION_ID = f"{stores.PREFIX}session_id"

current_stores: ContextVar["RunStores | None"] = ContextVar("belay_stores", default=None)


class RunStores:
    """The stores of one attempt's agents, and its way to the archive in Temporal."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._client = attempt, activity.client()
        self._writer: archives.ArchiveWriter | None = None
        self._last_read: tuple[Bundle | None, bytes] = (None, b"")
        self._buffers: dict[Any, MemoryBuffer] = {}
        self._over: dict[tuple[int, str, str], RecordedStorage] = {}

    async def hold_earlier_archives(self) -> None:
        """A resume or a fork refers to its origin's archive, which must then outlive the origin."""
        state = self._attempt.state
        if not state.resumes:
            return
        with self._attempt.lock:
            named = {
                archive_named_in(key, value)
                for record in state.checkpoint.agents.values()
                for key, value in record.values.items()
                if key.startswith(stores.PREFIX)
            }
        for archive in filter(None, named):
            if archive != names.archive_workflow_id(holder := await self._holder()):
                await archives.hold(self._client, archive, holder)

    async def flush_memory(self) -> None:
        """Call it as the attempt closes. At a move, the next attempt has the buffers instead."""
        if self._attempt.lifecycle.ends_the_run:
            # This comes first, or the workflow would have a slow batch sent a second time.
            self._mark_as_flushed()
            await self._flush()

    async def finish(self) -> None:
        """The run has its answer. If a move keeps memory from being flushed, it is not over yet."""
        await self._flush()
        if self._buffers and self._attempt.lifecycle.is_moving:
            await wait_until_cancelled()
        self._mark_as_flushed()

    async def write(self, data: bytes) -> Bundle:
        with untraced():
            if self._writer is None:
                queue, holder = self._attempt.task_queue, await self._holder()
                self._writer = archives.ArchiveWriter(self._client, queue, holder)
            return await self._writer.write(data)

    async def read(self, bundle: Bundle) -> bytes:
        """The last bundle is kept, since a model often reads one value piece by piece."""
        if (last := self._last_read)[0] != bundle:
            last = self._last_read = (bundle, await archives.read(self._client, bundle))
        return last[1]

    def buffer_of(self, coordinator: Any) -> MemoryBuffer:
        if not self._buffers:
            # With this set, the workflow does not end the run before the buffers are flushed.
            self._attempt.journal.add(Edit(source=stores.SOURCE, put={UNSTORED: True}))
        if coordinator not in self._buffers:
            self._buffers[coordinator] = MemoryBuffer(coordinator, self._attempt)
        return self._buffers[coordinator]

    def laid_over(self, storage: Any, prefix: str) -> RecordedStorage:
        """Agents that were given the same storage share what this run puts there."""
        entries, namespace = internals.place_of(storage)
        made = RecordedStorage(prefix, storage, self)
        return self._over.setdefault((id(entries), namespace, prefix), made)

    async def _flush(self) -> None:
        await asyncio.gather(*(buffer.flush() for buffer in list(self._buffers.values())))

    def _mark_as_flushed(self) -> None:
        with self._attempt.lock:
            if stores.has_unflushed_memory(self._attempt.state.checkpoint):
                self._attempt.journal.add(Edit(source=stores.SOURCE, drop=[UNSTORED]))

    async def _holder(self) -> str:
        state, queue = self._attempt.state, self._attempt.task_queue
        if state.conversation:
            return await find_workflow_id(self._client, queue, state.conversation)
        return state.id


class AgentStores:
    """One record's part in its agent's stores: what has changed in them since this was made."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._archive, self._offloader = internals.archive_of(agent), internals.offloader_of(agent)
        coordinator = internals.coordinator_of(agent)
        self._memory = self._run.buffer_of(coordinator) if coordinator else None
        self._found: dict[str, bytes] = {}
        """What the archive held when the run got it, as after a session manager has filled it."""
        self._storages = [it for it in (self._take_archive(), self._take_offloader()) if it]
        self._before = self._contents()
        for key, data in self._found.items():
            self._storages[0].put(key, data)

    def read(self) -> Json:
        values, before = self._contents(), self._before
        if before:
            changed = {key: it for key, it in values.items() if before.get(key) != it}
            values = changed | {key: None for key in before if key not in values}
        if self._offloader:
            values[_AGES] = internals.read_ages(self._offloader, self._agent)
        if self._has_a_random_prefix():
            values[_SESSION_ID] = self._agent.session_id
        memory = self._memory.read() if self._memory else {}
        return values | memory | unstored_as_added(self._agent)

    def load(self, values: Json) -> None:
        """Call it once the agent has its recorded messages."""
        found, self._found = self._found, {}
        for key in found:  # They may be those of a turn that has since been replaced.
            self._storages[0].remove(key)
        for storage in self._storages:
            storage.load(values)
        if self._offloader and _AGES in values:
            internals.load_ages(self._offloader, self._agent, values[_AGES])
        if self._has_a_random_prefix() and _SESSION_ID in values:
            internals.use_session_id(self._agent, values[_SESSION_ID])
        if self._memory:
            self._memory.load(values)

    @property
    def _run(self) -> RunStores:
        run = current_stores.get()
        assert run, "An agent is recorded only inside a run."
        return run

    def _contents(self) -> Json:
        if self._offloader and _is_legacy(old := self._offloaders_storage()):
            kept = internals.references_in(old)
            for evicted in self._storages[-1].keys() - kept.keys():
                self._storages[-1].remove(evicted)
        values: Json = {}
        for storage in self._storages:
            values |= storage.values()
        return values

    def _has_a_random_prefix(self) -> bool:
        """Its archive is in storage that lasts, under an id that each new agent makes up afresh."""
        archive = self._archive
        if archive is None or session_internals.manager_of(self._agent):
            return False
        return bool(archive.is_durable) and not internals.is_scoped_by_the_app(archive)

    def _take_archive(self) -> RecordedStorage | None:
        if self._has_a_random_prefix():
            # A copy of an agent object has a new id, and its archive has the original's.
            internals.use_session_id(self._agent, self._agent.session_id)
        if (archive := self._archive) is None or archive.is_durable:
            return None
        storage = internals.storage_of(archive)
        if isinstance(storage, RecordedStorage) and storage.bundles is self._run:
            return storage
        storage = getattr(storage, "beneath", storage)
        if internals.is_scoped_by_the_app(archive):
            own = self._run.laid_over(storage, _ARCHIVE)
        else:
            entries, prefix = internals.place_of(storage)
            held = dict(entries).items()
            self._found = {key[len(prefix) :]: it for key, it in held if key.startswith(prefix)}
            blocks = functools.partial(_blocks_by_key, weakref.ref(self._agent))
            own = RecordedStorage(_ARCHIVE, InMemoryStorage(), self._run, blocks)
            internals.after_strategies(_settle)
        internals.replace_storage(archive, own)
        return own

    def _take_offloader(self) -> RecordedStorage | None:
        if self._offloader is None:
            return None
        storage = self._offloaders_storage()
        own = getattr(storage, "_belay_contents", storage)
        if isinstance(own, RecordedStorage) and own.bundles is self._run:
            return own
        if _is_legacy(storage):
            return _keep_contents_apart(storage, self._run)
        if not internals.is_in_memory(storage := getattr(storage, "beneath", storage)):
            return None
        own = self._run.laid_over(storage, _OFFLOADED)
        internals.give_offloader(self._offloader, self._agent, own)
        return own

    def _offloaders_storage(self) -> Any:
        return internals.offloaders_storage(self._offloader, self._agent)


def _is_legacy(storage: Any) -> bool:
    """The offloader has an `InMemoryStorage` of its own, which names and evicts what it holds."""
    return isinstance(storage, context_offloader.InMemoryStorage)


def _keep_contents_apart(storage: Any, run: RunStores) -> RecordedStorage:
    """The storage goes on naming and evicting values, and holds empty bytes in their place."""
    contents, kind = RecordedStorage(_OFFLOADED, InMemoryStorage(), run), type(storage)

    async def store(key: str, content: bytes, content_type: str = "text/plain") -> str:
        reference: str = await kind.store(storage, key, b"", content_type)
        await contents.write(reference, content)
        return reference

    async def retrieve(reference: str) -> tuple[bytes, str]:
        held, content_type = await kind.retrieve(storage, reference)
        return held or await contents.read(reference) or b"", content_type

    vars(storage).update(store=store, retrieve=retrieve, _belay_contents=contents)
    return contents


def _blocks_by_key(agent: "weakref.ref[Agent]") -> dict[str, Any]:
    blocks = {}
    for message in list(it.messages) if (it := agent()) else []:
        for index, block in enumerate(blocks_of(message)):
            if result := block.get("toolResult"):
                for place, part in enumerate(result.get("content", ())):
                    blocks[f"{result.get('toolUseId')}_{place}"] = part
            else:
                blocks[f"{message.get('tracking_id')}_{index}"] = block
    return blocks


async def _settle(storage: Any) -> None:
    if isinstance(storage, RecordedStorage):
        await storage.settle()
