"""Threads that a stop can find and interrupt."""

import asyncio
import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")


class Interrupted(asyncio.CancelledError):
    """Raised inside a thread to end it. Like any cancellation, `except Exception` lets it by."""


def raise_in(thread_id: int) -> None:
    """It lands at the thread's next bytecode, so not while the thread is inside C code."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread_id), ctypes.py_object(Interrupted)
    )


class Threads:
    """The threads that one tool call, or one agent's model, has started."""

    def __init__(self, on_exit: Callable[[], None] = lambda: None) -> None:
        self._on_exit = on_exit
        self._lock = threading.Lock()
        self._running: dict[int, bool] = {}
        self._count = 0
        self._interrupted = False

    def __bool__(self) -> bool:
        return self._count > 0

    def start(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._count += 1
        # A daemon, so that a tool which cannot be stopped does not keep the worker from exiting.
        threading.Thread(target=self._run, args=(job, future), name="belay", daemon=True).start()
        return future

    def interrupt(self) -> None:
        """Raise once in each thread. A second time could cut its `finally` short."""
        with self._lock:
            self._interrupted = True
            for thread_id, raised in self._running.items():
                if not raised:
                    self._running[thread_id] = True
                    raise_in(thread_id)

    def _run(self, job: Callable[[], T], future: Future[T]) -> None:
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(self._interruptibly(job))
        except BaseException as error:
            future.set_exception(error)
        finally:
            with self._lock:
                self._count -= 1
            self._on_exit()

    def _interruptibly(self, job: Callable[[], T]) -> T:
        thread_id = threading.get_ident()
        try:
            with self._lock:
                if self._interrupted:
                    raise Interrupted
                self._running[thread_id] = False
            return job()
        finally:
            # An exception sent as the job returned lands here, and must not skip this. Do not
            # withdraw it instead: on Python 3.11 that leaves every profiled thread spinning.
            while thread_id in self._running:
                with suppress(Interrupted), self._lock:
                    self._running.pop(thread_id, None)


current_threads: ContextVar[Threads | None] = ContextVar("belay_threads", default=None)


class ThreadPerJob(ThreadPoolExecutor):
    """The default executor of agents' loops. A pool would queue one run's tool behind another's."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        owner = current_threads.get()
        return (Threads() if owner is None else owner).start(lambda: fn(*args, **kwargs))
