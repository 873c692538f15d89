"""Raises an exception in another thread, at a moment when that cannot hang it.

On Python 3.11 a new thread has its parent's id until it runs. An exception that is sent to the
parent then kills the new thread, and the parent waits for ever in `Thread.start`. So a thread that
is starting another is sent nothing, and raises the exception itself afterwards.
"""

import ctypes
import os
import threading
from collections.abc import Callable

_lock = threading.RLock()
_starting: dict[int, type[BaseException] | None] = {}
"""By the id of each thread that is starting another: what it is to raise when it has."""


def raise_in(thread_id: int, kind: type[BaseException]) -> None:
    with _lock:
        if thread_id in _starting:
            _starting[thread_id] = kind
        else:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread_id), ctypes.py_object(kind)
            )


def start_thread(start: Callable[[], None]) -> None:
    own_id = threading.get_ident()
    try:
        with _lock:
            _starting[own_id] = None
        start()
    finally:
        with _lock:
            due = _starting.pop(own_id, None)
    if due:
        raise due


def _renew_the_lock() -> None:
    """Another thread may have held it at the moment of a fork."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_the_lock)
