"""Runs a program from its top, in a thread of its own, where it can block no other run."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any

from strands_belay.app.spec import ProgramSpec
from strands_belay.contract.errors import BelayError
from strands_belay.contract.journal.state import ROOT
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.lifecycle import ExitReason, Standing
from strands_belay.engine.programs.answers import Yields
from strands_belay.engine.programs.helpers import Helpers
from strands_belay.engine.runtime.branches import Branch, current_branch
from strands_belay.engine.runtime.processes import Processes
from strands_belay.engine.runtime.threads import ThreadPerJob, Threads, current_threads, result_of
from strands_belay.engine.state.held.program_code import hear_of_callbacks
from strands_belay.engine.steps.invocation import Invocation
from strands_belay.engine.steps.scope import Scope, Tree
from strands_belay.engine.steps.tool_task import cancel_from_any_thread

_THREAD_GRACE_SECONDS = 0.1
"""For a program to unwind from its cancelled calls before an exception is raised inside it."""
_QUIET_SECONDS = 1.0
_BUSY_BRANCH_SECONDS = 60.0


class Program(Invocation):
    """The app's own code at the root of a run: a program, or a subclass's override."""

    def __init__(self, tree: Tree, invocation_state: dict[str, Any] | None) -> None:
        super().__init__(Scope(tree), ROOT)
        self.name = "the program"
        self.scope = Scope(tree, call=self, calls=tree.calls_of(ROOT))
        self.scope.invocation_state = invocation_state
        spec = self.attempt.spec
        self.scope.returns_interrupts = isinstance(spec, ProgramSpec) and spec.returns_interrupts
        self.helpers = Helpers(self.attempt, tree.shared)
        self._processes = Processes(lambda: bool(self._threads), self.attempt.notify)
        self._threads: Threads = Threads(self._processes.update)
        self._main: asyncio.Task[Any] | None = None
        self._yields = Yields()
        self._branch: Branch | None = None

    @property
    def standing(self) -> Standing:
        standing = super().standing
        is_busy = standing is Standing.IDLE and self._has_a_busy_branch
        return Standing.BETWEEN_CALLS if is_busy else standing

    @property
    def _has_a_busy_branch(self) -> bool:
        """Code between calls would be held up for as long as another branch sleeps."""
        questions, branch = self.attempt.state.checkpoint.questions, self._branch
        only_people = all(
            id in questions and questions[id].is_for_people for id in self.attempt.awaited
        )
        if only_people or not (branch and branch.forks and self.scope.calls):
            return False
        in_calls = {getattr(call, "branch", branch) for call in self.children}
        patience = _BUSY_BRANCH_SECONDS if branch.is_between_calls(in_calls) else _QUIET_SECONDS
        return self.scope.calls.quiet_for < patience

    @property
    def has_threads(self) -> bool:
        # A call that is still running is named instead, since the program only waits for it.
        others = [call for call in list(self.attempt.cancelled) if call is not self]
        return bool(self._threads or self._processes) and all(call.has_exited for call in others)

    def cancel(self) -> None:
        cancel_from_any_thread(self._main)
        self._processes.cancel()
        self.attempt.later(_THREAD_GRACE_SECONDS, self._interrupt_own_code)

    def _interrupt_own_code(self) -> None:
        self._threads.interrupt()
        self._processes.end()

    async def run(self, function: Callable[[], Any], *, in_a_thread: bool = True) -> Any:
        """Return its answer."""
        hear_of_callbacks()
        self.begin(cancels_own_task=False)
        context = contextvars.copy_context()
        context.run(self.scope.enter)
        context.run(self._processes.enter)
        self._branch = context[current_branch]
        try:
            if in_a_thread:
                context.run(current_threads.set, self._threads)
                self._threads.task = asyncio.current_task()
                job = self._threads.start(lambda: context.run(self._run_in_thread, function))
                answer = await result_of(job)
            else:
                answer = await asyncio.create_task(self._finish(function), context=context)
            if self.attempt.lifecycle.is_interrupted:
                await self.halt()
            return answer
        except Exception as error:
            if not self.attempt.lifecycle.is_interrupted:
                self._fail(error)
            raise
        finally:
            if self.attempt.lifecycle.is_interrupted:
                self.cancel()  # A cancelled call can unwind the program before it is cancelled.
            self._processes.finish()
            if self._fails_the_run:
                self._reopen_failed_calls()

    def _run_in_thread(self, function: Callable[[], Any]) -> Any:
        assert self._branch
        self._branch.thread = threading.get_ident()
        try:
            made = function()
            if inspect.isawaitable(made) or inspect.isasyncgen(made):
                return asyncio.run(self._finish_on_own_loop(made))
            return self._read(made)
        except SystemExit as exit:
            if exit.code:
                raise BelayError(f"The program called sys.exit({exit.code!r}).") from None
            return None

    async def _finish_on_own_loop(self, made: Any) -> Any:
        self._main = asyncio.current_task()
        asyncio.get_running_loop().set_default_executor(ThreadPerJob())
        return await self._finish(lambda: made)

    async def _finish(self, make: Callable[[], Any]) -> Any:
        made = make()
        made = await made if inspect.isawaitable(made) else made
        if not inspect.isasyncgen(made):
            return self._read(made)
        async for item in made:
            self._on_yield(item)
        return self._yields.answer

    def _read(self, made: Any) -> Any:
        if not inspect.isgenerator(made):
            return made
        while True:
            try:
                self._on_yield(next(made))
            except StopIteration as stop:
                return self._yields.answer if stop.value is None else stop.value

    def _on_yield(self, item: Any) -> None:
        # What an agent says reaches watchers under that agent's own source.
        text, attempt = self._yields.add(item), self.attempt
        is_its_own = not self.children and not attempt.lifecycle.is_interrupted
        if text and is_its_own and attempt.spec.text_interval and not self.tree.sources:
            attempt.journal.add_text(ROOT, text, reasoning=False)

    def _fail(self, error: Exception) -> None:
        """A retry would repeat the program's own effects. A model's errors never get this far."""
        self._reopen_failed_calls()
        self.attempt.fail(failures.describe(error).model_copy(update={"retryable": False}))

    @property
    def _fails_the_run(self) -> bool:
        exit, state = self.attempt.lifecycle.exit, self.attempt.state
        is_the_last_try = state.attempts_without_progress + 1 >= state.max_attempts
        return exit is ExitReason.PERMANENT_ERROR or (
            exit is ExitReason.TRANSIENT_ERROR and is_the_last_try
        )

    def _reopen_failed_calls(self) -> None:
        """Any call's error may be the cause, however the program has wrapped it."""
        assert self.scope.calls
        while self.scope.calls.failed:
            self.scope.calls.failed.pop()()
