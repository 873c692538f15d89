"""One call that a program makes: how it finds its record, and how its outcome is kept."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from strands import Agent

from strands_belay.contract.errors import ChangedCourseError
from strands_belay.contract.journal import messages
from strands_belay.contract.journal.entries import Abort, Entry
from strands_belay.contract.journal.state import ROOT
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt.lifecycle import Standing
from strands_belay.engine.programs.program import Program
from strands_belay.engine.runtime.branches import Branch, current_branch
from strands_belay.engine.state.call_records import CallRecord
from strands_belay.engine.state.typed_values import freeze_error, thaw_error
from strands_belay.engine.state.values import Values
from strands_belay.engine.steps.invocation import Invocation
from strands_belay.engine.steps.scope import Scope, path


def note_use_of(agent: Agent, outer: Scope) -> None:
    """`agent` is about to be invoked. If a program built it for a tool, it must be recorded."""
    call = None if outer.tree.source_of(agent) is not None else outer.call
    while call and not isinstance(call.parent, Program):
        call = call.parent
    if isinstance(call, ProgramCall) and isinstance(call.parent, Program):
        call.parent.helpers.on_use(agent, call.source)


class ProgramCall(Invocation):
    """The parent of the invocation or tool call that does the work, if any is left to do."""

    record: CallRecord

    def __init__(self, outer: Scope) -> None:
        super().__init__(outer, outer.source, recorded=True)
        assert outer.calls
        self.calls = outer.calls
        self.branch = current_branch.get() or Branch()
        self.branch.note_line()
        self._line = self.branch.line
        self._began_at = time.monotonic()
        self._helpers = outer.call.helpers if isinstance(outer.call, Program) else None

    @property
    def standing(self) -> Standing:
        return Standing.BETWEEN_CALLS if super().standing is Standing.WORKING else Standing.IDLE

    @property
    def outcome(self) -> Json | None:
        """How the call ended in an earlier attempt, or has ended in this one."""
        return self.values.outcome

    @contextmanager
    def active(self) -> Iterator[None]:
        self.begin(cancels_own_task=True)
        try:
            yield
        finally:
            if self._helpers:
                self._helpers.release(self.source)
            self.end()

    async def match(self, asked: str, name: str, *, is_agent: bool) -> None:
        """Find the call's record, or make one. It fails the run if the program changed course."""
        if self.attempt.lifecycle.is_interrupted or self.is_cancelled:
            await self.halt()
        found = await self.calls.find(asked, self.branch)
        if found is None and self.calls.unclaimed:
            if self.outer.key == ROOT or self._left_over_calls_had_effects():
                await self.fail(self._changed_course(name))
            self.calls.forget_unclaimed()
        in_a_tool = is_agent and self.outer.source != ROOT
        with self.attempt.lock:
            base = self.outer.source if in_a_tool else path(self.outer.source, name)
            self.record = found or self.calls.add(self.tree.new_source(base), asked, self.branch)
        self.source, self.key = self.record.source, f"{self.outer.key}/{self.record.id}"
        if self._helpers:
            try:
                self._helpers.restore(self.source)
            except ChangedCourseError as error:
                await self.fail(error)

    async def wait_if_it_was_cancelled(self) -> None:
        """The program cancelled this call before, as after a timeout, and is likely to again."""
        if seconds := (self.outcome or {}).get("cancelled_after"):
            try:
                await asyncio.sleep(seconds + self.calls.patience)
            finally:
                self.calls.skip_turn(self.record)

    def record_outcome(self, outcome: Json, *entries: Entry) -> None:
        if self._helpers:
            self.attempt.journal.add(*self._helpers.changes(self.source))
        self.tree.add_for_replay(self.calls.end(self.record, outcome, *entries))

    def record_error(self, error: Exception, *entries: Entry) -> None:
        self.record_outcome({"error": freeze_error(error)}, *entries)

    def record_cancellation(self, *, is_agent: bool) -> None:
        """Only if the program cancelled the call, and not Belay."""
        if not (self.attempt.lifecycle.is_interrupted or self.is_cancelled or self.has_ended):
            aborted = [Abort(source=self.source, status="stopped")] if is_agent else []
            seconds = round(time.monotonic() - self._began_at, 2) + 0.01
            self.record_outcome({"cancelled_after": seconds}, *aborted)
        self.calls.skip_turn(self.record)

    @property
    def has_ended(self) -> bool:
        return self.outcome is not None and "cancelled_after" not in self.outcome

    def recorded_error(self) -> Exception | None:
        stored: Any = (self.outcome or {}).get("error")
        return thaw_error(stored) if stored else None

    async def wait_for_turn(self) -> None:
        await self.calls.wait_for_turn(self.record, self.branch)

    @property
    def values(self) -> Values:
        return Values.of(self.attempt.state.checkpoint, self.source)

    def _left_over_calls_had_effects(self) -> bool:
        """A tool that may run again may also ask something new, if that repeats no other tool."""
        sources = tuple(record.source for record in list(self.calls.unclaimed))
        inside = tuple(f"{source}/" for source in sources)
        records = [
            record
            for source, record in list(self.attempt.state.checkpoint.agents.items())
            if source in sources or source.startswith(inside)
        ]
        return any(
            not Values(record.values).is_of_an_agent_that_ran
            or any("toolUse" in block for it in record.messages for block in messages.blocks_of(it))
            for record in records
        )

    def _changed_course(self, name: str) -> ChangedCourseError:
        earlier = next(iter(self.calls.unclaimed), None)
        return ChangedCourseError(
            f"The call of {name!r} at {self._line or 'an unknown line'} asks something new, and "
            f"the recorded call {earlier and earlier.source!r} has not been made again. The "
            "program has changed course since it last ran, so nothing was repeated. Put @once on "
            "the function that gives it a changing value, such as the time, a random number or "
            "the result of a query."
        )
