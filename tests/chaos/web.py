"""An owner's HTTP client, which turns to the other gateway whenever one fails it."""

import asyncio
import itertools
import json
import time
from contextlib import asynccontextmanager

import httpx
import jwt
from websockets.exceptions import ConnectionClosed, InvalidMessage

SECRET = "signs the tokens of the chaos harness's own gateways"
AUDIENCE = "chaos"
_LOST = (httpx.TransportError, OSError, ConnectionClosed, InvalidMessage)


def signed(owner):
    token = jwt.encode({"sub": owner, "aud": AUDIENCE, "exp": time.time() + 86_400}, SECRET)
    return {"Authorization": f"Bearer {token}"}


class Reconnect(Exception):
    """The client has no whole answer yet. The argument says why."""


class Web:
    def __init__(self, story):
        self.headers = signed(story.belay.owner) | {"A2A-Version": "1.0"}
        self._story = story
        self._urls = itertools.cycle(story.chance.sample(story.gateways, len(story.gateways)))
        self.url = next(self._urls)

    async def insist(self, attempt, served=None):
        """Call `attempt` until it returns, with the next gateway each time."""
        while True:
            try:
                return await attempt()
            except Reconnect as reason:
                self._story.reconnects.append(str(reason))
            except _LOST as error:
                refused = isinstance(error, httpx.ConnectError | ConnectionRefusedError)
                self._story.reconnects.append("no gateway" if refused else "connection lost")
            if served:
                served.shown.append(served.text)
            self.url = next(self._urls)
            await asyncio.sleep(0.2)

    async def request(self, method, path, body=None):
        async def attempt():
            async with self.open(method, path, body) as response:
                await response.aread()
                return response

        return await self.insist(attempt)

    @asynccontextmanager
    async def open(self, method, path, body=None, headers=None):
        # The gateways speak plain HTTP, and loading certificates would block the harness's loop.
        async with (
            httpx.AsyncClient(
                headers=self.headers, timeout=None, verify=False, trust_env=False
            ) as http,
            http.stream(method, self.url + path, json=body, headers=headers) as response,
        ):
            if response.status_code == 503:
                raise Reconnect("unavailable")
            yield response

    async def events(self, response):
        """The data of each server-sent event. The caller must leave at the last one."""
        assert response.status_code == 200, (response.status_code, await response.aread())
        lines = (line async for line in response.aiter_lines() if line.startswith("data: {"))
        async for line in self.impatiently(lines):
            yield json.loads(line.removeprefix("data: "))
        raise Reconnect("stream ended")

    async def impatiently(self, items):
        """Hang up now and then, so that even a round with few faults has reconnections."""
        async for item in items:
            yield item
            if self._story.chance.random() < 0.05:
                raise Reconnect("hung up")
