"""Reaches a conversation from outside a workflow: to ask for a turn, and to read its work."""

from dataclasses import dataclass, field
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from strands_belay.contract import chunks, names, signals
from strands_belay.contract.entries import Chunk, LoadedCheckpoint, Unpack, parse_entry
from strands_belay.contract.protocol import TASK_TIMEOUT_SECONDS, Collected, Join, Turn
from strands_belay.contract.wire import Json
from strands_belay.history.source import RPC_TIMEOUT, Source, translate_rpc_errors


@dataclass
class ConversationRecord:
    work: LoadedCheckpoint | None = None
    """The work of the last turn that ended with any."""
    turn: str | None = None
    """The run that was last given the turn. It may have ended and not been collected yet."""
    closed: bool = False
    chunks: dict[str, dict[int, str]] = field(default_factory=dict)


async def find_workflow_id(client: Client, task_queue: str, conversation: str) -> str:
    """The id of the conversation's workflow, which need not exist yet."""
    id = names.conversation_workflow_id(task_queue, conversation)
    spelled_out = names.spelled_out_conversation_id(task_queue, conversation)
    if id == spelled_out:
        return id
    with translate_rpc_errors(f"conversation {conversation!r}"):
        try:
            await client.get_workflow_handle(spelled_out).describe(rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
                raise
            return id
    return spelled_out


async def join_conversation(client: Client, task_queue: str, join: Join) -> bool:
    """Ask for a turn, creating the conversation if need be. False if it has been closed."""
    try:
        await client.start_workflow(
            names.CONVERSATION_WORKFLOW,
            {},
            id=await find_workflow_id(client, task_queue, join.conversation),
            task_queue=task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            task_timeout=timedelta(seconds=TASK_TIMEOUT_SECONDS),
            start_signal=names.JOIN,
            start_signal_args=[join.model_copy(update={"retry": None}).wire()],
            rpc_timeout=RPC_TIMEOUT,
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def read_conversation(
    client: Client, task_queue: str, conversation: str
) -> ConversationRecord:
    id = await find_workflow_id(client, task_queue, conversation)
    return await read_segment(Source(client, id, f"conversation {conversation!r}"))


async def read_segment(source: Source, run_id: str = "") -> ConversationRecord:
    record, previous, contexts = ConversationRecord(), "", {}
    entries: list[Json] = []
    async for event in source.events(run_id):
        match event.WhichOneof("attributes"):
            case "workflow_execution_started_event_attributes":
                started = event.workflow_execution_started_event_attributes
                previous = started.continued_execution_run_id
                [turns] = await source.decode(started.input.payloads)
                record.turn, record.closed = turns.get("current"), turns.get("closed", False)
            case "workflow_execution_signaled_event_attributes":
                signal = event.workflow_execution_signaled_event_attributes
                if signal.signal_name not in (names.CLOSE, names.PART):
                    continue
                if (args := await source.try_decode(signal.input.payloads)) is None:
                    continue
                if signal.signal_name == names.CLOSE:
                    record.closed = True
                elif chunk := signals.read(Chunk, args):
                    record.chunks.setdefault(chunk.key, {})[chunk.index] = chunk.data
            case "signal_external_workflow_execution_initiated_event_attributes":
                sent = event.signal_external_workflow_execution_initiated_event_attributes
                run = sent.workflow_execution.workflow_id
                if sent.signal_name == names.TURN:
                    [turn] = await source.decode(sent.input.payloads, source.context_of(run))
                    if Turn.model_validate(turn).verdict == "go":
                        record.turn = run
            case "activity_task_scheduled_event_attributes":
                contexts[event.event_id] = source.context_of_activity(
                    event, names.CONVERSATION_WORKFLOW
                )
            case "activity_task_completed_event_attributes":
                done = event.activity_task_completed_event_attributes
                context = contexts[done.scheduled_event_id]
                [collected] = await source.decode(done.result.payloads, context)
                entries = Collected.model_validate(collected).entries or entries
    if entries:
        entry = parse_entry(entries[0])
        if isinstance(entry, Unpack):
            entry = parse_entry(chunks.unpack(record.chunks[entry.key], entry.count)[0])
        assert isinstance(entry, LoadedCheckpoint)
        record.work = entry
    elif previous:
        record.work = (await read_segment(source, previous)).work
    if record.work and not record.turn:
        record.turn = record.work.origin
    return record
