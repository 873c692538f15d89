"""How a command's asynchronous work ends: by itself, by a race, or by a signal."""

import asyncio
import os
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from strands_belay.cli import exits
from strands_belay.worker import exit_soon

T = TypeVar("T")

_listeners: list[asyncio.Event] = []


def run_until_signalled(work: Coroutine[Any, Any, int]) -> int:
    """A signal cancels the work, which then cleans up. A second signal limits that to 1 s."""
    received: list[int] = []

    async def main() -> int:
        task = asyncio.create_task(work)

        def on_signal(number: int) -> None:
            listener = _listeners[-1] if _listeners and number == signal.SIGINT else None
            if listener and not listener.is_set():
                listener.set()
                return
            # A closing terminal can send SIGHUP twice.
            if received and number == signal.SIGHUP:
                return
            received.append(number)
            if len(received) > 2:
                os._exit(exits.signalled(number))
            if len(received) == 2 or listener:
                exit_soon(exits.signalled(number))
            if len(received) == 1:
                task.cancel()

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
            numbers.append(signal.SIGHUP)
        for number in numbers:
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        try:
            return await task
        except asyncio.CancelledError:
            if not received:
                raise
            return exits.signalled(received[0])

    return asyncio.run(main())


@contextmanager
def catching_ctrl_c() -> Iterator[asyncio.Event]:
    """Inside, the first Ctrl-C sets the event and cancels nothing."""
    _listeners.append(pressed := asyncio.Event())
    try:
        yield pressed
    finally:
        _listeners.remove(pressed)


async def first_of(*works: Coroutine[Any, Any, T]) -> T:
    """The outcome of whichever ends first, once the others have been cancelled and have ended."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
