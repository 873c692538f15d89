import asyncio
import json
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.chat import app
from tests.gateway.conftest import no_server_errors  # noqa: F401
from tests.gateway.support import serving
from tests.processes import ROOT
from tests.support import unique

PAGES = ROOT / "examples/chat"


@pytest.fixture(scope="package")
async def belay(env):
    async with env.worker(app.plugin) as belay:
        yield belay


@pytest.fixture(scope="package")
async def http(belay):
    async with serving(belay) as http:
        yield http


def address(http):
    return str(http.base_url).rstrip("/")


class Page:
    """A browser tab with one of the real clients in it. `clients.js` has its commands."""

    def __init__(self, node, protocol):
        self.protocol, self._node, self._id = protocol, node, unique()

    def __getattr__(self, command):
        async def send(**fields):
            line = json.dumps({"page": self._id, "command": command, **fields})
            self._node.stdin.write(f"{line}\n".encode())
            reply = await asyncio.wait_for(self._node.stdout.readline(), 60)
            assert reply, await self._node.stderr.read()
            return json.loads(reply)

        return send

    async def do(self, command, **fields):
        await getattr(self, command)(**fields)
        return await self.done()

    async def done(self):
        seen = await self.settled()
        assert seen["problems"] == []
        return seen


@pytest.fixture(params=["agui", "ai-sdk"])
async def open_page(request, http):
    """Each call is a page load, of one and the same chat."""
    if not (PAGES / "node_modules").exists():
        pytest.skip("The JavaScript clients are not installed. `make clients` needs Node 22.")
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "limit": 1 << 24}
    # Given as text, the script finds its imports where the example pages do.
    script = Path(__file__).with_name("clients.js").read_text()
    command = ("node", "--input-type=module", "--eval", script)
    node = await asyncio.create_subprocess_exec(*command, cwd=PAGES, **pipes)

    async def open_page(agent="assistant", http=http, waits=True):
        page = Page(node, request.param)
        await page.load(protocol=request.param, url=address(http), agent=agent, chat=open_page.chat)
        if waits:
            await page.done()
        return page

    open_page.chat = unique("a chat/")
    yield open_page
    node.kill()
    await node.wait()
