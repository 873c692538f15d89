"""What every invocation does, of an agent, a graph, a swarm or a node: begin, ask, halt and end."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

from strands.interrupt import Interrupt

from strands_belay.contract.journal.entries import (
    Abort,
    Ask,
    Edit,
    EndPause,
    Entry,
)
from strands_belay.contract.journal.state import ROOT, InvocationRecord, Question
from strands_belay.contract.journal.values import Values
from strands_belay.engine.attempt.attempt import wait_until_cancelled
from strands_belay.engine.attempt.lifecycle import AttemptPhase, Standing
from strands_belay.engine.internals import interrupts
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.engine.runtime.threads import ThreadPerJob
from strands_belay.engine.state.sessions import MemberSession
from strands_belay.engine.steps import questions, results
from strands_belay.engine.steps.pause import ActivePause
from strands_belay.engine.steps.scope import Scope, ScopedCall
from strands_belay.engine.steps.stopped_work import exit_when_quiet, may_finish_its_work
from strands_belay.engine.steps.tool_call import ActiveToolCall
from strands_belay.engine.steps.tool_task import cancel_from_any_thread

_LOOK_AGAIN_SECONDS = 0.1


class Invocation(ScopedCall):
    """An invocation of an agent, a graph, a swarm or a custom node."""

    runs_beside_its_program = False
    """It is a program's call, and that program has other threads or tasks."""

    def __init__(self, outer: Scope, source: str) -> None:
        super().__init__(outer.tree.attempt, source, outer.call)
        self.tree, self.outer = outer.tree, outer
        self.can_carry_on = outer.can_carry_on
        self.returns_interrupts: bool = outer.returns_interrupts or any(
            it.returns_interrupts for it in self.enclosing[:1]
        )
        """It gives its interrupts to the code that invoked it, as Strands does."""
        self.passes_on = outer.takes_interrupts and not self.returns_interrupts
        """It gives its interrupts to the agent, graph or swarm above it, and so on to people."""
        self.key = outer.next_key(source)
        self._has_given_up = False
        self._task: asyncio.Task[Any] | None = None

    @property
    def known(self) -> InvocationRecord | None:
        return self.attempt.state.checkpoint.invocations.get(self.key)

    @property
    def recorded_error(self) -> Any:
        return self.attempt.state.checkpoint.error_of(self.key, self.attempt.state.id)

    @property
    def asks_people(self) -> bool:
        """It is the outermost invocation, or a program's call, and waits for the answers."""
        return not (self.passes_on or self.returns_interrupts)

    @property
    def standing(self) -> Standing:
        if self.has_halted:
            return Standing.IDLE
        # A hook that is waiting for an agent of its own could not be left half way.
        is_in_a_hook = any(scope.open_calls for scope in list(self.hook_scopes.values()))
        stopped = self.attempt.lifecycle.stopped
        return Standing.WORKING if is_in_a_hook and not stopped else super().standing

    @property
    def is_cancelled(self) -> bool:
        return self._has_given_up or super().is_cancelled

    @property
    def may_start_a_step(self) -> bool:
        """An orderly exit lets an agent finish that is part of a hook or of one tool call."""
        starts_steps = self.attempt.lifecycle.starts_steps
        allowed = starts_steps if self.can_carry_on else may_finish_its_work(self.attempt)
        return allowed and not self.is_cancelled

    @property
    def enclosing(self) -> list["Invocation"]:
        """The invocations that this one is inside, innermost first."""
        return [it for it in self.ancestors if isinstance(it, Invocation)]

    def changes_with(self, inner: Any) -> list[Edit]:
        """What must be recorded together with the changes of an agent inside this invocation."""
        return []

    async def notice_restored(self, inner: Any) -> None:
        """An agent inside this invocation has just been given its recorded messages."""

    def waiting(self) -> AbstractContextManager[None]:
        """Inside, it waits for its model or for an answer."""
        return nullcontext()

    def begin(self, *, cancels_own_task: bool = False) -> None:
        """The driver cancels what can carry on, on the agents' loop. Others cancel their task."""
        if (
            not agent_loop().is_current
            and asyncio.get_running_loop() is not self.attempt.worker_loop
        ):
            # `agent(prompt)` runs on a loop of its own, whose threads a stop must find too.
            asyncio.get_running_loop().set_default_executor(ThreadPerJob())
        if cancels_own_task or not self.can_carry_on or not agent_loop().is_current:
            self._task = asyncio.current_task()
        self.attempt.begin_call(self)

    def end(self) -> None:
        self._task = None
        if self.hook_scopes and (known := self.known) and known.stop_reason:
            self.attempt.journal.add(*self.settle_hooks())
        # A program can go on after its graph has failed, with a node's interrupt left behind.
        if self.asks_people and self.key != ROOT and not self.attempt.lifecycle.is_interrupted:
            self.withdraw_questions(f"{self.key}/", f"{self.key}?")
        self.attempt.end_call(self)

    def settle_hooks(self, *, sparing: str | None = None) -> list[Entry]:
        """What to record once hooks that invoked agents are not to fire again."""
        forgotten = self.forget_calls_of_hooks(sparing=sparing) if self.hook_scopes else []
        return [*forgotten, *self.tree.shared.changes()] if forgotten else []

    def cancel(self) -> None:
        self.interrupt()
        cancel_from_any_thread(self._task)

    def until_stored(self, session: MemberSession | None) -> list[Edit]:
        """The workflow must not take the answer as the end while the session's store lacks it."""
        return (
            [Edit(source=ROOT, put={Values.is_unstored.name: True})]
            if session and self.key == ROOT
            else []
        )

    async def store_session(self, session: MemberSession | None, *, at_the_end: bool) -> None:
        if session and not await session.store(at_the_end=at_the_end):
            await self.halt()

    async def halt(self, *, in_a_hook: bool = False) -> NoReturn:
        """Go no further. A hook or tool call that waits for this invocation cannot finish now."""
        # From CLEANING_UP on, the cancellation may have come and gone.
        is_late = self.attempt.lifecycle.phase >= AttemptPhase.CLEANING_UP
        if is_late or (self.is_cancelled and not self.can_carry_on):
            raise asyncio.CancelledError
        self.has_halted = True
        for call in () if self.can_carry_on else self.ancestors:
            if isinstance(call, ActiveToolCall):
                call.is_held_up = True
            elif isinstance(call, Invocation):
                call.has_halted = True
        self.attempt.notify()
        if in_a_hook or not self.can_carry_on:
            asyncio.run_coroutine_threadsafe(
                exit_when_quiet(self.attempt), self.attempt.worker_loop
            )
        if self.can_carry_on or agent_loop().is_current:
            await wait_until_cancelled()
        # A hook that called `agent(prompt)` blocks the agents' loop. The exit may be waiting for
        # calls on that loop, so the hook must not wait for the exit.
        while not agent_loop().blocked_by:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        self._has_given_up = True
        self.cancel()
        raise asyncio.CancelledError

    async def fail(self, error: Exception, *, urgent: bool = True) -> NoReturn:
        """End the attempt from inside Strands, which would hand the exception to a model."""
        self.attempt.fail(error, urgent=urgent)
        await self.halt()

    def record_failure(self, error: Exception) -> None:
        """Watchers can then tell this node from those beside it, and no move runs it again."""
        abort = Abort(source=self.source, invocation=self.key, error=results.save_error(error))
        self.attempt.journal.add(self.tree.add_for_replay(abort))

    def ask(self, key: str, raised: Sequence[Interrupt]) -> Ask:
        """What to record when interrupts have ended a pass."""
        return questions.ask(key, self.source, raised, self.questions_for, passes_on=self.passes_on)

    def ask_early(
        self, place: str, raised: Sequence[Interrupt], *, of_one_call: bool = False
    ) -> list[Entry]:
        """What to record when they are raised, since a call beside them may pause for days."""
        key = f"{self.key}?{place}"
        asked = [it.held_as for it in questions.every(self.attempt) if it.holder == key]
        if self.returns_interrupts or set(asked) == {it.id for it in raised}:
            return []

        def inner(id: str) -> list[Question]:
            """A call beside this one can have the same id, and each must still be shown."""
            beside = questions.on_their_way(self.attempt, f"{self.key}?") if of_one_call else []
            return [it for it in self.questions_for(id) if it not in beside]

        return [questions.ask(key, self.source, raised, inner, passes_on=True)]

    def questions_for(self, interrupt_id: str) -> list[Question]:
        """Those that have been recorded, by it or inside it, for one of its interrupts."""
        inside = questions.on_their_way(self.attempt, f"{self.key}/", f"{self.key}?")
        return [it for it in inside if it.held_as == interrupt_id]

    def withdraw_questions(self, *inside: str) -> None:
        """For interrupts that will reach no person, as when a hook has answered them."""
        holders = dict.fromkeys(it.holder for it in questions.on_their_way(self.attempt, *inside))
        self.attempt.journal.add(*(EndPause(key=key) for key in holders))

    def with_own_answers(self, prompt: Any) -> Any:
        """`prompt` comes from the invocation above, which may have mixed two answers up."""
        ids, own = (
            interrupts.ids_in(prompt),
            questions.answers_with_shared_ids(self.attempt, self.source),
        )
        meant = {id: answer for id, answer in own.items() if id in ids}
        return [*prompt, *interrupts.responses(meant)] if meant else prompt

    async def answers(self, key: str) -> dict[str, Any]:
        """The answers to the questions that are waited for under `key`, by Strands' ids.

        In stored runs, a sub-agent or a node may be waiting for its own. It goes on doing so.
        """
        every = questions.every(self.attempt)
        asked = [it for it in every if it.holder == key and not it.is_on_its_way]
        if open := [question for question in asked if question.answer is None]:
            ids = [question.interrupt.id for question in open]
            with self.attempt.lock:
                self.attempt.awaited.update(ids)
            with self.waiting():
                for question in open:
                    await ActivePause(self, question, can_move=True).wait()
            with self.attempt.lock:
                self.attempt.awaited.difference_update(ids)
        by_id: dict[str, list[Question]] = {}
        for question in asked:
            by_id.setdefault(question.held_as, []).append(question)
        return {id: questions.answer_for(alike) for id, alike in by_id.items()}
