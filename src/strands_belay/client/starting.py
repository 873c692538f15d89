"""Starts the workflow of a run: once for an id, and with a prompt of any allowed size."""

import asyncio
import hashlib
import uuid
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from temporalio.client import Client
from temporalio.common import Priority, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from strands_belay.contract import names, owners, protocol, sizes
from strands_belay.contract.conversations import IS_CLOSED
from strands_belay.contract.errors import (
    BelayError,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
)
from strands_belay.contract.journal import chunks
from strands_belay.contract.journal.entries import Upload
from strands_belay.contract.protocol import Join, Memo
from strands_belay.contract.requests.request import DEFAULT_PRIORITY, Request, check_id, check_name
from strands_belay.contract.views import readings
from strands_belay.contract.wire import Json, encode, to_bytes
from strands_belay.history.conversations import join_conversation, source_of
from strands_belay.history.payloads import in_order
from strands_belay.history.runs import RunReader
from strands_belay.history.source import RPC_TIMEOUT, Source, describe_run, translate_rpc_errors

if TYPE_CHECKING:
    from strands_belay.client import Belay, Run

_ADMISSION_TIMEOUT_SECONDS = 10


def checked_name(name: str, what: str) -> str:
    if not isinstance(name, str):
        raise InvalidRequestError(f"Invalid {what}: must be text, not {type(name).__name__}.")
    try:
        return check_name(name)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"Invalid {what}: {error}.") from None


async def launch(
    belay: "Belay",
    id: str | None,
    timeout: timedelta | None,
    inherited_owner: str | None = None,
    memos: Json | None = None,
    **fields: Any,
) -> "Run":
    """Start a run through this client. The ids and names in `fields` are qualified already.

    A run that the operator resumes keeps its owner, who is then `inherited_owner`.
    """
    client, task_queue, owner = belay.client, belay.task_queue, belay.owner
    if not isinstance(timeout, timedelta | None):
        raise InvalidRequestError(f"timeout must be a timedelta, not {type(timeout).__name__}.")
    id = f"run-{uuid.uuid4().hex[:16]}" if id is None else checked_name(id, "run id")
    if owner is None and not owners.prefix_of(id):
        id = owners.qualify(inherited_owner, id)
    run = belay.get(id)
    check_id(run.workflow_id, "run id")
    check_id(task_queue, "task queue")
    for reserved in names.RESERVED_PREFIXES:
        if id.startswith(reserved):
            raise InvalidRequestError(f"A run id must not start with {reserved!r}.")
    fields["timeout_seconds"] = None if timeout is None else timeout.total_seconds()
    fields["owner"] = owner or inherited_owner
    if fields["owner"] and fields.get("limits"):
        fields.setdefault("limits_by", "owner" if owner else "operator")
    run.is_new = await _start_workflow(client, task_queue, run.workflow_id, fields, memos or {})
    run._reader.trust()
    if fields.get("if_busy") not in ("reject", "steer") and not fields.get("replace"):
        return run
    # With no worker to give a verdict, the run's result will hold it.
    with suppress(TimeoutError):
        async with asyncio.timeout(_ADMISSION_TIMEOUT_SECONDS):
            state = await run._reader.admission()
        if state.ending:
            result = owners.seen_by(owner, readings.result(state))
            if result.steered_into:
                return belay.get(result.steered_into)
            if result.error_type == ConflictError.__name__:
                raise ConflictError(result.error)
    return run


async def _start_workflow(
    client: Client, task_queue: str, id: str, fields: dict[str, Any], memos: Json
) -> bool:
    """False if the same request had started it already."""
    if isinstance(fields["prompt"], list) or len(str(fields["prompt"])) > sizes.NOTE:
        # To encode and compress megabytes would hold up everything else on the event loop.
        request, upload = await asyncio.to_thread(_prepare, client, fields)
    else:
        request, upload = _prepare(client, fields)
    request.check_owner(id)
    if request.replace and request.conversation:
        await _check_exists(client, task_queue, request.conversation, request.replace)
    memo = Memo(
        agent=request.agent or "",
        conversation=request.conversation,
        owner=request.owner,
        labels=request.labels,
    )
    seconds = protocol.LARGE_TASK_TIMEOUT_SECONDS if upload else protocol.TASK_TIMEOUT_SECONDS
    handle = client.get_workflow_handle(id)
    is_new = True
    with translate_rpc_errors(describe_run(id)):
        try:
            await client.start_workflow(
                names.RUN_WORKFLOW,
                in_order(request.wire()),
                id=id,
                task_queue=task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_timeout=timedelta(seconds=seconds),
                memo={names.MEMO: memo.wire(), **memos},
                priority=_priority_of(request),
                static_summary=names.summary(request.agent),
                rpc_timeout=RPC_TIMEOUT,
            )
        except WorkflowAlreadyStartedError:
            reader, is_new = RunReader(client, id, task_queue), False
            await _check_same(reader, id, request)
            # Whoever started it may have died part of the way through the upload.
            state = await reader.state(whole=False) if upload else None
            if state is None or state.claim or state.checkpoint.prompt or state.ending:
                return False
        try:
            for part in upload:
                await handle.signal(names.PART, part, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            # Stopped during the upload. Its result says so.
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        if request.conversation:
            # The run would ask by itself, but two runs' requests could then swap places.
            join = Join(
                conversation=request.conversation,
                run=id,
                if_busy=request.if_busy,
                replace=request.replace,
                agent=memo.agent,
                owner=request.owner,
            )
            if not await join_conversation(client, task_queue, join):
                if is_new:
                    # The conversation has not heard of this run, so its delete would leave it.
                    with suppress(BelayError):
                        await Source.of_run(client, id).delete()
                raise ConflictError(
                    f"The conversation {owners.unqualified(request.conversation)!r} {IS_CLOSED}."
                )
    return is_new


def _priority_of(request: Request) -> Priority:
    """Its activities and children inherit this. The key is a digest, as in the run's id."""
    key = None if request.priority == DEFAULT_PRIORITY else request.priority
    return Priority(priority_key=key, fairness_key=owners.prefix(request.owner) or None)


def _prepare(client: Client, fields: dict[str, Any]) -> tuple[Request, list[Json]]:
    """The request, and the signals that carry its prompt if that is too large to ride in it."""
    encoded = {"prompt": encode(fields["prompt"]), "context": encode(fields["context"])}
    raw = to_bytes(encoded["prompt"])
    if client.data_converter.external_storage is None:
        sizes.check_message(len(raw), "The prompt")
    request = Request.parse(fields | encoded, "request")
    if request.prompt is None or len(raw) <= sizes.INLINE:
        return request, []
    parts, closing, _ = chunks.pack([Upload(prompt=request.prompt).wire()])
    digest = hashlib.sha256(raw).hexdigest()
    request = request.model_copy(update={"prompt": None, "upload": digest})
    return request, [*(part.wire() for part in parts), *closing]


async def _check_exists(client: Client, task_queue: str, conversation: str, replace: str) -> None:
    """Asking for the turn would create the conversation, or bring back one that was deleted."""
    source = await source_of(client, task_queue, conversation)
    if await source.describe() is None:
        raise ConflictError(
            f"The {source.what} does not exist, so it has no turn {owners.unqualified(replace)!r}."
        )


async def _check_same(reader: RunReader, id: str, request: Request) -> None:
    try:
        same = (await reader.opening()).state.fingerprint == request.fingerprint()
    except NotFoundError:
        same = False
    if not same:
        raise ConflictError(
            f"The id {owners.unqualified(id)!r} is taken by a different request. Use a new id."
        )
