"""One workflow's history events and their payloads, read so as to outlast a server restart."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, Literal, Self, TypeVar

from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.enums.v1 import HistoryEventFilterType, TaskQueueType
from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DeleteWorkflowExecutionRequest,
    DescribeTaskQueueRequest,
    GetWorkflowExecutionHistoryRequest,
    GetWorkflowExecutionHistoryResponse,
    GetWorkflowExecutionHistoryReverseRequest,
)
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.client import WorkflowExecution as ListedWorkflow
from temporalio.common import RawValue
from temporalio.converter import DataConverter, SerializationContext, WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from strands_belay.contract import owners
from strands_belay.contract.errors import BelayError, NotFoundError, UnavailableError
from strands_belay.contract.journal import signals
from strands_belay.contract.wire import Wire
from strands_belay.history import decoding
from strands_belay.retries import is_retryable, retry

W = TypeVar("W", bound=Wire)

RPC_TIMEOUT = timedelta(seconds=10)
NEVER = timedelta(days=36_500)
"""The start delay of a workflow that only holds data, and that no worker is to run."""
LONGEST_PAUSE_SECONDS = 0.5
"""Between retries of a call to Temporal. It bounds the delay after a server restart."""
_EVENTS_IN_A_ROW = 32
"""A whole page can be folded with no await, so a reader lets other tasks run after this many."""
_NEWEST_PAGE = 16
_TASK_POLL_SECONDS = 0.05
_LARGEST_PAGE = 256
_FEW_PAYLOADS = 4


def describe_run(id: str) -> str:
    return f"run with the id {owners.unqualified(id)!r}"


def not_found(what: str) -> NotFoundError:
    return NotFoundError(f"No {what}. Check the name; it may also have left Temporal's retention.")


@contextmanager
def translate_rpc_errors(what: str) -> Iterator[None]:
    """Turn Temporal's RPC errors about `what` into Belay's."""
    try:
        yield
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            if _is_about_the_namespace(error):
                raise UnavailableError(f"Temporal refused the call: {error.message}") from error
            raise not_found(what) from error
        if is_retryable(error):
            raise UnavailableError(f"Temporal did not answer: {error.message}") from error
        if error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED):
            raise BelayError(
                f"Temporal rejected the credentials ({error.message}). Check that "
                "TEMPORAL_API_KEY has not expired, and may do this in TEMPORAL_NAMESPACE."
            ) from error
        raise BelayError(f"Temporal refused the call: {error.message}") from error
    except RuntimeError as error:
        # A lazy client connects in its first call, and that failure has no class of its own.
        if str(error).startswith("Failed client connect"):
            raise UnavailableError("Temporal did not answer: the connection failed.") from error
        raise


def _is_about_the_namespace(error: RPCError) -> bool:
    # The message cannot tell, because it quotes the workflow id.
    missing = NamespaceNotFoundFailure.DESCRIPTOR
    return any(detail.Is(missing) for detail in error.grpc_status.details)


async def describe_queue(
    client: Client, name: str, kind: Literal["workflow", "activity"], **options: Any
) -> Any:
    """Its `pollers`, and with `stats=True` its `stats`. Other `options` are those of the call."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=name),
        task_queue_type=getattr(TaskQueueType, f"TASK_QUEUE_TYPE_{kind.upper()}"),
        report_stats=options.pop("stats", False),
    )
    with translate_rpc_errors("task queue"):
        return await client.workflow_service.describe_task_queue(request, **options)


def is_open(execution: ListedWorkflow) -> bool:
    return execution.status in (
        WorkflowExecutionStatus.RUNNING,
        WorkflowExecutionStatus.CONTINUED_AS_NEW,
    )


def is_throttling(error: BaseException) -> bool:
    return isinstance(error, RPCError) and error.status == RPCStatusCode.RESOURCE_EXHAUSTED


def is_durable(event: HistoryEvent) -> bool:
    """Temporal can show the events of a workflow task that it then discards."""
    return not (event.WhichOneof("attributes") or "").startswith("workflow_task")


async def let_others_run(event: HistoryEvent) -> None:
    if event.event_id % _EVENTS_IN_A_ROW == 0:
        await asyncio.sleep(0)


class Source:
    def __init__(self, client: Client, workflow_id: str, what: str) -> None:
        self.client = client
        self.workflow_id = workflow_id
        self.what = what
        self.context = self.context_of(workflow_id)

    @classmethod
    def of_run(cls, client: Client, id: str) -> Self:
        return cls(client, id, describe_run(id))

    def events(
        self,
        run_id: str = "",
        *,
        follow: bool = False,
        only_close: bool = False,
        page_size: int = 0,
        probe: bool = False,
    ) -> AsyncIterator[HistoryEvent]:
        """Events of one Temporal run; the latest if `run_id` is empty.

        Following waits out an outage, but with `probe` not one that comes before the first page.
        """
        request = self.start_of(run_id, follow=follow)
        request.maximum_page_size = page_size
        if only_close:
            request.history_event_filter_type = (
                HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT
            )
        return self.events_from(request, probe=probe)

    def start_of(self, run_id: str, *, follow: bool) -> GetWorkflowExecutionHistoryRequest:
        return GetWorkflowExecutionHistoryRequest(
            namespace=self.client.namespace,
            execution=WorkflowExecution(workflow_id=self.workflow_id, run_id=run_id),
            wait_new_event=follow,
            # With archival reads on, as in Temporal's official image, a run that has left
            # retention would otherwise give INVALID_ARGUMENT, and not NOT_FOUND.
            skip_archival=True,
        )

    async def events_from(
        self, request: GetWorkflowExecutionHistoryRequest, *, probe: bool = False
    ) -> AsyncIterator[HistoryEvent]:
        """It moves `request` on after each page, so a later call carries on from that page."""
        async for page in self._pages_from(request, probe=probe):
            for event in page:
                yield event
                await let_others_run(event)

    def pages(
        self, run_id: str = "", *, follow: bool, probe: bool = False
    ) -> AsyncIterator[Sequence[HistoryEvent]]:
        """The same as `events`, a page at a time."""
        request = self.start_of(run_id, follow=follow)
        request.maximum_page_size = _LARGEST_PAGE
        return self._pages_from(request, probe=probe)

    async def reaches_the_present(self, page: Sequence[HistoryEvent], run_id: str) -> bool:
        """Whether one of `pages` ends with the latest event, so that a further read would wait."""
        if len(page) < _LARGEST_PAGE:
            return True  # Temporal fills a page if it can.
        with suppress(UnavailableError):
            async for newest in self.events_newest_first(run_id):
                if is_durable(newest):
                    return newest.event_id <= page[-1].event_id
        return True

    async def _pages_from(
        self, request: GetWorkflowExecutionHistoryRequest, *, probe: bool, decodes: bool = True
    ) -> AsyncIterator[Sequence[HistoryEvent]]:
        follow = request.wait_new_event
        waits_out_outage = follow and not probe
        while True:
            page = await self._page(request, wait_out_outage=waits_out_outage)
            decoded = await self._decode_ahead(page.history.events) if decodes else []
            yield page.history.events
            decoded.clear()
            if not page.next_page_token:
                return
            request.next_page_token, waits_out_outage = page.next_page_token, follow

    async def undecoded_events(self, run_id: str) -> list[HistoryEvent]:
        """All the events of one Temporal run so far, with no call of the codec."""
        pages = self._pages_from(self.start_of(run_id, follow=False), probe=False, decodes=False)
        return [event async for page in pages for event in page]

    async def _decode_ahead(self, events: Sequence[HistoryEvent]) -> list[decoding.Decoded]:
        """While the caller holds the result, `decode` needs no codec for these events' inputs."""
        codec = self._converter.payload_codec
        if not isinstance(codec, decoding.DecodingAhead):
            return []
        payloads = decoding.inputs_in(events, self.context)
        return await codec.decode_ahead(payloads) if len(payloads) > _FEW_PAYLOADS else []

    @cached_property
    def _converter(self) -> DataConverter:
        converter = self.client.data_converter
        if converter.payload_codec is None:
            return converter
        codec = decoding.DecodingAhead(converter.payload_codec)
        return dataclasses.replace(converter, payload_codec=codec)

    async def _page(
        self, request: GetWorkflowExecutionHistoryRequest, *, wait_out_outage: bool
    ) -> GetWorkflowExecutionHistoryResponse:
        fetch = partial(
            self.client.workflow_service.get_workflow_execution_history, request, retry=True
        )
        with translate_rpc_errors(self.what):
            if wait_out_outage:
                return await retry(fetch, longest_pause=LONGEST_PAUSE_SECONDS)
            if request.wait_new_event:
                # A busy server turns long polls away first, and that is no outage.
                return await retry(partial(fetch, timeout=RPC_TIMEOUT), when=is_throttling)
            return await fetch(timeout=RPC_TIMEOUT)

    async def events_after(self, known: HistoryEvent) -> list[HistoryEvent] | None:
        """The latest Temporal run's events since `known`, or None if `known` is not among them.

        Temporal cannot start a read at an event, so this reads backwards until it meets that one.
        """
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self.client.namespace,
            execution=WorkflowExecution(workflow_id=self.workflow_id),
            maximum_page_size=_NEWEST_PAGE,
        )
        newer: list[HistoryEvent] = []
        while True:
            with translate_rpc_errors(self.what):
                page = await self.client.workflow_service.get_workflow_execution_history_reverse(
                    request, retry=True, timeout=RPC_TIMEOUT
                )
            for event in page.history.events:
                if event.event_id <= known.event_id:
                    has_no_gap = not newer or newer[0].event_id == known.event_id + len(newer)
                    return newer[::-1] if event == known and has_no_gap else None
                newer.append(event)
            if not page.next_page_token:
                return None
            request.next_page_token, request.maximum_page_size = page.next_page_token, 0

    async def events_newest_first(self, run_id: str = "") -> AsyncIterator[HistoryEvent]:
        """Pages start at one event and grow, so a reader that stops early has fetched little."""
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self.client.namespace,
            execution=WorkflowExecution(workflow_id=self.workflow_id, run_id=run_id),
            maximum_page_size=1,
        )
        while True:
            with translate_rpc_errors(self.what):
                page = await self.client.workflow_service.get_workflow_execution_history_reverse(
                    request, retry=True, timeout=RPC_TIMEOUT
                )
            decoded = await self._decode_ahead(page.history.events)
            for event in page.history.events:
                yield event
            decoded.clear()
            if not page.next_page_token:
                return
            request.next_page_token = page.next_page_token
            request.maximum_page_size = min(request.maximum_page_size * 4, _LARGEST_PAGE)

    async def openings(self) -> list[tuple[str, HistoryEvent]]:
        """The id and first event of each Temporal run that is still kept, latest first."""
        found: list[tuple[str, HistoryEvent]] = []
        latest = await self.describe()
        run_id = latest.run_id if latest else ""
        with suppress(NotFoundError):
            while run_id:
                found.append((run_id, first := await self.first(run_id)))
                started = first.workflow_execution_started_event_attributes
                run_id = started.continued_execution_run_id
        return found

    async def describe(self, run_id: str = "") -> WorkflowExecutionDescription | None:
        """None if there is no such workflow."""
        with suppress(NotFoundError):
            return await self.description(run_id)
        return None

    async def description(self, run_id: str = "") -> WorkflowExecutionDescription:
        handle = self.client.get_workflow_handle(self.workflow_id, run_id=run_id or None)
        with translate_rpc_errors(self.what):
            return await handle.describe(rpc_timeout=RPC_TIMEOUT)

    async def signal(self, name: str, value: Any, run_id: str | None = None) -> None:
        """Raises `NotFoundError` if the workflow has ended."""
        handle = self.client.get_workflow_handle(self.workflow_id, run_id=run_id)
        with translate_rpc_errors(self.what):
            await handle.signal(name, value, rpc_timeout=RPC_TIMEOUT)

    async def signal_in(self, event: HistoryEvent, name: str, kind: type[W]) -> W | None:
        """What the event holds, if it is a signal of that name which its workflow could read."""
        signal = event.workflow_execution_signaled_event_attributes
        if signal.signal_name != name:
            return None
        return signals.read(kind, await self.try_decode(signal.input.payloads) or [])

    async def why_terminated(self, execution: ListedWorkflow) -> str | None:
        """The reason that was given. None if that Temporal run was not terminated."""
        if execution.status != WorkflowExecutionStatus.TERMINATED:
            return None
        close = await anext(self.events(execution.run_id, only_close=True))
        return close.workflow_execution_terminated_event_attributes.reason

    async def wait_for_buffered_signals(self) -> None:
        """Temporal adds no signal to history while a worker has the workflow's task.

        That is a few milliseconds, or until the task times out if the worker has died.
        """
        first = await self._task_began()
        while first and await self._task_began() == first:
            await asyncio.sleep(_TASK_POLL_SECONDS)

    async def _task_began(self) -> int:
        """When a worker took the workflow's task, in nanoseconds. It is 0 if none has it."""
        description = await self.describe()
        task = description.raw_description.pending_workflow_task if description else None
        return task.started_time.ToNanoseconds() if task else 0

    async def terminate(self, reason: str) -> None:
        """It does nothing to a workflow that has ended."""
        handle = self.client.get_workflow_handle(self.workflow_id)
        with suppress(NotFoundError), translate_rpc_errors(self.what):
            await handle.terminate(reason=reason, rpc_timeout=RPC_TIMEOUT)

    async def delete(self, run_id: str = "") -> None:
        """Ask Temporal to end and remove one Temporal run. It does so in the background."""
        request = DeleteWorkflowExecutionRequest(
            namespace=self.client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=self.workflow_id, run_id=run_id),
        )
        with suppress(NotFoundError), translate_rpc_errors(self.what):
            await self.client.workflow_service.delete_workflow_execution(
                request, retry=True, timeout=RPC_TIMEOUT
            )

    async def first(self, run_id: str = "") -> HistoryEvent:
        return await anext(self.events(run_id, page_size=1))

    async def decode(
        self, payloads: Sequence[Payload], context: SerializationContext | None = None
    ) -> list[Any]:
        return await self._converter.with_context(context or self.context).decode(payloads)

    async def try_decode(
        self, payloads: Sequence[Payload], context: SerializationContext | None = None
    ) -> list[Any] | None:
        """Like `decode`, but None for what the workflow could not convert either, and ignored.

        An error from a codec or from external storage is still raised, since it may pass.
        """
        converter = self._converter.with_context(context or self.context)
        raw = await converter.decode(payloads, [RawValue] * len(payloads))
        try:
            return converter.payload_converter.from_payloads([each.payload for each in raw])
        except Exception:
            return None

    def context_of(self, workflow_id: str) -> WorkflowSerializationContext:
        return WorkflowSerializationContext(
            namespace=self.client.namespace, workflow_id=workflow_id
        )


async def numbered(
    page: Callable[[int], Source], at_least: int
) -> dict[int, WorkflowExecutionDescription]:
    """The pages that exist, from 1. Up to the page `at_least`, a gap does not end the search."""
    found, number = {}, 1
    while (description := await page(number).describe()) or number < at_least:
        if description:
            found[number] = description
        number += 1
    return found
