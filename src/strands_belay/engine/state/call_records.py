"""Matches the calls of a program that is running again to the records of its earlier attempts.

A call takes the record that has what it asks and its own branch. Failing that, it waits for the
other branches to take theirs. It then takes a record that has what it asks, or is a new call if no
record is left over. A record that is left over means that the program has changed course.

Results that overlapped are given back in their first order, for code such as `as_completed`.
"""

import asyncio
import itertools
import time
import uuid
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from strands_belay.contract.journal.entries import Edit, Entry
from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.runtime.branches import Branch
from strands_belay.engine.state.values import Values

# Code between calls may take as long as it did before, within these bounds.
_LEAST_PATIENCE_SECONDS = 3.0
_MOST_PATIENCE_SECONDS = 30.0
_TAKE_RESULT_SECONDS = 0.25
"""For a thread to take its result before the next is given."""
_SUBMIT_SECONDS = 0.02
"""For the code that submitted a job to start waiting for it."""


@dataclass(eq=False)
class CallRecord:
    """Its fields up to `at` are stored, in the `AgentRecord` of `source`."""

    source: str
    id: str
    scope: str
    asked: str
    branch: str
    began: int
    """The calls of a scope begin and end in one sequence. This is a place in it, as is `ended`."""
    at: float
    """Seconds from the start of the attempt."""
    ended: int | None = None
    overlapped: bool = False


def recorded_calls(attempt: Attempt) -> dict[str, list[CallRecord]]:
    """By the key of the scope that made them."""
    by_scope = defaultdict(list)
    for source, record in list(attempt.state.checkpoint.agents.items()):
        if call := (values := Values(record.values)).call:
            by_scope[call["scope"]].append(CallRecord(source, **call, ended=values.ended))
    return by_scope


class CallRecords:
    """The calls of one program, or of one tool call that may run again."""

    def __init__(self, attempt: Attempt, scope: str, records: list[CallRecord]) -> None:
        self.records = sorted(records, key=lambda record: record.began)
        self.unclaimed = dict.fromkeys(self.records)
        self.errors: list[tuple[BaseException, CallRecord]] = []
        """What its calls have raised, where it would be right to make the call again."""
        self._attempt, self._scope = attempt, scope
        self._by_ask: dict[str, dict[str, list[CallRecord]]] = {}
        for record in self.records:
            self._by_ask.setdefault(record.asked, {}).setdefault(record.branch, []).append(record)
        _mark_overlaps(self.records)
        places = [place for it in records for place in (it.began, it.ended) if place is not None]
        self._places = itertools.count(max(places, default=-1) + 1)
        self._turns = {place: _signal() for place in sorted(places)}
        """The places that have not been passed. Each is set when all before it have been."""
        self._keeps_order = True
        self._all_claimed = _signal()
        self._open: set[CallRecord] = set()
        self._started_at = self._progress_at = time.monotonic()
        longest = max((record.at for record in records), default=0)
        self.patience = _LEAST_PATIENCE_SECONDS + min(longest, _MOST_PATIENCE_SECONDS)

    @property
    def quiet_for(self) -> float:
        """The seconds since a call last took a record or a result."""
        return time.monotonic() - self._progress_at

    async def find(self, asked: str, branch: Branch) -> CallRecord | None:
        """The call's record. If there is none and `unclaimed` is not empty, the course changed."""
        branch.move_on()
        if found := self._claim(asked, branch.name):
            return found
        if self.unclaimed and not await self._wait(self._all_claimed, self.patience):
            if found := self._claim(asked, None):
                return found
            # Other calls have been waiting too, and are about to take their records.
            await self._wait(self._all_claimed, self.patience + 1)
        return None

    def add(self, source: str, asked: str, branch: Branch) -> CallRecord:
        """Record that a new call begins."""
        fields: Any = {"id": uuid.uuid4().hex[:24], "scope": self._scope, "asked": asked}
        at = round(time.monotonic() - self._started_at, 1)
        with self._attempt.lock:
            fields |= {"branch": branch.name, "began": next(self._places), "at": at}
            self._attempt.journal.add(Edit(source=source, put={Values.call.name: fields}))
            self.records.append(record := CallRecord(source, **fields))
            self._begin(record)
        return record

    def forget_unclaimed(self) -> None:
        with self._attempt.lock:
            self.unclaimed, self._by_ask, self._keeps_order = {}, {}, False
            _set(self._all_claimed)

    def end(self, record: CallRecord, outcome: Any, *entries: Entry) -> Edit:
        """Record how a call ended, unless an earlier attempt has."""
        with self._attempt.lock:
            if record.ended is not None:
                self._pass(record.ended)
            record.ended = next(self._places)
            self._turns[record.ended] = _signal()
            edit = Edit(
                source=record.source,
                put={Values.ended.name: record.ended, Values.outcome.name: outcome},
            )
            self._attempt.journal.add(edit, *entries)
        return edit

    async def wait_for_turn(self, record: CallRecord, branch: Branch) -> None:
        """Wait until the call's result may be given to the program."""
        assert record.ended is not None
        place = record.ended
        with self._attempt.lock:
            self._open.discard(record)
            self._wake_first()
            turn = self._turns.get(place) if record.overlapped and self._keeps_order else None
        try:
            if turn and not await self._wait(turn, self.patience):
                self._give_up_order()
            if turn and branch.is_thread and branch.parent:
                await asyncio.sleep(branch.parent.forked_at + _SUBMIT_SECONDS - time.monotonic())
        finally:
            if turn and branch.is_thread:
                branch.on_move = lambda: self._pass(place)
                self._attempt.later(_TAKE_RESULT_SECONDS, lambda: self._pass(place))
            else:
                self._pass(place)

    def skip_turn(self, record: CallRecord) -> None:
        """The program has cancelled the call, so it takes no result."""
        with self._attempt.lock:
            self._open.discard(record)
            if record.ended is not None:
                self._pass(record.ended)

    def _claim(self, asked: str, branch: str | None) -> CallRecord | None:
        with self._attempt.lock:
            branches = self._by_ask.get(asked, {})
            if branch is None:
                branch = next((name for name, records in branches.items() if records), "")
            if not (records := branches.get(branch)):
                return None
            del self.unclaimed[record := records.pop(0)]
            self._begin(record)
            self._pass(record.began)
            if not self.unclaimed:
                _set(self._all_claimed)
        return record

    def _begin(self, record: CallRecord) -> None:
        if self._open:
            record.overlapped = next(iter(self._open)).overlapped = True
        self._open.add(record)

    def _pass(self, place: int) -> None:
        with self._attempt.lock:
            self._turns.pop(place, None)
            self._progress_at = time.monotonic()
            self._wake_first()

    def _wake_first(self) -> None:
        if self._turns:
            _set(next(iter(self._turns.values())))

    def _give_up_order(self) -> None:
        with self._attempt.lock:
            self._keeps_order = False
            for turn in self._turns.values():
                _set(turn)

    async def _wait(self, signal: Future[None], seconds: float) -> bool:
        """False if that long passes in which no call takes a record or a result."""
        if not signal.done():
            waiting, since = asyncio.wrap_future(signal), time.monotonic()
            try:
                while not signal.done():
                    left = max(since, self._progress_at) + seconds - time.monotonic()
                    if left <= 0:
                        return False
                    await asyncio.wait([waiting], timeout=left)
            finally:
                waiting.cancel()
        return True


def _mark_overlaps(records: list[CallRecord]) -> None:
    """`records` are in the order in which they began."""
    latest_end, ends_last = -1.0, None
    for record in records:
        if ends_last and record.began < latest_end:
            record.overlapped = ends_last.overlapped = True
        end = float("inf") if record.ended is None else record.ended
        if end > latest_end:
            latest_end, ends_last = end, record


def _signal() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future


def _set(signal: Future[None]) -> None:
    if not signal.done():
        signal.set_result(None)
