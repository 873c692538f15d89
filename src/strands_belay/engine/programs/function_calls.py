"""A program's call of a `once` function. It is permitted, stopped and recovered as a tool call is.

An agent's direct tool calls and its `structured_output` method are recorded in the same way.
"""

import asyncio
import contextvars
import inspect
import json
import queue
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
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
from strands_belay.contract.journal.values import Values
from strands_belay.contract.views.models import ToolStatus
from strands_belay.contract.wire import Json, size_of
from strands_belay.engine.attempt import failures
from strands_belay.engine.programs.asked import Asked
from strands_belay.engine.programs.call import ProgramCall
from strands_belay.engine.runtime.isolation import IsolatedTool
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.engine.runtime.threads import current_threads, result_of
from strands_belay.engine.state.held.data import HeldData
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

# An outcome's `error_is` marks an error after which the function is not simply called again.
_OF_THE_RESULT = "of the result"
_IN_DOUBT = "in doubt"
_IN_DOUBT_AFTER_A_FAILURE = "in doubt, and the run failed"
_NOT_AGAIN = "The call counts as made, and is not made again. Catch this error to get past it."


@dataclass
class Work:
    name: str
    asked: Asked
    policy: ToolPolicy
    function: Callable[[], Any]
    agent: Agent | None = None
    """An agent whose messages the function changes."""
    result_type: Any = None
    input: Any = None
    """Its arguments, for whoever settles a call that was cut short."""
    changes: Json | None = None
    """By name: the values in which a replay must find what the function had changed."""

    @property
    def is_a_model_call(self) -> bool:
        return self.result_type is not None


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
    starts_threads = True

    def __init__(self, work: Work, outer: Scope) -> None:
        super().__init__(outer, work.asked)
        work.asked.is_harmless = work.policy.read_only or work.is_a_model_call
        self._work = work
        self._held: HeldData | None = None
        self.value: Any = None
        self.error: Exception | None = None

    async def run(self, body: Callable[[], Awaitable[Any]]) -> Any:
        work = self._work
        with self.active():
            await self.match(work.name, is_agent=False)
            members = {"": work.agent} if work.agent else {}
            self.tree.shared.hold(members.values(), self.calls)
            recording = instrument_call(members, self, None, is_over=self.has_ended)
            try:
                with recording if members else self._watching():
                    await self.wait_if_it_was_cancelled()
                    replay = self.attempt.replay
                    if self.has_ended or (replay and await replay.function(self, work)):
                        self._load_outcome()
                    else:
                        await self._call(body)
                await self.wait_to_return()
            except asyncio.CancelledError:
                self.record_cancellation(is_agent=False)
                raise
        if self.error is None:
            return self.value
        self.calls.failed.append(self.reopen)
        raise self.error

    @property
    def has_ended(self) -> bool:
        # The author may have answered an unknown outcome by saying that the call can be repeated.
        is_in_doubt = (self.outcome or {}).get("error_is") == _IN_DOUBT_AFTER_A_FAILURE
        return super().has_ended and not (is_in_doubt and self._work.policy.on_crash == "retry")

    def reopen(self) -> None:
        outcome = self.outcome or {}
        if outcome.get("error_is") == _IN_DOUBT or isinstance(self.error, UnknownOutcomeError):
            put = {Values.outcome.name: outcome | {"error_is": _IN_DOUBT_AFTER_A_FAILURE}}
            self.attempt.journal.add(e.Edit(source=self.source, put=put))
        elif "error" in outcome and "error_is" not in outcome:
            super().reopen()

    @contextmanager
    def _watching(self) -> Iterator[None]:
        with self.tree.shared.watching(self.source, arguments=self._work.changes) as held:
            self._held = held if self._work.changes else None
            yield

    def _load_outcome(self) -> None:
        if self._held:
            self._held.restore()
        try:
            self.error = self.recorded_error()
            self.value = thaw((self.outcome or {}).get("value"), self._work.result_type)
        except Exception as error:
            self.error = InvalidRequestError(
                f"{self._work.name!r} has run, and its recorded result cannot be built again: "
                f"{error} {_NOT_AGAIN}"
            )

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
            if self.error and work.is_a_model_call and failures.describe(self.error).retryable:
                await self.fail(self.error, urgent=False)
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
                return json.dumps({"value": freeze(value, objects=True)})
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
        if tool.own_result and self._work.policy.on_crash != "retry":
            outcome["error_is"] = _IN_DOUBT
        unknown = isinstance(self.error, UnknownOutcomeError)
        status: Any = "unknown" if unknown else "error" if self.error else "success"
        changes: list[e.Entry] = []
        if self._work.agent:
            changes += self.tree.trackers[self.source].changes({})
        for edit in self._held.changes() if self._held else ():
            changes.append(self.tree.add_for_replay(edit))
        result = e.Result(key=tool.key, status=status, at=tool.timing)
        entries = [*tool.forget_calls(), *changes, result]
        if not tool.record(lambda: self.record_outcome(outcome, *entries)):
            await self.halt()
        await self.check_room()

    def _stored_outcome(self) -> Json:
        name = self._work.name
        if self.error is None:
            try:
                value = freeze(self.value, objects=True)
                if self.attempt.has_size_limits:
                    sizes.check_message(size_of(value), f"The result of {name!r}")
                return {"value": value}
            except TooLargeError as error:
                self.error = TooLargeError(f"{error} {_NOT_AGAIN}")
                return {"error": freeze_error(self.error), "error_is": _OF_THE_RESULT}
            except UnstorableError as error:
                self.error = error
        if isinstance(self.error, UnstorableError):
            self.error = InvalidRequestError(
                f"{name!r} returned a {self.error}, which cannot be recorded. Return data, and "
                f"nothing live. {_NOT_AGAIN}"
            )
            return {"error": freeze_error(self.error), "error_is": _OF_THE_RESULT}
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
