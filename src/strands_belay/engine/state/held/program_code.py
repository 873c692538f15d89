"""Notices when a program's own code runs, in the tasks and threads that are beside its calls.

A task's code runs in callbacks of its event loop, and Belay is told as each begins and ends. A
thread gives no such notice, so its stack is sampled: it has run no code of the app's between two
samples only if both find it inside one and the same call of a library, such as `Future.result`.
"""

import functools
import inspect
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass
from types import CellType, FrameType
from typing import Any

from strands_belay.engine.internals.loop_callbacks import wrap_callbacks
from strands_belay.engine.runtime.branches import (
    Branch,
    current_branch,
    package_of,
)
from strands_belay.engine.state.held.heap import OwnDict, OwnList
from strands_belay.engine.state.held.ownership import MAX_NEARBY, nearby
from strands_belay.engine.state.held.shapes import fields_of
from strands_belay.engine.state.held.watch import Watched

_LIBRARIES = {*sys.stdlib_module_names, "strands", "strands_belay", "opentelemetry", "wrapt"}
_programs = weakref.WeakKeyDictionary[Branch, "weakref.ref[ProgramCode]"]()
"""By their first branch: those that have made a call beside other threads or tasks."""
_in_a_callback: dict[int, tuple["ProgramCode", Branch]] = {}
"""By thread: whose task is taking a step there."""


@dataclass(eq=False)
class ThreadSample:
    frames: list[FrameType]
    """Those of the app's code."""
    waiting_in: object
    """Two samples have the same object here if the thread has run none of that code between."""
    has_ended: bool = False
    active_at: int = 0
    """The number of the last sample before which it may have run that code."""


class ProgramCode:
    """The tasks and threads of one attempt's program."""

    def __init__(self, look: Callable[[], None], oldest_sample: Callable[[], int]) -> None:
        """`look` notes the changes so far. No sample before `oldest_sample` will be asked about."""
        self.samples = 0
        self._look, self._oldest_sample = look, oldest_sample
        self._root: Branch | None = None
        self._open_calls = Counter[Branch]()
        self._threads: dict[Branch, ThreadSample] = {}
        self._lock = threading.RLock()

    def follow(self) -> None:
        """The current branch is the program's, and has others beside it."""
        if self._root is None and (branch := current_branch.get()):
            self._root = _root_of(branch)
            _programs[self._root] = weakref.ref(self)

    @contextmanager
    def in_a_call(self) -> Iterator[None]:
        """Inside, what the current branch runs is not the program's own code."""
        if (branch := current_branch.get()) is None:
            yield
            return
        self._count(branch, 1)
        try:
            yield
        finally:
            self._count(branch, -1)
            # This step of the task may have begun inside the call. The rest of it is the program's.
            if _root_of(branch) is self._root and _is_in_a_wrapped_callback():
                _in_a_callback[threading.get_ident()] = (self, branch)

    def threads_in_a_step(self) -> set[int]:
        """Those in which a task is running the program's own code at this moment."""
        return {
            thread
            for thread, (program, branch) in list(_in_a_callback.items())
            if program is self and branch not in self._open_calls
        }

    def sample(self) -> None:
        if self._root is None:
            return
        with self._lock:
            self.samples += 1
            branches = [self._root]
            for branch in branches:
                branches += list(branch.forks)
            threads = [it for it in branches if it.thread is not None or it.is_thread]
            stacks = sys._current_frames() if threads else {}
            for branch in threads:
                self._sample_thread(branch, stacks.get(branch.thread or 0))
            oldest = self._oldest_sample()
            for branch in self._threads.keys() - set(threads):
                if not (known := self._threads[branch]).has_ended:
                    known.has_ended, known.active_at = True, self.samples
                elif known.active_at <= oldest:
                    del self._threads[branch]

    def open_to_threads(self, nodes: list[Watched], *, since: int, is_script: bool) -> set[Watched]:
        """Those of `nodes` that a thread leads to, if it may have run since that sample."""
        with self._lock:
            active = [it for it in self._threads.items() if it[1].active_at > since]
        return {it for each in active for it in _reached(nodes, *each, is_script=is_script)}

    def _count(self, branch: Branch, more: int) -> None:
        if self._root and _root_of(branch) is self._root:
            self._look()
        with self._lock:
            self._open_calls[branch] += more
            if not self._open_calls[branch]:
                del self._open_calls[branch]

    def _sample_thread(self, branch: Branch, frame: FrameType | None) -> None:
        frames: list[FrameType] = []
        waiting_in: object = None if frame else branch
        while frame:
            if frame.f_code is _run_callback.__code__:
                frames = []  # What a callback runs is told apart without samples.
            elif package_of(frame) not in _LIBRARIES:
                frames.append(frame)
            # A generator keeps its frame while the app's loop over it runs.
            elif not frames and not frame.f_code.co_flags & inspect.CO_GENERATOR:
                waiting_in = frame
            frame = frame.f_back
        known = self._threads.setdefault(branch, ThreadSample([], branch))
        if branch in self._open_calls:
            known.waiting_in = None  # Its next sample outside a call is to find it active.
            return
        if not frames and branch.thread is not None:
            waiting_in = None  # The app's function may have come and gone since the last sample.
        if waiting_in is None or waiting_in is not known.waiting_in:
            known.active_at = self.samples
        known.frames, known.waiting_in = frames or known.frames, waiting_in

    def _step(self, branch: Branch, *, begins: bool) -> None:
        try:
            if branch not in self._open_calls:
                self._look()
        finally:
            _in_a_callback.pop(threading.get_ident(), None)
        if begins:
            _in_a_callback[threading.get_ident()] = (self, branch)


def _reached(
    nodes: list[Watched], branch: Branch, sample: ThreadSample, *, is_script: bool
) -> list[Watched]:
    starts, cells = OwnList(branch.given), set[tuple[str, int]]()
    for given in branch.given:
        if isinstance(thread := getattr(given, "__self__", None), threading.Thread):
            starts += list(vars(thread).values())
    for frame in sample.frames:
        variables, code = OwnDict(frame.f_locals), frame.f_code
        starts += variables.values()
        starts += list(frame.f_globals.values()) if is_script else ()
        # Python gives what a frame's cells contain, and not the cells.
        cells |= {(it, id(variables.get(it))) for it in (*code.co_cellvars, *code.co_freevars)}
    found = nearby(starts, lambda member: True)

    def is_reached(node: Watched) -> bool:
        if type(node.value) is CellType:
            name = node.name.rpartition(".")[2].rstrip("'")
            if any((name, id(it)) in cells for _, it in fields_of(node.value)):
                return True
        is_a_global = is_script and node.name == "__main__" and bool(starts)
        return is_a_global or id(node.value) in found or node.place.member in found

    return nodes if len(found) >= MAX_NEARBY else list(filter(is_reached, nodes))


def _root_of(branch: Branch) -> Branch:
    while branch.parent:
        branch = branch.parent
    return branch


@functools.cache
def hear_of_callbacks() -> None:
    """Call it before a program begins. It patches asyncio for the process."""
    wrap_callbacks(_run_callback)


def _run_callback(run: Callable[[Any], None], handle: Any, context: Context) -> None:
    if (branch := context.get(current_branch)) is not None:
        known = _programs.get(_root_of(branch))
        if program := known and known():
            context.run(program._step, branch, begins=True)
    try:
        run(handle)
    finally:
        if _in_a_callback and (step := _in_a_callback.get(threading.get_ident())):
            context.run(step[0]._step, step[1], begins=False)


def _is_in_a_wrapped_callback() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not _run_callback.__code__:
        frame = frame.f_back
    return frame is not None
