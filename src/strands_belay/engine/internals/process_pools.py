"""Closes a `multiprocessing.Pool` from outside the thread that waits for it."""

import weakref
from concurrent.futures import CancelledError
from typing import Any

from strands_belay.engine.internals import manifest


def close(reference: weakref.ref[Any]) -> None:
    """A pool never fails a job whose process has gone, so whoever waits for it would wait for ever.

    On a Python that lacks these private parts, the stop names the call as still running.
    """
    if (pool := reference()) is None:
        return
    try:
        for job in [] if manifest.missing("process pools") else list(pool._cache.values()):
            for _ in range(getattr(job, "_number_left", 1)):
                job._set(getattr(job, "_index", 0), (False, CancelledError()))
    finally:
        pool.terminate()
