"""What `once`, `sleep` and `attach_file` do inside a run."""

import asyncio
import functools
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from strands_belay.app.spec import ToolPolicy
from strands_belay.contract import sizes
from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.journal.entries import Attach, BeginPause, EndPause
from strands_belay.engine.attempt.attempt import logger
from strands_belay.engine.programs import asked, function_calls
from strands_belay.engine.programs.call import ProgramCall
from strands_belay.engine.steps.pause import SHORT_SLEEP_SECONDS, ActivePause
from strands_belay.engine.steps.scope import Scope, active_scope
from strands_belay.engine.steps.tool_call import ActiveToolCall

_KEEPS_ITS_WORKER = (
    "The tool %r keeps its worker while it sleeps, because it has called %r, which would run "
    "again. Give the tool on_crash='retry', and its once functions are recorded."
)


class RunRecorder:
    """The `recorded.Recorder` of every run."""

    def call(self, function: Any, policy: ToolPolicy, args: Any, kwargs: Any) -> Any:
        scope, name = active_scope(), getattr(function, "__name__", type(function).__name__)
        if scope is None or scope.calls is None:
            if scope:
                scope.unrecorded_once = name
            return function(*args, **kwargs)
        digest = asked.of_function(function, args, kwargs)
        work = function_calls.Work(
            name, digest, policy, functools.partial(function, *args, **kwargs)
        )
        with suppress(TypeError, ValueError):
            work.input = dict(inspect.signature(function).bind(*args, **kwargs).arguments)
        if inspect.iscoroutinefunction(function):
            return function_calls.call_async(work, scope)
        return function_calls.call(work, scope)

    async def sleep(self, wakes_at: Callable[[float], float]) -> None:
        scope, seconds = active_scope(), wakes_at(now := time.time()) - now
        if scope and scope.calls:
            await _Sleep(scope).run(seconds)
        elif scope and isinstance(scope.call, ActiveToolCall):
            await _sleep_in_a_tool(scope, scope.call, seconds)
        else:
            await asyncio.sleep(seconds)

    def attach(self, entry: Attach) -> None:
        if (scope := active_scope()) is None:
            return
        attempt = scope.tree.attempt
        with attempt.lock:
            if entry.file in attempt.state.files:
                return
            files = [*attempt.state.files, entry.file]
            if len(files) > sizes.MAX_FILES:
                raise TooLargeError(f"A run can have {sizes.MAX_FILES} files, and has that many.")
            if (size := sum(file.size or 0 for file in files)) > sizes.FILES:
                raise TooLargeError(
                    f"The run's files would be {sizes.describe(size, sizes.FILES)}. "
                    "Attach this one by its url instead."
                )
            attempt.journal.add(entry.model_copy(update={"source": scope.source}))


async def _sleep_in_a_tool(scope: Scope, call: ActiveToolCall, seconds: float) -> None:
    """The tool's sleeps are told apart by their order."""
    scope.counts["sleep"] += 1
    entry = call.question(f"sleep#{scope.counts['sleep']}", "timer", until=time.time() + seconds)
    if scope.unrecorded_once and seconds > SHORT_SLEEP_SECONDS:
        logger.warning(_KEEPS_ITS_WORKER, call.name, scope.unrecorded_once)
    try:
        await call.wait_for(entry, can_move=scope.unrecorded_once is None)
    except asyncio.CancelledError:
        if not call.is_cancelled and not call.attempt.lifecycle.is_interrupted:
            await call.after_a_cancelled_pause(entry.key)
        raise


class _Sleep(ProgramCall):
    """It is matched by its place alone, since a duration is often worked out from the clock."""

    async def run(self, seconds: float) -> None:
        with self.active():
            await self.match("sleep", "sleep", is_agent=False)
            key, tool = f"{self.key}/timer", self.outer.call
            try:
                await self.wait_if_it_was_cancelled()
                if not self.has_ended:
                    until = time.time() + seconds
                    entry = BeginPause(
                        key=key, kind="timer", name="sleep", source=self.outer.source, until=until
                    )
                    can_move = not isinstance(tool, ActiveToolCall) or tool.can_move
                    await ActivePause(self, entry, can_move=can_move).wait()
                    self.record_outcome({}, EndPause(key=key))
            except asyncio.CancelledError:
                if not self.attempt.lifecycle.is_interrupted:
                    self.attempt.journal.add(EndPause(key=key))
                self.record_cancellation(is_agent=False)
                raise
            await self.wait_for_turn()
