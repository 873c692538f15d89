"""Carries the text of one reply from its worker to its readers, ahead of the journal.

A channel's id is random, and only the run's journal holds it. So whoever can read a channel could
read the run. A channel may lose anything: a reader then gets that text from the journal.
"""

import asyncio
import json
import logging
import secrets
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from enum import Enum, auto
from functools import cache

from temporalio.api.common.v1 import Payload, Payloads
from temporalio.client import Client
from temporalio.converter import PayloadCodec, WorkflowSerializationContext

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.live import redis_link as links
from strands_belay.live.pieces import Piece
from strands_belay.live.redis_link import RedisDownError, RedisLink, redis_link

logger = logging.getLogger("strands_belay")

_IDLE_SECONDS = 600
"""The text of a worker that died leaves Redis after this long."""
_ENDED_SECONDS = 10
_BLOCK_SECONDS = 5

has_readers_in_process: ContextVar[bool] = ContextVar("belay_local_readers", default=False)
"""Set around a worker whose process also shows its runs."""

_in_process: dict[str, "TextChannel"] = {}


class ChannelPhase(Enum):
    OPEN = auto()
    ENDED = auto()
    WITHDRAWN = auto()
    """A hook has replaced the text, or the agent has dropped it."""


class TextChannel:
    """The writing end. Any thread may use it, and nothing that it does waits."""

    def __init__(self) -> None:
        self.id = secrets.token_hex(12)
        self.pieces: list[Piece] = []
        self.phase = ChannelPhase.OPEN
        self._lock = threading.Lock()
        self._wakers: list[Callable[[], None]] = []
        _in_process[self.id] = self

    def add(self, text: str, *, is_reasoning: bool) -> None:
        start = self.pieces[-1].end if self.pieces else 0
        self.pieces.append(Piece(start, text, is_reasoning))
        self._wake()

    def close(self, phase: ChannelPhase) -> None:
        self.phase = phase
        _in_process.pop(self.id, None)
        self._wake()

    async def follow(self) -> AsyncGenerator[list[Piece]]:
        """Every piece, in batches of as many as have come."""
        loop, changed, given = asyncio.get_running_loop(), asyncio.Event(), 0

        def wake() -> None:
            with suppress(RuntimeError):  # The reader's loop has closed.
                loop.call_soon_threadsafe(changed.set)

        while (phase := self.phase) is not ChannelPhase.WITHDRAWN:
            if pieces := self.pieces[given:]:
                given += len(pieces)
                yield pieces
            elif phase is ChannelPhase.ENDED:
                return
            else:
                changed.clear()
                with self._lock:
                    self._wakers.append(wake)
                if len(self.pieces) == given and self.phase is phase:
                    await changed.wait()

    def _wake(self) -> None:
        with self._lock:
            wakers, self._wakers = self._wakers, []
        for wake in wakers:
            wake()


class Publisher:
    """Copies one run's channels to Redis, on the worker's loop."""

    def __init__(self, link: RedisLink, client: Client, workflow_id: str) -> None:
        self.link = link
        self._client, self._workflow_id = client, workflow_id
        self._loop = asyncio.get_running_loop()

    def publish(self, channel: TextChannel, on_failure: Callable[[], None]) -> None:
        """Any thread may call this."""

        def start() -> None:
            _publishing.add(task := self._loop.create_task(self._copy(channel, on_failure)))
            task.add_done_callback(_publishing.discard)

        # The task must not pass for one of the run's own, which a stop would look for.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(start, context=Context())

    async def _copy(self, channel: TextChannel, on_failure: Callable[[], None]) -> None:
        try:
            codec = _codec_of(self._client, self._workflow_id)
            async for pieces in channel.follow():
                await self._append(channel, await _encode(pieces, codec), _IDLE_SECONDS)
            await self._append(channel, b"", _ENDED_SECONDS)
        except RedisDownError:
            on_failure()
        except Exception as error:
            logger.warning("The payload codec raised %s on live text.", type(error).__name__)
            on_failure()

    async def _append(self, channel: TextChannel, data: bytes, seconds: int) -> None:
        """Empty data marks the end. If the text was withdrawn, that mark is all that stays."""
        key, kept = _key(channel.id), None
        if not data and channel.phase is ChannelPhase.WITHDRAWN:
            kept = 1
        async with self.link.asking() as redis:
            commands = redis.pipeline(transaction=True)
            commands.xadd(key, {"data": data}, maxlen=kept, approximate=False)
            await commands.expire(key, seconds).execute()


_publishing: set[asyncio.Task[None]] = set()
"""asyncio holds a task only weakly."""


class Subscriber:
    """The reading end of one run's channels."""

    def __init__(self, client: Client, workflow_id: str) -> None:
        self._client, self._workflow_id = client, workflow_id

    def prepare(self) -> None:
        """Redis' client takes a tenth of a second to import, which would delay the first words."""
        _usable_link()

    async def so_far(self, id: str) -> list[Piece]:
        if channel := _in_process.get(id):
            return list(channel.pieces)
        if link := _usable_link():
            with suppress(RedisDownError):
                async with link.asking() as redis:
                    entries = await redis.xrange(_key(id))
                return await self._decode([it[b"data"] for _, it in entries])
        return []

    async def follow(self, id: str) -> AsyncGenerator[list[Piece]]:
        """It ends with the reply, or at once if the channel is out of reach."""
        if channel := _in_process.get(id):
            async for pieces in channel.follow():
                yield pieces
            return
        link, after = _usable_link(), b"0"
        while link:
            try:
                async with link.asking(_BLOCK_SECONDS) as redis:
                    streams = await redis.xread({_key(id): after}, block=_BLOCK_SECONDS * 1000)
            except RedisDownError:
                await asyncio.sleep(links.DOWN_SECONDS)
                continue
            for _, entries in streams:
                after, last = entries[-1]
                yield await self._decode([it[b"data"] for _, it in entries])
                if not last[b"data"]:
                    return

    async def _decode(self, batches: list[bytes]) -> list[Piece]:
        codec, pieces = _codec_of(self._client, self._workflow_id), list[Piece]()
        encoded = [Payloads.FromString(batch).payloads for batch in batches if batch]
        try:
            # A codec may give any number of payloads for one, so each batch is decoded alone.
            decoded = await asyncio.gather(*map(codec.decode, encoded)) if codec else encoded
            for payloads in decoded:
                pieces += (Piece(*it) for it in json.loads(payloads[0].data))
        except Exception as error:
            # The journal has the same text, and reading that will raise if the fault lasts.
            logger.warning("Live text could not be decoded: %s.", type(error).__name__)
        return pieces


async def _encode(pieces: list[Piece], codec: PayloadCodec | None) -> bytes:
    payloads = [Payload(metadata={"encoding": b"json/plain"}, data=json.dumps(pieces).encode())]
    encoded = await codec.encode(payloads) if codec else payloads
    return Payloads(payloads=encoded).SerializeToString()


def _codec_of(client: Client, workflow_id: str) -> PayloadCodec | None:
    if client.data_converter.payload_codec is None:
        return None
    context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=workflow_id)
    return client.data_converter.with_context(context).payload_codec


def _key(id: str) -> str:
    return f"belay:text:{id}"


def _usable_link() -> RedisLink | None:
    """A bad setting keeps a worker from starting. A reader can do without, and says so once."""
    try:
        return redis_link()
    except InvalidRequestError as error:
        _warn_once(f"{error} Replies will come whole.")
        return None


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
