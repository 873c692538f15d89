"""Keeps a session to the first owner who uses it.

The owner is noted in the session's own store, since only the store knows whether two managers with
one id mean one session. A manager of the app's own has no place for a note, so Temporal keeps it.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError

from strands_belay.contract import names, owners
from strands_belay.contract.errors import ConflictError
from strands_belay.engine.state.session_stores import SessionStore
from strands_belay.history.source import NEVER, RPC_TIMEOUT, Source, translate_rpc_errors
from strands_belay.retries import Backoff

_NOTE = "owner"
_OPERATOR = "operator"
_LONGEST_LOCK = timedelta(seconds=30)
_WHAT = "claim on a session"


async def claim(
    manager: Any, store: SessionStore | None, client: Client, task_queue: str, owner: str | None
) -> None:
    """Raise `ConflictError` if the session is another's. The operator counts as one owner."""
    if (id := getattr(manager, "session_id", None)) is None:
        return
    mine = owners.prefix(owner) or _OPERATOR
    if store is None:
        claim = names.session_claim_id(task_queue, type(manager).__qualname__, str(id))
        first = await _first_in_temporal(Source(client, claim, _WHAT), mine)
    else:
        lock = Source(client, names.session_claim_id(id), _WHAT)
        first = await _noted(store) or await _first_in_store(store, lock, mine)
    if first != mine:
        raise ConflictError(
            f"The session {id!r} belongs to another owner, who used it first. Give each owner "
            "a session of their own: build the agent in a factory, and put run.owner in the id."
        )


async def _noted(store: SessionStore) -> str | None:
    return (await asyncio.to_thread(store.read_note, _NOTE)).get(_NOTE)


async def _first_in_store(store: SessionStore, lock: Source, mine: str) -> str:
    """A store cannot write only if nothing is there, so two first runs take turns in Temporal."""
    backoff = Backoff(longest_pause=0.5)
    while not await _start(lock, mine, _LONGEST_LOCK):
        await backoff.pause()
    try:
        if not (first := await _noted(store)):
            await asyncio.to_thread(store.write_note, _NOTE, {_NOTE: mine})
        return first or mine
    finally:
        await lock.terminate("The session has its owner.")


async def _first_in_temporal(claim: Source, mine: str) -> str:
    while True:
        found = await claim.describe()
        if found and found.close_time is None:
            return str(await found.memo_value(_NOTE, ""))
        if await _start(claim, mine, None):
            return mine


async def _start(source: Source, mine: str, lasts: timedelta | None) -> bool:
    """Start a workflow that no worker runs, for a time or for good. False if it is open already."""
    with suppress(WorkflowAlreadyStartedError), translate_rpc_errors(source.what):
        await source.client.start_workflow(
            names.SESSION_CLAIM_WORKFLOW,
            id=source.workflow_id,
            task_queue=names.SESSION_CLAIM_WORKFLOW,
            start_delay=None if lasts else NEVER,
            execution_timeout=lasts,
            memo={_NOTE: mine},
            static_summary="Keeps a session to one owner, and never runs.",
            rpc_timeout=RPC_TIMEOUT,
        )
        return True
    return False
