"""Lets the threads that a script starts outlive its last line, as they do in plain Python."""

import threading
from concurrent.futures import thread as pools
from typing import Any

from strands_belay.engine.internals import manifest

_WAKE_SECONDS = 0.05


def start_threads_as_the_main_thread_does() -> None:
    """A new thread is a daemon if the thread that made it is one, and a program's thread is."""
    manifest.require("scripts")
    thread: Any = threading.current_thread()
    thread._daemonic = False


def wait_for_other_threads() -> None:
    """Wait for the threads that Python would wait for at exit. A stop can interrupt the wait."""
    # The workers of a pool wait for more jobs until the process exits, so they are left out.
    spared = (threading.main_thread(), threading.current_thread())
    while left := [
        thread
        for thread in threading.enumerate()
        if thread.is_alive() and not (thread.daemon or thread in spared or _is_in_a_pool(thread))
    ]:
        left[0].join(_WAKE_SECONDS)


def _is_in_a_pool(thread: threading.Thread) -> bool:
    # The second kind of thread manages a pool of processes.
    return thread in pools._threads_queues or type(thread).__module__.startswith("concurrent.")
