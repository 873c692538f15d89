"""One place in a run that waits for the answer to a question.

When all that is left of an attempt is waiting, its activity returns. If the attempt is kept alive,
the answer reaches it here. Otherwise a later one comes to the same place, and finds the answer.

A Strands interrupt first ends the invocations that it is in and fires their hooks, as it does in
plain Strands. A budget or a timer must be invisible to those hooks, so it waits in place.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from strands_belay.contract.journal import pauses
from strands_belay.contract.journal.entries import Answer, BeginPause
from strands_belay.contract.journal.state import Question
from strands_belay.engine.attempt.attempt import ActiveCall, wait_until_cancelled
from strands_belay.engine.attempt.lifecycle import Standing
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.engine.steps.tool_task import cancel_from_any_thread

SHORT_SLEEP_SECONDS = 5.0
"""A sleep that has no more than this left keeps its worker."""
# A quick activity, or a pipeline's reply, is not worth a move. A timer waits for others that the
# same tool begins with it.
_STAY_SECONDS = {"activity": 1.0, "pipeline": 1.0, "timer": 0.05}


class ActivePause(ActiveCall):
    def __init__(self, parent: ActiveCall, asked: BeginPause | Question, *, can_move: bool) -> None:
        """Without `can_move`, no later attempt could come back here, so it keeps its worker."""
        super().__init__(parent.attempt, parent.name, parent)
        self.question = asked if isinstance(asked, Question) else self._ask(asked)
        kind = self.question.interrupt.kind
        is_short = kind == "timer" and (self._seconds_left or 0) <= SHORT_SLEEP_SECONDS
        self._can_move = can_move and not is_short
        self._stays_until = time.monotonic() + _STAY_SECONDS.get(kind, 0)
        self._answered: Future[None] = Future()
        self._answered.set_running_or_notify_cancel()
        self._task: asyncio.Task[Any] | None = None

    def _ask(self, entry: BeginPause) -> Question:
        with self.attempt.lock:
            checkpoint = self.attempt.state.checkpoint
            if checkpoint.question(entry.key) is None:
                self.attempt.journal.add(entry)
            question = checkpoint.question(entry.key)
        assert question
        return question

    @property
    def standing(self) -> Standing:
        stopped, question = self.attempt.lifecycle.stopped, self.question
        # A stop that lets the step finish lets its activities finish too.
        if not self._can_move or (question.activity and stopped):
            return Standing.IDLE if stopped and question.is_for_people else Standing.WORKING
        is_brief = question.answer is not None or time.monotonic() < self._stays_until
        return Standing.BRIEFLY_PAUSED if is_brief else Standing.PAUSED

    def notice_answers(self) -> None:
        if self.question.answer is not None and not self._answered.done():
            self._answered.set_result(None)

    def cancel(self) -> None:
        cancel_from_any_thread(self._task)

    async def wait(self, may_go_on: Callable[[], Awaitable[bool]] | None = None) -> Any:
        """Return the answer. `may_go_on` is asked first, if there was any waiting."""
        attempt, id = self.attempt, self.question.interrupt.id
        # On the agents' loop, the driver or the tool call cancels this task.
        self._task = None if agent_loop().is_current else asyncio.current_task()
        with attempt.lock:
            if self.question.answer is not None:
                return self.question.answer
            if self._can_move:
                attempt.awaited.add(id)
            elif self.question.is_for_people:
                attempt.wait_for([id])
            attempt.begin_call(self)
        try:
            await self._until_answered()
            if not self._is_free_to_go_on() or (may_go_on and not await may_go_on()):
                await wait_until_cancelled()
        finally:
            with attempt.lock:
                # The shutdown must still see that the call around it was paused.
                if not attempt.lifecycle.is_interrupted or not self.standing.is_a_pause:
                    attempt.end_call(self)
                    if attempt.lifecycle.starts_steps:
                        attempt.awaited.discard(id)
        return self.question.answer

    def _is_free_to_go_on(self) -> bool:
        return not self.standing.is_a_pause or self.attempt.lifecycle.starts_steps

    async def _until_answered(self) -> None:
        attempt, question = self.attempt, self.question
        with suppress(TimeoutError):
            async with asyncio.timeout(self._seconds_left):
                await asyncio.wrap_future(self._answered)
        # With no activity, only the workflow knows whether an answer came in time.
        await attempt.wait_for_an_activity(self, asks_for_one=False)
        with attempt.lock:
            if question.answer is not None:
                return
            if isinstance(entry := pauses.after_expiry(question), Answer):
                attempt.journal.add(entry)
                return
            attempt.stop_after_step(entry)
        await wait_until_cancelled()

    @property
    def _seconds_left(self) -> float | None:
        expires_at = self.question.expires_at
        return None if expires_at is None else max(expires_at - self.attempt.now(), 0)
