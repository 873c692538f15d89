"""The routes under `/ui`."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field

from strands_belay.client import Belay
from strands_belay.contract import owners
from strands_belay.contract.errors import NotFoundError, UnavailableError
from strands_belay.contract.wire import Json
from strands_belay.gateway import schemas, sse
from strands_belay.gateway.parameters import Gateway, Key, parsed
from strands_belay.gateway.responses import JsonResponse
from strands_belay.gateway.service import Service
from strands_belay.gateway.ui.watching import events_of_all
from strands_belay.history.conversations import StoredConversation, last_to_join, read_conversation
from strands_belay.history.source import describe_queue

_TEMPORAL_SECONDS = 5
_UNTAKEN_SECONDS = 5
_POLL_SECONDS = 90
"""A worker that is alive polls at least once a minute."""

api = APIRouter(prefix="/ui", include_in_schema=False)


class Watch(schemas.Body):
    runs: list[str] = Field(max_length=100)
    after: list[str] = Field(default=[], max_length=100)
    """A cursor for each run. An empty one is the run's start."""


class NewTurn(schemas.Body):
    conversation: str
    agent: schemas.Name
    prompt: schemas.Prompt
    replace: str | None = None


@api.get("/health")
async def ui_health(gateway: Gateway) -> JsonResponse:
    try:
        async with asyncio.timeout(_TEMPORAL_SECONDS):
            return JsonResponse({"has_worker": await _has_worker(gateway.client)})
    except TimeoutError:
        raise UnavailableError(f"Temporal did not answer in {_TEMPORAL_SECONDS} s.") from None


@api.post("/watch")
async def ui_watch(
    gateway: Gateway, body: Annotated[Watch, BeforeValidator(Watch.from_http)]
) -> Response:
    """The events of several runs in one stream, since a browser has six connections to a host."""
    return sse.EventStream(events_of_all(gateway, body.runs, body.after), None)


@api.get("/conversation")
async def ui_conversation(gateway: Gateway, name: str) -> JsonResponse:
    stored = await _stored(gateway, name)
    return JsonResponse({"owner": stored.memo.owner, "is_closed": await stored.is_closed()})


@api.post("/turns", status_code=202)
async def ui_add_turn(
    request: Request, gateway: Gateway, sent: Annotated[NewTurn, schemas.UNPARSED], key: Key = None
) -> JsonResponse:
    """A turn for the owner, with the context of the turn that it follows or replaces."""
    body = await parsed(request, NewTurn.from_http, sent)
    run = await gateway.start(
        body.agent,
        body.prompt,
        id=gateway.new_id(key),
        conversation=body.conversation,
        replace=body.replace,
        owner=(await _stored(gateway, body.conversation)).memo.owner,
        **await _inherited(gateway, body),
    )
    return JsonResponse({"id": run.id}, 202)


async def _inherited(gateway: Service, turn: NewTurn) -> Json:
    """The page is never given a context, which can hold what `identify` knows of the owner."""
    belay, options = gateway.client, dict[str, object](context=None)
    name = owners.qualify(belay.owner, turn.conversation)
    last = await last_to_join(belay.client, belay.task_queue, name)
    for id in filter(None, (turn.replace, last and last.removeprefix(owners.prefix(belay.owner)))):
        # An imported turn has no run, and an old one has left Temporal's retention.
        with suppress(NotFoundError):
            state = (await gateway.reader(await gateway.run("read", id)).opening()).state
            if state.conversation != name:
                continue
            if id == turn.replace:
                options["limits"] = state.limits
            return options | {"context": state.context}
    return options


async def _stored(gateway: Service, name: str) -> StoredConversation:
    await gateway.conversation(name, "read")
    belay = gateway.client
    return await read_conversation(
        belay.client, belay.task_queue, owners.qualify(belay.owner, name)
    )


async def _has_worker(belay: Belay) -> bool:
    """Temporal lists a dead worker for five minutes, so a task that nobody takes counts too."""
    queue = await describe_queue(belay.client, belay.task_queue, "workflow", stats=True)
    polled: int = max((it.last_access_time.ToSeconds() for it in queue.pollers), default=0)
    is_stuck = queue.stats.approximate_backlog_age.ToSeconds() >= _UNTAKEN_SECONDS
    return time.time() - polled < _POLL_SECONDS and not is_stuck
