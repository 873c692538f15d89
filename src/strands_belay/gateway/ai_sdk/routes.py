"""The routes under `/ai-sdk`. Their docstrings are the descriptions in the OpenAPI document."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response

from strands_belay.client import Run
from strands_belay.contract.errors import BelayError, ConflictError, InvalidRequestError
from strands_belay.contract.requests.request import as_blocks
from strands_belay.contract.views.models import Turn
from strands_belay.contract.wire import Json
from strands_belay.gateway import sse
from strands_belay.gateway.ai_sdk.request import AiSdkInput, ChatRequest, answers_in, read
from strands_belay.gateway.ai_sdk.stream import AiSdkWriter
from strands_belay.gateway.chat import copies, inputs
from strands_belay.gateway.chat.thread import Regenerate, Thread
from strands_belay.gateway.chat.view import PREFIX, TurnView, run_id_in
from strands_belay.gateway.middleware.paths import Segment
from strands_belay.gateway.parameters import REFUSED, Gateway, Key, parsed
from strands_belay.gateway.responses import JsonResponse
from strands_belay.gateway.schemas import UNPARSED, OnDisconnect

_HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
_STREAM: dict[int | str, Json] = {
    200: {"content": {sse.MEDIA_TYPE: {}}, "description": "A UI message stream."}
}

api = APIRouter(prefix="/ai-sdk/{agent}", responses=REFUSED)


@api.post("", response_class=Response, responses=_STREAM)
async def ai_sdk_send(
    request: Request,
    gateway: Gateway,
    agent: Segment,
    body: Annotated[ChatRequest, UNPARSED],
    on_disconnect: OnDisconnect = "continue",
    history: inputs.History = None,
    key: Key = None,
) -> Response:
    """Send, edit or regenerate a message, or answer the tool parts of the last reply.

    An approval is the answer "yes" or a denial. For other words, send `answers` by approval id. A
    regenerate that names no message, and is retried after it has ended, needs an `Idempotency-Key`
    to be known as a retry.

    A turn is one assistant message. Its `metadata.belay` has `run`, `status` and a `cursor` that
    must come back with an answer. A sub-agent's reply is a `data-agent` part, structured output is
    a `data-output` part, and a retry is a `reset-step`.
    """
    sent = await parsed(request, partial(read, is_whole=bool(history)), body)
    thread = Thread(gateway, agent, sent.request.id, on_disconnect)
    if sent.reply:
        return await _carry_on(thread, sent, sent.reply)
    named = sent.request.messageId or ""
    regenerates = sent.request.trigger == "regenerate-message"
    of_reply = None if named == sent.submission.said[-1].id else run_id_in(named)
    run = await thread.submit(
        sent.submission,
        is_edit=bool(named),
        regenerate=Regenerate(of_reply, key) if regenerates else None,
        context={"ai_sdk": sent.request.model_extra},
        client_tools=sent.tools,
    )
    return await _from_the_start(thread, run)


@api.get(
    "/{chat}/stream",
    response_class=Response,
    responses=_STREAM | {204: {"description": "No turn is open."}},
)
async def ai_sdk_resume(
    gateway: Gateway,
    agent: Segment,
    chat: Segment,
    replay: bool = False,
    on_disconnect: OnDisconnect = "continue",
) -> Response:
    """The open turn, from its start. With `replay`, the last turn even if it has ended."""
    thread = Thread(gateway, agent, chat, on_disconnect)
    if run := await thread.newest(even_if_ended=replay):
        return await _from_the_start(thread, run)
    return Response(status_code=204)


@api.get("/{chat}/messages", response_model=list[Json])
async def ai_sdk_messages(gateway: Gateway, agent: Segment, chat: Segment) -> JsonResponse:
    """The conversation as `UIMessage`s, for a page that has just loaded."""
    messages, newest = [], ""
    for turn, view in await Thread(gateway, agent, chat).history():
        if turn.prompt:
            messages.append(_user_message(turn))
            newest = turn.run_id
        messages.append(AiSdkWriter(view).message())
    copies.name_the_copy(messages, newest)
    return JsonResponse(messages)


@api.post("/{chat}/stop", response_model=inputs.Stopped)
async def ai_sdk_stop(gateway: Gateway, agent: Segment, chat: Segment) -> JsonResponse:
    """Stop the open turn. The SDK's own `stop()` only disconnects."""
    return JsonResponse(inputs.Stopped(stopped=await Thread(gateway, agent, chat).stop()))


async def _from_the_start(thread: Thread, run: Run) -> Response:
    view = await thread.caught_up(run)
    chunks = _chunks(thread, run, view, AiSdkWriter(view), follows=not view.is_over)
    return thread.response(run, chunks, _HEADERS)


async def _carry_on(thread: Thread, sent: AiSdkInput, reply: Json) -> Response:
    """The client adds to the message that it has, so it must be sent only what that lacks."""
    if (run_id := run_id_in(reply["id"])) is None:
        raise InvalidRequestError("Invalid request: messages must end with one from the user.")
    run = await thread.turn(run_id)
    view, cursor = thread.view(run), _cursor_in(reply)
    writer, is_placed = AiSdkWriter(view), False
    async for _ in thread.changes(run, view, follow=False):
        if view.cursor == cursor:
            writer.pass_over()
            is_placed = True
    if not is_placed and not view.is_over:
        raise ConflictError("The reply is not waiting for an answer. Resume its stream instead.")
    if not is_placed:
        writer.pass_over()
    answered = await thread.answer(view, answers_in(reply, view, sent.request.answers))
    chunks = _chunks(thread, run, view, writer, follows=answered or not view.is_over)
    return thread.response(run, chunks, _HEADERS)


def _cursor_in(reply: Json) -> Any:
    match reply:
        case {"metadata": {"belay": {"cursor": str(cursor)}}}:
            return cursor
    return None


async def _chunks(
    thread: Thread, run: Run, view: TurnView, writer: AiSdkWriter, *, follows: bool
) -> AsyncGenerator[Json | str]:
    for chunk in [writer.start(), *writer.write(view.parts)]:
        yield chunk
    try:
        if follows:
            async with aclosing(thread.changes(run, view, follow=True)) as changes:
                async for parts in changes:
                    for chunk in writer.write(parts):
                        yield chunk
        for chunk in writer.finish():
            yield chunk
    except BelayError as error:
        yield {"type": "error", "errorText": str(error)}
    yield "[DONE]"


def _user_message(turn: Turn) -> Json:
    parts = [
        {"type": "text", "text": it}
        if isinstance(it, str)
        else {"type": "file", "mediaType": it[1], "url": f"data:{it[1]};base64,{it[2]}"}
        for it in inputs.attachments(as_blocks(turn.prompt or []))
    ]
    return {"id": PREFIX + turn.run_id, "role": "user", "parts": parts}
