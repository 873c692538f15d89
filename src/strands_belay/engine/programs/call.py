"""One call that a program makes: how it finds its record, and how its outcome is kept."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from strands import Agent

from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.journal.entries import Abort, Edit, Entry
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt.lifecycle import Standing
from strands_belay.engine.programs.asked import Asked
from strands_belay.engine.programs.matching import Matcher
from strands_belay.engine.programs.program import Program
from strands_belay.engine.runtime.branches import Branch, current_branch
from strands_belay.engine.state.call_records import CallRecord
from strands_belay.engine.state.typed_values import freeze_error, thaw_error
from strands_belay.engine.steps.invocation import Invocation
from strands_belay.engine.steps.scope import Scope
from strands_belay.engine.steps.tool_call import ActiveToolCall, CallKind


def note_use_of(agent: Agent, outer: Scope) -> None:
    """`agent` is about to be invoked. If a program built it for a tool, it must be recorded."""
    call = None if outer.tree.source_of(agent) is not None else outer.call
    while call and not isinstance(call.parent, Program):
        call = call.parent
    if isinstance(call, ProgramCall) and isinstance(call.parent, Program):
        call.parent.helpers.on_use(agent, call.source)


def tool_calls_around(scope: Scope) -> list[ActiveToolCall]:
    """Those whose own code would run again from its top if the run moved, innermost first."""
    calls = [scope.call, *scope.call.ancestors] if scope.call else []
    tools = (it for it in calls if isinstance(it, ActiveToolCall))
    return [it for it in tools if it.kind is not CallKind.SUB_AGENT]


class ProgramCall(Invocation):
    """The parent of the invocation or tool call that does the work, if any is left to do."""

    record: CallRecord
    starts_threads = False
    """Its own code may, as opposed to that of an invocation inside it."""

    def __init__(self, outer: Scope, asked: Asked) -> None:
        super().__init__(outer, outer.source)
        assert outer.calls
        self.calls = outer.calls
        self.branch = current_branch.get() or Branch()
        self.branch.note_line()
        self.branch.calls += 1
        self.line, self.asked = self.branch.line, asked
        self._began_at, self._has_new_outcome = time.monotonic(), False
        self._helpers = outer.call.helpers if isinstance(outer.call, Program) else None
        self.runs_beside_its_program = isinstance(outer.call, Program) and not self.branch.is_alone

    @property
    def standing(self) -> Standing:
        return Standing.BETWEEN_CALLS if super().standing is Standing.WORKING else Standing.IDLE

    @property
    def outcome(self) -> Json | None:
        """How the call ended in an earlier attempt, or has ended in this one."""
        return self.values.outcome

    @property
    def can_move(self) -> bool:
        """A later attempt would come back to this call."""
        return self.outer.can_carry_on and all(it.can_move for it in tool_calls_around(self.outer))

    @contextmanager
    def active(self) -> Iterator[None]:
        if self.starts_threads:
            self.begin(cancels_own_task=True)
        else:
            # `begin` gives the loop an executor, and closing that costs a replayed call a thread.
            self._task = asyncio.current_task()
            self.attempt.begin_call(self)
        try:
            yield
        finally:
            if self._helpers:
                self._helpers.release(self.source)
            self.end()
            self.asked.release()

    async def match(self, name: str, *, is_agent: bool) -> None:
        """Find the call's record, or make one."""
        if self.attempt.lifecycle.is_interrupted or self.is_cancelled:
            await self.halt()
        ask, policies = self.asked, self.attempt.spec.tools.items()
        ask.harmless_tools |= {path for path, policy in policies if policy.read_only}
        self.branch.move_on()
        if found := await Matcher(self, ask, name, is_agent=is_agent).find():
            self.record = found
        else:
            stored = ask.stored(name, is_agent=is_agent)
            with self.attempt.lock:
                source = self.outer.new_source(name, is_agent=is_agent)
                self.record = self.calls.add(source, ask.digest, stored, self.branch)
            self.tree.add_for_replay(Edit(put=stored))
        self.source, self.key = self.record.source, f"{self.outer.key}/{self.record.id}"
        if is_agent and self.outcome and not self.outer.runs_again:
            # The model has asked for the tool again, so a call that had raised gets another try.
            self.calls.reopen(self.record)
        if self._helpers:
            self._helpers.restore(self.source)

    async def wait_if_it_was_cancelled(self) -> None:
        """The program cancelled this call before, as after a timeout, and is likely to again."""
        outcome = self.outcome or {}
        if seconds := outcome.get("cancelled_after") or outcome.get("unread_after"):
            try:
                await asyncio.sleep(seconds + self.calls.patience)
            finally:
                self.calls.skip_turn(self.record)

    def record_outcome(self, outcome: Json, *entries: Entry) -> None:
        if self._helpers:
            self.attempt.journal.add(*self._helpers.changes(self.source))
        self._has_new_outcome = True
        self.tree.add_for_replay(self.calls.end(self.record, outcome, *entries))

    async def check_room(self) -> None:
        try:
            self.tree.check_room()
        except TooLargeError as error:
            await self.fail(error)

    def record_error(self, error: Exception, *entries: Entry) -> None:
        self.record_outcome({"error": freeze_error(error)}, *entries)

    def record_cancellation(self, *, is_agent: bool) -> None:
        """Only if the program cancelled the call, and not Belay."""
        if not (self.attempt.lifecycle.is_interrupted or self.is_cancelled):
            seconds = round(time.monotonic() - self._began_at, 2) + 0.01
            if not self.has_ended:
                aborted = [Abort(source=self.source, status="stopped")] if is_agent else []
                self.record_outcome({"cancelled_after": seconds}, *aborted)
            elif self._has_new_outcome:
                # The program never got this result, and must not act on it when it runs again.
                self.calls.end(self.record, {**(self.outcome or {}), "unread_after": seconds})
        self.calls.skip_turn(self.record)

    @property
    def has_ended(self) -> bool:
        return self.outcome is not None and "cancelled_after" not in self.outcome

    def recorded_error(self) -> Exception | None:
        stored: Any = (self.outcome or {}).get("error")
        return thaw_error(stored) if stored else None

    async def wait_to_return(self) -> None:
        """Wait until the outcome is in Temporal, and then for the call's turn.

        A program that got an answer which a crash then lost would go on to act on a second one.
        """
        if not self.outer.runs_again:
            self.calls.skip_turn(self.record)
            return
        if self._has_new_outcome:
            await asyncio.wrap_future(self.attempt.journal.write_now())
        await self.calls.wait_for_turn(self.record, self.branch)

    def reopen(self) -> None:
        """The call raised and the run has failed. A resume is not to get the same error."""
        self.calls.reopen(self.record)

    @property
    def values(self) -> Values:
        return Values.of(self.attempt.state.checkpoint, self.source)
