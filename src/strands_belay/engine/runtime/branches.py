"""The threads and tasks of a program, named so that they have the same names when it runs again."""

import functools
import itertools
import sys
import sysconfig
import time
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

_LIBRARIES = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")},
    str(Path(__file__).parents[2]),
    "<frozen",
)


class Branch:
    """The program's own thread, or a thread, pool job or task that a branch has started."""

    def __init__(self, parent: "Branch | None" = None, name: str = "", *, is_thread: bool = False):
        self.parent, self.name, self.is_thread = parent, name, is_thread
        self.line: str | None = parent.line if parent else None
        """The app's latest known line on the way here."""
        self.forked_at = 0.0
        self.on_move: Callable[[], None] | None = None
        self.forks: set[Branch] = set()
        """Those that it has started, and that have not ended."""
        self._numbers = itertools.count(1)

    def fork(self, *, is_thread: bool) -> "Branch":
        self.note_line()
        self.forked_at = time.monotonic()
        fork = Branch(self, f"{self.name}.{next(self._numbers)}", is_thread=is_thread)
        self.forks.add(fork)
        return fork

    def end(self) -> None:
        if self.parent:
            self.parent.forks.discard(self)

    def is_between_calls(self, in_calls: "set[Branch]") -> bool:
        """Whether it, or one of its forks, is surely at work. One with forks may be waiting."""
        forks = list(self.forks)
        if self in in_calls:
            return False
        return not forks or any(fork.is_between_calls(in_calls) for fork in forks)

    def note_line(self) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and not is_app_code(frame.f_code.co_filename):
            frame = frame.f_back
        if frame:
            self.line = f"{frame.f_code.co_filename}:{frame.f_lineno}"

    def move_on(self) -> None:
        """The branch has ended, or has reached its next call. So it has taken its last result."""
        action, self.on_move = self.on_move, None
        if action:
            action()


current_branch: ContextVar[Branch | None] = ContextVar("belay_branch", default=None)


@functools.cache
def is_app_code(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)
