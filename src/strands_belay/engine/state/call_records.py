"""The records of the calls that one program has made, and the order in which things happened.

Parallel calls must finish in the same order on a replay, or `as_completed` would build a different
prompt. So each beginning of a call, each result and each end of a pool's job has a place in one
sequence, and a replay passes the places in that order.
"""

import asyncio
import itertools
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from strands_belay.contract.journal.entries import Edit, Entry
from strands_belay.contract.journal.state import ROOT
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.runtime.branches import Branch
from strands_belay.engine.state.held_texts import HeldTexts

# Code between calls may take as long as it did before, within these bounds.
_LEAST_PATIENCE_SECONDS = 3.0
_MOST_PATIENCE_SECONDS = 30.0
_LONGEST_TURN_SECONDS = 0.25
"""A thread that works on its result for longer holds no other result back. Its end has a place."""
_TOOL_START_SECONDS = 60.0
"""A tool's records are read at its first call, and it may have read the clock before that."""


@dataclass(eq=False)
class CallRecord:
    """Its fields up to `job_ended` are stored, in the `AgentRecord` of `source`."""

    source: str
    id: str
    scope: str
    asked: str
    branch: str
    began: int
    """A place in the sequence, as `ended` and `job_ended` are."""
    at: float
    """Seconds from the start of the attempt."""
    ask: Json = field(default_factory=dict)
    ended: int | None = None
    job_ended: int | None = None
    """Set if this was the last call of a pool's job."""
    overlapped: bool = False
    tools_used: set[str] | None = None
    """Once someone has looked."""

    @property
    def places(self) -> list[int]:
        return [it for it in (self.began, self.ended, self.job_ended) if it is not None]

    @property
    def index(self) -> str:
        """What a call finds it by. An ask that has the time in it is found by the rest."""
        return str(self.ask.get("shape") or self.asked)


def recorded_calls(attempt: Attempt) -> dict[str, list[CallRecord]]:
    """By the key of the scope that made them."""
    by_scope = defaultdict(list)
    for source, record in list(attempt.state.checkpoint.agents.items()):
        if call := (values := Values(record.values)).call:
            later: Any = {"ended": values.ended, "job_ended": values.job_ended}
            by_scope[call["scope"]].append(
                CallRecord(source, **call, ask=values.ask or {}, **later)
            )
    return by_scope


class CallRecords:
    """The calls of one program, or of one tool call."""

    def __init__(self, attempt: Attempt, scope: str, records: list[CallRecord]) -> None:
        self.records = sorted(records, key=lambda record: record.began)
        self.unclaimed = dict.fromkeys(self.records)
        self.has_format_2_records = any(not record.ask for record in records)
        self.failed: list[Callable[[], None]] = []
        """For each call that has raised: what lets a resume make it again."""
        self.held_texts = HeldTexts(None)
        self.began_at = time.time() - (0 if scope == ROOT else _TOOL_START_SECONDS)
        self.accepted_changes: set[tuple[str, str | None, str]] = set()
        """A part, with its old and new digests, where a person has said that this is no change."""
        self.branches_keep_their_calls = True
        """Until a branch has been waited for in vain, each is expected to make its own again."""
        self.about_to_claim: set[object] = set()
        """The calls that are giving another branch time, and will then take its record."""
        self._attempt, self._scope = attempt, scope
        self._by_index: dict[str, dict[CallRecord, None]] = defaultdict(dict)
        for record in self.records:
            self._by_index[record.index][record] = None
        _mark_overlaps(self.records)
        places = sorted(place for record in records for place in record.places)
        self._places = itertools.count(max(places, default=-1) + 1)
        self._turns = {place: _signal() for place in places}
        """The places that have not been passed. Each is set when all before it have been."""
        self._next_claim = _signal()
        self._open: set[CallRecord] = set()
        self._started_at = self._progress_at = time.monotonic()
        longest = max((record.at for record in records), default=0)
        self.patience = _LEAST_PATIENCE_SECONDS + min(longest, _MOST_PATIENCE_SECONDS)

    @property
    def quiet_for(self) -> float:
        """The seconds since a call last took a record or a result."""
        return time.monotonic() - self._progress_at

    def unclaimed_under(self, index: str) -> list[CallRecord]:
        with self._attempt.lock:
            return list(self._by_index.get(index, ()))

    def claim(self, record: CallRecord) -> bool:
        """False if another call has taken the record first."""
        with self._attempt.lock:
            if record not in self.unclaimed:
                return False
            del self.unclaimed[record], self._by_index[record.index][record]
            self._begin(record)
            self._pass(record.began)
            claimed, self._next_claim = self._next_claim, _signal()
            _set(claimed)
        return True

    async def wait_for_claims(self, records: list[CallRecord]) -> bool:
        """Wait for other branches to take these. False if all branches have gone quiet first."""
        while True:
            with self._attempt.lock:
                if not any(record in self.unclaimed for record in records):
                    return True
                signal = self._next_claim
            if not await self._wait(signal):
                return False

    def add(self, source: str, asked: str, ask: Json, branch: Branch) -> CallRecord:
        """Record that a new call begins."""
        fields: Any = {"id": uuid.uuid4().hex[:24], "scope": self._scope, "asked": asked}
        at = round(time.monotonic() - self._started_at, 1)
        with self._attempt.lock:
            fields |= {"branch": branch.name, "began": next(self._places), "at": at}
            put = {Values.call.name: fields, Values.ask.name: ask}
            self._attempt.journal.add(Edit(source=source, put=put))
            self.records.append(record := CallRecord(source, **fields, ask=ask))
            self._begin(record)
        return record

    def next_place(self) -> int:
        with self._attempt.lock:
            return next(self._places)

    def end(self, record: CallRecord, outcome: Any, *entries: Entry) -> Edit:
        """Record how a call ended."""
        with self._attempt.lock:
            self._pass(record.ended, record.job_ended)
            record.ended, record.job_ended = self._new_turn(), None
            edit = Edit(
                source=record.source,
                put={Values.ended.name: record.ended, Values.outcome.name: outcome},
                drop=[Values.job_ended.name] if self._values_of(record).job_ended else [],
            )
            self._attempt.journal.add(edit, *entries)
        return edit

    def reopen(self, record: CallRecord) -> None:
        """Drop how a call ended, so that it is made again or carries on."""
        keys = [Values.ended.name, Values.outcome.name, Values.job_ended.name]
        self._attempt.journal.add(Edit(source=record.source, drop=keys))

    async def wait_for_turn(self, record: CallRecord, branch: Branch) -> None:
        """Wait until the call's result may be given to the program."""
        place = record.ended
        with self._attempt.lock:
            self._open.discard(record)
            self._wake_first()
            turn = self._turns.get(place) if record.overlapped and place is not None else None
        try:
            if turn and not await self._wait(turn):
                self._give_up_order()
        finally:
            if turn and branch.is_thread:
                branch.on_move = lambda: self._pass(place)
                self._attempt.later(_LONGEST_TURN_SECONDS, lambda: self._pass(place))
            else:
                self._pass(place)
            if branch.is_job:
                branch.on_end = lambda: self._end_job(record, branch)
            else:
                self._pass(record.job_ended)

    def skip_turn(self, record: CallRecord) -> None:
        """The program has cancelled the call, or it does not matter when it takes its result."""
        with self._attempt.lock:
            self._open.discard(record)
            self._pass(record.ended, record.job_ended)

    def _end_job(self, record: CallRecord, branch: Branch) -> None:
        """This runs in the job's thread, and returns once the job's future may be done."""
        with self._attempt.lock:
            if self._attempt.lifecycle.is_interrupted or not self._values_of(record).call:
                return
            if record.job_ended is None:
                record.job_ended = self._new_turn()
                put = {Values.job_ended.name: record.job_ended}
                self._attempt.journal.add(Edit(source=record.source, put=put))
            branch.move_on()
            branch.on_move = lambda: self._pass(record.job_ended)
            self._wake_first()
            turn, since = self._turns.get(record.job_ended), time.monotonic()
        while turn and not turn.done() and not self._attempt.lifecycle.is_interrupted:
            if self._patience_left(since) <= 0:
                self._give_up_order()
            with suppress(TimeoutError):  # It wakes now and then, to notice a stop.
                turn.result(0.05)

    def _values_of(self, record: CallRecord) -> Values:
        return Values.of(self._attempt.state.checkpoint, record.source)

    def _begin(self, record: CallRecord) -> None:
        if self._open:
            record.overlapped = next(iter(self._open)).overlapped = True
        self._open.add(record)

    def _new_turn(self) -> int:
        self._turns[place := next(self._places)] = _signal()
        return place

    def _pass(self, *places: int | None) -> None:
        with self._attempt.lock:
            for place in places:
                if place is not None:
                    self._turns.pop(place, None)
            self._progress_at = time.monotonic()
            self._wake_first()

    def _wake_first(self) -> None:
        if self._turns:
            _set(next(iter(self._turns.values())))

    def _give_up_order(self) -> None:
        """The program is not doing what it did before. What it does from here on is in order."""
        with self._attempt.lock:
            turns, self._turns = self._turns, {}
            for turn in turns.values():
                _set(turn)

    def _patience_left(self, since: float) -> float:
        return max(since, self._progress_at) + self.patience - time.monotonic()

    async def _wait(self, signal: Future[None]) -> bool:
        """False if `patience` passes with no call taking a record or a result."""
        if not signal.done():
            waiting, since = asyncio.wrap_future(signal), time.monotonic()
            try:
                while not signal.done():
                    if (left := self._patience_left(since)) <= 0:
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
