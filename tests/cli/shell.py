"""Runs the real `belay` command, through pipes or in a terminal."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pexpect
import psutil
import pyte

from strands_belay.devserver.binary import temporal_binary
from strands_belay.devserver.process import free_port
from tests.processes import PATIENCE, ROOT, Process
from tests.support import eventually

APP = str(Path(__file__).with_name("app.py"))
BELAY = (sys.executable, "-m", "strands_belay")


class Terminal:
    """`text` is what a person would see, with what has scrolled off the top."""

    def __init__(self, words, folder, variables):
        self.child = pexpect.spawn(
            words[0], list(words[1:]), cwd=folder, env=variables, dimensions=(30, 100)
        )
        self.screen = pyte.HistoryScreen(100, 30, history=1000)
        self.screen.write_process_input = self.child.send
        self._stream = pyte.ByteStream(self.screen)

    @property
    def text(self):
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                self._stream.feed(self.child.read_nonblocking(65536, timeout=0))
        above = ["".join(row[x].data for x in range(100)) for row in self.screen.history.top]
        return "\n".join(line.rstrip() for line in above + self.screen.display).rstrip()

    async def shows(self, text):
        await self._until(lambda: text in self.text)

    async def asks(self, prompt):
        await self._until(lambda: self.text.endswith(prompt))

    def type(self, keys):
        self.child.send(keys)

    async def ended(self):
        await self._until(lambda: self.text is not None and not self.child.isalive())
        return self.child.exitstatus

    async def _until(self, check):
        with suppress(TimeoutError):
            await eventually(lambda: check() or not self.child.isalive(), PATIENCE)
        assert check(), self.text


class Shell:
    """A folder and variables that lead nowhere near the user's own data or servers."""

    def __init__(self, folder, belay=None, **variables):
        self.folder, self.data, self.belay = folder, folder / "data", belay
        self.variables = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("BELAY_", "TEMPORAL_"))},
            "BELAY_DATA_DIR": str(self.data),
            "BELAY_DEV_PORT": str(free_port()),
            "TEMPORAL_CONFIG_FILE": str(folder / "temporal.toml"),
            "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)])),
            "TERM": "xterm",
            **variables,
        }
        self.forks = belay is not None
        """Commands with no input or variables of their own start by `Process.fork`."""
        self._commands, self._terminals = [], []

    async def start(self, *words, stdin=None, **variables):
        options = {"cwd": self.folder, "env": self.variables | variables, "stderr": PIPE}
        if self.forks and stdin is None and not variables:
            command = await Process.fork("strands_belay", *words, **options)
        else:
            command = await Process.start(
                *BELAY, *words, stdin=DEVNULL if stdin is None else PIPE, **options
            )
        if stdin is not None and stdin is not PIPE:
            command.process.stdin.write(stdin)
            command.process.stdin.close()
        self._commands.append(command)
        return command

    async def __call__(self, *words, **options):
        return await (await self.start(*words, **options)).ended()

    def terminal(self, *words):
        terminal = Terminal([*BELAY, *map(str, words)], self.folder, self.variables)
        self._terminals.append(terminal)
        return terminal

    async def listed(self, id, **filters):
        """A listing trails its runs by a moment."""

        async def has_it():
            return id in [row.id async for row in self.belay.list(**filters)]

        await eventually(has_it)

    def processes(self):
        """Whatever was started from this shell and is alive, however it has detached itself."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if Path(process.cwd()) == self.folder.resolve():
                    found.append(process)
        return found

    def servers(self):
        return [process for process in self.processes() if process.name() == "temporal"]

    async def __aenter__(self):
        # Or the first command would say that it is installing it.
        await temporal_binary()
        return self

    async def __aexit__(self, *exception):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for command in self._commands:
            await command.ended()
        for terminal in self._terminals:
            terminal.child.close(force=True)
