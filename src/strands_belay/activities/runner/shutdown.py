"""Ends whatever an attempt still has running, by steps that each leave less choice."""

import asyncio
import time
from typing import Any

from strands_belay.activities.attempt.attempt import Attempt
from strands_belay.activities.calls.tool_calls import SILENCE_SECONDS, abandon
from strands_belay.activities.recording.instrument import tools_of
from strands_belay.activities.runner.driver import Driver
from strands_belay.activities.runtime.loop import agent_loop
from strands_belay.contract.entries import RemoteHandle, StillRunning
from strands_belay.contract.state import Checkpoint, OpenCall
from strands_belay.toolcall import DurableTool

# An MCP client takes 4 s to kill a wedged server, which a worker that exits sooner leaves behind.
_CLOSING_SECONDS = 2.0


async def halt(attempt: Attempt, driver: Driver) -> None:
    with attempt.lock:
        attempt.frozen = True
    await _spare_what_must_finish(attempt)
    with attempt.lock:
        cut = set(attempt.flights)
        attempt.interrupted |= cut
    for flight in cut:
        flight.cancel()
    driver.cancel()
    deadline = time.monotonic() + SILENCE_SECONDS
    if attempt.stopping and driver.tree.members:
        await _abandon_remote_work(attempt, driver.tree.members)
    driver.release()
    await attempt.until(
        lambda: driver.ended and all(flight.silent for flight in attempt.interrupted),
        max(deadline - time.monotonic(), 0.1),
    )
    if driver.closing:
        await attempt.until(lambda: driver.ended, _CLOSING_SECONDS)
    with attempt.lock:
        for flight in cut:
            flight.settle()
        lingering = sorted(flight.name for flight in attempt.interrupted if not flight.silent)
        if not lingering and not driver.ended and attempt.stopping:
            lingering = [driver.phase]
        if lingering:
            attempt.journal.add(StillRunning(names=lingering))


async def _spare_what_must_finish(attempt: Attempt) -> None:
    """Interrupt the rest at once, and leave the agent alive to take the spared calls' results."""
    with attempt.lock:
        spared = {flight for flight in attempt.flights if flight.patience != 0}
        others = attempt.flights - spared
        attempt.interrupted |= others
    if not spared:
        return
    for flight in others:
        flight.interrupt()
    began = time.monotonic()
    for flight in spared:
        patience = flight.patience
        await attempt.until(
            lambda: flight not in attempt.flights or flight.patience == 0,  # noqa: B023
            None if patience is None else began + patience - time.monotonic(),
        )


async def _abandon_remote_work(attempt: Attempt, members: dict[str, Any]) -> None:
    if any(call.note is not None for call in attempt.state.checkpoint.calls.values()):
        work = abandon_all(attempt.state.checkpoint, members)
        asking = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, agent_loop().loop))
        done, _ = await asyncio.wait([asking], timeout=SILENCE_SECONDS + 0.5)
        if done:
            attempt.journal.add(*asking.result())


async def abandon_all(work: Checkpoint, members: dict[str, Any]) -> list[RemoteHandle]:
    """Cancel every open remote task, and return a note for each that confirmed it."""
    tools: dict[str, Any] = tools_of(members)
    calls: list[tuple[OpenCall, Any]] = [
        (call, tool)
        for call in list(work.calls.values())
        if call.note is not None and not call.abandoned
        if isinstance(tool := tools.get(call.tool.path), DurableTool)
    ]
    confirmed = await asyncio.gather(*(abandon(tool, call.note) for call, tool in calls))
    return [
        RemoteHandle(key=call.tool.key, note=call.note, abandoned=True)
        for (call, _), ended in zip(calls, confirmed, strict=True)
        if ended
    ]
