"""Decodes many of a history's payloads at once, ahead of whoever reads them one by one.

A codec may call a key service, and take 20 ms. A run has a payload for each write, so to decode
them in turn would make every read of a long run take seconds.

Payloads in `ExternalStorage` are still fetched one by one.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import (
    ActivitySerializationContext,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
    WorkflowSerializationContext,
)

_IN_ONE_CALL = 16
CALLS_AT_ONCE = 16

UNUSED = Payload(metadata={"encoding": b"belay/unused"})
"""It takes the place of a payload that nobody will read, and is never given to the codec."""

InContext = tuple[SerializationContext, Payload]
_Key = tuple[SerializationContext | None, bytes]


@dataclass
class Decoded:
    """The codec's answer for one payload. It is remembered only while someone holds this."""

    payload: Payload


class DecodingAhead(PayloadCodec, WithSerializationContext):
    """An app's codec, which is not asked again for what `decode_ahead` has got from it."""

    def __init__(
        self,
        codec: PayloadCodec,
        context: SerializationContext | None = None,
        decoded: "WeakValueDictionary[_Key, Decoded] | None" = None,
    ) -> None:
        self._codec, self._context = codec, context
        self._decoded = WeakValueDictionary() if decoded is None else decoded

    def with_context(self, context: SerializationContext) -> "DecodingAhead":
        if not isinstance(self._codec, WithSerializationContext):
            return self
        return DecodingAhead(self._codec.with_context(context), context, self._decoded)

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [UNUSED] if list(payloads) == [UNUSED] else await self._codec.encode(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        may_be_known = len(payloads) == 1 and self._decoded
        if may_be_known and (known := self._decoded.get(self._key(payloads[0]))):
            return [known.payload]
        return await self._codec.decode(payloads)

    async def decode_ahead(self, payloads: Iterable[InContext]) -> list[Decoded]:
        """It raises nothing. A payload that fails here is left for its reader to fail on."""
        by_codec: dict[SerializationContext | None, list[Payload]] = defaultdict(list)
        for context, payload in payloads:
            by_codec[context if isinstance(self._codec, WithSerializationContext) else None].append(
                payload
            )
        held: list[Decoded] = []
        calls = asyncio.Semaphore(CALLS_AT_ONCE)

        async def decode(codec: DecodingAhead, batch: list[Payload]) -> None:
            with suppress(Exception):
                # Some codecs change their input, so the keys are taken first, and they get copies.
                keys = [codec._key(payload) for payload in batch]
                async with calls:
                    results = await codec._codec.decode([Payload.FromString(it) for _, it in keys])
                # A codec may pack several payloads into one. Its results then cannot be paired.
                for key, result in list(zip(keys, results, strict=True)):
                    held.append(self._decoded.setdefault(key, Decoded(result)))

        await asyncio.gather(
            *(
                decode(self.with_context(context) if context else self, all[at : at + _IN_ONE_CALL])
                for context, all in by_codec.items()
                for at in range(0, len(all), _IN_ONE_CALL)
            )
        )
        return held

    def _key(self, payload: Payload) -> _Key:
        return self._context, payload.SerializeToString(deterministic=True)


def inputs_in(events: Iterable[HistoryEvent], own: WorkflowSerializationContext) -> list[InContext]:
    """What a workflow's updates and signals, and the results of its activities and children, hold.

    Results are found only if the events begin with the workflow's first.
    """
    return [
        (context, payloads[0])
        for context, payloads in _inputs_in(events, own)
        if len(payloads) == 1 and not payloads[0].external_payloads
    ]


def _inputs_in(
    events: Iterable[HistoryEvent], own: WorkflowSerializationContext
) -> Iterator[tuple[SerializationContext, Sequence[Payload]]]:
    workflow, activities = "", {}
    for event in events:
        kind = event.WhichOneof("attributes") or ""
        it: Any = getattr(event, kind, None)
        match kind.removesuffix("_event_attributes"):
            case "workflow_execution_started":
                workflow = it.workflow_type.name
            case "workflow_execution_update_accepted":
                yield own, it.accepted_request.input.args.payloads
            case "workflow_execution_signaled":
                yield own, it.input.payloads
            case "activity_task_scheduled" if workflow:
                activities[event.event_id] = context_of_activity(own, workflow, event)
            case "activity_task_completed" if workflow:
                yield activities[it.scheduled_event_id], it.result.payloads
            case "child_workflow_execution_completed" if workflow:
                id = it.workflow_execution.workflow_id
                child = WorkflowSerializationContext(namespace=own.namespace, workflow_id=id)
                yield child, it.result.payloads


def context_of_activity(
    own: WorkflowSerializationContext, workflow: str, scheduled: HistoryEvent
) -> SerializationContext:
    """A codec may choose its key by context, so a reader needs the one that encoded."""
    activity = scheduled.activity_task_scheduled_event_attributes
    return ActivitySerializationContext(
        namespace=own.namespace,
        workflow_id=own.workflow_id,
        workflow_type=workflow,
        activity_id=activity.activity_id,
        activity_type=activity.activity_type.name,
        activity_task_queue=activity.task_queue.name,
        is_local=False,
    )
