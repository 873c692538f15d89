"""Real processes: any command that a test runs, and workers to kill, freeze or drain."""

import asyncio
import json
import multiprocessing
import os
import signal
import sys
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from strands_belay import Belay
from tests import forked
from tests.support import eventually, unique

ROOT = Path(__file__).parent.parent
READY = "Working on the task queue"
PATIENCE = 120

_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload(["tests.forked"])


class Process:
    """A process whose output so far is in `out` and `err`. `log` is both of them."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self.out = self.err = ""
        self._grew = asyncio.Condition()
        self._open = {"out": process.stdout} | ({"err": process.stderr} if process.stderr else {})
        self._reading = asyncio.gather(*(self._read(*each) for each in self._open.items()))

    @classmethod
    async def start(cls, *command, cwd=ROOT, env=None, stdin=DEVNULL, stderr=STDOUT):
        return cls(
            await asyncio.create_subprocess_exec(
                *map(str, command), cwd=cwd, env=env, stdin=stdin, stdout=PIPE, stderr=stderr
            )
        )

    @classmethod
    async def fork(cls, target, *arguments, cwd=ROOT, env, stderr=STDOUT):
        """Run a module, or a script's path, from a process that has done the seconds of imports.

        Such processes share a hash seed, have no stdin, and skip the interpreter's exit. So `Fleet`
        does not fork, and neither do the tests of what a command does at its start or its end.
        """
        pipes = [os.pipe() for _ in range(1 if stderr is STDOUT else 2)]
        with ExitStack() as stack:
            outputs = [stack.enter_context(Connection(it, readable=False)) for _, it in pipes]
            words = [str(word) for word in (target, *arguments)]
            child = _forkserver.Process(target=forked.main, args=(outputs, str(cwd), env, words))
            child.start()
        readers = [asyncio.StreamReader() for _ in pipes]
        for reader, (reading, _) in zip(readers, pipes, strict=True):
            await asyncio.get_running_loop().connect_read_pipe(
                partial(asyncio.StreamReaderProtocol, reader), os.fdopen(reading, "rb")
            )
        return cls(_Forked(child, *readers))

    async def _read(self, name, stream):
        data = b""
        while name in self._open:
            if chunk := await stream.read(1 << 20):
                data += chunk
                setattr(self, name, data.decode(errors="replace"))
            else:
                del self._open[name]
            async with self._grew:
                self._grew.notify_all()

    def __repr__(self):
        return f"<exit {self.code}\n{self.out}\n{self.err}>"

    @property
    def code(self):
        return self.process.returncode

    @property
    def log(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    async def ever_logged(self, text):
        """Wait until the output holds `text`, or has ended without it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE), self._grew:
                await self._grew.wait_for(lambda: text in self.log or not self._open)
        return text in self.log

    async def logged(self, text):
        assert await self.ever_logged(text), self

    says = logged

    def signal(self, number):
        if self.code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def exited(self):
        return await self.process.wait()

    async def ended(self, signal=None):
        """Wait for the exit and for all of the output."""
        if signal:
            self.signal(signal)
        async with asyncio.timeout(PATIENCE):
            await asyncio.shield(self._reading)
            await self.exited()
        return self

    async def kill(self):
        self.signal(signal.SIGKILL)
        # asyncio's own wait would also wait for the children that hold the output open.
        await eventually(lambda: self.code is not None, PATIENCE)

    def assert_one_line(self, code, *parts):
        assert (self.code, self.out, self.err.count("\n")) == (code, "", 1), self
        assert all(part in self.err for part in parts), self


class _Forked:
    """Gives a forked process the part of asyncio's interface that `Process` uses."""

    def __init__(self, child, stdout, stderr=None):
        self._child, self.pid, self.stdout, self.stderr = child, child.pid, stdout, stderr

    @property
    def returncode(self):
        return self._child.exitcode

    def terminate(self):
        self._child.terminate()

    async def wait(self):
        await eventually(lambda: self.returncode is not None, None)
        return self.returncode


class Fleet:
    """Workers for one app, such as `tests.apps.crashes`, on a task queue of their own."""

    def __init__(self, env, app, task_queue=None, **variables):
        self.belay = Belay(env.client, task_queue=task_queue or unique("queue"))
        self.workers = []
        self._arguments = (app, env.server.address, self.belay.task_queue)
        self._variables = {name: str(value) for name, value in variables.items()}

    async def start(self, *wrapper, **variables):
        """`wrapper` is a command to run the worker under."""
        environment = os.environ | self._variables | variables
        command = (*wrapper, sys.executable, "-m", "tests.worker", *self._arguments)
        worker = await Process.start(*command, env=environment)
        self.workers.append(worker)
        await worker.logged(READY)
        return worker

    def count(self, text):
        return sum(worker.log.count(text) for worker in self.workers)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        for worker in self.workers:
            await worker.kill()
            print(f"--- worker {worker.pid}\n{worker.log}")
