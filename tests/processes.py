"""Real worker processes, for tests that kill, freeze or drain them."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from strands_belay import Belay
from tests.support import unique

ROOT = Path(__file__).parent.parent
_PROGRAM = """
import asyncio, logging, sys
from strands_belay import Belay
from strands_belay.worker import load_app, serve

async def main():
    app = load_app(sys.argv[1])
    belay = await Belay.connect(sys.argv[2], task_queue=sys.argv[3], **app.client_options)
    await serve(app, belay)

logging.basicConfig(level=logging.WARNING)
logging.getLogger("strands_belay").setLevel(logging.INFO)
asyncio.run(main())
"""


class WorkerProcess:
    def __init__(self, process):
        self.process = process
        self.pid = process.pid
        self.log = ""
        self._grew = asyncio.Condition()
        self._reading = asyncio.create_task(self._read())

    async def _read(self):
        while chunk := await self.process.stdout.read(65536):
            async with self._grew:
                self.log += chunk.decode(errors="replace")
                self._grew.notify_all()
        async with self._grew:
            self._grew.notify_all()

    async def logged(self, text):
        async with self._grew:
            await self._grew.wait_for(lambda: text in self.log or self.process.stdout.at_eof())
        assert text in self.log, self.log

    def signal(self, number):
        os.kill(self.pid, number)

    async def exited(self):
        return await self.process.wait()

    async def kill(self):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
        await self.exited()


class Fleet:
    """Workers for one app, such as `tests.apps.crashes`, on a task queue of their own."""

    def __init__(self, env, app, task_queue=None, **variables):
        self.belay = Belay(env.client, task_queue=task_queue or unique("queue"))
        self.workers = []
        self._arguments = (app, env.server.address, self.belay.task_queue)
        self._variables = {name: str(value) for name, value in variables.items()}

    async def start(self, **variables):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", _PROGRAM, *self._arguments),
            cwd=ROOT,
            env=os.environ | self._variables | variables,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        self.workers.append(worker := WorkerProcess(process))
        await worker.logged("Working on the task queue")
        return worker

    def count(self, text):
        return sum(worker.log.count(text) for worker in self.workers)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        for worker in self.workers:
            await worker.kill()
            print(f"--- worker {worker.pid}\n{worker.log}")
