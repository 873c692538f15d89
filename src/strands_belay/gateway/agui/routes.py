"""The routes under `/agui`. Their docstrings are the descriptions in the OpenAPI document."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Annotated

from ag_ui import core
from fastapi import APIRouter, Request, Response

from strands_belay.client import Run
from strands_belay.contract.errors import BelayError
from strands_belay.contract.wire import Json
from strands_belay.gateway import sse
from strands_belay.gateway.agui.request import AguiInput, read
from strands_belay.gateway.agui.stream import AguiWriter, dump, user_message
from strands_belay.gateway.chat import copies, inputs
from strands_belay.gateway.chat.thread import Thread
from strands_belay.gateway.chat.view import run_id_in
from strands_belay.gateway.middleware.paths import Segment
from strands_belay.gateway.parameters import REFUSED, Gateway, parsed
from strands_belay.gateway.responses import JsonResponse, error_event
from strands_belay.gateway.schemas import UNPARSED, OnDisconnect

api = APIRouter(prefix="/agui/{agent}", responses=REFUSED)


@api.post(
    "",
    response_class=Response,
    responses={200: {"content": {sse.MEDIA_TYPE: {}}, "description": "AG-UI events."}},
)
async def agui_run(
    request: Request,
    gateway: Gateway,
    agent: Segment,
    body: Annotated[core.RunAgentInput, UNPARSED],
    on_disconnect: OnDisconnect = "continue",
    history: inputs.History = None,
) -> Response:
    """Start a turn, or answer its questions. With nothing new, catch up and follow the last.

    With no messages it gives a snapshot, and opens an unfinished message again. A regenerate of a
    turn that is still open follows that turn, unless `forwardedProps.regenerate` is true or false,
    which decides it. A `resume` that is `cancelled` stops the turn. `HumanInTheLoop` gets "yes" for
    any object with `"approved": true`, and other hooks get an object with further keys as it is.

    A `state` that is not empty is read as a turn begins, with a `resume`, and with the result of a
    front-end tool. It is the top agent's, and a graph or a program has none. The factory's
    `context["agui"]` has `context`, `forwarded_props` and `run_id`.

    Sub-agents and graph nodes are subagents. A file is an activity of the type `file`, with `name`,
    `mediaType`, `size` and `url`. A `MESSAGES_SNAPSHOT` corrects text that a retry or a hook took
    back. Ids that the gateway makes begin with `belay:`. To import the past of a new thread, which
    takes only its text, needs the action `conversation.create`.
    """
    sent = await parsed(request, partial(read, is_whole=bool(history)), body)
    thread = Thread(gateway, agent, sent.input.thread_id, on_disconnect)
    run = await _turn(thread, sent)
    if run is None:
        finished = core.RunFinishedEvent(thread_id=sent.input.thread_id, run_id=sent.input.run_id)
        events = [_started(sent), *await _whole_thread(thread, None), dump(finished)]
        return thread.response(None, _each(events))
    view, first = await thread.caught_up(run), [_started(sent)]
    places = (n for n, it in reversed(list(enumerate(sent.messages))) if it["role"] == "user")
    place = next((n for n in places if thread.is_message_of(run.id, sent.messages[n]["id"])), None)
    if place is None:
        first += await _whole_thread(thread, run)
        earlier = first.pop()["messages"]
    else:
        earlier = sent.messages[: place + 1]
    writer = AguiWriter(view, earlier, sent.results())
    answers = sent.answers(view)
    state = sent.input.state if answers and sent.input.state != view.state else None
    if state:
        # A snapshot of the earlier state would undo the change on the page.
        view.state = state
    first += [] if run.is_new else [*writer.snapshot(), *writer.write(view.parts)]
    if answers is None:
        has_news = await thread.abandon(view)
    else:
        has_news = await thread.answer(view, answers, state or None)
    follows = has_news or not view.is_over

    async def stream() -> AsyncGenerator[Json | str]:
        for event in first:
            yield event
        try:
            if follows:
                async with aclosing(thread.changes(run, view, follow=True)) as changes:
                    async for parts in changes:
                        for event in writer.write(parts):
                            yield event
            for event in writer.finish(sent.input.thread_id, sent.input.run_id):
                yield event
        except BelayError as error:
            yield dump(core.RunErrorEvent(message=str(error), code=error_event(error)["code"]))

    return thread.response(run, stream())


@api.post("/{thread}/stop", response_model=inputs.Stopped)
async def agui_stop(gateway: Gateway, agent: Segment, thread: Segment) -> JsonResponse:
    """Stop the open turn. Its stream ends as `cancelled`. AG-UI itself has no such request."""
    stopped = await Thread(gateway, agent, thread).stop()
    return JsonResponse(inputs.Stopped(stopped=stopped))


async def _turn(thread: Thread, sent: AguiInput) -> Run | None:
    if sent.submission.said:
        return await thread.submit(sent.submission, regenerate=sent.regenerate, **sent.options)
    for entry in sent.input.resume or ():
        if run_id := run_id_in(entry.interrupt_id):
            return await thread.turn(run_id)
    return await thread.newest(even_if_ended=True)


async def _whole_thread(thread: Thread, up_to: Run | None) -> list[Json]:
    """For a client that lacks the turn. The last event is a snapshot, up to that turn's prompt."""
    messages: list[Json] = []
    newest = ""
    for turn, view in await thread.history():
        if turn.prompt:
            messages.append(user_message(turn))
            newest = turn.run_id
        if up_to and turn.run_id == up_to.id:
            break
        messages += AguiWriter(view, [], {}).messages()
    copies.name_the_copy(messages, newest)
    # A snapshot leaves the messages that the client has in their places, so an empty one is first.
    events = [{"type": "MESSAGES_SNAPSHOT", "messages": it} for it in ([], messages)]
    state = await thread.shared_state()
    return [{"type": "STATE_SNAPSHOT", "snapshot": state}, *events] if state else events


def _started(sent: AguiInput) -> Json:
    ids = {"thread_id": sent.input.thread_id, "run_id": sent.input.run_id}
    return dump(core.RunStartedEvent.model_validate({"protocol_version": "1.0", **ids}))


async def _each(events: list[Json]) -> AsyncGenerator[Json | str]:
    for event in events:
        yield event
