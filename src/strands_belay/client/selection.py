"""Stops or resumes many runs at once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar

from strands_belay.client import listing
from strands_belay.client.resuming import is_resumable
from strands_belay.client.run import Run
from strands_belay.contract import owners
from strands_belay.contract.errors import BelayError
from strands_belay.contract.requests.request import Limits, StopMode
from strands_belay.contract.views.models import ENDINGS, RunSummary

if TYPE_CHECKING:
    from strands_belay.client.belay import Belay

T = TypeVar("T")
R = TypeVar("R")
BulkAction = Literal["stop", "resume"]

_AT_ONCE = 16


@dataclass(frozen=True)
class Outcome:
    """What became of one run. With an `error`, it is as it was."""

    id: str
    resumed_as: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Selection:
    """Runs as they were listed. One that starts later is not among them.

    A pipeline takes the place of its children, since it stops and resumes them itself. If a child
    were stopped alone, the pipeline would go on without it, and no resume could mend that.
    """

    stoppable: Sequence[RunSummary]
    resumable: Sequence[RunSummary]
    """Those that did not complete, less any that has been resumed, followed or replaced."""
    _get: Callable[[str], Run]

    def groups(self, action: BulkAction) -> list[list[str]]:
        """The ids, with the turns of each conversation together and in the order to take them.

        Queued turns are stopped before the running one, or they would begin. They resume after it.
        """
        rows = self.stoppable if action == "stop" else self.resumable
        groups: dict[tuple[str, str], list[str]] = {}
        for row in sorted(rows, key=lambda row: row.started_at, reverse=action == "stop"):
            key = ("conversation", row.conversation) if row.conversation else ("run", row.id)
            groups.setdefault(key, []).append(row.id)
        return list(groups.values())

    def stop(self, reason: str | None = None, *, mode: StopMode = "now") -> AsyncIterator[Outcome]:
        """Stop each of `stoppable` as the outcomes are read."""

        async def stop(id: str) -> None:
            await self._get(id).stop(reason, mode=mode)

        return self._for_each("stop", stop)

    def resume(
        self, *, timeout: timedelta | None = None, limits: Limits | None = None
    ) -> AsyncIterator[Outcome]:
        """Resume each of `resumable` as the outcomes are read. To do it again starts no more."""

        async def resume(id: str) -> str:
            return (await self._get(id).resume(timeout=timeout, limits=limits)).id

        return self._for_each("resume", resume)

    async def _for_each(
        self, action: BulkAction, act: Callable[[str], Awaitable[str | None]]
    ) -> AsyncIterator[Outcome]:
        async def in_order(ids: list[str]) -> list[Outcome]:
            done: list[Outcome] = []
            for id in ids:
                if action == "resume" and done and done[-1].error:
                    # A turn that has been followed can no longer be resumed.
                    done.append(Outcome(id, error="The turn before it was not resumed."))
                    continue
                try:
                    done.append(Outcome(id, resumed_as=await act(id)))
                except BelayError as error:
                    done.append(Outcome(id, error=str(error)))
            return done

        async for outcomes in _in_batches(self.groups(action), in_order):
            for outcome in outcomes:
                yield outcome


async def select(
    belay: "Belay", wanted: listing.RunFilter, since: timedelta | None, action: BulkAction | None
) -> Selection:
    now, parents = datetime.now(UTC), dict[str, RunSummary | None]()

    async def outermost(row: RunSummary) -> RunSummary:
        """The run itself, or the pipeline that holds it and is open or ended as the run is."""
        if row.parent is None:
            return row
        if row.parent not in parents:
            parents[row.parent] = await listing.row_of(
                belay, owners.qualify(belay.owner, row.parent)
            )
        parent = parents[row.parent]
        is_alike = parent and (parent.status in ENDINGS) == (row.status in ENDINGS)
        return await outermost(parent) if parent and is_alike else row

    async def can_resume(row: RunSummary) -> RunSummary | None:
        id = owners.qualify(belay.owner, row.id)
        return row if await is_resumable(belay.client, belay.task_queue, id) else None

    rows: dict[str, RunSummary] = {}
    async for row in listing.everything(partial(listing.runs, belay, wanted)):
        is_wanted = action in (None, "resume" if row.status in ENDINGS else "stop")
        is_too_old = since and row.ended_at and now - row.ended_at > since
        if is_wanted and row.status != "completed" and not is_too_old:
            chosen = await outermost(row)
            rows.setdefault(chosen.id, chosen)
    unfinished = [
        row
        for row in rows.values()
        if row.status in ENDINGS and row.status != "completed" and row.parent is None
        if wanted.status in (None, row.status)
    ]
    return Selection(
        [row for row in rows.values() if row.status not in ENDINGS],
        [row async for row in _in_batches(unfinished, can_resume) if row],
        belay.get,
    )


async def _in_batches(items: Sequence[T], work: Callable[[T], Awaitable[R]]) -> AsyncIterator[R]:
    for start in range(0, len(items), _AT_ONCE):
        for result in await asyncio.gather(*map(work, items[start : start + _AT_ONCE])):
            yield result
