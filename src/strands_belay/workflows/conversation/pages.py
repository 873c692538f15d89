"""A conversation's pages, and the watcher that closes them if its workflow does not.

A workflow that an operator terminates or deletes runs no more code, and its pages would stay open,
and be billed, for ever. But Temporal cancels a child when its parent's history closes.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import FailureError

from strands_belay.contract import names
from strands_belay.contract.conversations import LogRequest


@workflow.defn(name=names.PAGE_WORKFLOW, sandboxed=False)
class BelayConversationPage:
    """See `history/pages.py` for why it is not meant to run."""

    @workflow.run
    async def run(self) -> None:
        """Only a cancel wakes a page. If it then closed, Temporal's retention would remove it."""
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    @workflow.signal(dynamic=True)
    def _on_record(self, name: str, args: Sequence[RawValue]) -> None:
        """Temporal would keep a signal that has no handler in the worker's memory."""


@workflow.defn(name=names.WATCHER_WORKFLOW, sandboxed=False)
class BelayConversationWatcher:
    @workflow.run
    async def run(self, input: Any) -> None:
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        await workflow.execute_activity(
            names.LOG_ACTIVITY, input, start_to_close_timeout=timedelta(minutes=10)
        )


async def watch_this_segment(request: LogRequest) -> None:
    """It returns only if an operator ends the watcher. The next segment has one again."""
    with suppress(FailureError):
        await workflow.execute_child_workflow(
            names.WATCHER_WORKFLOW,
            request.wire(),
            id=names.watcher_workflow_id(workflow.info().run_id),
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        )
