"""A Strands `Storage` that takes the place of one in memory, and whose contents are recorded.

A value is kept in one of three ways, so that it is stored about once:

| While                                      | The record holds                        |
|--------------------------------------------|-----------------------------------------|
| It is a block of one of the live messages  | Only its key                            |
| It is not, and such values are few         | The value                               |
| From when they come to 16 KiB together     | Its place in a bundle of the archive    |
"""

import builtins
import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from strands.storage.search import KeywordSearchStrategy
from strands.storage.storage import StorageSearchResult

from strands_belay.contract import sizes
from strands_belay.contract.errors import BelayError
from strands_belay.contract.stores import Bundle
from strands_belay.contract.wire import Json, decode, encode
from strands_belay.engine.attempt.attempt import logger
from strands_belay.engine.internals import store_internals

Blocks = Callable[[], dict[str, Any]]
"""Gives the blocks of the live messages, by the keys that an archive gives them."""

_BUNDLE_FROM = 16 * sizes.KIB
_BUNDLE_UP_TO = sizes.MIB
"""To read one value is to read its whole bundle, so only a single value makes a larger one."""


class Bundles(Protocol):
    async def write(self, data: bytes) -> Bundle: ...
    async def read(self, bundle: Bundle) -> bytes: ...


@dataclass(frozen=True, eq=False)
class _InAMessage:
    block: Any
    """A copy, since a context manager changes messages in place."""


@dataclass(frozen=True, eq=False)
class _InABundle:
    bundle: Bundle
    start: int
    end: int


class RecordedStorage:
    """Any thread may use it. It never writes to `beneath`, which other runs may share."""

    def __init__(
        self, prefix: str, beneath: Any, bundles: Bundles, blocks: Blocks | None = None
    ) -> None:
        """The keys of its recorded form start with `prefix`."""
        self.beneath, self.bundles, self._blocks = beneath, bundles, blocks or dict
        self._has_messages = blocks is not None
        self._of_a_key, self._of_a_bundle = f"{prefix}key.", f"{prefix}bundle."
        self._lock = threading.RLock()
        self._near: dict[str, bytes | _InAMessage] = {}
        self._far: dict[str, _InABundle] = {}
        self._unchecked: set[str] = set()
        """Keys whose values have yet to be looked for in the messages."""
        self._far_values: Json | None = None
        """The recorded form of `_far`, which is long and seldom changes."""

    async def write(self, key: str, data: bytes) -> None:
        self.put(key, bytes(data))
        if not self._has_messages:
            await self.settle()

    async def read(self, key: str) -> bytes | None:
        with self._lock:
            found = self._near[key] if key in self._near else self._far.get(key)
        match found:
            case _InAMessage(block):
                return store_internals.archived_form(block)
            case _InABundle(bundle, start, end):
                return (await self.bundles.read(bundle))[start:end]
            case None:
                found = await self.beneath.read(key)
        return found

    async def delete(self, key: str) -> None:
        self.remove(key)

    async def list(self, query: str = "") -> builtins.list[str]:
        own = [key for key in self.keys() if key.startswith(query)]
        return sorted({*own, *await self.beneath.list(query)})

    async def search(self, query: str) -> builtins.list[StorageSearchResult]:
        return await KeywordSearchStrategy().search(self, query)

    def keys(self) -> set[str]:
        with self._lock:
            return {*self._near, *self._far}

    def put(self, key: str, data: bytes) -> None:
        with self._lock:
            self.remove(key)
            self._near[key] = data
            self._unchecked.add(key)

    def remove(self, key: str) -> None:
        with self._lock:
            self._near.pop(key, None)
            if self._far.pop(key, None):
                self._far_values = None

    async def settle(self) -> None:
        """Move the values that no message holds to the archive, if there are enough of them."""
        with self._lock:
            self._compare_with_messages()
            loose = {key: it for key, it in self._near.items() if isinstance(it, bytes)}
        if sum(map(len, loose.values())) < _BUNDLE_FROM:
            return
        batch: dict[str, bytes] = {}
        size = 0
        try:
            for key, data in loose.items():
                if batch and size + len(data) > _BUNDLE_UP_TO:
                    await self._bundle(batch)
                    batch, size = {}, 0
                batch[key], size = data, size + len(data)
            await self._bundle(batch)
        except BelayError as error:
            # Strands would log the error and lose the value. It goes into the journal instead.
            logger.warning("A value stays in the journal until the next write: %s", error)

    def values(self) -> Json:
        """The recorded form. Bundles that have not changed are the very same objects as before."""
        with self._lock:
            self._compare_with_messages()
            if self._far_values is None:
                self._far_values = self._grouped_by_bundle()
            return self._far_values | {
                self._of_a_key + key: _as_json(it) if isinstance(it, bytes) else True
                for key, it in self._near.items()
            }

    def load(self, values: Json) -> None:
        """Lay `values` over the contents. None stands for a value that has gone."""
        blocks = self._blocks()
        with self._lock:
            self._far = {
                key: it
                for key, it in self._far.items()
                if self._of_a_bundle + it.bundle.digest not in values
            }
            self._far_values = None
            for name, value in values.items():
                if name.startswith(self._of_a_bundle) and value:
                    bundle = Bundle.model_validate(value)
                    for key, (start, end) in value["keys"].items():
                        self._near.pop(key, None)
                        self._far[key] = _InABundle(bundle, start, end)
            for name, value in values.items():
                if name.startswith(self._of_a_key):
                    self._near.pop(key := name.removeprefix(self._of_a_key), None)
                    if value is True and key in blocks:
                        self._near[key] = _InAMessage(copy.deepcopy(blocks[key]))
                    elif isinstance(value, str | dict):
                        self._near[key] = _as_bytes(value)
                    if key in self._near:
                        self._far.pop(key, None)

    async def _bundle(self, batch: dict[str, bytes]) -> None:
        bundle, start = await self.bundles.write(b"".join(batch.values())), 0
        with self._lock:
            for key, data in batch.items():
                if self._near.get(key) is data:
                    del self._near[key]
                    self._far[key] = _InABundle(bundle, start, start + len(data))
                start += len(data)
            self._far_values = None

    def _compare_with_messages(self) -> None:
        blocks, unchecked, self._unchecked = self._blocks(), self._unchecked, set()
        for key, it in self._near.items():
            if isinstance(it, _InAMessage) and blocks.get(key) != it.block:
                self._near[key] = store_internals.archived_form(it.block)
            elif key in unchecked and key in blocks and _is_archived_as(blocks[key], it):
                self._near[key] = _InAMessage(copy.deepcopy(blocks[key]))

    def _grouped_by_bundle(self) -> Json:
        values: Json = {}
        for key, it in self._far.items():
            if (name := self._of_a_bundle + it.bundle.digest) not in values:
                values[name] = it.bundle.wire() | {"keys": {}}
            values[name]["keys"][key] = [it.start, it.end]
        return values


def archive_named_in(key: str, value: Any) -> str | None:
    """The archive that one of a record's values refers to, if it does."""
    return str(value["archive"]) if key.split(".", 3)[2:3] == ["bundle"] and value else None


def _is_archived_as(block: Any, data: object) -> bool:
    try:
        return store_internals.archived_form(block) == data
    except (TypeError, ValueError):  # A hook has put something there that is not JSON.
        return False


def _as_json(data: bytes) -> Any:
    return data.decode() if data.isascii() else encode(data)


def _as_bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(decode(value))
