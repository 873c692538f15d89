"""A rate limit that Redis keeps for all the workers of a task queue.

One script checks and takes a request, its tokens and its place among the open calls, so that a
call never holds one while it waits for another. Workers that wait stand in a line, or a busy one
would take every turn. Times are Redis' own, and every key expires.
"""

import hashlib
import uuid
from contextlib import suppress

from strands_belay.app.rate_limits import RateLimit
from strands_belay.engine.queues.divided import CATCH_UP_SECONDS, MINUTE
from strands_belay.live.redis_link import RedisDownError, RedisLink

LEASE_SECONDS = 15.0
"""An open call's place is freed this long after its worker last renewed it."""
LINE_SECONDS = 1.0
"""A worker that has not asked for this long has left the line."""

_PRELUDE = """
local state, began, tokens, open, line, asked = unpack(KEYS)
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function expired(key, before)
  local members = redis.call('ZRANGEBYSCORE', key, '-inf', before)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', before)
  return ipairs(members)
end
local function count(call, number)
  local change = number - (redis.call('HGET', tokens, call) or 0)
  redis.call('HSET', tokens, call, number)
  redis.call('HINCRBYFLOAT', tokens, 'total', change)
end
"""
_BEGIN = f"""{_PRELUDE}
local worker, call = ARGV[1], ARGV[2]
local need, spacing = tonumber(ARGV[3]), tonumber(ARGV[4])
local most_tokens, most_open = tonumber(ARGV[5]), tonumber(ARGV[6])
for _, old in expired(began, now - {MINUTE}) do
  count(old, 0)
  redis.call('HDEL', tokens, old)
end
for _, gone in expired(asked, now - ARGV[7]) do redis.call('ZREM', line, gone) end
expired(open, now)
redis.call('ZADD', line, 'NX', now, worker)
redis.call('ZADD', asked, now, worker)
local next_at = tonumber(redis.call('HGET', state, 'next_at') or 0)
local may_begin = next_at <= now and redis.call('ZRANK', line, worker) == 0
  and (most_open == 0 or redis.call('ZCARD', open) < most_open)
  and (most_tokens == 0 or (redis.call('HGET', tokens, 'total') or 0) + need <= most_tokens)
if may_begin then
  redis.call('ZREM', line, worker)
  redis.call('HSET', state, 'next_at', math.max(next_at, now - {CATCH_UP_SECONDS}) + spacing)
  if most_open > 0 then redis.call('ZADD', open, now + ARGV[8], call) end
  if most_tokens > 0 then
    redis.call('ZADD', began, now, call)
    count(call, need)
  end
end
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, math.ceil(2 * {MINUTE} + spacing)) end
return may_begin and -1 or math.ceil(math.max(0, next_at - now) * 1000)
"""
_END = f"""{_PRELUDE}
redis.call('ZREM', open, ARGV[1])
if redis.call('ZSCORE', began, ARGV[1]) then count(ARGV[1], tonumber(ARGV[2])) end
"""
_RENEW = f"""{_PRELUDE}
for _, call in ipairs(ARGV) do redis.call('ZADD', open, now + {LEASE_SECONDS}, call) end
redis.call('EXPIRE', open, math.ceil(2 * {MINUTE}))
"""


class SharedLimit:
    def __init__(self, link: RedisLink, limit: RateLimit, *name: str) -> None:
        self._link, self._limit, self._worker = link, limit, uuid.uuid4().hex
        digest = hashlib.sha256(repr(name).encode()).hexdigest()[:24]
        parts = ("state", "began", "tokens", "open", "line", "asked")
        self._keys = [f"belay:limit:{{{digest}}}:{part}" for part in parts]

    async def begin(self, id: str, tokens: int) -> float | None:
        """None if the call may begin, or else the least seconds to wait. Raises if Redis fails."""
        limit = self._limit
        spacing = MINUTE / limit.requests_per_minute if limit.requests_per_minute else 0
        most = (limit.tokens_per_minute or 0, limit.concurrent or 0)
        seconds = (LINE_SECONDS, LEASE_SECONDS)
        milliseconds = await self._run(_BEGIN, self._worker, id, tokens, spacing, *most, *seconds)
        return None if milliseconds < 0 else milliseconds / 1000

    async def end(self, id: str, tokens: int) -> None:
        if self._limit.concurrent or self._limit.tokens_per_minute:
            with suppress(RedisDownError):
                await self._run(_END, id, tokens)

    async def renew(self, ids: list[str]) -> None:
        """This also tells a Redis that was down, or has restarted, which calls are open."""
        if self._limit.concurrent and ids:
            with suppress(RedisDownError):
                await self._run(_RENEW, *ids)

    async def _run(self, script: str, *arguments: object) -> int:
        async with self._link.asking() as redis:
            return int(await redis.register_script(script)(self._keys, arguments) or 0)
