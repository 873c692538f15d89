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
from contextlib import suppress
from typing import Any

from strands_belay.activities.runtime.threads import Interrupted, ThreadPerJob, raise_in

logger = logging.getLogger("strands_belay")

_BLOCKED_SECONDS = 1.0


class AgentLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(ThreadPerJob())
        self._thread = threading.Thread(target=self._run, name="belay-agents", daemon=True)
        self._thread.start()
        threading.Thread(target=self._watch, name="belay-watchdog", daemon=True).start()

    def interrupt_if_blocked_by(self, task: asyncio.Task[Any]) -> None:
        """End a cancelled task that will not yield, and so holds up every other run."""
        if asyncio.current_task(self.loop) is task and self._thread.ident:
            raise_in(self._thread.ident)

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
            if answered.wait(_BLOCKED_SECONDS) or task is None:
                continue
            # A loop that is only busy has moved on to another task by now.
            if task is asyncio.current_task(self.loop):
                frame = sys._current_frames()[self._thread.ident or 0]
                logger.warning(
                    "%s is blocking every agent on this worker, at %s:%d. "
                    "Await the slow call, or move it into a sync tool.",
                    task.get_name(),
                    frame.f_code.co_filename,
                    frame.f_lineno,
                )
                del frame
                answered.wait()


agent_loop = functools.cache(AgentLoop)
