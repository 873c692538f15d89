"""Worker processes, forked from one that has done the slow imports.

A fresh interpreter spends seconds on those, and a round would do little else.
"""

import asyncio
import logging
import multiprocessing
import os

from strands_belay import Belay
from strands_belay.worker import load_app, serve

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "strands.multiagent", "strands_belay.testing"])


def _work(log, address, task_queue, variables):
    async def main():
        await serve(
            load_app("tests.chaos.app"), await Belay.connect(address, task_queue=task_queue)
        )

    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    os.environ.update(variables)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("strands_belay").setLevel(logging.INFO)
    asyncio.run(main())


class Worker:
    def __init__(self, log, *settings):
        log.touch()
        self.log = log
        self._process = _context.Process(target=_work, args=(log, *settings))
        self._process.start()
        self.pid = self._process.pid

    @property
    def exit_code(self):
        return self._process.exitcode

    async def came_up(self):
        while "Working on the task queue" not in self.log.read_text():
            if self.exit_code is not None:
                return False
            await asyncio.sleep(0.05)
        return True

    def signal(self, number):
        if self.exit_code is None:
            os.kill(self.pid, number)

    async def exited(self):
        while self.exit_code is None:
            await asyncio.sleep(0.05)
        return self.exit_code

    async def kill(self):
        self._process.kill()
        await self.exited()
