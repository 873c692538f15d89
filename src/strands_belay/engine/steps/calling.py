"""The one procedure for a call that may have effects: settle, permit, run, record.

A model's tool use (`tool_steps.py`) and a program's `once` function (`function_calls.py`) both go
through it. Each says only what its work is, and where its result goes.
"""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from enum import Enum, auto
from typing import Any, NoReturn

from strands_belay.app.spec import ToolPolicy
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal import pauses
from strands_belay.contract.requests import answers
from strands_belay.contract.views.models import ToolStatus
from strands_belay.contract.wire import Json, decode, for_callers
from strands_belay.engine.attempt import failures
from strands_belay.engine.steps.pause import ActivePause
from strands_belay.engine.steps.scope import Scope
from strands_belay.engine.steps.tool_call import (
    CANCELLED,
    REATTACHED,
    ActiveToolCall,
    CallKind,
    ToolEvent,
    accepts,
)


class Recovery(Enum):
    """What an attempt does with a call that an earlier attempt may have begun."""

    RUN = auto()
    REATTACH = auto()
    """Call the tool again, and it finds the work that it had begun."""
    REPORT = auto()
    """Do not run it. Tell the model that it was interrupted, or that its outcome is unknown."""
    SETTLE = auto()
    """Ask a person, or the policy's function, what became of it."""


def recover(status: ToolStatus | None, policy: ToolPolicy, kind: CallKind) -> Recovery:
    """`status` is what the journal says of the call, and None if it was never permitted."""
    if status is None:
        return Recovery.RUN
    if kind in REATTACHED:
        return Recovery.REATTACH
    # A tool that paused on a question runs again from its top, as it does in Strands.
    if status == "paused" or policy.on_crash == "retry":
        return Recovery.RUN
    return Recovery.REPORT if policy.on_crash in (None, "report") else Recovery.SETTLE


class JournaledCall(ActiveToolCall, ABC):
    scope: Scope | None = None
    """The inside of the call, once it runs."""

    async def make(
        self, use: Json, permit: e.Call, start: Callable[[], AsyncGenerator[Any, None]]
    ) -> AsyncGenerator[Any, None]:
        """Yield the events that `start` gives, or none if the call is not to run.

        `use` has the call's `name` and `input`. The caller then hands the result to `record`.
        """
        if not await self._settle(use):
            self.advance(ToolEvent.NOT_TO_BE_RUN)
            return
        if self.is_cancelled or not await self.request_permit(permit):
            await self.give_up()
        self.scope = self.open_scope()
        async with aclosing(self.run(start(), use.get("toolUseId"), self.enter)) as events:
            async for event in events:
                yield event
        if self.phase in CANCELLED:
            await self.give_up()

    def record(self, write: Callable[[], None]) -> bool:
        """`write` adds the result to the journal. False if a stop has cancelled the call first."""
        if not accepts(self.phase, ToolEvent.RESULT_RECORDED):
            return False
        write()
        with self.attempt.lock:
            if self.kind is not CallKind.NESTED:
                self.attempt.step_recorded()
            return self.advance(ToolEvent.RESULT_RECORDED)

    def enter(self) -> None:
        """This runs first in the call's own task."""
        assert self.scope
        self.scope.enter()

    def forget_calls(self) -> list[e.Entry]:
        return (self.scope or self.open_scope()).forget_calls()

    @abstractmethod
    def open_scope(self) -> Scope: ...

    @abstractmethod
    def take_settled_result(self, result: Any) -> None:
        """A person or a function has said what the call that was cut short returned."""

    @abstractmethod
    def take_unknown_outcome(self, status: ToolStatus | None) -> None:
        """The call was cut short, and is not to be made again."""

    @abstractmethod
    async def give_up(self) -> NoReturn:
        """The call was withdrawn or cancelled, so it has no result in this attempt."""

    async def is_refused(self) -> bool:
        """Whether a call that could be made is not to be, for a reason of its caller's."""
        return False

    async def _settle(self, use: Json) -> bool:
        """Find out what became of the call in earlier attempts. True if it is to run now."""
        attempt, activity = self.attempt, f"{self.key}/activity"
        with attempt.lock:
            status = attempt.calls_left_open.pop(self.key, None)
            asked = attempt.state.checkpoint.question(activity)
        if is_cut_short := asked is not None and asked.answer == pauses.CUT_SHORT:
            recovery = recover("stopped", self.policy, CallKind.LOCAL)
        else:
            recovery = recover(status, self.policy, self.kind)
        answer: Any = answers.UNKNOWN if recovery is Recovery.REPORT else answers.RETRY
        if recovery is Recovery.SETTLE:
            answer = await self._ask_what_became_of_it(use)
        if answer == answers.UNKNOWN:
            self.take_unknown_outcome(status)
            return False
        if answer != answers.RETRY:
            self.take_settled_result(answer["result"])
            return False
        if is_cut_short or recovery is Recovery.SETTLE:
            # If the call is cut short again, this answer must not pass for the new question's.
            attempt.journal.add(e.EndPause(key=f"{self.key}/outcome"), e.EndPause(key=activity))
        return not await self.is_refused()

    async def _ask_what_became_of_it(self, use: Json) -> Any:
        """Return "retry", "unknown" or `{"result": ...}`."""
        if not callable(function := self.policy.on_crash):
            reason = {"tool": use["name"], "input": for_callers(use["input"])}
            entry = self.question(
                "outcome", "unknown_outcome", reason=reason | {"idempotency_key": self.key}
            )
            return decode(await ActivePause(self, entry, can_move=True).wait())
        try:
            answer = await asyncio.to_thread(function, use, self.key)
            answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            # The outside system may be down. To guess could charge twice, so the run tries again.
            failure = failures.describe(error, during=f"Settling a call of {self.name!r} raised ")
            self.attempt.fail(failure.model_copy(update={"retryable": True}), urgent=False)
            await self.give_up()
        if not answers.is_settlement(answer):
            message = f"The on_crash function of {self.name!r} must return {answers.SETTLEMENTS}."
            self.attempt.fail(InvalidRequestError(message), urgent=False)
            await self.give_up()
        return answer
