"""Shows a run: its text on stdout, and on stderr its notes and, at a terminal, its live tree."""

import asyncio
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from rich.console import Console, Group
from rich.live import Live
from rich.progress import Progress
from rich.text import Text

from strands_belay.cli import output
from strands_belay.cli.render.tree import Node

_FRAME_SECONDS = 0.05
_TREE_HEIGHT = 24


class Screen:
    """For files and pipes: everything is written once, as it comes."""

    def __init__(self) -> None:
        self.tree = Node("")
        self._mid_line = False

    def text(self, text: str) -> None:
        if text:
            self._write(text)
            self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self.text("\n")

    def note(self, text: str, style: str = "dim") -> None:
        output.note(text)

    @contextmanager
    def showing(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.end_line()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop drawing while a question is asked."""
        yield

    async def animate(self) -> NoReturn:
        while True:
            await asyncio.Event().wait()

    def _write(self, text: str) -> None:
        output.write(text, end="")


class LiveScreen(Screen):
    """For a terminal. Whole lines scroll up, and the unfinished line is redrawn with the tree."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._live: Live | None = None
        self._shares_terminal = output.stdout.isatty()
        self._lines: list[Text] = []
        self._unfinished = ""

    def note(self, text: str, style: str = "dim") -> None:
        self._lines.append(Text(output.one_line(text), style))

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._start()
        try:
            with super().showing():
                yield
        finally:
            self._stop()
            if self.tree.children:
                self._console.print(self._tree())

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._stop()
        try:
            yield
        finally:
            self._start()

    async def animate(self) -> NoReturn:
        while True:
            self._draw()
            await asyncio.sleep(_FRAME_SECONDS)

    def _write(self, text: str) -> None:
        if not self._shares_terminal:
            return super()._write(text)
        width = self._console.width
        for line in (self._unfinished + output.escape_controls(text)).expandtabs().split("\n"):
            start = 0
            while len(line) - start > width:
                end = line.rfind(" ", start, start + width) + 1 or start + width
                self._lines.append(Text(line[start:end]))
                start = end
            self._lines.append(Text(line[start:]))
        self._unfinished = self._lines.pop().plain

    def _start(self) -> None:
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._live.start()
        # Rich hides the cursor, and a killed command could not bring it back.
        self._console.show_cursor()

    def _stop(self) -> None:
        self._draw()
        if self._live:
            self._live.stop()
        self._live = None

    def _draw(self) -> None:
        if not self._live:
            return
        unfinished = [Text(self._unfinished)] if self._unfinished else []
        self._live.update(Group(*unfinished, self._tree()))
        lines, self._lines = self._lines, []
        self._live.refresh()
        if lines:
            # The terminal wraps these lines, so that a command in a note can be copied whole.
            self._console.print(Text("\n").join(lines), soft_wrap=True)

    def _tree(self) -> Text:
        height = max(1, min(_TREE_HEIGHT, self._console.height - 4))
        lines = self.tree.draw(height)
        for line in lines:
            line.truncate(self._console.width - 1, overflow="ellipsis")
        return Text("\n").join(lines)


def progress_bar() -> Progress:
    return Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def open_screen(*, live: bool = True) -> Screen:
    # What reads a pipe, such as `tee`, may write to this terminal in the middle of a redraw.
    live = live and not stat.S_ISFIFO(os.fstat(output.stdout.fileno()).st_mode)
    console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
    draws = sys.stderr.isatty() and console.is_interactive and console.encoding.startswith("utf")
    return LiveScreen(console) if live and draws else Screen()
