"""The task on the agents' loop that builds an agent, invokes it and closes it."""

import asyncio
import contextvars
from collections.abc import Coroutine, Mapping
from contextlib import nullcontext
from enum import Enum
from typing import Any, TypeVar

from strands_belay.app.recorded import current_recorder
from strands_belay.app.spec import ProgramSpec, RunContext
from strands_belay.contract import owners
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.journal.state import State
from strands_belay.contract.wire import Json, decode
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.attempt import Attempt, logger
from strands_belay.engine.attempt.lifecycle import ExitReason
from strands_belay.engine.programs.recorder import RunRecorder
from strands_belay.engine.programs.root import invoke_program, invoke_root
from strands_belay.engine.runner.build import Root, build, call_app, takes_context
from strands_belay.engine.runtime.loop import TaskOwner, agent_loop, start_task
from strands_belay.engine.state.forwarding import Copies, current_copies
from strands_belay.engine.state.sessions import current_sessions
from strands_belay.engine.state.stores import RunStores, current_stores
from strands_belay.engine.steps.instrument import instrument_tree
from strands_belay.engine.steps.scope import Tree

T = TypeVar("T")

_CANCEL_AGAIN_SECONDS = 1.0


class DriverPhase(Enum):
    """Each value is what `still_running` says if the driver is stuck in that phase."""

    BUILDING = "the agent's factory"
    INVOKING = "the agent's model or one of its hooks"
    CLOSING = "the clean-up of the agent's factory"
    ENDED = ""


class Driver:
    def __init__(self, attempt: Attempt, stores: RunStores | None = None) -> None:
        self.tree = Tree(attempt)
        self.phase = DriverPhase.BUILDING
        self._attempt = attempt
        self._stores = stores or RunStores(attempt)
        self._may_close = asyncio.Event()
        self._loop = agent_loop().loop
        self._task: asyncio.Task[None] | None = None
        # The activity's context goes along, for tracing and for `temporalio.activity`.
        self._context = contextvars.copy_context()
        self._loop.call_soon_threadsafe(self._start, context=self._context)

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(self._cancel)

    def allow_close(self) -> None:
        """Let the factory clean up. Until now its tools were needed to cancel remote tasks."""
        self._loop.call_soon_threadsafe(self._may_close.set)

    def run_beside(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Run `work` on the agents' loop, where it sees the run's own copies of agents."""
        running = self._context.copy().run(asyncio.run_coroutine_threadsafe, work, self._loop)
        return asyncio.wrap_future(running)

    def _start(self) -> None:
        current_copies.set(Copies(self.tree.shared.on_copy))
        current_sessions.set(self.tree.sessions)
        current_stores.set(self._stores)
        current_recorder.set(RunRecorder())
        owner = TaskOwner("a model, hook or factory", self._attempt.state.id)
        self._task = start_task(self._build_invoke_and_close(), owner)
        self._task.add_done_callback(self._on_done)

    def _cancel(self) -> None:
        if self._task and self.phase in (DriverPhase.BUILDING, DriverPhase.INVOKING):
            self._task.cancel()
            # A tool can ignore a cancellation, and `asyncio.wait_for` in a graph can lose one.
            self._loop.call_later(_CANCEL_AGAIN_SECONDS, self._cancel)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self.phase = DriverPhase.ENDED
        self._attempt.notify()

    async def _build_invoke_and_close(self) -> None:
        attempt, spec = self._attempt, self._attempt.spec
        context = context_of(attempt.state)
        try:
            is_program = isinstance(spec, ProgramSpec)
            async with nullcontext() if is_program else build(spec.factory, context) as root:
                # Nothing is raised into the factory, so even one with no `finally` closes.
                await self._invoke(root, context)
                self.phase = DriverPhase.CLOSING
                await self._may_close.wait()
                await self._stores.flush_memory()
        except (Exception, SystemExit) as error:
            if self.phase is DriverPhase.CLOSING:
                logger.warning(
                    "The factory of run %r raised on closing.", attempt.state.id, exc_info=True
                )
            else:
                attempt.fail(failures.describe(error, during="The agent's factory raised "))

    async def _invoke(self, root: Root | None, context: RunContext) -> None:
        """With no `root`, the run is a program's."""
        attempt, self.phase = self._attempt, DriverPhase.INVOKING
        try:
            if not attempt.lifecycle.is_interrupted:
                state, function = await self._invocation_state(context), attempt.spec.factory
                await self._stores.hold_earlier_archives()
                self.tree.shared.withhold(state)
                if root is None:
                    more = [context] * takes_context(function, position=1)
                    await invoke_program(lambda prompt: function(prompt, *more), self.tree, state)
                else:
                    instrument_tree(root, self.tree)
                    await self.tree.sessions.enter()
                    await invoke_root(root, self.tree, state)
                await self._stores.finish()
                attempt.request_exit(ExitReason.DONE)
        except BaseException as error:
            if not attempt.lifecycle.is_interrupted:
                attempt.fail(error)

    async def _invocation_state(self, context: RunContext) -> Json | None:
        if (function := self._attempt.spec.invocation_state) is None:
            return None
        if not isinstance(state := await call_app(function, context), Mapping):
            raise InvalidRequestError(
                f"invocation_state returned {type(state).__name__!r}. It must return a dict."
            )
        return dict(state)


def context_of(state: State) -> RunContext:
    context = decode(state.context)
    id = owners.unqualified(state.id)
    conversation = state.conversation and owners.unqualified(state.conversation)
    return RunContext(id, state.attempt, context, conversation, state.owner)
