"""The connection to Redis or Valkey, if `BELAY_REDIS_URL` names one.

Whoever uses it has another way to go on, so a failure is never retried here. After one, the
server counts as down for a few seconds, and nobody waits for it.

The URL is read as `redis-py` reads it. A worker whose URL is malformed, or that lacks the extra,
does not start. A reader with that fault logs a warning, and gets whole replies.
"""

import asyncio
import logging
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from strands_belay.contract.errors import InvalidRequestError

logger = logging.getLogger("strands_belay")

URL_VARIABLE = "BELAY_REDIS_URL"
TIMEOUT_SECONDS = 1.0
DOWN_SECONDS = 3.0
_MOST_CONNECTIONS = 10_000
"""A reader holds one for each reply that it follows."""
_REPLY_FORMS = ("decode_responses", "legacy_responses", "protocol")
"""A URL that an app also uses for itself may set these, and replies would change their shape."""

_links: dict[tuple[asyncio.AbstractEventLoop, str], "RedisLink"] = {}


class RedisDownError(Exception):
    """The server failed, or was too slow, now or a moment ago."""


class RedisLink:
    def __init__(self, url: str) -> None:
        try:
            from redis.asyncio import ConnectionPool, Redis
            from redis.asyncio.connection import parse_url
            from redis.asyncio.retry import Retry
            from redis.backoff import NoBackoff
        except ImportError:
            raise InvalidRequestError(
                f"{URL_VARIABLE} is set, and its client is missing. "
                "Run: pip install 'strands-belay[redis]'"
            ) from None
        try:
            options: Any = {k: it for k, it in parse_url(url).items() if k not in _REPLY_FORMS}
        except ValueError:
            # The URL can hold a password, so neither it nor the parser's message is quoted.
            raise InvalidRequestError(
                f"{URL_VARIABLE} must be a URL such as redis://localhost:6379/0."
            ) from None
        options |= {"retry": Retry(NoBackoff(), 0), "socket_timeout": None}
        pool = ConnectionPool(**{"max_connections": _MOST_CONNECTIONS, **options})
        self._client = Redis(connection_pool=pool)
        self._failed_at = -math.inf
        self._has_warned = False

    @property
    def is_up(self) -> bool:
        """As far as is known. Any thread may ask."""
        return time.monotonic() - self._failed_at > DOWN_SECONDS

    @asynccontextmanager
    async def asking(self, blocks_for: float = 0) -> AsyncIterator[Any]:
        """Gives the client, for one round trip. Raises `RedisDownError`."""
        if not self.is_up:
            raise RedisDownError
        try:
            async with asyncio.timeout(blocks_for + TIMEOUT_SECONDS):
                yield self._client
        except Exception as error:
            self._failed_at = time.monotonic()
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "Redis failed (%s: %s). Until it is back, text goes through Temporal, "
                    "and rate limits are divided among the workers.",
                    type(error).__name__,
                    str(error) or "no answer in time",
                )
            # The idle connections are likely dead too, and each would count as a new failure.
            with suppress(Exception):
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    await self._client.connection_pool.disconnect(inuse_connections=False)
            raise RedisDownError from error
        if self._has_warned and self.is_up:
            self._has_warned = False
            logger.info("Redis is back.")


def redis_link() -> RedisLink | None:
    """The running loop's link. Raises if the setting cannot be used."""
    if not (url := os.environ.get(URL_VARIABLE, "").strip()):
        return None
    key = (asyncio.get_running_loop(), url)
    if key not in _links:
        for ended in [it for it in list(_links) if it[0].is_closed()]:
            _links.pop(ended, None)
        _links[key] = RedisLink(url)
    return _links[key]
