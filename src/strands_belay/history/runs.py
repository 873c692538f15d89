"""Reads one run, across all its segments."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionStatus

from strands_belay.contract import names
from strands_belay.contract.errors import ConflictError, InvalidRequestError, NotFoundError
from strands_belay.contract.journal.state import EarlierChild, State
from strands_belay.contract.requests.request import Prompt
from strands_belay.contract.views import readings
from strands_belay.contract.views.cursors import Cursor
from strands_belay.contract.views.models import Event, Progress, RunResult, ToolCall
from strands_belay.contract.wire import Json
from strands_belay.history.following import Replacements, StoredEvent, count_settled, merged
from strands_belay.history.forks import SegmentUpTo
from strands_belay.history.segment import Segment
from strands_belay.history.source import Source, let_others_run, not_found
from strands_belay.live.channels import Subscriber

_DELIVERY_SECONDS = 0.25
_Take = Callable[[list[Json]], None]


@dataclass(frozen=True)
class Story:
    state: State
    prompt: Prompt | None
    tool_calls: list[ToolCall]
    children: list[str]
    """The ids of the runs that it started."""


class RunReader:
    """With `task_queue`, a run on any other queue counts as not found."""

    def __init__(self, client: Client, id: str, task_queue: str | None = None) -> None:
        self.source = Source.of_run(client, id)
        self._task_queue = task_queue
        self._live = Subscriber(client, id)
        self._checked = False
        self._read_so_far: Segment | None = None
        """What `progress` has folded."""

    async def check(self) -> None:
        """Raise unless the id names a Belay run, so that no other workflow is ever touched."""
        if not self._checked:
            await self._check(await self.source.first())

    def of_run(self, id: str) -> "RunReader":
        return RunReader(self.source.client, id)

    def trust(self) -> None:
        """Skip `check`: the caller has just started this run."""
        self._checked = True

    async def state(self, run_id: str = "", *, whole: bool = True) -> State:
        """The state of the latest segment, or of the Temporal run `run_id`.

        Without `whole`, a turn's checkpoint has only an outline of the earlier turns.
        """
        return await self._with_checkpoint(await self._read(run_id, whole=whole), whole=whole)

    async def state_to_resume(self, from_step: int | None, *, has_prompt: bool) -> State:
        """The state that a resume starts from. Raises if there can be no such resume."""
        state = await self.state(whole=from_step is None)
        if from_step is not None and state.ending and from_step > state.steps:
            raise InvalidRequestError(f"No step {from_step}. The run took {state.steps}.")
        if from_step is None or from_step == state.steps:
            readings.check_resumable(state, has_prompt=has_prompt)
            return state if from_step is None else await self.state()
        readings.check_resumable(state, has_prompt=True)
        run_id = ""
        while (opening := await self.opening(run_id)).state.steps > from_step:
            run_id = opening.previous
        segment = SegmentUpTo(self.source, from_step)
        async for event in self.source.events(run_id):
            await segment.feed(event)
            if segment.is_cut:
                break
        return segment.fork()

    async def children(self) -> list[EarlierChild]:
        """A pipeline's children since its last `continue_as_new`, and those that it took over."""
        segment = await self._read()
        earlier, origin = segment.state.earlier_children, segment.state.origin
        if earlier is None and origin:
            earlier = await self.of_run(origin).children()
        return segment.children.with_earlier(earlier or [])

    async def first_segment(self) -> Segment:
        """As it began. It is the oldest that is still kept, with a prompt that was uploaded."""
        segment, run_id = await self.opening(), ""
        with suppress(NotFoundError):
            while segment.previous:
                segment, run_id = await self.opening(segment.previous), segment.previous
        return await self._read(run_id) if segment.awaits_upload else segment

    async def is_the_end(self, segment_id: str) -> bool:
        """Whether that Temporal run has closed for good, and not for a rollover or a reset."""
        latest = await self.source.describe()
        return bool(latest and latest.run_id == segment_id and latest.close_time)

    async def latest(self, matches: Callable[[Json], Any]) -> Json | None:
        """The fold's last event that matches. Segments are read newest first."""
        run_id, found = "", list[Json]()
        while True:
            segment = await self._read(run_id, take=lambda it: found.extend(filter(matches, it)))
            if found or not (run_id := segment.previous):
                return found[-1] if found else None

    async def after_delivery(self, id: str) -> State:
        """Wait until history shows the signal that was sent with `id`, and give the state then."""
        segment = await self._read()
        if id in segment.deliveries or id in segment.state.answer_ids or segment.state.ending:
            return segment.state
        if segment.previous and id in (await self._read(segment.previous)).deliveries:
            return segment.state
        # Temporal holds a signal back while a workflow task is under way.
        await asyncio.sleep(_DELIVERY_SECONDS)
        return await self.after_delivery(id)

    async def story(self, *, whole: bool) -> Story:
        """The state, with what the segments that are still kept tell of the run as a whole."""
        segment, events = await self._read_events("", whole=whole)
        state = await self._with_checkpoint(segment, whole=whole)
        with suppress(NotFoundError):
            while segment.previous:
                segment, earlier = await self._read_events(segment.previous, whole=False)
                events = earlier + events
        calls = {event["tool"].key: event["tool"] for event in events if _is_of_a_call(event)}
        children = [event["child"].id for event in events if "child" in event]
        children += [child.id for child in state.children.values()]
        ids = [id for id in dict.fromkeys(children) if id]
        return Story(state, segment.prompt, list(calls.values()), ids)

    async def _read_events(self, run_id: str, *, whole: bool) -> tuple[Segment, list[Json]]:
        events: list[Json] = []

        def take(new: list[Json]) -> None:
            events.extend(it for it in new if "tool" in it or "child" in it)

        return await self._read(run_id, whole=whole, take=take), events

    async def progress_after_a_stop(self) -> Progress:
        """The same as `progress`, for a caller that has sent a stop and must see it."""
        progress = await self.progress()
        if progress.status not in ("queued", "running", "waiting"):
            return progress
        await self.source.wait_for_buffered_signals()
        return await self.progress()

    async def progress(self) -> Progress:
        """Where the run stands. A second call reads only the events since the first."""
        # The fold is taken out while it changes, so that an overlapping call starts its own.
        segment, self._read_so_far = self._read_so_far, None
        if segment and (newer := await self.source.events_after(segment.last)) is not None:
            for event in newer:
                await segment.feed(event)
        else:
            segment = await self._read()
        if segment.state.loaded:
            self._read_so_far = segment
        state = await self._with_checkpoint(segment, whole=False)
        if not segment.live.by_source:
            return readings.progress(state)
        # An overlapping call may fold further events while this one waits for Redis.
        progress, text = readings.progress(state), state.checkpoint.transcript.model_copy(deep=True)
        replies = [replace(it) for it in segment.live.by_source.values()]
        streamed = await asyncio.gather(*(self._live.so_far(it.channel) for it in replies))
        for reply, pieces in zip(replies, streamed, strict=True):
            if pieces and pieces[0].start <= reply.stored:
                said = (it.after(reply.stored) for it in pieces if not it.is_reasoning)
                text.add(reply.source, "".join(said))
        return progress.model_copy(update={"text": text.text[-readings.TAIL :]})

    async def _read(
        self, run_id: str = "", *, whole: bool = False, take: _Take = lambda events: None
    ) -> Segment:
        """`take` is given the fold's events as they come."""
        segment = Segment(self.source, whole=whole)
        async for event in self.source.events(run_id):
            if event.event_id == 1:
                await self._check(event)
            take(await segment.feed(event))
        return segment

    async def _with_checkpoint(self, segment: Segment, *, whole: bool) -> State:
        state = segment.state
        if not state.loaded and segment.previous:
            # The work is still being copied forward, or the run ended before that.
            previous = await self.state(segment.previous, whole=whole)
            state.checkpoint, state.earlier = previous.checkpoint, previous.earlier
            state.loaded = True
        return state

    async def opening(self, run_id: str = "") -> Segment:
        """A segment as it stood when it began."""
        segment, first = Segment(self.source), await self.source.first(run_id)
        await self._check(first)
        await segment.feed(first)
        return segment

    async def is_pipeline(self) -> bool:
        started = (await self.source.first()).workflow_execution_started_event_attributes
        return started.workflow_type.name != names.RUN_WORKFLOW

    async def admission(self) -> State:
        """Wait until the run's conversation takes it in, or the run ends."""
        segment = Segment(self.source)
        async for event in self.source.events(follow=True):
            await segment.feed(event)
            if segment.admitted or segment.state.segment:
                break
        return segment.state

    async def ending(self) -> HistoryEvent:
        """Wait for the event that closes the run's last segment."""
        run_id = ""
        while True:
            close = await anext(self.source.events(run_id, follow=True, only_close=True))
            run_id = close.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
            if not run_id and not await self._is_reset(close):
                return close

    async def _is_reset(self, event: HistoryEvent) -> bool:
        """A reset terminates the Temporal run that it replaces, but the workflow goes on."""
        if not event.HasField("workflow_execution_terminated_event_attributes"):
            return False
        return (await self.source.description()).status != WorkflowExecutionStatus.TERMINATED

    async def result(self) -> RunResult:
        await self.check()
        close = await self.ending()
        if payloads := close.workflow_execution_completed_event_attributes.result.payloads:
            result = RunResult.model_validate((await self.source.decode(payloads))[0])
            if not result.clipped:
                return result
        return readings.result(await self.state(whole=False))

    async def stored_result(self) -> tuple[Json, datetime] | None:
        """What the workflow returned, and when. None if it is open, or ended in another way."""
        # A read of only the closing event would not end while the workflow is open.
        last = await anext(self.source.events_newest_first())
        if payloads := last.workflow_execution_completed_event_attributes.result.payloads:
            return (await self.source.decode(payloads))[0], last.event_time.ToDatetime(UTC)
        return None

    async def opening_state(self) -> State:
        """The state as the latest segment began, with the checkpoint that it was about to load."""
        return await self._with_checkpoint(await self.opening(), whole=False)

    def events(self, after: str | None, follow: bool) -> AsyncGenerator[Event]:
        """Only a reader that follows gets text ahead of the journal."""
        start = None if after is None else Cursor.parse(after)
        return merged(self._stored_events(start, follow), start, self._live if follow else None)

    async def _stored_events(
        self, start: Cursor | None, follow: bool
    ) -> AsyncGenerator[list[StoredEvent]]:
        """Text is held back until the read is at the present: a later event may replace it."""
        history, run_id = await self._history_holding(start, follow)
        held: list[StoredEvent] = []
        replacements = Replacements()
        while True:
            segment = Segment(self.source)
            async for page in history:
                for source_event in page:
                    if await self._is_reset(source_event):
                        yield held
                        raise ConflictError(
                            "The run's workflow was reset, so its events and cursors have changed. "
                            "Read them again without a cursor."
                        )
                    for event in await self._events_of(source_event, segment):
                        replacements.feed(event)
                        held.append(event)
                ready = count_settled(held)
                if ready < len(held) and follow and not segment.next:
                    is_present = await self.source.reaches_the_present(page, run_id)
                    ready = len(held) if is_present else ready
                if ready:
                    yield held[:ready]
                    del held[:ready]
            if not (run_id := segment.next):
                yield held
                return
            history = self.source.pages(run_id, follow=follow)

    async def _events_of(self, source_event: HistoryEvent, segment: Segment) -> list[StoredEvent]:
        events = []
        for offset, fields in enumerate(await segment.feed(source_event)):
            if fields["type"] == "finished" and not segment.state.loaded:
                fields["result"] = readings.result(await self.state(whole=False))
            cursor = Cursor(segment.state.segment, source_event.event_id, offset)
            events.append(StoredEvent(cursor, source_event.event_time.ToDatetime(UTC), fields))
        await let_others_run(source_event)
        return events

    async def _history_holding(
        self, cursor: Cursor | None, follow: bool
    ) -> tuple[AsyncIterator[Sequence[HistoryEvent]], str]:
        """The pages and the id of the cursor's segment, or of the oldest one that is kept."""
        latest = self.source.pages(follow=follow, probe=True)
        first = (page := await anext(latest))[0]
        await self._check(first)
        segment, run_id = Segment(self.source), ""
        await segment.feed(first)
        if cursor and cursor.segment > segment.state.segment:
            raise InvalidRequestError(f"The cursor {cursor} is not from this run.")
        while segment.state.segment > (cursor.segment if cursor else 0):
            try:
                earlier = await self.opening(segment.previous)
            except NotFoundError:
                if cursor is None:
                    break
                raise NotFoundError(
                    f"The events after {cursor} have left Temporal's retention. "
                    "Read without a cursor to get those that are left."
                ) from None
            run_id, segment = segment.previous, earlier
        pages = self.source.pages(run_id, follow=follow) if run_id else _chain(page, latest)
        return pages, run_id

    async def _check(self, first: HistoryEvent) -> None:
        if self._checked:
            return
        started = first.workflow_execution_started_event_attributes
        if self._task_queue not in (None, started.task_queue.name):
            raise not_found(self.source.what)
        if started.workflow_type.name != names.RUN_WORKFLOW and not await self._has_memo(first):
            raise not_found(self.source.what)
        self._checked = True

    async def _has_memo(self, first: HistoryEvent) -> bool:
        if names.MEMO in first.workflow_execution_started_event_attributes.memo.fields:
            return True
        # Started under its own workflow type, it sets its memo in its first task.
        handle = self.source.client.get_workflow_handle(self.source.workflow_id)
        return names.MEMO in (await handle.describe()).raw_info.memo.fields


def _is_of_a_call(event: Json) -> bool:
    return "tool" in event and event["type"] != "tool_skipped"


async def _chain(
    first: Sequence[HistoryEvent], rest: AsyncIterator[Sequence[HistoryEvent]]
) -> AsyncIterator[Sequence[HistoryEvent]]:
    yield first
    async for page in rest:
        yield page
