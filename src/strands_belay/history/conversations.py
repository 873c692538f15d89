"""Reaches a conversation from outside a workflow: to ask for a turn, and to read what it kept."""

from dataclasses import dataclass, field
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from strands_belay.contract import chunks, names
from strands_belay.contract.entries import Chunk, LoadedCheckpoint, Unpack, parse_entry
from strands_belay.contract.protocol import TASK_TIMEOUT_SECONDS, Collected, Join, Turn
from strands_belay.contract.wire import Json
from strands_belay.history.source import RPC_TIMEOUT, Source


@dataclass
class ConversationRecord:
    seed: LoadedCheckpoint | None = None
    """The work of the last turn that ended with any."""
    turn: str | None = None
    """The run that was last given the turn. It may have ended and not been collected yet."""
    closed: bool = False
    parts: dict[str, dict[int, str]] = field(default_factory=dict)


async def join_conversation(client: Client, task_queue: str, join: Join) -> bool:
    """Ask for a turn, creating the conversation if need be. False if it has been closed."""
    try:
        await client.start_workflow(
            names.CONVERSATION_WORKFLOW,
            {},
            id=names.conversation_workflow_id(task_queue, join.conversation),
            task_queue=task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            task_timeout=timedelta(seconds=TASK_TIMEOUT_SECONDS),
            start_signal=names.JOIN,
            start_signal_args=[join.wire()],
            rpc_timeout=RPC_TIMEOUT,
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def read_conversation(
    client: Client, task_queue: str, conversation: str
) -> ConversationRecord:
    id = names.conversation_workflow_id(task_queue, conversation)
    return await read_segment(Source(client, id, f"conversation {conversation!r}"))


async def read_segment(source: Source, run_id: str = "") -> ConversationRecord:
    kept, previous, contexts = ConversationRecord(), "", {}
    entries: list[Json] = []
    async for event in source.events(run_id):
        match event.WhichOneof("attributes"):
            case "workflow_execution_started_event_attributes":
                started = event.workflow_execution_started_event_attributes
                previous = started.continued_execution_run_id
                [floor] = await source.decode(started.input.payloads)
                kept.turn, kept.closed = floor.get("current"), floor.get("closed", False)
            case "workflow_execution_signaled_event_attributes":
                signal = event.workflow_execution_signaled_event_attributes
                kept.closed |= signal.signal_name == names.CLOSE
                if signal.signal_name == names.PART:
                    part = parse_entry((await source.decode(signal.input.payloads))[0])
                    if isinstance(part, Chunk):
                        kept.parts.setdefault(part.key, {})[part.index] = part.data
            case "signal_external_workflow_execution_initiated_event_attributes":
                sent = event.signal_external_workflow_execution_initiated_event_attributes
                run = sent.workflow_execution.workflow_id
                if sent.signal_name == names.TURN:
                    [turn] = await source.decode(sent.input.payloads, source.context_of(run))
                    if Turn.model_validate(turn).verdict == "go":
                        kept.turn = run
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
            entry = parse_entry(chunks.unpack(kept.parts[entry.key], entry.count)[0])
        assert isinstance(entry, LoadedCheckpoint)
        kept.seed = entry
    elif previous:
        kept.seed = (await read_segment(source, previous)).seed
    if kept.seed and not kept.turn:
        kept.turn = kept.seed.origin
    return kept
