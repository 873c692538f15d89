"""The task on the agents' loop that builds an agent, invokes it and closes it."""

import asyncio
import contextvars
from contextlib import aclosing
from typing import Any

from strands.multiagent import MultiAgentResult, Status

from strands_belay.activities.attempt import failures
from strands_belay.activities.attempt.attempt import Attempt, logger
from strands_belay.activities.recording import multiagent
from strands_belay.activities.recording.instrument import instrument_tree
from strands_belay.activities.recording.scope import Scope, Tree, current_scope
from strands_belay.activities.runner.build import build
from strands_belay.activities.runtime.loop import agent_loop
from strands_belay.contract.state import State
from strands_belay.contract.wire import decode
from strands_belay.spec import RunContext

_CANCEL_AGAIN_SECONDS = 1.0


class Driver:
    def __init__(self, attempt: Attempt) -> None:
        self.tree = Tree(attempt)
        self.phase = "the agent's factory"
        """What it is busy with, should it fail to end."""
        self.closing = self.ended = False
        self.released = asyncio.Event()
        """Set on the agents' loop once nothing needs the agent's tools any more."""
        self._attempt = attempt
        self._loop = agent_loop().loop
        self._task: asyncio.Task[None] | None = None
        # The activity's context goes along, for tracing and for `temporalio.activity`.
        self._loop.call_soon_threadsafe(self._start, context=contextvars.copy_context())

    def cancel(self) -> None:
        for visit in list(self.tree.invocations):
            visit.agent.cancel_signal.set()
        self._loop.call_soon_threadsafe(self._cancel)

    def release(self) -> None:
        self._loop.call_soon_threadsafe(self.released.set)

    def _start(self) -> None:
        name = f"A model, hook or factory of the run {self._attempt.state.id!r}"
        self._task = asyncio.create_task(self._own(), name=name)
        self._task.add_done_callback(self._end)

    def _cancel(self) -> None:
        if self._task and not (self.closing or self.ended):
            self._task.cancel()
            # A tool can ignore a cancellation, and `asyncio.wait_for` in a graph can lose one.
            self._loop.call_later(_CANCEL_AGAIN_SECONDS, self._cancel)

    def _end(self, task: asyncio.Task[None]) -> None:
        self.ended = True
        self._attempt.changed()

    async def _own(self) -> None:
        attempt = self._attempt
        try:
            async with build(attempt.spec.factory, context_of(attempt.state)) as root:
                # Nothing is raised into the factory, so even one with no `finally` closes.
                await self._drive(root)
                self.closing, self.phase = True, "the clean-up of the agent's factory"
                await self.released.wait()
        except (Exception, SystemExit) as error:
            if self.closing:
                kind = type(error).__name__
                logger.warning(
                    "The factory of run %r raised %s on closing.", attempt.state.id, kind
                )
            else:
                failure = failures.describe(error, during="The agent's factory raised ")
                attempt.leave("error", urgent=True, failure=failure)

    async def _drive(self, root: Any) -> None:
        attempt = self._attempt
        self.phase = "the agent's model or one of its hooks"
        try:
            if attempt.frozen:
                return
            instrument_tree(root, self.tree)
            token = current_scope.set(Scope(self.tree))
            try:
                result = None
                async with aclosing(
                    root.stream_async(decode(attempt.state.checkpoint.prompt))
                ) as events:
                    async for event in events:
                        result = event.get("result", result)
            finally:
                current_scope.reset(token)
            if isinstance(result, MultiAgentResult) and result.status != Status.COMPLETED:
                raise multiagent.failure_of(result)
            attempt.leave("done")
        except BaseException as error:
            if not attempt.frozen:
                attempt.leave("error", urgent=True, failure=failures.describe(error))


def context_of(state: State) -> RunContext:
    return RunContext(state.id, state.attempt, decode(state.context), state.conversation)
