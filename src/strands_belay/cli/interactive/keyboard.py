"""Lines from the person at the terminal, or from whatever is piped in."""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING, TextIO

from strands_belay.cli.runtime.prompts import ENCODING
from strands_belay.contract.errors import InvalidRequestError

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession


class CtrlC(Exception):
    """Ctrl-C at a prompt. KeyboardInterrupt would end the event loop, and the worker with it."""


class Keyboard:
    def __init__(self) -> None:
        self.is_terminal = os.isatty(0) and sys.stderr.isatty()
        self._stderr = sys.stderr
        self._next: Future[str] | None = None

    async def line(self, prompt: str) -> str | None:
        """The next line that is not blank, or None at the end of input. It can be cancelled."""
        while True:
            try:
                line = await (self._typed(prompt) if self.is_terminal else self._piped())
            except EOFError:
                return None
            if line.strip():
                return line.strip()

    def discard_typeahead(self) -> None:
        """What was typed before a question was shown must not answer it."""
        if self.is_terminal:
            import termios

            from prompt_toolkit.input.typeahead import clear_typeahead

            clear_typeahead(self._editor.input)
            termios.tcflush(0, termios.TCIFLUSH)

    async def _typed(self, prompt: str) -> str:
        return await self._editor.prompt_async(
            prompt, handle_sigint=False, set_exception_handler=False
        )

    @cached_property
    def _editor(self) -> "PromptSession[str]":
        from prompt_toolkit import PromptSession
        from prompt_toolkit.output import create_output

        return PromptSession(output=create_output(self._stderr), interrupt_exception=CtrlC)

    async def _piped(self) -> str:
        # A blocking read cannot be cancelled, so the next caller takes over an unfinished one.
        if self._next is None:
            self._next = Future()
            self._next.set_running_or_notify_cancel()
            threading.Thread(target=self._read, args=[self._next], daemon=True).start()
        line = await asyncio.wrap_future(self._next)
        self._next = None
        if not line:
            raise EOFError
        return line

    def _read(self, line: Future[str]) -> None:
        try:
            line.set_result(self._stdin.readline())
        except UnicodeDecodeError:
            line.set_exception(InvalidRequestError("What is on stdin is not UTF-8 text."))
        except OSError:
            line.set_result("")

    @cached_property
    def _stdin(self) -> TextIO:
        # Python aborts as it exits if a thread is still reading `sys.stdin`.
        return open(0, encoding=ENCODING, closefd=False)
