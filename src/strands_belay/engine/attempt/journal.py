"""The activity's end of the journal. Any thread may add to it, and one task writes it out."""

import asyncio
import math
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import timedelta
from typing import Any

from temporalio.client import WorkflowHandle

from strands_belay.contract import names
from strands_belay.contract.journal import fold
from strands_belay.contract.journal.entries import Batch, Call, Entry, Report, Text
from strands_belay.contract.journal.state import State
from strands_belay.contract.journal.streamed import StreamedText
from strands_belay.contract.protocol import STOPPING, PollReply
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt.link import Refused, send_entries, update
from strands_belay.engine.attempt.live_text import LiveText
from strands_belay.engine.attempt.overload import timing_a_write
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.history.payloads import in_order

BUFFER_SECONDS = 0.025
"""Entries are buffered this long, so that a tool's result and a quick reply share one update."""
BATCH_SECONDS = 0.25
"""The same while the run's calls are read-only, so that many steps share one update."""
_LONGEST_LAG_SECONDS = 1.0
"""A run whose writes are this far behind waits for them, or it could run on while cut off."""
_TURNS_IN_A_STEP = 12
"""About how often a quick step waits its turn on the agents' loop, with some room to spare."""
_FIRST_TEXT = 0.003
_REPORT_INTERVAL = 0.25
# Temporal allows a workflow run 2,000 updates, and one long step cannot roll over. So from here
# the interval doubles every hundred writes, and at the end only what matters is written.
_SLOW_FROM = 500
_SPARING_FROM = 1500
_QUIET_FROM = 1750
_LONGEST_BUFFER_SECONDS = 5


class Journal:
    def __init__(
        self,
        handle: WorkflowHandle[Any, Any],
        state: State,
        writes: int,
        text_interval: timedelta | None,
    ) -> None:
        self.state = state
        """Everything added so far, written or not, except streamed text and progress."""
        self.lock = threading.RLock()
        self.writes = writes
        self.written_bytes = 0
        self.has_written_progress = False
        """The workflow has something of this attempt's that renews the run's attempts."""
        self.on_need: Callable[[], None] | None = None
        """While no activity has the attempt: what to call when there is something to write."""
        self._handle = handle
        self._text_interval = text_interval.total_seconds() if text_interval else _REPORT_INTERVAL
        self._loop = asyncio.get_running_loop()
        self._wake = asyncio.Event()
        self._pending: list[Entry] = []
        self._streams: dict[tuple[str, str], tuple[int, list[str]]] = {}
        self._streamed = StreamedText()
        self._live = LiveText(state.id)
        self._waiters: list[Future[bool]] = []
        self._sending: list[Entry] = []
        self._parts_sent: tuple[object, set[tuple[str, int]]] = (None, set())
        """A write and its parts so far, which are not sent again if that write is cut short."""
        self._sending_waiters: list[Future[bool]] = []
        self._seq = 0
        # Temporal answers a repeated update id from memory, without asking the workflow. An
        # activity that an operator brings back must not be told that its writes went through.
        self._salt = secrets.token_hex(3)
        self._due = math.inf
        self._streamed_at = -math.inf
        self._busy_delay = 0.0
        """How long a quick step takes at this load. A write in its middle would only add load."""
        self._buffer = BUFFER_SECONDS
        self._permitted: set[str] = set()
        """The keys of the open calls that needed a permit. Their results are not held back."""
        self._pending_since = self._sending_since = math.inf

    @property
    def is_behind(self) -> bool:
        oldest = min(self._pending_since, self._sending_since)
        return time.monotonic() - oldest > _LONGEST_LAG_SECONDS

    @property
    def is_awaited(self) -> bool:
        """Someone is waiting for the workflow's reply to a write."""
        return bool(self._waiters or self._sending_waiters)

    def attach(self, handle: WorkflowHandle[Any, Any], writes: int) -> None:
        """Go on writing through another activity, which has a new claim."""
        self._handle, self.writes, self.written_bytes = handle, writes, 0
        self._seq, self._salt, self.on_need = 0, secrets.token_hex(3), None

    def add(self, *entries: Entry) -> None:
        """Entries that are added together are written together."""
        if not entries:
            return
        with self.lock:
            is_urgent = bool(self._permitted)
            self._append(entries)
            buffer = max(BUFFER_SECONDS if is_urgent else self._buffer, self._busy_delay)
            delay = self._interval() if self.writes >= _SPARING_FROM else buffer
            self._schedule(time.monotonic() + min(delay, _LONGEST_BUFFER_SECONDS))

    def write_now(self, *entries: Entry) -> Future[bool]:
        """Write at once. The future says whether the workflow permitted the calls in the write."""
        waiter: Future[bool] = Future()
        waiter.set_running_or_notify_cancel()
        with self.lock:
            self._append(entries)
            self._waiters.append(waiter)
            self._schedule(0)
        return waiter

    def begin_reply(self, source: str) -> None:
        """The source's model is about to stream. Its text goes live, if any reader could get it."""
        with self.lock:
            self._add_held(self._live.close(source))
            if opening := self._live.open(source, self._fall_back):
                # It goes with the write that is due, which is often done before the first word.
                self._close_streams()
                self._pending.append(opening)

    def holds_text(self, source: str) -> bool:
        """The text that the source is streaming is not being stored."""
        with self.lock:
            return self._live.holds(source)

    def add_text(self, source: str, text: str, *, reasoning: bool) -> None:
        with self.lock:
            opening = self._live.add(source, text, reasoning=reasoning)
            if not self._live.holds(source):
                self._stream_text(source, text, reasoning)
                self._schedule_text()
            elif opening and opening in self._pending:
                self._schedule_text()

    def add_report(self, report: Report) -> None:
        """Only the latest report of a call is written."""
        with self.lock:
            if stream := self._streams.get(("report", report.key)):
                self._pending[stream[0]] = report
            else:
                self._open_stream(("report", report.key), report)
                self._schedule_text()

    async def write(self, on_reply: Callable[[PollReply], None]) -> None:
        """Write until cancelled. Raises `Refused` once this attempt has lost the run."""
        while True:
            while (delay := self._due - time.monotonic()) > 0:
                self._wake.clear()
                timer = self._loop.call_later(min(delay, 3600), self._wake.set)
                await self._wake.wait()
                timer.cancel()
            with self.lock:
                self._sending_since = self._pending_since
                self._sending, self._sending_waiters = self._take()
                has_progress = not self.state.attempts_without_progress
            began = time.monotonic()
            with timing_a_write():
                permitted, reply = await self._commit()
            ended = time.monotonic()
            self._note_load(ended - began, ended)
            self._sending, self._sending_since = [], math.inf
            waiters, self._sending_waiters = self._sending_waiters, []
            self.has_written_progress = has_progress
            self._seq += 1
            self.writes += 1
            on_reply(reply)
            for waiter in waiters:
                waiter.set_result(permitted)
            agent_loop().loop.call_soon_threadsafe(self._note_load, ended - began, ended)

    def _note_load(self, round_trip: float, since: float) -> None:
        """On the agents' loop, the time since the write ended is the wait for one turn there."""
        waited = time.monotonic() - since
        self._busy_delay = min(3 * round_trip + _TURNS_IN_A_STEP * waited, _LONGEST_LAG_SECONDS)

    def take_unsent(self) -> list[list[Entry]]:
        """What `write` did not get to. Cancel that before the worker's loop runs again."""
        with self.lock:
            self._add_held(self._live.close())
            batches = [self._sending, self._take()[0]]
            self._sending, self._sending_since = [], math.inf
        return batches

    async def for_a_result(self, batches: list[list[Entry]]) -> list[Json]:
        """The batches as the activity's result carries them. They permit no call."""
        # An empty write may be in flight, so its number must go to nothing else.
        numbered = enumerate(batches if any(batches) else (), self._seq)
        return [await self._batch(_without_calls(entries), seq) for seq, entries in numbered]

    async def _commit(self) -> tuple[bool, PollReply]:
        id = f"{self.state.claim}.{self._seq}.{self._salt}"
        try:
            batch = await self._batch(self._sending, self._seq)
            return True, await update(self._handle, names.COMMIT, in_order(batch), id)
        except Refused as refusal:
            if refusal.type != STOPPING:
                raise
        batch = await self._batch(_without_calls(self._sending), self._seq)
        return False, await update(self._handle, names.COMMIT, in_order(batch), f"{id}s")

    async def _batch(self, entries: list[Entry], seq: int) -> Json:
        if self._parts_sent[0] != (write := (self.state.claim, seq)):
            self._parts_sent = (write, set())
        wire = [entry.wire() for entry in entries]
        wire, size = await send_entries(self._handle, wire, self._parts_sent[1])
        self.written_bytes += size
        clears = any(map(_asks_for_a_permit, entries))
        return Batch(claim=self.state.claim, seq=seq, entries=wire, clears=clears).wire()

    def _append(self, entries: tuple[Entry, ...]) -> None:
        self._add_held(self._live.before(entries))
        self._close_streams()
        if self.on_need:
            self.on_need()
        for entry in entries:
            fold.apply(self.state, entry)
            if isinstance(entry, Call):
                self._buffer = BATCH_SECONDS if entry.read_only else BUFFER_SECONDS
                self._permitted.update([] if entry.read_only else [entry.key])
        if self._permitted:
            self._permitted &= self.state.checkpoint.calls.keys()
        self._pending_since = min(self._pending_since, time.monotonic())
        self._pending += map(self._streamed.abridge, entries)

    def _fall_back(self, channel: str) -> None:
        with self.lock:
            if held := self._live.fall_back(channel):
                self._add_held(held)
                self._schedule_text()

    def _add_held(self, texts: list[Text]) -> None:
        for each in texts:
            self._stream_text(each.source, each.text, each.reasoning)

    def _stream_text(self, source: str, text: str, reasoning: bool) -> None:
        if ("text" if reasoning else "reasoning", source) in self._streams:
            self._close_streams()
        key = ("reasoning" if reasoning else "text", source)
        if key not in self._streams:
            self._open_stream(key, Text(source=source, text="", reasoning=reasoning))
        self._streams[key][1].append(text)
        if not reasoning:
            self._streamed.add(source, text)

    def _open_stream(self, key: tuple[str, str], entry: Entry) -> None:
        self._streams[key] = (len(self._pending), [])
        self._pending.append(entry)

    def _schedule_text(self) -> None:
        if self.writes < _QUIET_FROM:
            soonest = time.monotonic() + max(_FIRST_TEXT, self._busy_delay - BUFFER_SECONDS)
            self._schedule(max(soonest, self._streamed_at + self._interval()))

    def _close_streams(self) -> None:
        """Close the entries that later text would otherwise be merged into."""
        for index, chunks in self._streams.values():
            if chunks:
                text = {"text": "".join(chunks)}
                self._pending[index] = self._pending[index].model_copy(update=text)
        self._streams = {}

    def _take(self) -> tuple[list[Entry], list[Future[bool]]]:
        self._close_streams()
        entries, waiters = self._pending, self._waiters
        self._pending, self._waiters, self._due = [], [], math.inf
        self._pending_since = math.inf
        if any(isinstance(entry, Text | Report) for entry in entries):
            self._streamed_at = time.monotonic()
        return entries, waiters

    def _interval(self) -> float:
        return float(self._text_interval * 2 ** (max(0, self.writes - _SLOW_FROM) / 100))

    def _schedule(self, due: float) -> None:
        if due < self._due and not self._loop.is_closed():
            self._due = due
            self._loop.call_soon_threadsafe(self._wake.set)


def _without_calls(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not _asks_for_a_permit(entry)]


def _asks_for_a_permit(entry: Entry) -> bool:
    return isinstance(entry, Call) and not entry.read_only
