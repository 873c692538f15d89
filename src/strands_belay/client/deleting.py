"""Removes a conversation from Temporal: its runs, their children and forks, its log and archive.

A worker takes its turns out of any session's store.

Whatever names other workflows is removed after them. So a delete that was cut short can be
repeated, and finds all that is left.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy

from strands_belay.contract import names, owners, stores
from strands_belay.contract.conversations import ConversationMemo, TurnQueue
from strands_belay.contract.errors import NotFoundError, UnavailableError
from strands_belay.contract.protocol import Join
from strands_belay.contract.requests.request import StopRequest
from strands_belay.contract.wire import Json
from strands_belay.history import archives, lineage, log
from strands_belay.history.conversations import memo_of, source_of
from strands_belay.history.pages import Pages
from strands_belay.history.payloads import in_order
from strands_belay.history.runs import RunReader
from strands_belay.history.source import RPC_TIMEOUT, Source, translate_rpc_errors
from strands_belay.retries import Backoff

T = TypeVar("T")

STOP_SECONDS = 10.0
"""How long a run has to stop its tools and remote tasks before it is terminated."""
_REMOVAL_SECONDS = 180
SESSION_SECONDS = 30.0
"""How long a delete waits for a worker to take the turns out of their sessions."""
_AT_ONCE = 8
_START_TOOL = "start_run"


async def delete(client: Client, task_queue: str, conversation: str, *, wait: bool) -> bool:
    deletion = _Deletion(client, task_queue, conversation)
    own = await source_of(client, task_queue, conversation)
    removal = names.session_removal_id(own.workflow_id)
    await deletion.run(own, removal)
    if wait:
        await deletion.wait()
        await _wait_for_sessions(Source(client, removal, "removal from sessions"))
    return bool(deletion.removed)


class _Deletion:
    def __init__(self, client: Client, task_queue: str, conversation: str) -> None:
        self._client, self._task_queue, self._name = client, task_queue, conversation
        self._pages = Pages(client, task_queue, conversation)
        self._visited: set[str] = set()
        self._session_users: dict[str, stores.SessionUser] = {}
        self.removed: list[tuple[Source, str]] = []
        """Each workflow that Temporal has been asked to remove, with its Temporal run id."""

    async def run(self, own: Source, removal: str) -> None:
        # From here on it admits no turn, so the list of its runs is complete.
        await own.terminate(names.DELETED)
        latest = await own.describe()
        memo = await memo_of(latest) if latest else ConversationMemo()
        segments = await own.openings()
        # An import that was cut short leaves a page and no conversation.
        pages = await self._pages.existing((memo.head.page if memo.head else 1) + 1)
        now = await own.describe()
        if now and not (latest and now.run_id == latest.run_id):
            return  # Another delete has finished, and these pages are a new conversation's.

        turns, children = await self._logged_runs(pages)
        for run_id, _ in segments:
            turns += await _joined_runs(own, run_id)
        # A turn that is still running could write to a session after it has been cleared.
        await _each(
            dict.fromkeys([*memo.open, *turns[-1:], *filter(None, [memo.latest])]), self._end_turn
        )
        await self._ask_to_clear_sessions(removal, memo)
        since = datetime.fromtimestamp(memo.created_at, UTC) if memo.created_at else None
        if latest or turns:
            # The newest goes first, since each is found through the run that it was made from.
            for id in await lineage.copies_of(
                self._client, self._task_queue, self._name, turns, since
            ):
                await self._remove_run(id, parent=None)
        await _each(dict.fromkeys(turns), self._remove_turn)
        await _each(children, lambda child: self._remove_run(child, parent=None))
        await self._remove_archive(own.workflow_id)
        for run_id, _ in segments:
            await self._remove_if_there(names.watcher_workflow_id(run_id), "watcher")
        for page in reversed(pages):
            for original in await self._pages.originals(pages[page]):
                await self._remove(self._pages.source(page), original)
            await self._remove(self._pages.source(page), pages[page].run_id)
        await self._remove_segments(own, segments)
        log.forget(self._pages)

    async def wait(self) -> None:
        backoff = Backoff(longest_pause=1)
        for source, run_id in self.removed:
            while await source.describe(run_id):
                if backoff.exceeds(_REMOVAL_SECONDS):
                    raise UnavailableError(
                        f"Temporal has accepted the delete, and after {_REMOVAL_SECONDS} s has "
                        "yet to carry it out. Call delete again to go on waiting."
                    )
                await backoff.pause()

    async def _end_turn(self, id: str) -> None:
        with suppress(NotFoundError):
            description = await (reader := RunReader(self._client, id)).source.describe()
            if not description or (await reader.opening()).state.conversation != self._name:
                return
            if description.close_time is None:
                await _stop(reader)
            if record := (await reader.state(whole=False)).checkpoint.agents.get(stores.SOURCE):
                self._note_sessions(record.values)

    def _note_sessions(self, values: Json) -> None:
        for key, value in values.items():
            if key.startswith(stores.SESSION_USER):
                self._session_users[key] = stores.SessionUser.model_validate(value)

    async def _ask_to_clear_sessions(self, id: str, memo: ConversationMemo) -> None:
        if not self._session_users:
            return
        removal = stores.SessionRemoval(
            conversation=self._name,
            created_at=memo.created_at,
            owner=memo.owner,
            users=list(self._session_users.values()),
        )
        with translate_rpc_errors("removal from sessions"):
            await self._client.start_workflow(
                names.SESSION_REMOVAL_WORKFLOW,
                in_order(removal.wire()),
                id=id,
                task_queue=self._task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=RPC_TIMEOUT,
            )

    async def _remove_archive(self, holder: str) -> None:
        own = Source(self._client, names.archive_workflow_id(holder), "archive")
        for page, run_id in await archives.pages_of(self._client, own.workflow_id):
            await self._remove(page, run_id)
        await self._remove_segments(own, await own.openings())

    async def _logged_runs(self, pages: Iterable[int]) -> tuple[list[str], list[str]]:
        turns, children = [], []
        for page in pages:
            with suppress(NotFoundError):
                for record in await self._pages.records_of(page):
                    if change := record.change.agents.get(stores.SOURCE):
                        self._note_sessions(change.put)
                    if record.turn:
                        turns.append(record.turn.run)
                        children += record.turn.children
        return turns, children

    async def _remove_turn(self, id: str) -> None:
        with suppress(NotFoundError):
            # Once a run has left retention, an unrelated one can take its id.
            opening = await RunReader(self._client, id, self._task_queue).opening()
            if opening.state.conversation == self._name:
                await self._remove_run(id, parent=None)

    async def _remove_run(self, id: str, *, parent: str | None) -> None:
        """With `parent`, the run is left alone unless Temporal has it as that workflow's child."""
        if id in self._visited:
            return
        description = await (reader := RunReader(self._client, id)).source.describe()
        if description is None or parent not in (None, description.parent_id):
            return
        self._visited.add(id)
        if description.close_time is None:
            await _stop(reader)
        marker = None
        with suppress(NotFoundError):
            story = await reader.story(whole=False)
            marker = names.resumed_workflow_id(id, story.state.started_at)
            background = owners.prefix_of(id) + names.BACKGROUND_PREFIX
            # A call that was cut short may have started its run and not recorded that.
            unrecorded = [background + it.key for it in story.tool_calls if it.name == _START_TOOL]
            await _each(
                dict.fromkeys([*story.children, *unrecorded]),
                lambda it: self._remove_run(it, parent=None if it.startswith(background) else id),
            )
        await self._remove_archive(id)
        await self._remove_segments(reader.source, await reader.source.openings())
        # While the run can still be read, only this keeps it from being resumed a second time.
        if marker:
            await self._remove_if_there(marker, "marker")

    async def _remove_if_there(self, id: str, what: str) -> None:
        if found := await (source := Source(self._client, id, what)).describe():
            await self._remove(source, found.run_id)

    async def _remove_segments(
        self, source: Source, openings: list[tuple[str, HistoryEvent]]
    ) -> None:
        for run_id, first in reversed(openings):
            original = first.workflow_execution_started_event_attributes.original_execution_run_id
            # After a reset, the Temporal run that it replaced is outside the chain.
            if original not in ("", run_id):
                await self._remove(source, original)
            await self._remove(source, run_id)

    async def _remove(self, source: Source, run_id: str) -> None:
        await source.delete(run_id)
        self.removed.append((source, run_id))


async def _wait_for_sessions(removal: Source) -> None:
    """The removal deletes its own workflow once it is done."""
    backoff = Backoff(longest_pause=0.5)
    while (description := await removal.describe()) and description.close_time is None:
        if backoff.exceeds(SESSION_SECONDS):
            has_failed = any(
                it.attempt > 1 for it in description.raw_description.pending_activities
            )
            why = (
                "a worker's try has failed; its log says why"
                if has_failed
                else "no worker has done so"
            )
            raise UnavailableError(
                "The conversation is deleted. A worker is to take its turns out of its agent's "
                f"session, and {why}. That goes on by itself. Call delete again to wait for it."
            )
        await backoff.pause()


async def _joined_runs(conversation: Source, run_id: str) -> list[str]:
    """Every run that a segment heard of, including those that never had a turn."""
    runs: list[str | None] = []
    with suppress(NotFoundError):
        async for event in conversation.events(run_id):
            if payloads := event.workflow_execution_started_event_attributes.input.payloads:
                queue = TurnQueue.model_validate((await conversation.decode(payloads))[0])
                runs += [queue.current, *queue.queue, *(join.run for join in queue.inbox)]
                runs += [key.partition(":")[2] for key in queue.seen]
            elif join := await conversation.signal_in(event, names.JOIN, Join):
                runs.append(join.run)
    return [run for run in runs if run and run.isprintable() and names.fits(run)]


async def _stop(reader: RunReader) -> None:
    stop = StopRequest(reason="Its conversation was deleted.").wire()
    with suppress(NotFoundError, TimeoutError):
        await reader.source.signal(names.STOP, stop)
        async with asyncio.timeout(STOP_SECONDS):
            await reader.ending()
    await reader.source.terminate(names.DELETED)


async def _each(items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    remaining = iter(items)

    async def take_turns() -> None:
        for item in remaining:
            await work(item)

    tasks = [asyncio.create_task(take_turns()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
