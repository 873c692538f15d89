"""Closes a conversation's pages when its workflow ends without doing so itself.

A workflow that an operator terminates or deletes runs no more code, and its pages would stay open,
and be billed, for ever. But Temporal cancels a child when its parent's history closes.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from strands_belay.contract import names
from strands_belay.contract.conversations import LogRequest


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
