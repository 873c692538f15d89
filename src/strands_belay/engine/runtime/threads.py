"""Threads that a stop can find and interrupt."""

import _thread
import asyncio
import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from strands_belay.engine.runtime.raising import raise_in
from strands_belay.engine.runtime.thread_pools import submit_in_run

T = TypeVar("T")

_FINALIZER_SECONDS = 0.01


class Interrupted(asyncio.CancelledError):
    """Raised inside a thread to end it. Like any cancellation, `except Exception` lets it by."""


class Interruptible:
    """Runs a function so that another thread can raise `Interrupted` in it, and nowhere else."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread_id: int | None = None
        self._raised = False

    def run(self, function: Callable[..., T], *args: Any) -> T:
        try:
            with self._lock:
                self._thread_id = threading.get_ident()
            return function(*args)
        finally:
            # An exception that was sent as the function returned lands here. It is absorbed and
            # not withdrawn, because on Python 3.11 withdrawing leaves profiled threads spinning.
            while self._thread_id is not None:
                with suppress(Interrupted), self._lock:
                    self._thread_id = None

    def interrupt(self) -> None:
        """Raise once, if the function is running. A second time could cut its `finally` short.

        The exception lands at the thread's next bytecode, so not while it is inside C code.
        """
        with self._lock:
            if self._thread_id is not None and not self._raised:
                self._raised = True
                _hear_of_dropped_interruptions()
                _interrupted[self._thread_id] = self
                raise_in(self._thread_id, Interrupted)

    def interrupt_again(self) -> None:
        time.sleep(_FINALIZER_SECONDS)
        self._raised = False
        self.interrupt()


_interrupted = weakref.WeakValueDictionary[int, Interruptible]()
"""By the id of a thread: what last raised `Interrupted` in it."""


@functools.cache
def _hear_of_dropped_interruptions() -> None:
    """Python drops an exception that lands in a finalizer, and the thread would then go on."""
    report = sys.unraisablehook

    def on_dropped(dropped: Any) -> None:
        if dropped.exc_type is Interrupted and (body := _interrupted.get(threading.get_ident())):
            # A finalizer can run while this thread holds a lock that `threading.Thread` needs.
            _thread.start_new_thread(body.interrupt_again, ())
        else:
            report(dropped)

    sys.unraisablehook = on_dropped


class InterruptibleCoroutine(Interruptible, Generic[T]):
    """Awaits a coroutine that might block its event loop.

    `interrupt` has an effect only while this coroutine is the one that the loop is running, so it
    cannot hit another run's task.
    """

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        super().__init__()
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, Any, T]:
        resume: Callable[[Any], Any] = self._coroutine.send
        value: Any = None
        while True:
            try:
                awaited = self.run(resume, value)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            try:
                resume, value = self._coroutine.send, (yield awaited)
            except BaseException as error:
                resume, value = self._coroutine.throw, error


class _Job(Future[Any]):
    """The future of one thread. asyncio cancels it when the task that awaits it is cancelled."""

    def __init__(self, owner: "Threads", *, belongs_to_call: bool) -> None:
        super().__init__()
        self.body = Interruptible()
        self.belongs_to_call = belongs_to_call
        self._owner = owner

    def cancel(self) -> bool:
        self.belongs_to_call = True
        self._owner.interrupt_if_asked()
        return super().cancel()


class Threads:
    """The threads that one tool call or model call has started.

    A shared client can start a long-lived task during a call, and that task's threads serve other
    runs too. So a thread counts as the call's only if the call's own task started it, or if the
    task that awaited it has been cancelled.
    """

    def __init__(self, on_exit: Callable[[], None] = lambda: None) -> None:
        self.task: asyncio.Task[Any] | None = None
        """The call's own task."""
        self._on_exit = on_exit
        self._jobs: set[_Job] = set()
        self._interrupt_asked = False

    def __bool__(self) -> bool:
        return any(job.belongs_to_call for job in list(self._jobs))

    def start(
        self, function: Callable[[], T], run: Callable[[Callable[[], None]], object] | None = None
    ) -> Future[T]:
        """`run` has a thread call what it is given. Left out, that is a new thread."""
        own = self.task is not None and asyncio.current_task(self.task.get_loop()) is self.task
        self._jobs.add(job := _Job(self, belongs_to_call=own))
        (run or _run_in_new_thread)(lambda: self._run(function, job))
        return job

    def interrupt(self) -> None:
        """Raise in each of the call's threads, and in any that becomes the call's later."""
        self._interrupt_asked = True
        self.interrupt_if_asked()

    def interrupt_if_asked(self) -> None:
        for job in list(self._jobs) if self._interrupt_asked else ():
            if job.belongs_to_call:
                job.body.interrupt()

    def _run(self, function: Callable[[], Any], job: _Job) -> None:
        def unless_interrupted() -> Any:
            if self._interrupt_asked and job.belongs_to_call:
                raise Interrupted
            return function()

        try:
            if job.set_running_or_notify_cancel():
                job.set_result(job.body.run(unless_interrupted))
        except BaseException as error:
            job.set_exception(error)
        finally:
            self._jobs.discard(job)
            self._on_exit()


async def result_of(job: Future[T]) -> T:
    try:
        return await asyncio.wrap_future(job)
    except TimeoutError:
        return job.result()  # asyncio passes on a copy of this one error, and not the error itself.


def _run_in_new_thread(function: Callable[[], None]) -> None:
    # A daemon, so that a tool which cannot be stopped does not keep the worker from exiting.
    threading.Thread(target=function, name="belay", daemon=True).start()


current_threads: ContextVar[Threads | None] = ContextVar("belay_threads", default=None)


class ThreadPerJob(ThreadPoolExecutor):
    """The default executor of agents' loops. A pool would queue one run's tool behind another's."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        owner = current_threads.get()
        threads = Threads() if owner is None else owner
        return submit_in_run(lambda function: threads.start(lambda: function(*args, **kwargs)), fn)
