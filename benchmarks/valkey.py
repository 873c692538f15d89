"""A Valkey or Redis server for the measures that need one."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from strands_belay.devserver.process import HOST, free_port
from strands_belay.live.redis_link import URL_VARIABLE


@asynccontextmanager
async def valkey() -> AsyncIterator[dict[str, str]]:
    """Gives the environment variable that names it."""
    if not (program := shutil.which("valkey-server") or shutil.which("redis-server")):
        raise SystemExit("This measure needs valkey-server or redis-server on the PATH.")
    port = free_port()
    process = await asyncio.create_subprocess_exec(
        *(program, "--bind", HOST, "--port", str(port), "--save", "", "--loglevel", "notice"),
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        assert process.stdout
        await process.stdout.readuntil(b"Ready to accept connections")
        yield {URL_VARIABLE: f"redis://{HOST}:{port}"}
    finally:
        process.kill()
        await process.wait()
