"""How an activity talks to its own workflow, through server restarts."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TypeVar

from opentelemetry import trace
from temporalio import activity
from temporalio.client import WorkflowHandle, WorkflowUpdateFailedError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from strands_belay.contract import names
from strands_belay.contract.journal import chunks
from strands_belay.contract.protocol import PollReply
from strands_belay.contract.wire import Json
from strands_belay.history.source import LONGEST_PAUSE_SECONDS
from strands_belay.retries import is_retryable, retry

T = TypeVar("T")

CLOSED = "Closed"


class Refused(Exception):
    """The workflow turned an update down, or has closed."""

    def __init__(self, type: str) -> None:
        super().__init__(type)
        self.type = type


def own_workflow() -> WorkflowHandle[Any, Any]:
    info = activity.info()
    return activity.client().get_workflow_handle(
        info.workflow_id or "", run_id=info.workflow_run_id
    )


@asynccontextmanager
async def heartbeating() -> AsyncIterator[None]:
    async def beat(seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            activity.heartbeat()

    timeout = activity.info().heartbeat_timeout
    beating = asyncio.create_task(beat(timeout.total_seconds() / 4 if timeout else 60))
    try:
        yield
    finally:
        beating.cancel()


async def update(handle: WorkflowHandle[Any, Any], name: str, input: Any, id: str) -> PollReply:
    return PollReply.model_validate(
        await _retry_rpc(partial(handle.execute_update, name, input, id=id))
    )


async def signal(handle: WorkflowHandle[Any, Any], name: str, input: Json) -> None:
    await _retry_rpc(partial(handle.signal, name, input))


async def send_entries(
    handle: WorkflowHandle[Any, Any], entries: list[Json], sent: set[tuple[str, int]] | None = None
) -> tuple[list[Json], int]:
    """Send ahead what is too large for a payload. Returns what is left to send, and the bytes.

    `sent` has the key and index of each part that the workflow has already, and gains the others.
    """
    parts, rest, size = chunks.pack(entries)
    sent = set() if sent is None else sent
    for part in parts:
        if (part.key, part.index) not in sent:
            await signal(handle, names.PART, part.wire())
            sent.add((part.key, part.index))
    storage = activity.client().data_converter.external_storage
    return rest, min(size, storage.payload_size_threshold or 0) if storage else size


async def _retry_rpc(call: Callable[[], Awaitable[T]]) -> T:
    try:
        with untraced():
            return await retry(call, longest_pause=LONGEST_PAUSE_SECONDS, when=_may_pass)
    except WorkflowUpdateFailedError as error:
        kind = error.cause.type if isinstance(error.cause, ApplicationError) else None
        raise Refused(kind or CLOSED) from error
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise Refused(CLOSED) from error
        raise


def _may_pass(error: BaseException) -> bool:
    # Temporal refuses updates while the workflow's tasks keep failing, as after a bad deploy. The
    # attempt's tools are healthy, so it waits for the workflow to recover.
    refused = isinstance(error, RPCError) and error.status == RPCStatusCode.FAILED_PRECONDITION
    return refused or is_retryable(error)


@contextmanager
def untraced() -> Iterator[None]:
    """Mark the current trace as not sampled, so that spans begun inside are dropped.

    Each journal write would add three spans, and bury the agent's own. The open `belay.wait`
    update is cancelled whenever an attempt ends, and would show as an error in a healthy run.
    Temporal passes the mark on in a header, so the workflow's spans for the message go too.
    """
    current = trace.get_current_span().get_span_context()
    if not current.trace_flags.sampled:
        yield
        return
    unsampled = trace.SpanContext(
        current.trace_id,
        current.span_id,
        is_remote=False,
        trace_flags=trace.TraceFlags(trace.TraceFlags.DEFAULT),
        trace_state=current.trace_state,
    )
    with trace.use_span(trace.NonRecordingSpan(unsampled)):
        yield
