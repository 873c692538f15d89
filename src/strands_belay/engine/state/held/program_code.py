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
from types import FrameType
from typing import Any

from strands_belay.engine.internals.loop_callbacks import wrap_callbacks
from strands_belay.engine.runtime.branches import (
    NOT_THE_CALLER,
    Branch,
    current_branch,
    package_of,
)
from strands_belay.engine.state.held.ownership import OwnDict, OwnList, nearby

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
            _hear_of_callbacks()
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

    def within_reach_of_threads(self, *, since: int, with_globals: bool) -> OwnDict:
        """By `id`: what the threads that may have run the app's code since a sample lead to."""
        with self._lock:
            active = [it for it in self._threads.items() if it[1].active_at > since]
        found = OwnDict()
        for branch, sample in active:
            starts = OwnList(branch.given)
            for given in branch.given:
                if isinstance(thread := getattr(given, "__self__", None), threading.Thread):
                    starts += vars(thread).values()
            for frame in sample.frames:
                starts += list(frame.f_locals.values())
                starts += list(frame.f_globals.values()) if with_globals else ()
            found |= nearby(starts, lambda member: True)
        return found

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
            if package_of(frame) not in NOT_THE_CALLER:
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
        if branch not in self._open_calls:
            self._look()
        if begins:
            _in_a_callback[threading.get_ident()] = (self, branch)
        else:
            _in_a_callback.pop(threading.get_ident(), None)


def _root_of(branch: Branch) -> Branch:
    while branch.parent:
        branch = branch.parent
    return branch


@functools.cache
def _hear_of_callbacks() -> None:
    wrap_callbacks(_run_callback)


def _run_callback(run: Callable[[Any], None], handle: Any, context: Context) -> None:
    if (branch := context.get(current_branch)) is not None:
        known = _programs.get(_root_of(branch))
        if program := known and known():
            program._step(branch, begins=True)
    try:
        run(handle)
    finally:
        if _in_a_callback and (step := _in_a_callback.get(threading.get_ident())):
            step[0]._step(step[1], begins=False)


def _is_in_a_wrapped_callback() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not _run_callback.__code__:
        frame = frame.f_back
    return frame is not None
