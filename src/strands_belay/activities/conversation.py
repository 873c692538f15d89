"""The short activities that move work and messages between runs and conversations."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus, WorkflowUpdateFailedError
from temporalio.common import RawValue

from strands_belay.activities.attempt import failures
from strands_belay.activities.attempt.link import heartbeating, own_workflow, send_entries
from strands_belay.contract import names, views
from strands_belay.contract.entries import LoadedCheckpoint
from strands_belay.contract.errors import BelayError, ConflictError, NotFoundError
from strands_belay.contract.protocol import AttemptResult, Collect, Collected, Forward, Join, Load
from strands_belay.contract.request import check_id
from strands_belay.contract.state import Failure, State
from strands_belay.history.conversations import join_conversation, read_conversation, read_segment
from strands_belay.history.runs import RunReader
from strands_belay.history.source import Source, translate_rpc_errors
from strands_belay.payloads import in_order

_LEAVING_SECONDS = 5


@activity.defn(name=names.LOAD_ACTIVITY)
async def load(input: Any) -> RawValue:
    """Copy earlier work into this run, so that it never depends on another's retention."""
    async with heartbeating():
        try:
            loaded = await _checkpoint_for(Load.model_validate(input))
        except Exception as error:
            return in_order(AttemptResult(kind="error", failure=_failure_to_load(error)).wire())
        entries, _ = await send_entries(own_workflow(), [loaded.wire()])
        return in_order(AttemptResult(kind="done", entries=entries).wire())


def _failure_to_load(error: Exception) -> Failure:
    failure = failures.describe(error, during="Reading the earlier work raised ")
    if isinstance(error, BelayError):
        return failure
    # A codec or external storage raised it. That may pass, or another worker may have the key.
    return failure.model_copy(update={"retryable": True, "private": True})


async def _checkpoint_for(load: Load) -> LoadedCheckpoint:
    client, info = activity.client(), activity.info()
    if load.segment:
        state = await RunReader(client, info.workflow_id or "").state(load.segment)
        return LoadedCheckpoint(how="rollover", checkpoint=state.checkpoint)
    last_turn = None
    if load.conversation:
        last_turn = (await read_conversation(client, info.task_queue, load.conversation)).work
    if not load.resume:
        return last_turn or LoadedCheckpoint()
    state = await RunReader(client, load.resume, info.task_queue).state()
    views.check_resumable(state, has_prompt=load.has_prompt)
    if last_turn and last_turn.origin != load.resume and views.is_worth_keeping(state):
        raise ConflictError(
            f"The conversation {load.conversation!r} has had a turn since {load.resume!r}. "
            "Resume again to fork from that run."
        )
    inherited = {"agent": state.agent, "context": state.context, "limits": state.limits}
    return _checkpoint_of(state).model_copy(update={"how": "resume", **inherited})


def _checkpoint_of(state: State) -> LoadedCheckpoint:
    return LoadedCheckpoint(origin=state.id, checkpoint=state.checkpoint, steers=state.steers)


@activity.defn(name=names.COLLECT_ACTIVITY)
async def collect(input: Any) -> RawValue:
    """Copy the work of an ended turn, or of the conversation's last segment, into its history."""
    wanted, client = Collect.model_validate(input), activity.client()
    async with heartbeating():
        loaded = None
        if wanted.segment:
            source = Source(client, activity.info().workflow_id or "", "conversation")
            loaded = (await read_segment(source, wanted.segment)).work
        elif wanted.run:
            with suppress(NotFoundError):
                if not await _has_ended(wanted.run, wait=wanted.leaving):
                    return in_order(Collected(ended=False).wire())
                state = await RunReader(client, wanted.run).state()
                loaded = _checkpoint_of(state) if views.is_worth_keeping(state) else None
        entries, _ = await send_entries(own_workflow(), [loaded.wire()] if loaded else [])
        return in_order(Collected(entries=entries).wire())


async def _has_ended(run: str, *, wait: bool) -> bool:
    client = activity.client()
    if wait:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LEAVING_SECONDS):
                await RunReader(client, run).ending()
                return True
    with translate_rpc_errors(f"run with the id {run!r}"):
        status = (await client.get_workflow_handle(run).describe()).status
    return status not in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


@activity.defn(name=names.JOIN_ACTIVITY)
async def join(input: Any) -> bool:
    request = Join.model_validate(input)
    check_id(request.run, "run id")
    return await join_conversation(activity.client(), activity.info().task_queue, request)


@activity.defn(name=names.FORWARD_ACTIVITY)
async def forward(input: Any) -> bool:
    """Steer the running turn. False if it can no longer be steered."""
    steer = Forward.model_validate(input)
    handle = activity.client().get_workflow_handle(steer.run)
    try:
        with translate_rpc_errors("run"):
            await handle.execute_update(names.STEER, steer.text, id=steer.id)
    except (WorkflowUpdateFailedError, NotFoundError):
        # An earlier try may have got through, before a rollover made Temporal forget its id.
        with suppress(NotFoundError):
            return steer.id in (await RunReader(activity.client(), steer.run).state()).steer_ids
        return False
    return True
