"""Decides which processes are a call's, and has the process monitor end them with it.

The call is interrupted before its processes get SIGTERM, parents first, so that a tool does not go
on to its next line when its command ends. A pool's processes belong to whoever made the pool. A
task that outlives its call's cancellation keeps its processes through a stop or a timeout.
"""

import asyncio
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any

from strands_belay.engine.runtime.monitor_link import monitor_link

_CLOSE_SECONDS = 0.3


class ProcessesPhase(Enum):
    RUNNING = auto()
    CANCELLED = auto()
    """The call is being interrupted. Until it has been, it must not see a process end."""
    ENDING = auto()
    """Its processes are being ended, and so is any that it goes on to start."""
    CLOSED = auto()
    """Nothing of the call runs, so a thread or task that it left behind works for someone else."""


class Starter:
    """A part of a call that starts processes. They get its mark in their environment."""

    def __init__(
        self,
        processes: "Processes",
        task: asyncio.Task[Any] | None = None,
        close: Callable[[], None] | None = None,
    ) -> None:
        self.processes = processes
        self.task = task
        """Set if it is a task that the call created, and not the call's own."""
        self.close = close
        """Set if it is a pool, which would replace its processes unless it is closed first."""
        self.mark = uuid.uuid4().hex

    @property
    def belongs_to_call(self) -> bool:
        """A task that outlives the call's cancellation may be a shared client's."""
        return self.task is None or self.task.done() or self.task.cancelling() > 0


current_starter: ContextVar[Starter | None] = ContextVar("belay_starter", default=None)


def starter_here() -> Starter | None:
    """None outside a call, and in a call's clean-up, which must be able to run a command."""
    starter = current_starter.get()
    if starter is None or starter.processes.phase is ProcessesPhase.CLOSED:
        return None
    if starter.processes.phase is not ProcessesPhase.RUNNING and _is_handling_a_cancellation():
        return None
    return starter.processes.in_this_task(starter)


def _is_handling_a_cancellation() -> bool:
    errors = [sys.exception()]
    for error in errors:
        if error is not None and error.__context__ not in errors:
            errors.append(error.__context__)
    return any(isinstance(it, asyncio.CancelledError) for it in errors)


class Processes:
    """The processes that one tool call or program has started. Any thread may use it."""

    def __init__(self, is_running: Callable[[], bool], on_exit: Callable[[], None]) -> None:
        """`is_running` says whether any of the call's own code still runs."""
        self.phase = ProcessesPhase.RUNNING
        self._is_running, self._on_exit = is_running, on_exit
        self._lock = threading.RLock()
        self._task: asyncio.Task[Any] | None = None
        self._of_tasks: dict[asyncio.Task[Any], Starter] = {}
        self._watched: set[Starter] = set()
        self._unconfirmed: set[object] = set()
        """One for each request to the monitor to end processes that it has not answered."""

    def __bool__(self) -> bool:
        """Whether the call may have a process that is yet to be ended."""
        with self._lock:
            return bool(self._unconfirmed) or any(it.belongs_to_call for it in self._watched)

    def enter(self) -> None:
        """Make the current context the call's, and the current task its own."""
        self._task = asyncio.current_task()
        current_starter.set(Starter(self))

    def in_this_task(self, starter: Starter) -> Starter:
        """Only a task on the call's own loop can outlive it. Another loop ends with its thread."""
        task = None
        with suppress(RuntimeError):
            task = asyncio.current_task()
        own = self._task
        if starter.close or not (task and own) or task is own or task.get_loop() != own.get_loop():
            return starter
        if task not in self._of_tasks:
            self._of_tasks[task] = Starter(self, task)
            task.add_done_callback(self._on_task_done)
        return self._of_tasks[task]

    @contextmanager
    def starting(self, starter: Starter) -> Iterator[Callable[[int], None]]:
        """Start a process inside, and pass its id to the function that this gives.

        The monitor learns the mark first, so a worker that dies in between leaves nothing behind.
        """

        def add(pid: int) -> None:
            with self._lock:
                if self._watch(starter):
                    monitor_link.add(starter.mark, pid)

        self._watch(starter)
        try:
            yield add
        finally:
            if self.phase is ProcessesPhase.ENDING:
                self._watch(starter)
                self.update()

    def finish(self) -> None:
        """The call has ended by itself, so what it left running is meant to go on."""
        with self._lock:
            if self.phase is ProcessesPhase.RUNNING:
                self._close()

    def cancel(self) -> None:
        with self._lock:
            if self.phase is ProcessesPhase.RUNNING:
                self.phase = ProcessesPhase.CANCELLED

    def end(self) -> None:
        """Interrupt the call's threads first, or they would go on to their next step."""
        with self._lock:
            if self.phase is ProcessesPhase.CANCELLED:
                self.phase = ProcessesPhase.ENDING
        self.update()

    def disown(self) -> None:
        """This process is a fork, in which the call's lock may be held for good."""
        self._lock, self._watched = threading.RLock(), set()
        self._close()

    def update(self) -> None:
        """Call it when one of the call's threads or tasks has ended."""
        with self._lock:
            if self.phase is ProcessesPhase.ENDING:
                for starter in [it for it in self._watched if it.belongs_to_call]:
                    self._end(starter)
                if not self._is_running():
                    self._close()
        self._on_exit()

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._of_tasks.pop(task, None)
        self.update()

    def _watch(self, starter: Starter) -> bool:
        with self._lock:
            if self.phase is not ProcessesPhase.CLOSED and starter not in self._watched:
                self._watched.add(starter)
                monitor_link.watch(starter.mark)
            return starter in self._watched

    def _end(self, starter: Starter) -> None:
        def on_ended() -> None:
            self._unconfirmed.discard(request)
            self._on_exit()

        def close_and_end() -> None:
            (closing := threading.Thread(target=starter.close, daemon=True)).start()
            closing.join(_CLOSE_SECONDS)  # It waits for ever for a process that ignores SIGTERM.
            monitor_link.end(starter.mark, on_ended)

        self._unconfirmed.add(request := object())
        self._watched.discard(starter)
        if starter.close:
            threading.Thread(target=close_and_end, name="belay", daemon=True).start()
        else:
            monitor_link.end(starter.mark, on_ended)

    def _close(self) -> None:
        self.phase, self._task = ProcessesPhase.CLOSED, None
        while self._watched:
            monitor_link.forget(self._watched.pop().mark)
