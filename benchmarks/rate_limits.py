"""One owner floods a provider that allows five requests a second, and another asks now and then.

The workers run this module. Their model is Strands' `OpenAIModel`, with its client's own retries.
"""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache

from openai import AsyncOpenAI
from strands import Agent, tool
from strands.models.openai import OpenAIModel

from benchmarks.contenders import Ours
from benchmarks.measures import Arena, Row, Rows, timed
from benchmarks.valkey import valkey
from benchmarks.work import BenchModel, fetch
from strands_belay import BelayPlugin, RateLimit
from strands_belay.devserver.process import HOST

_A_SECOND = 5
_RUNS = 50
_REPLY_SECONDS = 0.1
_QUIET_SECONDS = 1.0
"""From the end of one of the quiet owner's runs to the start of the next."""


@cache
def _client() -> AsyncOpenAI:
    """Strands would build one for each request, which costs more than all the rest of the run."""
    return AsyncOpenAI(base_url=os.environ["BENCH_PROVIDER"], api_key="none")


def asker() -> Agent:
    return Agent(model=OpenAIModel(client=_client(), model_id="mock"), callback_handler=None)


plugin = BelayPlugin(
    {"asker": asker, "plain": lambda: Agent(model=BenchModel(), tools=[tool(fetch)])},
    rate_limits=(
        {"mock": RateLimit(requests_per_minute=60 * _A_SECOND)}
        if os.environ.get("BENCH_DECLARED")
        else None
    ),
)


class Sharing(Ours):
    app = __name__


@dataclass
class Provider:
    """A token bucket that holds one second's requests."""

    accepted: list[float] = field(default_factory=list)
    refused: int = 0
    _level: float = _A_SECOND
    _filled_at: float = 0

    def _admits(self) -> bool:
        now = time.monotonic()
        self._level = min(_A_SECOND, self._level + (now - self._filled_at) * _A_SECOND)
        self._filled_at = now
        if self._level < 1:
            self.refused += 1
            return False
        self._level -= 1
        self.accepted.append(now)
        return True

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))
        status, body = "429 Too Many Requests", '{"error": {"code": "rate_limit_exceeded"}}'
        if self._admits():
            await asyncio.sleep(_REPLY_SECONDS)
            choice = {"index": 0, "delta": {"content": "Hello."}, "finish_reason": "stop"}
            status, body = (
                "200 OK",
                f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n",
            )
        lines = (f"HTTP/1.1 {status}", f"Content-Length: {len(body)}", "Connection: close")
        writer.write("\r\n".join([*lines, "", body]).encode())
        writer.close()


@asynccontextmanager
async def _providing() -> AsyncIterator[tuple[Provider, str]]:
    provider = Provider()
    async with await asyncio.start_server(provider.answer, HOST, 0) as server:
        yield provider, f"http://{HOST}:{server.sockets[0].getsockname()[1]}/v1"


async def _ask(ours: Ours, owner: str) -> None:
    result = await (await ours.belay.as_owner(owner).start("asker", "Hi")).result()
    assert result.status == "completed", result


async def _flood(arena: Arena, title: str, variables: dict[str, str]) -> Rows:
    address = arena.ours.address
    async with _providing() as (provider, url):
        variables = variables | {"BENCH_PROVIDER": url}
        async with (
            Sharing(address, variables=variables) as one,
            Sharing(address, one.queue, variables=variables),
        ):
            # Each worker builds its client, and loads the price table, at its first such run.
            for _ in range(8):
                await _ask(one, "quiet")
                await asyncio.sleep(2 / _A_SECOND)
            alone = await timed(_ask(one, "quiet"))
            await asyncio.sleep(1)
            provider.accepted, provider.refused, waits = [], 0, []
            flood = asyncio.gather(*(_ask(one, "busy") for _ in range(arena.size(_RUNS, 10))))
            while not (await asyncio.wait([flood], timeout=_QUIET_SECONDS))[0]:
                waits.append(max(0, await timed(_ask(one, "quiet")) - alone))
            await flood
    rate = (len(provider.accepted) - 1) / (provider.accepted[-1] - provider.accepted[0])
    yield Row(f"{title}: 429s", "", {"Belay": [provider.refused]})
    yield Row("The same: of the allowed rate, used", "%", {"Belay": [100 * rate / _A_SECOND]})
    waits = waits or [0.0]
    yield Row("The same: the quiet owner's wait", "s", {"Belay": waits})
    # The longest is usually the first, which also waits for the workers to start the flood's runs.
    yield Row("The same: the quiet owner's longest wait", "s", {"Belay": [max(waits)]})


async def rate_limits(arena: Arena) -> Rows:
    declared = {"BENCH_DECLARED": "1"}
    async with valkey() as redis:
        for title, variables in [
            ("A flooded provider, no setting", {}),
            ("With `rate_limits`", declared),
            ("With `rate_limits` and Redis", declared | redis),
        ]:
            async for row in _flood(arena, title, variables):
                yield row


MEASURES = {rate_limits.__name__: rate_limits}
