"""A file's events as a replay uses them up: which are left, and whose turn it is."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any

from strands_belay.contract.journal import messages, told
from strands_belay.contract.requests.request import as_blocks
from strands_belay.contract.views import run_file as f
from strands_belay.contract.wire import Json, decode

_PATIENCE_SECONDS = 5.0
"""How long all must be quiet before an event that is being waited for is taken as left out."""
_LOOK_AGAIN_SECONDS = 0.002
_LONGEST_LOOK_SECONDS = 0.01
"""If the next look comes later, the process was busy or stalled. That time was not quiet."""


class EventUse(IntEnum):
    UNUSED = auto()
    TAKEN = auto()
    """The code has asked for it."""
    GIVEN = auto()
    """The code has had it, or it is no longer waited for."""


@dataclass(eq=False)
class Recorded:
    event: Any
    place: int
    step: int | None
    """Its own number, or that of its agent's last step before it."""
    use: EventUse = EventUse.UNUSED
    is_passed_over: bool = False
    setup: f.Setup | None = None
    """For a request: all its parts."""
    values: list[Json] = field(default_factory=list)
    """For each of a tool's `changes`: the values of that record, as far as the file has them."""
    open_requests: list["Recorded"] = field(default_factory=list)
    """Those that had been sent when it ended, and that ended later."""


Lane = tuple[str | None, str]
"""The key of the call that an agent is inside, and the agent's family. Its events are in order."""


class Recording:
    """Any thread may use it. Hold `lock` from finding an event to taking it."""

    def __init__(self, file: f.RunFile) -> None:
        self.file, self.lock = file, threading.RLock()
        self.events: list[Recorded] = []
        self.taken = 0
        self._unused: dict[tuple[type, Lane], dict[Recorded, None]] = defaultdict(dict)
        self._entered: dict[str, str] = {}
        """For each call that the replay has really made: its key in the file, by its key now."""
        self._requests: dict[str, list[Recorded]] = defaultdict(list)
        self._last_read: dict[str, tuple[int, list[Json]]] = {}
        self._results = {it.key: it.result for it in file.events if isinstance(it, f.ToolRun)}
        ended = {it.key for it in file.events if isinstance(it, f.ToolRun | f.FunctionRun)}
        self._unfinished = {it.inside for it in file.events if it.inside} - ended
        """The keys of the calls that have steps inside them, and no result."""
        self._met: set[str] = set()
        self._progress_at = time.monotonic()
        self._index()

    def _index(self) -> None:
        steps: dict[str, int] = {}
        values: dict[str, Json] = defaultdict(dict)
        for place, event in enumerate(self.file.events):
            family = told.family(event.source)
            if isinstance(event, f.ModelRequest) and event.step:
                steps[event.source] = event.step
            self.events.append(it := Recorded(event, place, steps.get(event.source)))
            self._unused[type(event), (event.inside, family)][it] = None
            if isinstance(event, f.ModelRequest):
                requests = self._requests[family]
                if event.told is not None:
                    last = (requests and requests[-1].setup) or f.Setup()
                    changed = {
                        name: getattr(event.told, name) for name in event.told.model_fields_set
                    }
                    it.setup = last.model_copy(update=changed)
                requests.append(it)
                for earlier in self._ended_during(it):
                    earlier.open_requests.append(it)
            for change in event.changes if isinstance(event, f.ToolRun) else ():
                now = {k: v for k, v in values[change.source].items() if k not in change.drop}
                now |= change.put
                now |= {key: [*now.get(key, ()), *tail] for key, tail in change.extend.items()}
                it.values.append(now)
                values[change.source] = now
        following = None
        for it in reversed(self.events):  # A try that failed is a part of the step after it.
            if isinstance(it.event, f.ModelRequest):
                it.step = following = it.event.step or following or (it.step or 0) + 1

    def _ended_during(self, recorded: Recorded) -> list[Recorded]:
        return self.events[max(recorded.place - recorded.event.overlaps, 0) : recorded.place]

    def meet(self, key: str) -> bool:
        """The replay has come to a call. True if that has recorded steps, and no result."""
        self._met.add(key)
        return key in self._unfinished

    def lane(self, scope_key: str, source: str) -> Lane:
        inside = f.call_around(scope_key)
        return inside and self._entered.get(inside, inside), told.family(source)

    def enter(self, key: str, recorded: Recorded | None) -> None:
        """The replay really makes this call, so it is to come to the events inside it."""
        self._entered[key] = recorded.event.key if recorded else key

    def unused(self, kind: type, lane: Lane) -> list[Recorded]:
        with self.lock:
            return list(self._unused.get((kind, lane), ()))

    def every(self, kind: type) -> list[Recorded]:
        return [it for it in self.events if isinstance(it.event, kind)]

    def take(self, recorded: Recorded) -> None:
        event = recorded.event
        with self.lock:
            self._unused[type(event), (event.inside, told.family(event.source))].pop(recorded, None)
            self.taken += recorded.use is EventUse.UNUSED
            recorded.use, self._progress_at = EventUse.TAKEN, time.monotonic()

    def give(self, recorded: Recorded) -> None:
        self.take(recorded)
        recorded.use = EventUse.GIVEN

    def is_reachable(self, recorded: Recorded) -> bool:
        """Nothing inside a tool happens unless the tool is run."""
        return recorded.event.inside is None or recorded.event.inside in self._entered.values()

    def left_over(self) -> list[Recorded]:
        """What the code was to ask for, and has not."""
        with self.lock:
            unused = [it for events in self._unused.values() for it in events]
            due = [it for it in unused if _is_asked_for(it.event) and self.is_reachable(it)]
        return sorted(due, key=lambda it: it.place)

    def is_used_up(self) -> bool:
        is_replying = any(it.use is EventUse.TAKEN for it in self.every(f.ModelRequest))
        with self.lock:
            # The steps inside a call are not due until the replay has come to that call.
            return not (is_replying or self.left_over() or self._unfinished - self._met)

    async def wait_for_turn(self, recorded: Recorded) -> None:
        """Calls that overlapped do so again, and end in their first order.

        The next prompt may depend on that order, and on the hooks that ran before another request.
        """
        await self.wait_for(recorded.open_requests, EventUse.TAKEN)
        earlier = self._ended_during(recorded)
        await self.wait_for([it for it in earlier if _is_asked_for(it.event)], EventUse.GIVEN)

    async def wait_for(self, others: list[Recorded], use: EventUse) -> None:
        def awaited() -> list[Recorded]:
            with self.lock:
                behind = (it for it in others if it.use < use and not it.is_passed_over)
                return [it for it in behind if self.is_reachable(it)]

        if others and not await self.until(lambda: not awaited()):
            for it in awaited():
                it.is_passed_over = True

    async def until(self, condition: Callable[[], object]) -> bool:
        """False if the replay has gone quiet first. It polls, since agents can be on many loops."""
        quiet = 0.0
        while not condition():
            if quiet > _PATIENCE_SECONDS:
                return False
            looked_at = time.monotonic()
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            waited = min(time.monotonic() - looked_at, _LONGEST_LOOK_SECONDS)
            quiet = 0 if self._progress_at > looked_at else quiet + waited
        return True

    def messages_of(self, recorded: Recorded) -> list[Json]:
        """A request's messages, decoded. Each request is stored as an edit of the one before."""
        family = told.family(recorded.event.source)
        with self.lock:
            count, said = self._last_read.get(family, (0, []))
            requests = self._requests[family]
            if not count or requests[count - 1].place > recorded.place:
                count, said = 0, decode(self.file.first_messages(family))
            while not count or requests[count - 1] is not recorded:
                if reply := count and requests[count - 1].event.reply:
                    said = [*said, {"role": "assistant", "content": decode(reply.content)}]
                said = messages.patch(
                    said, [self._whole(it) for it in requests[count].event.messages]
                )
                count += 1
            self._last_read[family] = (count, said)
        return said

    def _whole(self, item: Any) -> Any:
        if isinstance(item, list):
            return item
        content = item["content"]
        if content == f.PROMPT:
            content = as_blocks(self.file.prompt or [])
        elif isinstance(content, list):
            content = [
                {"toolResult": self._results[it[f.RESULT]]} if it.keys() == {f.RESULT} else it
                for it in content
            ]
        return {"role": item["role"], "content": decode(content)}


def _is_asked_for(event: f.FileEvent) -> bool:
    if isinstance(event, f.AnsweredQuestion):
        return event.type == "interrupt" and not event.is_a_tools and event.answer is not None
    return isinstance(event, f.ModelRequest | f.ToolRun | f.FunctionRun)
