"""The threads and tasks of a program, named so that they have the same names when it runs again."""

import sys
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from enum import Enum, auto
from types import FrameType

_NOT_THE_CALLER = {*sys.stdlib_module_names, "strands", "strands_belay", "opentelemetry", "wrapt"}
"""The packages that are passed over in looking for the line that made a call."""


class BranchKind(Enum):
    TASK = auto()
    JOB = auto()
    """It runs in a thread, and its future is done when it ends."""
    THREAD = auto()
    """A bare thread. It may be a library's, which only ever serves a client."""
    POOL_MAP = auto()
    """The jobs of one call of a `multiprocessing` thread pool."""


class Branch:
    """The program's own thread, or a thread, pool job or task that a branch has started."""

    def __init__(
        self, parent: "Branch | None" = None, name: str = "", kind: BranchKind = BranchKind.TASK
    ) -> None:
        self.parent, self.name, self.kind = parent, name, kind
        self.line: str | None = parent.line if parent else None
        """The app's latest known line on the way here."""
        self.calls = 0
        """How many it has begun."""
        self.on_move: Callable[[], None] | None = None
        self.on_end: Callable[[], None] | None = None
        self.forks: set[Branch] = set()
        """Those that it has started, and that have not ended."""
        self.thread: int | None = None
        """The id of its own thread, once that has begun."""
        self.given: list[object] = []
        """The function that its thread runs, and that function's arguments."""
        self._numbers = Counter[str]()

    @property
    def is_thread(self) -> bool:
        return self.kind is not BranchKind.TASK

    @property
    def is_job(self) -> bool:
        return self.kind is BranchKind.JOB

    @property
    def is_alone(self) -> bool:
        """No other branch could be about to make a call."""
        return self.parent is None and not self.forks

    def fork(self, kind: BranchKind, label: str = "") -> "Branch":
        """Each label is counted by itself.

        A library starts its thread once in a process, which must not renumber the program's own.
        """
        self.note_line()
        self._numbers[label] += 1
        self.forks.add(fork := Branch(self, f"{self.name}.{label}{self._numbers[label]}", kind))
        return fork

    def end(self) -> None:
        if self.parent:
            self.parent.forks.discard(self)
        action, self.on_end = self.on_end, None
        if action:
            action()

    def is_between_calls(self, in_calls: "set[Branch]") -> bool:
        """Whether it, or one of its forks, is surely at work. One with forks may be waiting."""
        forks = list(self.forks)
        if self in in_calls or (self.kind is BranchKind.THREAD and not self.calls):
            return False
        return not forks or any(fork.is_between_calls(in_calls) for fork in forks)

    def note_line(self) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and package_of(frame) in _NOT_THE_CALLER:
            frame = frame.f_back
        if frame:
            self.line = f"{frame.f_code.co_filename}:{frame.f_lineno}"

    def move_on(self) -> None:
        """The branch has ended, or has reached its next call. So it has taken its last result."""
        action, self.on_move = self.on_move, None
        if action:
            action()


current_branch: ContextVar[Branch | None] = ContextVar("belay_branch", default=None)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
