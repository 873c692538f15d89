import asyncio
import json
import os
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
            request = unique()
            line = json.dumps({"page": self._id, "request": request, "command": command, **fields})
            self._node.stdin.write(f"{line}\n".encode())
            # A test that failed may have left a reply unread.
            while reply := await asyncio.wait_for(self._node.stdout.readline(), 60):
                if (reply := json.loads(reply))["request"] == request:
                    assert "error" not in reply, reply["error"]
                    return reply.get("value")
            raise AssertionError("Node has exited.")

        return send

    async def do(self, command, **fields):
        await getattr(self, command)(**fields)
        return await self.done()

    async def done(self):
        seen = await self.settled()
        assert seen["problems"] == []
        return seen


@pytest.fixture(scope="package")
async def node():
    """One process serves every test, since the clients take seconds to import."""
    if not (PAGES / "node_modules").exists():
        pytest.skip("The JavaScript clients are not installed. `make clients` needs Node 22.")
    # Given as text, the script finds its imports where the example pages do.
    script = Path(__file__).with_name("clients.js").read_text()
    node = await asyncio.create_subprocess_exec(
        *("node", "--input-type=module", "--eval", script),
        cwd=PAGES,
        env=os.environ | {"COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "1"},
        stdin=PIPE,
        stdout=PIPE,
        limit=1 << 24,
    )
    yield node
    node.kill()
    await node.wait()


@pytest.fixture(params=["agui", "ai-sdk"])
async def open_page(request, http, node):
    """Each call is a page load, of one and the same chat."""

    async def open_page(agent="assistant", http=http, waits=True, query=""):
        page = Page(node, request.param)
        place = {"url": address(http), "agent": agent, "chat": open_page.chat, "query": query}
        await page.load(protocol=request.param, **place)
        if waits:
            await page.done()
        return page

    open_page.chat = unique("a chat/")
    yield open_page
    await Page(node, request.param).forget()
