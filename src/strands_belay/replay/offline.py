"""What an attempt has in a replay, in place of Temporal."""

import hashlib
from types import SimpleNamespace
from typing import Any, NoReturn

from strands_belay.contract.errors import UnavailableError
from strands_belay.contract.stores import Bundle
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.state.stores import RunStores


class NoClient:
    identity = "replay"
    # With external storage a run has no limits on size, and the recorded run may have had it.
    data_converter = SimpleNamespace(
        external_storage=SimpleNamespace(payload_size_threshold=0), payload_codec=None
    )

    def __getattr__(self, name: str) -> NoReturn:
        raise UnavailableError("This needs Temporal, and a replay has no server.")


class NoWorkflow:
    """It takes every write, and keeps none. The attempt's own state is all that there is."""

    async def execute_update(self, *args: Any, **options: Any) -> Json:
        return {}

    async def signal(self, *args: Any, **options: Any) -> None: ...


class StoresInMemory(RunStores):
    """It also leaves a memory manager's buffer unflushed, since that would write to its stores."""

    def __init__(self, attempt: Attempt, bundles: dict[str, bytes]) -> None:
        super().__init__(attempt)
        self._bundles = bundles

    async def hold_earlier_archives(self) -> None: ...

    async def flush_memory(self) -> None: ...

    async def finish(self) -> None: ...

    async def write(self, data: bytes) -> Bundle:
        self._bundles[digest := hashlib.sha256(data).hexdigest()] = data
        return Bundle(archive="replay", digest=digest, parts=[])

    async def read(self, bundle: Bundle) -> bytes:
        if bundle.digest not in self._bundles:
            raise UnavailableError("An earlier turn archived this, and the run's file lacks it.")
        return self._bundles[bundle.digest]
