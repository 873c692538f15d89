"""Real gateways on free ports, and clients for them."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import uvicorn
from websockets.asyncio.client import connect

from strands_belay.devserver.process import free_port
from strands_belay.gateway import Caller, serve
from tests.support import eventually


def client(port, **options):
    limits = httpx.Limits(max_connections=None)
    return httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{port}", timeout=60, limits=limits, trust_env=False, **options
    )


@asynccontextmanager
async def serving(belay, port=None, **options):
    """A client of a gateway that `serve` runs in this process."""
    port, listening, until = port or free_port(), asyncio.Event(), asyncio.Event()
    async with asyncio.TaskGroup() as tasks, client(port) as http:
        http.serving = tasks.create_task(
            serve(belay, port=port, listening=listening, until=until, **options)
        )
        http.until = until
        await listening.wait()
        try:
            yield http
        finally:
            until.set()


@asynccontextmanager
async def hosting(app):
    """A client of any ASGI app, served as a user would serve it."""
    port = free_port()
    config = uvicorn.Config(app, port=port, log_config=None, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    task = asyncio.create_task(server.serve())
    await eventually(lambda: server.started)
    try:
        async with client(port) as http:
            yield http
    finally:
        server.should_exit = True
        await task


def by_header(connection):
    """An `identify` function that believes the header `X-User`."""
    user = connection.headers.get("x-user")
    return Caller(user) if user else None


async def start(http, agent, prompt="go", **fields):
    response = await http.post("/runs", json={"agent": agent, "prompt": prompt, **fields})
    assert response.status_code == 202, response.text
    return response.json()["id"]


async def settled(http, id):
    response = await http.get(f"/runs/{id}", params={"wait": 50})
    assert response.status_code == 200, response.text
    return response.json()


def assert_refused(response, status, words):
    assert response.status_code == status, response.text
    assert words in response.json()["message"]


async def events_of(response):
    assert response.status_code == 200, await response.aread()
    assert response.headers["content-type"].startswith("text/event-stream")
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, fields[name] = line.partition(": ")
        elif "data" in fields:
            event = json.loads(fields["data"], parse_constant=_not_json)
            assert (event["type"], event.get("cursor")) == (fields["event"], fields.get("id"))
            fields = {}
            yield event


def _not_json(constant):
    raise AssertionError(f"{constant} is not JSON.")


@asynccontextmanager
async def watching(http, id, *, headers=None, **params):
    async with http.stream("GET", f"/runs/{id}/events", headers=headers, params=params) as response:
        yield events_of(response)


async def watched(http, id, **options):
    async with watching(http, id, **options) as events:
        return [event async for event in events]


async def up_to(events, *types):
    """What comes up to and including the next event of one of these types."""
    seen = []
    async for event in events:
        seen.append(event)
        if event["type"] in types:
            return seen
    raise AssertionError(f"No {types} in {seen}.")


class Chat:
    def __init__(self, socket):
        self.socket = socket

    async def send(self, type, **fields):
        await self.socket.send(json.dumps({"type": type, **fields}))

    def __aiter__(self):
        return self

    async def __anext__(self):
        async with asyncio.timeout(50):
            return json.loads(await self.socket.recv())

    async def ask(self, type, **fields):
        await self.send(type, **fields)
        return await anext(self)

    async def turn(self):
        return await up_to(self, "complete", "cancelled", "error")


@asynccontextmanager
async def chatting(http, **options):
    url = str(http.base_url.copy_with(scheme="ws")).rstrip("/") + "/ws"
    async with connect(url, proxy=None, max_size=None, **options) as socket:
        yield Chat(socket)
