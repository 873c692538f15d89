"""A script's stdin, which gives the same text again when the script runs from its top.

What a person types is recorded with the run. A pipe or a file is not: the same command gives it
again, and within one command it is kept in memory.
"""

import io
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TextIO

from strands_belay.app.recorded import once
from strands_belay.cli.scripts.stdout import ScriptOutput
from strands_belay.contract.journal.state import ROOT
from strands_belay.engine.steps.scope import active_scope

READ = "input"
"""The name of the call that records what a person types."""
_WAKE_SECONDS = 0.05


class _InterruptibleStdin(io.RawIOBase):
    """Reads stdin, and wakes often, because a stop cannot end a thread that is blocked in C."""

    name = "<stdin>"

    def __init__(self) -> None:
        self.is_waiting = False
        self._was_a_terminal = os.isatty(0)

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def isatty(self) -> bool:
        return self._was_a_terminal

    def readinto(self, buffer: Any) -> int:
        self.is_waiting = True
        try:
            while True:
                is_ready = select.select([0], [], [], _WAKE_SECONDS)[0]
                # A closed terminal reads as the end of input, which must not end the script.
                if self._was_a_terminal and not os.isatty(0):
                    time.sleep(_WAKE_SECONDS)
                elif is_ready:
                    return os.readv(0, [buffer])
        finally:
            self.is_waiting = False


class ScriptInput(io.TextIOWrapper):
    """Stands in for `sys.stdin`, and its `input` for the built-in function."""

    def __init__(self, stdin: TextIO, stdout: ScriptOutput) -> None:
        self._raw = _InterruptibleStdin()
        super().__init__(io.BufferedReader(self._raw), stdin.encoding, stdin.errors, newline="\n")
        self._stdout = stdout
        self._is_echoed = self.isatty() and stdout.isatty()
        self._piped: list[str] = []
        """What each of the script's reads of a pipe or a file has given."""
        self._place = 0

    @property
    def is_waiting(self) -> bool:
        return self._raw.is_waiting

    def begin_pass(self) -> None:
        self._place = 0

    def read(self, size: int | None = -1, /) -> str:
        read = super().read
        return self._take(lambda: read(size))

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        readline = super().readline
        return self._take(lambda: readline(size))

    def input(self, prompt: object = "", /) -> str:
        readline = super().readline

        def line() -> str:
            # The error is raised inside the recorded call, so that a resume asks again.
            if not (text := readline()):
                raise EOFError("EOF when reading a line")
            return text

        print(prompt, end="", flush=True)
        text = self._take(line) if sys.stdin is self else sys.stdin.readline()
        if not text:
            raise EOFError("EOF when reading a line")
        return text.removesuffix("\n")

    def _take(self, read: Callable[[], str]) -> str:
        if self.isatty():
            return self._typed(read)
        # A tool or a `once` function that has finished is not called again, so it reads nothing.
        if (scope := active_scope()) is None or scope.key != ROOT:
            return read()
        if self._place == len(self._piped):
            self._piped.append(read())
        self._place += 1
        return self._piped[self._place - 1]

    def _typed(self, read: Callable[[], str]) -> str:
        # A replay would restore a list or a flag that the function had changed, but not this.
        typed_now = threading.Event()

        @once(key=lambda: None, on_crash="retry")
        def input() -> str:
            self._stdout.stop_holding()
            typed_now.set()
            return read()

        text = input()
        if self._is_echoed:
            (self._stdout.note_shown if typed_now.is_set() else self._stdout.write)(text)
        return text
