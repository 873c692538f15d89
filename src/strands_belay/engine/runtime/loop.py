"""The one event loop that every agent of this process runs on.

It is not the worker's loop, so a tool that blocks it delays no heartbeat and no stop. It is not
one loop a run, because an async client that runs share must stay on one loop.
"""

import asyncio
import functools
import logging
import sys
import threading
import time
import weakref
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from strands_belay.engine.runtime.threads import Interrupted, ThreadPerJob

T = TypeVar("T")

logger = logging.getLogger("strands_belay")

_BLOCKED_SECONDS = 1.0


class TaskOwner(NamedTuple):
    what: str
    """Such as "the tool 'search'"."""
    run_id: str | None = None


_UNKNOWN_OWNER = TaskOwner("a hook or a task")
_owners: weakref.WeakKeyDictionary[asyncio.Task[Any], TaskOwner] = weakref.WeakKeyDictionary()


def start_task(coroutine: Coroutine[Any, Any, T], owner: TaskOwner) -> asyncio.Task[T]:
    """Start a task on the running loop, and note whom to name if it blocks that loop."""
    task = asyncio.create_task(coroutine)
    _owners[task] = owner
    return task


class AgentLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(ThreadPerJob())
        self.blocked_by: TaskOwner | None = None
        """Set while one task has kept the loop for more than a second."""
        self._thread = threading.Thread(target=self._run, name="belay-agents", daemon=True)
        self._thread.start()
        threading.Thread(target=self._watch, name="belay-watchdog", daemon=True).start()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def _run(self) -> None:
        while True:
            # A tool's sys.exit() ends that tool, and not every run on the worker.
            with suppress(Interrupted, SystemExit, KeyboardInterrupt):
                self.loop.run_forever()

    def _watch(self) -> None:
        while True:
            time.sleep(_BLOCKED_SECONDS / 2)
            answered, task = threading.Event(), asyncio.current_task(self.loop)
            self.loop.call_soon_threadsafe(answered.set)
            # A loop that is only busy has moved on to another task by the end of the wait.
            while not answered.wait(_BLOCKED_SECONDS):
                if task is not None and task is asyncio.current_task(self.loop):
                    self.blocked_by = _owners.get(task, _UNKNOWN_OWNER)
                    self._warn(self.blocked_by)
                    answered.wait()
                task = asyncio.current_task(self.loop)
            self.blocked_by = task = None

    def _warn(self, owner: TaskOwner) -> None:
        frame = sys._current_frames()[self._thread.ident or 0]
        logger.warning(
            "%s%s is blocking every agent on this worker, at %s:%d. "
            "Await the slow call, or move it into a sync tool.",
            owner.what[0].upper() + owner.what[1:],
            f" of the run {owner.run_id!r}" if owner.run_id else "",
            frame.f_code.co_filename,
            frame.f_lineno,
        )


agent_loop = functools.cache(AgentLoop)
