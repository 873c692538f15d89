"""Stops or resumes many runs at once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from strands_belay.client.listing import RunFilter
from strands_belay.client.run import Run
from strands_belay.contract import names
from strands_belay.contract.errors import BelayError
from strands_belay.contract.requests.request import Limits, StopMode
from strands_belay.contract.views.models import ENDINGS, RunSummary

_AT_ONCE = 16


@dataclass(frozen=True)
class Outcome:
    """What became of one run. With an `error`, it is as it was."""

    id: str
    resumed_as: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Selection:
    """Runs as they were listed. One that starts later is not among them."""

    stoppable: Sequence[RunSummary]
    resumable: Sequence[RunSummary]
    """Those that did not complete, less any that has been resumed or is a workflow's child."""
    _get: Callable[[str], Run]

    @classmethod
    async def matching(
        cls,
        wanted: RunFilter,
        since: timedelta | None,
        list_runs: Callable[..., AsyncIterator[RunSummary]],
        get: Callable[[str], Run],
    ) -> "Selection":
        # An ended run's resume need not match, so only filters that cannot hide one narrow this.
        status = None if wanted.status in ENDINGS else wanted.status
        listed = list_runs(status=status, owner=wanted.owner, started_after=wanted.started_after)
        rows = [row async for row in listed]
        resumed, now = {row.resumes for row in rows}, datetime.now(UTC)
        matches = [
            row
            for row in rows
            if wanted.matches(row)
            if not (wanted.started_before and row.started_at >= wanted.started_before)
            if not (since and row.ended_at and now - row.ended_at > since)
        ]
        unfinished = [row for row in matches if row.status in ENDINGS and row.status != "completed"]
        return cls(
            [row for row in matches if row.status not in ENDINGS],
            [row for row in unfinished if row.id not in resumed and row.parent is None],
            get,
        )

    def stop(self, reason: str | None = None, *, mode: StopMode = "now") -> AsyncIterator[Outcome]:
        """Stop each of `stoppable` as the outcomes are read."""

        async def stop(id: str) -> None:
            await self._get(id).stop(reason, mode=mode)

        return _for_each(self.stoppable, stop)

    def resume(
        self, *, timeout: timedelta | None = None, limits: Limits | None = None
    ) -> AsyncIterator[Outcome]:
        """Resume each of `resumable` as the outcomes are read. To do it again starts no more."""

        async def resume(id: str) -> str:
            run = self._get(id)
            new_id = names.only_resume_id(run.workflow_id)
            return (await run.resume(id=new_id, timeout=timeout, limits=limits)).id

        return _for_each(self.resumable, resume)


async def _for_each(
    rows: Sequence[RunSummary], act: Callable[[str], Awaitable[Any]]
) -> AsyncIterator[Outcome]:
    async def outcome(id: str) -> Outcome:
        try:
            return Outcome(id, resumed_as=await act(id))
        except BelayError as error:
            return Outcome(id, error=str(error))

    for start in range(0, len(rows), _AT_ONCE):
        for each in await asyncio.gather(
            *(outcome(it.id) for it in rows[start : start + _AT_ONCE])
        ):
            yield each
