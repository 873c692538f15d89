"""A worker process: serves an app, and drains on a signal."""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from strands_belay.client import Belay
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.live.channels import has_readers_in_process
from strands_belay.live.redis_link import redis_link

# Client commands import this module too, and Strands is slow to load.
if TYPE_CHECKING:
    from temporalio.worker import Worker

    from strands_belay.plugin import BelayPlugin

logger = logging.getLogger("strands_belay")

_LAST_SECONDS = 1.0
_EXIT_SECONDS = 5.0


@dataclass(frozen=True)
class App:
    """A module's plugin, and its optional `client_options` and `worker_options` dicts."""

    plugin: "BelayPlugin"
    client_options: Mapping[str, Any]
    worker_options: Mapping[str, Any]
    target: str
    file: str
    agent: str | None = None
    """Set if the target names an agent, a factory or a program, and not a plugin."""


def build_worker(app: App, belay: Belay) -> "Worker":
    from temporalio.worker import Worker

    options = {
        # Temporal would leave only a fifth of the timeout as a margin for a busy machine.
        "max_heartbeat_throttle_interval": app.plugin.heartbeat_timeout / 2,
        **app.worker_options,
        "plugins": [app.plugin, *app.worker_options.get("plugins", [])],
    }
    try:
        return Worker(belay.client, task_queue=belay.task_queue, **options)
    except (TypeError, ValueError, RuntimeError) as error:
        cause = f"{error}: {error.__cause__}" if error.__cause__ else error
        raise InvalidRequestError(
            f"Temporal refused the workflows or worker_options of {app.target}: {cause}"
        ) from error


@asynccontextmanager
async def working(app: App, belay: Belay, *, has_readers: bool = True) -> AsyncIterator["Worker"]:
    """Run a worker. On the way out, each run finishes its step and moves on.

    With `has_readers`, this process shows the runs too, and their text reaches it directly.
    """
    redis_link()  # A bad BELAY_REDIS_URL is reported before anything starts.
    # A wrong namespace or key is one line here, and a traceback from inside the worker.
    await belay.workers()
    async with AsyncExitStack() as stack:
        # The worker's task copies the context as it starts. Another task may end this block.
        token = has_readers_in_process.set(has_readers)
        try:
            worker = await stack.enter_async_context(build_worker(app, belay))
        finally:
            has_readers_in_process.reset(token)
        yield worker


def exit_soon(code: int) -> None:
    """End the process within a second. Draining runs use it to hand over, and lose no attempt."""
    timer = threading.Timer(_LAST_SECONDS, os._exit, [code])
    timer.daemon = True
    timer.start()
    # A process that has not imported it has no runs, and no time to import Strands.
    if "strands_belay.engine.runner.exits" in sys.modules:
        from strands_belay.engine.runner.exits import cut_drains_short

        cut_drains_short()


def limit_exit(code: int, after: Callable[[], bool] = lambda: True) -> None:
    """Give the process a few seconds to exit, counted from when `after` holds.

    Python waits at exit for every thread pool, and Strands starts some that can be stuck for good.
    """

    def watch() -> None:
        while not after():
            time.sleep(0.1)
        time.sleep(_EXIT_SECONDS)
        os._exit(code)

    threading.Thread(target=watch, daemon=True).start()


def calm_collector() -> None:
    """Collect garbage less often. Strands copies the conversation twice in every step."""
    gc.freeze()
    gc.set_threshold(10_000, 5, 5)


async def serve(app: App, belay: Belay, *, has_readers: bool = False) -> None:
    """Work until SIGTERM or SIGINT, then drain. A second signal ends the process in a second."""
    told, loop = asyncio.Event(), asyncio.get_running_loop()
    codes: list[int] = []

    def on_signal(number: int) -> None:
        codes.append(128 + number)
        if len(codes) == 1:
            logger.info("Draining: each run finishes its step. Signal again to exit at once.")
            told.set()
        elif len(codes) == 2:
            exit_soon(codes[-1])
        else:
            os._exit(codes[-1])

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_signal, number)
    async with working(app, belay, has_readers=has_readers):
        calm_collector()
        offered = ", ".join(info.name for info in app.plugin.agents)
        logger.info("Working on the task queue %r with: %s.", belay.task_queue, offered)
        await told.wait()
    if len(codes) > 1:
        os._exit(codes[-1])
    limit_exit(0, after=loop.is_closed)
