"""The gateway, in a process of its own: its adapters, open streams and heaviest requests."""

import asyncio
import json
import os
import sys
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import httpx
import psutil

from benchmarks.measures import FOREVER, Arena, Row, Rows, timed, twenty_at_a_time
from benchmarks.work import Job
from strands_belay.devserver.process import HOST, free_port

_A2A = {"A2A-Version": "1.0"}


@asynccontextmanager
async def served(arena: Arena) -> AsyncIterator[tuple[httpx.AsyncClient, psutil.Process]]:
    port = free_port()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "strands_belay", "serve", "--port", str(port)),
        env=os.environ
        | {"TEMPORAL_ADDRESS": arena.ours.address, "BELAY_TASK_QUEUE": arena.ours.queue},
        stderr=asyncio.subprocess.DEVNULL,
    )
    limits = httpx.Limits(max_connections=None)
    try:
        async with httpx.AsyncClient(
            base_url=f"http://{HOST}:{port}", timeout=300, limits=limits, trust_env=False
        ) as http:
            while True:
                with suppress(httpx.ConnectError):
                    (await http.get("/agents")).raise_for_status()
                    break
                await asyncio.sleep(0.1)
            yield http, psutil.Process(process.pid)
    finally:
        process.kill()
        await process.wait()


def _chat(job: Job) -> dict[str, Any]:
    """A body that both protocols take."""
    parts = [{"type": "text", "text": job.prompt}]
    message = {"id": "u", "role": "user", "content": job.prompt, "parts": parts}
    return {"id": job.id, "threadId": job.id, "runId": "r", "messages": [message]}


async def adapters(arena: Arena) -> Rows:
    async def first_token(path: str) -> float:
        job, began = Job(), time.perf_counter()
        if path == "/runs":
            body = {"agent": "plain", "prompt": job.prompt, "conversation": job.id, "id": job.id}
            await http.post(path, json=body)
            stream = http.stream("GET", f"/runs/{job.id}/events")
        else:
            stream = http.stream("POST", f"{path}/plain", json=_chat(job))
        async with stream as response:
            times = [
                time.perf_counter()
                async for line in response.aiter_lines()
                if '"delta"' in line or line == "event: text"
            ]
        await asyncio.sleep(0.1)
        return (times[0] - began) * 1e3

    names = {"/runs": "`POST /runs` and its events", "/agui": "AG-UI", "/ai-sdk": "the AI SDK"}
    samples: dict[str, list[float]] = {path: [] for path in names}
    async with served(arena) as (http, _):
        for _ in range(arena.rounds * 15):
            for path in names:
                samples[path].append(await first_token(path))
    for path, name in names.items():
        yield Row(f"A new chat's first token, over {name}", "ms", {"Belay": samples[path]})


async def streams(arena: Arena) -> Rows:
    async def open_one(path: str) -> None:
        stream = http.stream("POST", f"{path}/plain", json=_chat(Job(words=FOREVER, pause=3600)))
        held.append(lines := (await stack.enter_async_context(stream)).aiter_lines())
        while '"delta"' not in await anext(lines):
            pass

    held: list[Any] = []
    async with served(arena) as (http, process), AsyncExitStack() as stack:
        await twenty_at_a_time(open_one(path) for path in ["/agui", "/ai-sdk"] * 500)
        yield Row(
            "A gateway with 1,000 open chat streams",
            "MB",
            {"Belay": [process.memory_info().rss / 1e6]},
        )


async def heavy_requests(arena: Arena) -> Rows:
    async def longest_wait(work: Any) -> float:
        waits, task = [0.0], asyncio.ensure_future(work)
        while not task.done():
            waits.append(await timed(http.get("/healthz")))
            await asyncio.sleep(0.005)
        await task
        return max(waits) * 1e3

    def send(**fields: Any) -> tuple[str, Any]:
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "{}"}], **fields}
        return "/a2a/plain/message:send", {
            "message": message,
            "configuration": {"returnImmediately": True},
        }

    zeros, start = [0] * 999_900, {"agent": "plain", "prompt": "{}"}
    bodies = {
        "an A2A data part of 999,900 zeros": send(parts=[{"data": {"a": zeros}}]),
        "A2A metadata of as many": send(metadata={"a": zeros}),
        "an A2A data part of 20,000 rows": send(
            parts=[{"data": {"a": [{"b": 1, "c": "d"}] * 20_000}}]
        ),
        "300,000 unknown keys": ("/runs", start | {str(n): 0 for n in range(300_000)}),
        "a prompt of 10 MB": ("/runs", start | {"prompt": os.urandom(5 * 10**6).hex()}),
    }
    async with served(arena) as (http, _):
        for what, (path, body) in bodies.items():
            options: Any = {
                "content": json.dumps(body),
                "headers": _A2A | {"content-type": "application/json"},
            }
            waits = [await longest_wait(http.post(path, **options)) for _ in range(arena.rounds)]
            yield Row(f"The longest wait of another request, beside {what}", "ms", {"Belay": waits})


async def long_runs(arena: Arena) -> Rows:
    async def watch(id: str) -> None:
        reader, writer = await asyncio.open_connection(HOST, http.base_url.port)
        writer.write(f"GET /runs/{id}/events HTTP/1.0\r\nHost: {HOST}\r\n\r\n".encode())
        while await reader.read(1 << 20):
            peak.append(process.memory_info().rss / 1e6)
        writer.close()

    peak: list[float] = []
    async with served(arena) as (http, process):
        await arena.ours.run(job := Job(steps=300, size=10_000), agent="bounded")
        seconds = await timed(asyncio.gather(*(watch(job.id) for _ in range(200))))
        yield Row("200 late watchers of 300 steps of 10 kB", "s", {"Belay": [seconds]})
        yield Row("The gateway's memory meanwhile", "MB", {"Belay": [max(peak)]})
        for steps in (3, 3000):
            await arena.ours.run(
                job := Job(steps=steps, size=20, id=uuid.uuid4().hex), agent="bounded"
            )
            times = [
                await timed(http.get(f"/a2a/bounded/tasks/{job.id}", headers=_A2A)) * 1e3
                for _ in range(9)
            ]
            yield Row(f"An A2A get of a task of {steps:,} steps", "ms", {"Belay": times})


MEASURES = {it.__name__: it for it in (adapters, streams, heavy_requests, long_runs)}
