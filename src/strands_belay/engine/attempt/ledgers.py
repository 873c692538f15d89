"""A worker's link to ledgers. The requests of all its runs to one ledger travel together."""

import asyncio
import time
import uuid
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from datetime import timedelta

from temporalio.client import Client, WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from strands_belay.contract import names
from strands_belay.contract.ledger import DrawReply, DrawRequest, Ledger
from strands_belay.contract.protocol import TASK_TIMEOUT_SECONDS
from strands_belay.retries import is_retryable, retry

_INTERVAL_SECONDS = 0.25
_BURST = 4
"""This many updates can follow each other at once. Then there is one in each interval."""
_LARGEST_BATCH = 500
_UNAWAITED_SECONDS = 30
"""How long to go on trying when nobody waits for the reply. An audit makes up for the loss."""
_WHILE_CLOSING = (RPCStatusCode.NOT_FOUND, RPCStatusCode.FAILED_PRECONDITION, RPCStatusCode.ABORTED)

_Batch = list[tuple[DrawRequest, asyncio.Future[DrawReply]]]
_waiting: dict[tuple[Client, str], _Batch] = {}
_senders: set[asyncio.Task[None]] = set()


@dataclass(frozen=True)
class LedgerLink:
    client: Client
    id: str
    task_queue: str
    opening: Ledger
    """What the ledger begins with, if this is the first that it is asked."""

    def send(self, request: DrawRequest) -> asyncio.Future[DrawReply]:
        """Call it on the worker's loop. The request goes even if the future is cancelled."""
        if (key := (self.client, self.id)) not in _waiting:
            _waiting[key] = []
            # The task serves many runs, so it must not carry the trace of this one.
            task = asyncio.create_task(self._send_all(_waiting[key]), context=Context())
            _senders.add(task)
            task.add_done_callback(_senders.discard)
        _waiting[key].append((request, reply := asyncio.Future[DrawReply]()))
        return reply

    async def _send_all(self, waiting: _Batch) -> None:
        paid_until = time.monotonic()
        try:
            while waiting or time.monotonic() < paid_until:
                if not waiting:
                    await asyncio.sleep(0.01)
                    continue
                await asyncio.sleep(paid_until - time.monotonic() - _BURST * _INTERVAL_SECONDS)
                paid_until = max(paid_until, time.monotonic()) + _INTERVAL_SECONDS
                batch, waiting[:] = waiting[:_LARGEST_BATCH], waiting[_LARGEST_BATCH:]
                await self._send(batch)
        finally:
            del _waiting[self.client, self.id]

    async def _send(self, batch: _Batch) -> None:
        id, began = uuid.uuid4().hex, time.monotonic()

        def may_pass(error: BaseException) -> bool:
            is_closing = isinstance(error, RPCError) and error.status in _WHILE_CLOSING
            is_awaited = not all(reply.done() for _, reply in batch)
            is_wanted = is_awaited or time.monotonic() - began < _UNAWAITED_SECONDS
            return is_wanted and (is_closing or is_retryable(error))

        try:
            replies = await retry(lambda: self._update(batch, id), when=may_pass)
        except Exception as error:
            for _, reply in batch:
                if not reply.done():
                    reply.set_exception(error)
            return
        for (_, reply), value in zip(batch, replies, strict=True):
            if not reply.done():
                reply.set_result(value)

    async def _update(self, batch: _Batch, id: str) -> list[DrawReply]:
        # An owner's ledger closes when it has nothing to keep. A run's must never begin again.
        reuse = WorkflowIDReusePolicy
        start: WithStartWorkflowOperation[object, object] = WithStartWorkflowOperation(
            names.LEDGER_WORKFLOW,
            self.opening.wire(),
            id=self.id,
            task_queue=self.task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            id_reuse_policy=reuse.REJECT_DUPLICATE
            if self.opening.members
            else reuse.ALLOW_DUPLICATE,
            task_timeout=timedelta(seconds=TASK_TIMEOUT_SECONDS),
        )
        requests = [request.wire() for request, _ in batch]
        try:
            replies = await self.client.execute_update_with_start_workflow(
                names.DRAW, requests, id=id, start_workflow_operation=start
            )
        except WorkflowAlreadyStartedError:
            return [
                DrawReply(verdict="spent", limits=it.limits, spent=it.limits) for it, _ in batch
            ]
        finally:
            # The SDK puts an error here too, and asyncio would log it as never retrieved.
            with suppress(Exception, asyncio.CancelledError):
                async with asyncio.timeout(0):
                    await start.workflow_handle()
        return [DrawReply.model_validate(reply) for reply in replies]
