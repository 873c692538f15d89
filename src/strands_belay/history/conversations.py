"""Reaches a conversation from outside a workflow: to start it, ask for a turn, and read it."""

import time
from dataclasses import dataclass
from datetime import timedelta

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from strands_belay.contract import names, owners
from strands_belay.contract.conversations import ConversationMemo, TurnQueue
from strands_belay.contract.journal import repairs
from strands_belay.contract.journal.entries import LoadedCheckpoint
from strands_belay.contract.protocol import TASK_TIMEOUT_SECONDS, Join
from strands_belay.history import format1
from strands_belay.history.log import Context, read_context
from strands_belay.history.pages import Pages
from strands_belay.history.source import (
    RPC_TIMEOUT,
    Source,
    is_open,
    not_found,
    translate_rpc_errors,
)


@dataclass(frozen=True)
class StoredConversation:
    """A conversation as of one moment, in either format."""

    source: Source
    pages: Pages
    memo: ConversationMemo
    copy: LoadedCheckpoint | None = None
    """In format 1, the work of the last turn that ended with any."""

    async def context(self) -> Context:
        """What the turns that have ended leave to the next."""
        if self.copy and self.copy.checkpoint:
            closed = repairs.next_turn(self.copy.checkpoint)
            return Context(None, closed, self.copy.steers, self.copy.origin)
        return await read_context(self.pages, self.memo.head)

    async def is_closed(self) -> bool:
        """The memo tells of a close only once a worker has seen it, so history is read too."""
        if self.memo.closed:
            return True
        await self.source.wait_for_buffered_signals()
        async for event in self.source.events():
            signal = event.workflow_execution_signaled_event_attributes
            is_close = signal.signal_name == names.CLOSE
            if is_close and await self.source.try_decode(signal.input.payloads) is not None:
                return True
            if event.HasField("workflow_execution_cancel_requested_event_attributes"):
                return True
            if payloads := event.workflow_execution_started_event_attributes.input.payloads:
                [queue] = await self.source.decode(payloads)
                if queue.get("closed"):
                    return True
        return False


async def find_workflow_id(client: Client, task_queue: str, conversation: str) -> str:
    """The id of the conversation's workflow, which need not exist yet."""
    id = names.conversation_workflow_id(task_queue, conversation)
    spelled_out = names.spelled_out_conversation_id(task_queue, conversation)
    if id == spelled_out:
        return id
    with translate_rpc_errors(f"conversation {owners.unqualified(conversation)!r}"):
        try:
            await client.get_workflow_handle(spelled_out).describe(rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
                raise
            return id
    return spelled_out


async def source_of(client: Client, task_queue: str, conversation: str) -> Source:
    id = await find_workflow_id(client, task_queue, conversation)
    return Source(client, id, f"conversation {owners.unqualified(conversation)!r}")


async def join_conversation(client: Client, task_queue: str, join: Join) -> bool:
    """Ask for a turn, creating the conversation if need be. False if it has been closed.

    One whose workflow an operator has deleted counts as closed while its pages are kept. To create
    it again would go on, with no sign, as if nothing had been said.
    """
    source = await source_of(client, task_queue, join.conversation)
    if await _send_join(source, join):
        return True
    if await Pages(client, task_queue, join.conversation).outlive_a_conversation():
        # Or else another turn has created it, and been recorded, since the first try.
        return await _send_join(source, join)
    queue = TurnQueue(name=join.conversation, owner=join.owner, agent=join.agent)
    return await start_conversation(client, task_queue, queue, join)


async def is_still_open_to(client: Client, task_queue: str, join: Join) -> bool:
    """Whether a run that has asked for a turn can yet get one. It creates no conversation."""
    source = await source_of(client, task_queue, join.conversation)
    description = await source.describe()
    if description is None or not is_open(description):
        return False
    # The conversation ignores a request that it has had, and one that took its name has had none.
    return join.run in (await memo_of(description)).open or await _send_join(source, join)


async def _send_join(source: Source, join: Join) -> bool:
    """False if the conversation has no open workflow."""
    handle = source.client.get_workflow_handle(source.workflow_id)
    request = join.model_copy(update={"retry": None}).wire()
    try:
        await handle.signal(names.JOIN, request, rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return True


async def start_conversation(
    client: Client, task_queue: str, queue: TurnQueue, join: Join | None = None
) -> bool:
    """False if it exists. With `join`, one that is still open is sent that, and it is True."""
    queue.created_at = queue.updated_at = time.time()
    try:
        await client.start_workflow(
            names.CONVERSATION_WORKFLOW,
            queue.wire(),
            id=await find_workflow_id(client, task_queue, queue.name),
            task_queue=task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            task_timeout=timedelta(seconds=TASK_TIMEOUT_SECONDS),
            memo={names.CONVERSATION_MEMO: queue.memo().wire()},
            start_signal=names.JOIN if join else None,
            start_signal_args=[join.model_copy(update={"retry": None}).wire()] if join else [],
            rpc_timeout=RPC_TIMEOUT,
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def read_conversation(client: Client, task_queue: str, name: str) -> StoredConversation:
    source, pages = await source_of(client, task_queue, name), Pages(client, task_queue, name)
    description = await source.describe()
    if description is None or await is_being_deleted(source, description):
        raise not_found(source.what)
    memo = await memo_of(description)
    if memo.has_log:
        return StoredConversation(source, pages, memo)
    copy, latest = await format1.read_latest(source, description.run_id)
    # The worker may have upgraded it meanwhile, and then has given turns that this read would miss.
    if (again := await source.describe()) and (newer := await memo_of(again)).has_log:
        return StoredConversation(source, pages, newer)
    open = [latest] if latest and not (copy and copy.origin == latest) else []
    memo = memo.model_copy(update={"latest": latest, "open": open})
    return StoredConversation(source, pages, memo, copy)


async def last_to_join(client: Client, task_queue: str, name: str) -> str | None:
    """The run that last asked for a turn. No worker need have seen it, and it may be refused."""
    source = await source_of(client, task_queue, name)
    await source.wait_for_buffered_signals()
    async for event in source.events_newest_first():
        if join := await source.signal_in(event, names.JOIN, Join):
            return join.run
    return None


async def memo_of(execution: WorkflowExecution) -> ConversationMemo:
    memo = ConversationMemo.model_validate(await execution.memo_value(names.CONVERSATION_MEMO, {}))
    has_ended = execution.status != WorkflowExecutionStatus.RUNNING
    return memo.model_copy(update={"closed": True}) if has_ended else memo


async def is_being_deleted(source: Source, execution: WorkflowExecution) -> bool:
    return await source.why_terminated(execution) == names.DELETED
