"""Keeps a slow codec from making a workflow's replay outlast its task.

A worker that takes a workflow over must replay all of its history within one workflow task, and
Temporal calls the codec in turn for each payload that goes in or comes out. At 20 ms a call, a
long run would time out on every worker, and could not even be stopped. A longer timeout would
add its length to the delay that a dead worker causes. So during a replay, what goes in is decoded
ahead, many at a time, and what comes out is not encoded, because Temporal has it already.

One live task can have hundreds of payloads too, as when a pipeline starts its children. Those go
through the codec concurrently.
"""

import asyncio
from collections.abc import Collection
from concurrent.futures import Future

from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_commands import WorkflowCommand
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.client import Client
from temporalio.worker import Worker, WorkflowInstance

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.engine.attempt.attempt import logger
from strands_belay.engine.internals.workflow_worker import (
    call_codec_concurrently,
    intercept_workflows,
)
from strands_belay.history.decoding import CALLS_AT_ONCE, UNUSED, Decoded, DecodingAhead, inputs_in
from strands_belay.history.source import Source

_SHORT_REPLAY = 10
"""In activations. So short a replay would not repay a second read of the history."""


def speed_up_replays(worker: Worker, workflows: Collection[str]) -> None:
    """For these workflow types only. It does nothing to a worker that has no codec."""
    client, loop = worker.client, asyncio.get_running_loop()
    if client.data_converter.payload_codec is None:
        return
    codec = DecodingAhead(client.data_converter.payload_codec)

    def watch(instance: WorkflowInstance) -> None:
        if instance.get_info().workflow_type in workflows:
            setattr(instance, "activate", _Replay(instance, client, codec, loop).activate)  # noqa: B010

    try:
        intercept_workflows(worker, codec, watch)
        call_codec_concurrently(CALLS_AT_ONCE)
    except InvalidRequestError as error:
        logger.warning("%s Until then, a long run may time out on a new worker.", error)


class _Replay:
    def __init__(
        self,
        instance: WorkflowInstance,
        client: Client,
        codec: DecodingAhead,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._activate, self._info = instance.activate, instance.get_info()
        self._client, self._codec, self._loop = client, codec, loop
        self._replayed = 0
        self._ahead: Future[list[Decoded]] | None = None
        """The replay does not wait for it, and gets quick once it is done."""

    def activate(self, activation: WorkflowActivation) -> WorkflowActivationCompletion:
        """Temporal calls this on a workflow thread."""
        completion = self._activate(activation)
        is_evicted = any(job.HasField("remove_from_cache") for job in activation.jobs)
        if is_evicted or not activation.is_replaying:
            if self._ahead:
                self._ahead.cancel()
            self._ahead = None
            return completion
        for command in completion.successful.commands:
            _drop_payloads(command)
        self._replayed += 1
        if self._replayed == _SHORT_REPLAY:
            self._ahead = asyncio.run_coroutine_threadsafe(self._decode_ahead(), self._loop)
        return completion

    async def _decode_ahead(self) -> list[Decoded]:
        """If this fails, the replay only stays slow, and the next one tries again."""
        source = Source(self._client, self._info.workflow_id, "workflow")
        events = await source.undecoded_events(self._info.run_id)
        return await self._codec.decode_ahead(inputs_in(events, source.context))


def _drop_payloads(command: WorkflowCommand) -> None:
    """A replay only matches these with history, by kind and id, and sends them nowhere.

    A local activity and the answer to a query are left whole, since both are used after a replay.
    """
    match command.WhichOneof("variant"):
        case "update_response" if command.update_response.HasField("completed"):
            command.update_response.completed.CopyFrom(UNUSED)
        case "modify_workflow_properties":
            for value in command.modify_workflow_properties.upserted_memo.fields.values():
                value.CopyFrom(UNUSED)
        case "signal_external_workflow_execution":
            command.signal_external_workflow_execution.ClearField("args")
        case "schedule_activity":
            command.schedule_activity.ClearField("arguments")
            command.ClearField("user_metadata")
        case "start_child_workflow_execution":
            command.start_child_workflow_execution.ClearField("input")
            command.start_child_workflow_execution.ClearField("memo")
            command.ClearField("user_metadata")
        case "start_timer":
            command.ClearField("user_metadata")
