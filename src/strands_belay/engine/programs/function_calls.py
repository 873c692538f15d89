"""A program's call of a `once` function. It is permitted, stopped and recovered as a tool call is.

An agent's direct tool calls and its `structured_output` method are recorded in the same way.
"""

import asyncio
import contextvars
import inspect
import json
import queue
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, nullcontext
from dataclasses import dataclass
from typing import Any, NoReturn

import strands
from strands import Agent
from strands.middleware import ToolResultEvent

from strands_belay.app.spec import ToolPolicy
from strands_belay.contract import sizes
from strands_belay.contract.errors import InvalidRequestError, TooLargeError, UnknownOutcomeError
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal import messages
from strands_belay.contract.views.models import ToolStatus
from strands_belay.contract.wire import Json, size_of
from strands_belay.engine.attempt import failures
from strands_belay.engine.programs.call import ProgramCall
from strands_belay.engine.runtime.isolation import IsolatedTool
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.engine.runtime.threads import current_threads, result_of
from strands_belay.engine.state.typed_values import (
    UnstorableError,
    freeze,
    freeze_error,
    thaw,
    thaw_error,
)
from strands_belay.engine.steps.calling import JournaledCall
from strands_belay.engine.steps.instrument import instrument_call
from strands_belay.engine.steps.scope import Scope, scope_of_call
from strands_belay.engine.steps.tool_call import CallKind


@dataclass
class Work:
    name: str
    asked: str
    policy: ToolPolicy
    function: Callable[[], Any]
    agent: Agent | None = None
    """An agent whose messages the function changes."""
    result_type: Any = None
    input: Any = None
    """Its arguments, for whoever settles a call that was cut short."""


async def call_async(work: Work, outer: Scope) -> Any:
    return await _FunctionCall(work, outer).run(work.function)


def call(work: Work, outer: Scope) -> Any:
    """The function runs in the calling thread, since it may use a connection of that thread's."""
    jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    async def in_calling_thread() -> Any:
        threads, context = current_threads.get(), contextvars.copy_context()
        assert threads is not None
        return await result_of(threads.start(lambda: context.run(work.function), jobs.put))

    # An async tool that calls a sync function blocks the agents' loop until it returns.
    loop = outer.tree.attempt.worker_loop if agent_loop().is_current else agent_loop().loop
    function_call = _FunctionCall(work, outer)
    done = asyncio.run_coroutine_threadsafe(function_call.run(in_calling_thread), loop)
    done.add_done_callback(lambda _: jobs.put(None))
    while job := jobs.get():
        job()
    if done.cancelled():
        raise asyncio.CancelledError
    if isinstance(done.exception(), TimeoutError) and function_call.error:
        raise function_call.error  # The future holds only a copy of it.
    return done.result()


class _FunctionCall(ProgramCall):
    def __init__(self, work: Work, outer: Scope) -> None:
        super().__init__(outer)
        self._work = work
        self.value: Any = None
        self.error: Exception | None = None

    async def run(self, body: Callable[[], Awaitable[Any]]) -> Any:
        work = self._work
        with self.active():
            await self.match(work.asked, work.name, is_agent=False)
            members = {"": work.agent} if work.agent else {}
            self.tree.shared.hold(members.values(), self.calls)
            recording = instrument_call(members, self, is_over=self.has_ended)
            try:
                with recording if members else nullcontext():
                    await self.wait_if_it_was_cancelled()
                    if self.has_ended:
                        self._load_outcome()
                    else:
                        await self._call(body)
            except asyncio.CancelledError:
                self.record_cancellation(is_agent=False)
                raise
            await self.wait_for_turn()
        if (error := self.error) is None:
            return self.value
        if work.policy.on_crash != "retry":
            failures.forbid_retry(error)
        if not isinstance(error, UnknownOutcomeError):
            self.calls.errors.append((error, self.record))
        raise error

    def _load_outcome(self) -> None:
        self.error = self.recorded_error()
        self.value = thaw((self.outcome or {}).get("value"), self._work.result_type)

    async def _call(self, body: Callable[[], Awaitable[Any]]) -> None:
        work, attempt, key = self._work, self.attempt, self.record.id
        await attempt.wait_for_an_activity(self)
        with attempt.lock:
            allowed, tool = self.may_start_a_step, _OnceCall(self, work)
        protected, use = work.policy.on_stop == "finish", {"name": work.name, "input": work.input}
        permit = e.Call(
            key=key, id=key, name=work.name, source=self.outer.source, protected=protected
        )
        try:
            if not allowed:
                await tool.give_up()
            async with aclosing(tool.make(use, permit, lambda: self._events(body))) as events:
                async for _ in events:
                    pass
            if tool.own_result:
                self.error = TimeoutError(tool.own_result["content"][0]["text"])
            await self._record(tool)
        finally:
            if not attempt.lifecycle.is_interrupted:
                tool.cancel()
                tool.record_unfinished()

    async def _events(self, body: Callable[[], Awaitable[Any]]) -> AsyncGenerator[Any, None]:
        try:
            self.value = await (self._isolated() if self._work.policy.isolate else body())
        except Exception as error:
            self.error = error
        yield ToolResultEvent(messages.error_result("", ""))  # type: ignore[arg-type]

    async def _isolated(self) -> Any:
        function = self._work.function

        def isolated() -> str:
            try:
                value = function()
                value = asyncio.run(value) if inspect.iscoroutine(value) else value
                return json.dumps({"value": freeze(value)})
            except Exception as error:
                return json.dumps({"error": freeze_error(error)})

        use: Any = {"toolUseId": self.record.id, "name": "isolated", "input": {}}
        [event] = [it async for it in IsolatedTool(strands.tool(isolated)).stream(use, {})]
        text = event.tool_result["content"][0]["text"]
        if event.tool_result["status"] != "success":
            raise RuntimeError(text)
        if "error" in (outcome := json.loads(text)):
            raise thaw_error(outcome["error"])
        return thaw(outcome["value"])

    async def _record(self, tool: JournaledCall) -> None:
        outcome = self._stored_outcome()
        unknown = isinstance(self.error, UnknownOutcomeError)
        status: Any = "unknown" if unknown else "error" if self.error else "success"
        changes = self.tree.trackers[self.source].changes({}) if self._work.agent else []
        entries = [*tool.forget_calls(), *changes, e.Result(key=tool.key, status=status)]
        if not tool.record(lambda: self.record_outcome(outcome, *entries)):
            await self.halt()
        try:
            self.tree.check_room()
        except TooLargeError as error:
            await self.fail(error)

    def _stored_outcome(self) -> Json:
        name = self._work.name
        if self.error is None:
            try:
                value = freeze(self.value)
                if self.attempt.has_size_limits:
                    sizes.check_message(size_of(value), f"The result of {name!r}")
                return {"value": value}
            except TooLargeError as error:
                self.error = error
            except UnstorableError as error:
                self.error = InvalidRequestError(
                    f"{name!r} returned a {error}, which cannot be recorded. Return plain data, "
                    "a dataclass or a pydantic model."
                )
        return {"error": freeze_error(self.error)}


class _OnceCall(JournaledCall):
    """The part of a function's call that needs a permit."""

    def __init__(self, caller: _FunctionCall, work: Work) -> None:
        super().__init__(caller.attempt, caller, work.name, caller.record.id, CallKind.LOCAL)
        self.policy, self._caller = work.policy, caller

    def open_scope(self) -> Scope:
        return scope_of_call(self._caller.tree, self, self._caller.source)

    def take_settled_result(self, result: Any) -> None:
        self._caller.value = result

    def take_unknown_outcome(self, status: ToolStatus | None) -> None:
        self._caller.error = UnknownOutcomeError(
            f"The call of {self.name!r} was cut short, so it may or may not have taken effect. "
            "Catch UnknownOutcomeError and check, or use on_crash='retry' if it is safe to repeat."
        )

    async def give_up(self) -> NoReturn:
        self.cancel()
        await self._caller.halt()
