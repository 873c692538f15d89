"""Webhooks, on the workflow's side. Each post is a small workflow, so no run waits for one.

An open run that has a webhook has one such workflow waiting for its end, so that even a terminate
is posted. A sleep posts nothing, and the questions of a pipeline's children are their own.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.workflow import ChildWorkflowCancellationType, ParentClosePolicy

from strands_belay.contract import names
from strands_belay.contract.journal.state import State
from strands_belay.contract.requests.webhooks import Notice
from strands_belay.contract.views import readings

_BACK_OFF = RetryPolicy(backoff_coefficient=3, maximum_interval=timedelta(hours=1))
_GIVE_UP = timedelta(days=3)


@workflow.defn(name=names.NOTICE_WORKFLOW, sandboxed=False)
class BelayNotice:
    @workflow.run
    async def run(self, input: Any) -> None:
        if Notice.model_validate(input).question is None:
            # Temporal cancels this when the run's history closes, even if that was by a terminate.
            with suppress(asyncio.CancelledError):
                await asyncio.Future()
        await workflow.execute_activity(
            names.POST_ACTIVITY,
            input,
            start_to_close_timeout=timedelta(seconds=30),
            schedule_to_close_timeout=_GIVE_UP,
            retry_policy=_BACK_OFF,
        )


class Notices:
    """Starts the notices of one segment of a run."""

    def __init__(self) -> None:
        self._begun: set[tuple[str, str | None]] = set()
        """Each is the id of a webhook, and that of a question or None for the ending."""
        self._starting: list[asyncio.Task[None]] = []

    def start_those_due(self, state: State) -> None:
        if not state.webhooks or state.ending:
            return
        asked = [question.id for question in readings.shown_questions(state)]
        for webhook in state.webhooks:
            new = [id for id in asked if (webhook, id) not in self._begun]
            due: list[str | None] = [] if (webhook, None) in self._begun else [None]
            self._begun.update((webhook, id) for id in [None, *new])
            for question in [*due, *new[:1]]:
                notice = Notice(
                    run=state.id, segment=workflow.info().run_id, webhook=webhook, question=question
                )
                self._starting.append(asyncio.create_task(_start(notice, state)))

    async def have_started(self) -> None:
        """Temporal drops the start of a child whose parent closes first."""
        while self._starting:
            await self._starting.pop()


async def _start(notice: Notice, state: State) -> None:
    ends = notice.question is None
    # A question that is still open after a rollover has had its notice, under the same id.
    occasion = notice.question or notice.segment
    with suppress(WorkflowAlreadyStartedError):
        await workflow.start_child_workflow(
            names.NOTICE_WORKFLOW,
            notice.wire(),
            id=names.notice_workflow_id(state.id, str(state.started_at), notice.webhook, occasion),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            parent_close_policy=ParentClosePolicy.REQUEST_CANCEL
            if ends
            else ParentClosePolicy.ABANDON,
            cancellation_type=ChildWorkflowCancellationType.ABANDON,
        )
