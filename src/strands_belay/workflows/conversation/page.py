"""The `BelayConversationPage` workflow. See `history/pages.py` for why it is not meant to run."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from temporalio import workflow
from temporalio.common import RawValue

from strands_belay.contract import names


@workflow.defn(name=names.PAGE_WORKFLOW, sandboxed=False)
class BelayConversationPage:
    @workflow.run
    async def run(self) -> None:
        """Only a cancel wakes a page. If it then closed, Temporal's retention would remove it."""
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    @workflow.signal(dynamic=True)
    def _on_record(self, name: str, args: Sequence[RawValue]) -> None:
        """Temporal would keep a signal that has no handler in the worker's memory."""
