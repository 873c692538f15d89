"""The manual's examples run, and its links lead somewhere."""

import os
import re
import sys
from contextlib import AsyncExitStack
from itertools import takewhile
from pathlib import Path
from subprocess import PIPE

import pytest

from strands_belay.devserver.binary import temporal_binary
from strands_belay.devserver.process import free_port
from strands_belay.testing import Server
from tests.processes import ROOT, Process

PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
]
_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Runs each line of its input as a block, with top-level await and shared variables.
_INTERPRETER = """
import ast, asyncio, inspect, sys

async def main(variables={"__name__": "page"}):
    while line := await asyncio.to_thread(sys.stdin.readline):
        number, source = ast.literal_eval(line)
        code = compile(source, f"block {number}", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, variables)):
            await running
        print(f"<block {number} ran>", flush=True)

asyncio.run(main())
"""


def blocks_of(page):
    return _BLOCK.findall(page.read_text())


class Reader:
    """Someone who follows a page from top to bottom, in an empty folder."""

    def __init__(self, stack, folder, variables):
        self.stack, self.folder, self.variables = stack, folder, variables
        self.worker = self.python = None

    async def spawn(self, *command):
        spawned = await Process.start(*command, cwd=self.folder, env=self.variables, stdin=PIPE)
        self.stack.push_async_callback(spawned.kill)
        return spawned

    async def run(self, *command):
        spawned = await self.spawn(*command)
        spawned.process.stdin.close()
        assert await spawned.exited() == 0, spawned.log

    async def follow(self, number, language, source):
        name = re.match(r"# (\w+)\.py\n", source)
        if language == "sh":
            await self.run("bash", "-e", "-o", "pipefail", "-c", source)
        elif name:
            (self.folder / f"{name[1]}.py").write_text(source)
            await (
                self.serve() if name[1] == "app" else self.run("python", "-c", f"import {name[1]}")
            )
        else:
            self.python = self.python or await self.spawn("python", "-c", _INTERPRETER)
            self.python.process.stdin.write(f"{(number, source)!a}\n".encode())
            await self.python.logged(f"<block {number} ran>")

    async def serve(self):
        if self.worker:
            self.worker.process.terminate()
            await self.worker.exited()
        self.worker = await self.spawn("belay", "worker", "app.py")
        await self.worker.logged("Working on the task queue")


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(blocks_of, PAGES)], ids=lambda page: page.name)
async def test_a_pages_examples_run(page, tmp_path):
    blocks, port = blocks_of(page), free_port()
    # A page goes on from the README's app, until it shows one of its own.
    before = [*takewhile(lambda block: not block[1].startswith("# app.py"), blocks)]
    if before == blocks or any('"researcher"' in source for _, source in before):
        blocks.insert(0, next(it for it in blocks_of(PAGES[0]) if it[1].startswith("# app.py")))
    async with Server() as server, AsyncExitStack() as stack:
        programs = [Path(sys.executable).parent, (await temporal_binary()).parent]
        path = os.pathsep.join([*map(str, programs), os.environ["PATH"]])
        reader = Reader(
            stack, tmp_path, os.environ | {"PATH": path, "TEMPORAL_ADDRESS": server.address}
        )
        if any("localhost:8000" in source for _, source in blocks):
            gateway = await reader.spawn("belay", "serve", "--port", str(port))
            await gateway.logged(f":{port}")
        for number, (language, source) in enumerate(blocks):
            await reader.follow(
                number, language, source.replace("localhost:8000", f"localhost:{port}")
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings
            ]
