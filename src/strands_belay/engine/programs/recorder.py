"""What `once`, `sleep` and `attach_file` do inside a run."""

import asyncio
import dataclasses
import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

from strands_belay.app.spec import ToolPolicy
from strands_belay.contract import sizes
from strands_belay.contract.errors import InvalidRequestError, TooLargeError
from strands_belay.contract.journal.entries import Attach, BeginPause, EndPause
from strands_belay.engine.attempt.lifecycle import Standing
from strands_belay.engine.programs import asked, function_calls
from strands_belay.engine.programs.call import ProgramCall, tool_calls_around
from strands_belay.engine.steps.pause import ActivePause
from strands_belay.engine.steps.policies import may_run_again
from strands_belay.engine.steps.scope import Scope, active_scope
from strands_belay.engine.steps.tool_call import ActiveToolCall

_LONGEST_SLEEP_IN_A_CALL = 3600
"""In seconds. A drain waits for such a call, and a crash leaves its outcome unknown."""


class RunRecorder:
    """The `recorded.Recorder` of every run."""

    def call(self, function: Any, policy: ToolPolicy, key: Any, args: Any, kwargs: Any) -> Any:
        scope, name = active_scope(), getattr(function, "__name__", type(function).__name__)
        if scope is None or not scope.runs_again:
            if scope and scope.tree.attempt.replay:
                scope.tree.attempt.replay.unrecorded_function(name)
            return function(*args, **kwargs)
        if policy.on_crash is None and (named := scope.tree.attempt.spec.tools.get(name)):
            policy = dataclasses.replace(policy, on_crash=named.on_crash)
        ask = asked.of_function(function, args, kwargs, key)
        work = function_calls.Work(
            name,
            ask,
            policy,
            functools.partial(function, *args, **kwargs),
            input=ask.arguments,
            changes={**ask.arguments, f"{name}()": function},
        )
        if inspect.iscoroutinefunction(function):
            return function_calls.call_async(work, scope)
        return function_calls.call(work, scope)

    async def sleep(self, wakes_at: Callable[[float], float]) -> None:
        scope = active_scope()
        if scope and await _go_on_with_a_format_2_sleep(scope):
            return
        around = tool_calls_around(scope) if scope else []
        runs_once = next((it for it in around if not may_run_again(it.policy)), None)
        if scope and scope.runs_again and not runs_once:
            await _Sleep(scope, asked.of_a_sleep()).run(wakes_at)
            return
        seconds = wakes_at(now := time.time()) - now
        if runs_once and seconds > _LONGEST_SLEEP_IN_A_CALL + 1e-3:
            name = runs_once.name.rpartition("/")[2]
            raise InvalidRequestError(
                f"{name!r} cannot sleep for over an hour, because a sleep that leaves the worker "
                "runs it again from its top. If that is safe, give it ToolPolicy(on_crash='retry') "
                "with no on_stop='finish', and put @once on what it does before the sleep."
            )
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


async def _go_on_with_a_format_2_sleep(scope: Scope) -> bool:
    """In format 2 any tool could leave its worker to sleep. False if this is no such sleep."""
    if not isinstance(call := scope.call, ActiveToolCall):
        return False
    scope.counts["sleep"] += 1
    entry = call.question(f"sleep#{scope.counts['sleep']}", "timer")
    with call.attempt.lock:
        if call.attempt.state.checkpoint.question(entry.key) is None:
            return False
    await _pause(call, entry, can_move=True)
    return True


async def _pause(tool: ActiveToolCall, entry: BeginPause, *, can_move: bool) -> None:
    """The call shows as paused, so a run that ends meanwhile knows that it was doing nothing."""
    try:
        await tool.wait_for(entry, can_move=can_move)
    except asyncio.CancelledError:
        if not tool.is_cancelled and not tool.attempt.lifecycle.is_interrupted:
            await tool.after_a_cancelled_pause(entry.key)
        raise


class _Sleep(ProgramCall):
    _waits_in_its_tool = False

    @property
    def standing(self) -> Standing:
        return Standing.IDLE if self._waits_in_its_tool else super().standing

    async def run(self, wakes_at: Callable[[float], float]) -> None:
        with self.active():
            await self.match("sleep", is_agent=False)
            key = f"{self.key}/timer"
            try:
                await self.wait_if_it_was_cancelled()
                if not self.has_ended:
                    await self._wait(key, wakes_at)
                    self.record_outcome({}, EndPause(key=key))
                await self.wait_to_return()
            except asyncio.CancelledError:
                if not self.attempt.lifecycle.is_interrupted:
                    self.attempt.journal.add(EndPause(key=key))
                self.record_cancellation(is_agent=False)
                raise

    async def _wait(self, key: str, wakes_at: Callable[[float], float]) -> None:
        """A recorded time stands, since `target - now()` is below zero once the sleep is over."""
        with self.attempt.lock:
            known = self.attempt.state.checkpoint.question(key)
        try:
            until = None if known else wakes_at(self.attempt.now())
        except InvalidRequestError:
            self.calls.skip_turn(self.record)
            raise
        if not isinstance(tool := self.outer.call, ActiveToolCall):
            fields: Any = {"kind": "timer", "name": "sleep", "source": self.outer.source}
            entry = BeginPause(key=key, until=until, **fields)
            await ActivePause(self, entry, can_move=self.can_move).wait()
            return
        self._waits_in_its_tool = True
        entry = tool.question("", "timer", until=until).model_copy(update={"key": key})
        await _pause(tool, entry, can_move=self.can_move)
