"""Shuts an attempt down.

It waits for protected tools, cancels the rest, cancels remote tasks, and reports what still runs.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any

from strands_belay.app.toolcall import DurableTool
from strands_belay.contract.journal.entries import RemoteHandle, StillRunning
from strands_belay.contract.journal.state import Checkpoint, OpenCall
from strands_belay.engine.attempt.attempt import ActiveCall, Attempt, logger
from strands_belay.engine.attempt.lifecycle import Milestone
from strands_belay.engine.internals import mcp_clients
from strands_belay.engine.runner.driver import Driver, DriverPhase
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.engine.steps.instrument import tools_of
from strands_belay.engine.steps.model_call import ModelCall
from strands_belay.engine.steps.tool_call import EXIT_SECONDS, ActiveToolCall, abandon

# An MCP client takes 4 s to kill a server that hangs, and a worker that exits sooner leaves it.
_CLOSING_SECONDS = 2.0
_UNWINDING_SECONDS = 1.0


async def shut_down(attempt: Attempt, driver: Driver) -> None:
    """Take an attempt from FINISHING or INTERRUPTING to CLOSED."""

    def finish_if_idle() -> bool:
        # This runs under the lock, so no call can begin between the check and the change.
        if attempt.is_idle:
            attempt.advance(Milestone.NO_CALL_BLOCKS_EXIT)
        return attempt.lifecycle.is_interrupted

    await attempt.until(finish_if_idle)
    await _wait_for_protected_calls(attempt)
    attempt.advance(Milestone.PROTECTED_CALLS_ENDED)
    calls = await _cancel_the_rest(attempt, driver)
    with attempt.lock:
        for call in calls:
            call.record_unfinished()
        if names := _still_running(attempt, driver):
            attempt.journal.add(StillRunning(names=names))
    attempt.advance(Milestone.CLEANED_UP)


async def _wait_for_protected_calls(attempt: Attempt) -> None:
    """Interrupt the others at once, and leave the agent alive to take these calls' results."""
    with attempt.lock:
        protected = {call for call in attempt.calls if call.standing.stop_grace != 0}
        others = attempt.calls - protected
        attempt.cancelled |= others
    if not protected:
        return
    for call in others:
        call.interrupt()
    began = time.monotonic()
    for call in protected:
        grace = call.standing.stop_grace
        await attempt.until(
            lambda: call not in attempt.calls or call.standing.stop_grace == 0,  # noqa: B023
            None if grace is None else began + grace - time.monotonic(),
        )


async def _cancel_the_rest(attempt: Attempt, driver: Driver) -> set[ActiveCall]:
    with attempt.lock:
        calls = set(attempt.calls)
        attempt.cancelled |= calls
        members = dict(driver.tree.members)
        drafts = {it.source: it.streamed_text for it in calls if isinstance(it, ModelCall)}
    for call in calls:
        call.cancel()
    driver.cancel()
    deadline = time.monotonic() + EXIT_SECONDS
    if attempt.lifecycle.stopped:
        await _cancel_remote_tasks(attempt, members)
        await _close_sessions(attempt, driver, drafts)
    await _wait_for_mcp_clients(attempt, calls)
    driver.allow_close()
    await attempt.until(
        lambda: (
            driver.phase is DriverPhase.ENDED and all(it.has_exited for it in attempt.cancelled)
        ),
        max(deadline - time.monotonic(), 0.1),
    )
    if driver.phase is DriverPhase.CLOSING:
        await attempt.until(lambda: driver.phase is DriverPhase.ENDED, _CLOSING_SECONDS)
    return calls


async def _wait_for_mcp_clients(attempt: Attempt, calls: set[ActiveCall]) -> None:
    """This comes before the factory's clean-up, which closes them."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_UNWINDING_SECONDS):
            for call in calls:
                if isinstance(call, ActiveToolCall) and (
                    client := mcp_clients.client_of(call.tool)
                ):
                    await attempt.until(lambda: call.has_exited)  # noqa: B023
                    await mcp_clients.wait_for_cancelled_calls(client)


def _still_running(attempt: Attempt, driver: Driver) -> list[str]:
    blocker = agent_loop().blocked_by
    if blocker and blocker.run_id != attempt.state.id and driver.phase is not DriverPhase.ENDED:
        # This run's tasks cannot see their cancellation until the loop is free. They are not
        # running, and they are not at fault.
        names = sorted(
            it.name for it in attempt.cancelled if it.has_threads or it.may_run_elsewhere
        )
        whose = " of another run" if blocker.run_id else ""
        cause = f"{blocker.what}{whose}, which is blocking the worker's event loop"
        return [*names, cause] if attempt.lifecycle.stopped else names
    names = sorted(it.name for it in attempt.cancelled if not it.has_exited or it.may_run_elsewhere)
    if not names and driver.phase is not DriverPhase.ENDED and attempt.lifecycle.stopped:
        return [driver.phase.value]
    return names


async def _close_sessions(attempt: Attempt, driver: Driver, drafts: dict[str, str]) -> None:
    """This comes before the factory's clean-up, which may close a store's connection."""
    if not driver.tree.sessions.by_member:
        return
    await attempt.until(
        lambda: not any(it.can_carry_on for it in attempt.calls), _UNWINDING_SECONDS
    )
    closing = driver.run_beside(driver.tree.sessions.close_conversations(drafts))
    try:
        await asyncio.wait_for(closing, EXIT_SECONDS)
    except Exception as error:
        kind, run = type(error).__name__, attempt.state.id
        logger.warning("The session of run %r lacks its last messages: %s.", run, kind)


async def _cancel_remote_tasks(attempt: Attempt, members: dict[str, Any]) -> None:
    if any(call.note is not None for call in attempt.state.checkpoint.calls.values()):
        work = abandon_all(attempt.state.checkpoint, members)
        asking = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, agent_loop().loop))
        done, _ = await asyncio.wait([asking], timeout=EXIT_SECONDS + 0.5)
        if done:
            attempt.journal.add(*asking.result())


async def abandon_all(checkpoint: Checkpoint, members: dict[str, Any]) -> list[RemoteHandle]:
    """Cancel every open remote task, and return an entry for each that confirmed it."""
    tools: dict[str, Any] = tools_of(members)
    calls: list[tuple[OpenCall, Any]] = [
        (call, tool)
        for call in list(checkpoint.calls.values())
        if call.note is not None and not call.abandoned
        if isinstance(tool := tools.get(call.tool.path), DurableTool)
    ]
    confirmed = await asyncio.gather(*(abandon(tool, call.note) for call, tool in calls))
    return [
        RemoteHandle(key=call.tool.key, note=call.note, abandoned=True)
        for (call, _), ended in zip(calls, confirmed, strict=True)
        if ended
    ]
