"""The HTTP routes of conversations. Their docstrings are descriptions in the OpenAPI document."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import BeforeValidator

from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.requests.validity import read_import
from strands_belay.contract.wire import for_callers
from strands_belay.gateway import schemas
from strands_belay.gateway.middleware.paths import Segment
from strands_belay.gateway.parameters import REFUSED, Gateway, PageSize
from strands_belay.gateway.responses import JsonResponse
from strands_belay.gateway.schemas import CloseConversation, CreateConversation

api = APIRouter(responses=REFUSED)


@api.get("/conversations", response_model=schemas.ConversationPage)
async def list_conversations(
    gateway: Gateway,
    agent: str | None = None,
    page_size: PageSize = 50,
    page_token: str | None = None,
) -> JsonResponse:
    """Open conversations first, then closed ones. The list can trail them by a moment."""
    rows, token = await gateway.conversations_page(agent=agent, size=page_size, token=page_token)
    return JsonResponse(schemas.ConversationPage(conversations=rows, next_page_token=token))


@api.put("/conversations/{name}", status_code=201, response_class=Response)
async def create_conversation(
    gateway: Gateway,
    name: Segment,
    body: Annotated[
        CreateConversation | None, BeforeValidator(CreateConversation.from_http)
    ] = None,
) -> None:
    """Create a conversation, with imported messages as its past. A first turn creates one too."""
    conversation = await gateway.conversation(name, "create")
    await asyncio.shield(conversation.create(read_import(body.messages if body else [])))


@api.get("/conversations/{name}", response_model=schemas.ConversationState)
async def get_conversation(gateway: Gateway, name: Segment) -> JsonResponse:
    """What the agent remembers of every turn so far."""
    conversation = await gateway.conversation(name, "read")
    latest, messages = await conversation.latest(), for_callers(await conversation.messages())
    latest_run = latest.id if latest else None
    return JsonResponse(
        schemas.ConversationState(name=name, latest_run=latest_run, messages=messages)
    )


@api.get("/conversations/{name}/turns", response_model=schemas.TurnPage)
async def list_turns(
    gateway: Gateway, name: Segment, page_size: PageSize = 50, page_token: str | None = None
) -> JsonResponse:
    """The turns that have not been replaced, newest first, even those the agent has forgotten."""
    conversation = await gateway.conversation(name, "read")
    turns, token = await conversation.turns_page(size=page_size, token=page_token)
    return JsonResponse(schemas.TurnPage(turns=turns, next_page_token=token))


@api.post("/conversations/{name}/close", status_code=204)
async def close_conversation(
    gateway: Gateway,
    name: Segment,
    body: Annotated[CloseConversation | None, BeforeValidator(CloseConversation.from_http)] = None,
) -> None:
    """Take no more turns. Those that were asked for still run, unless `stop` is set."""
    conversation, stop = await gateway.conversation(name, "close"), bool(body and body.stop)
    if stop:
        await gateway.conversation(name, "stop")
    await conversation.close(stop=stop)


@api.delete(
    "/conversations/{name}",
    status_code=204,
    response_class=Response,
    responses={202: {"description": "With `wait=false`: Temporal has accepted every removal."}},
)
async def delete_conversation(gateway: Gateway, name: Segment, wait: bool = True) -> Response:
    """Stop its turns, then remove it, its runs and theirs. If it fails, send it again."""
    conversation = await gateway.conversation(name, "delete")
    if not await conversation.delete(wait=wait):
        raise NotFoundError(f"No conversation {name!r}. It may have been deleted already.")
    return Response(status_code=204 if wait else 202)
