"""The WebSocket protocol: a chat whose turns are runs."""

import asyncio
import json
import uuid
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from strands_belay.client import Run
from strands_belay.contract.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    UnavailableError,
)
from strands_belay.contract.views.models import ENDINGS, Event
from strands_belay.contract.wire import Json, to_json
from strands_belay.gateway import schemas
from strands_belay.gateway.middleware import limits
from strands_belay.gateway.responses import REFUSALS, error_event, refuse
from strands_belay.gateway.schemas import Name, OnDisconnect
from strands_belay.gateway.service import RunAction, Service

SUBPROTOCOL = "belay"
# The close code that a server gives when it shuts down. The client has not left.
_RESTARTING = 1012


class Start(schemas.RunOptions):
    message: schemas.Prompt
    agent: Name | None = None
    conversation: Name | None = None
    replace: Name | None = None
    on_disconnect: OnDisconnect = "continue"


class AttachRun(schemas.Body):
    run: Name
    after: str | None = None
    on_disconnect: OnDisconnect = "continue"


MESSAGES: dict[str, type[schemas.Body]] = {
    "start": Start,
    "cancel": schemas.StopRun,
    "attach": AttachRun,
    "respond": schemas.Respond,
    "steer": schemas.SteerRun,
}
"""What a client can send, by its `type`."""


@dataclass
class _Turn:
    run: Run
    after: str | None
    on_disconnect: OnDisconnect
    conversation: str | None
    ended: bool = False


class WebSocketSession:
    """One socket. Messages are acted on in order, and one run's events end before the next's."""

    def __init__(self, socket: WebSocket, max_size: int) -> None:
        self._service = Service(socket)
        self._socket = socket
        self._max_size = max_size
        self._turn: _Turn | None = None
        self._conversations: dict[str, str] = {}
        """The conversation of each agent. Agents do not share one."""
        self._tasks = asyncio.TaskGroup()
        self._relays: list[asyncio.Task[None]] = []

    async def serve(self) -> None:
        socket = self._socket
        try:
            await self._service.check_connect()
        except REFUSALS as error:
            return await refuse(error)(socket.scope, socket.receive, socket.send)
        offered = socket.scope.get("subprotocols", [])
        await socket.accept(SUBPROTOCOL if SUBPROTOCOL in offered else None)
        async with self._tasks:
            while (frame := await socket.receive())["type"] == "websocket.receive":
                try:
                    await self._act(frame.get("bytes") or (frame.get("text") or "").encode())
                except REFUSALS as error:
                    await self._send(error_event(error))
            self._end_relays()
        turn, left = self._turn, frame.get("code") != _RESTARTING
        if left and turn and not turn.ended and turn.on_disconnect == "stop":
            await self._service.stop_after_disconnect(turn.run)

    async def _act(self, frame: bytes) -> None:
        await self._service.check_still_signed_in()
        limits.check_size(len(frame), self._max_size)
        message = await limits.aside(len(frame), lambda: _parse(frame))
        self._service.count_message(is_stop=isinstance(message, schemas.StopRun))
        match message:
            case Start() as start:
                await self._start(start)
            case AttachRun() as attach:
                await self._attach(attach)
            case schemas.StopRun() as stop:
                await self._cancel(stop)
            case schemas.Respond(answers=answers):
                await (await self._current("respond")).respond(answers)
            case schemas.SteerRun(text=text):
                await (await self._current("steer")).steer(text)

    async def _start(self, start: Start) -> None:
        service, old = self._service, self._turn
        agent = start.agent or await service.only_agent()
        conversation = start.conversation or await self._conversation_for(agent, start.id)
        if old and not old.ended:
            await service.run("stop", old.run.id)
        # The old turn is stopped second, so that it carries on if the start is refused.
        run = await service.start(
            agent,
            start.message,
            id=start.id or service.new_id(),
            conversation=conversation,
            replace=start.replace,
            stop_on_disconnect=start.on_disconnect == "stop",
            if_busy="interrupt" if conversation and not start.replace else "queue",
            **start.arguments(),
        )
        if old and old.run.id == run.id:
            return
        if conversation:
            self._conversations[agent] = conversation
        await service.run("read", run.id)
        self._follow(_Turn(run, None, start.on_disconnect, conversation))
        if old and not old.ended and (conversation is None or old.conversation != conversation):
            await old.run.stop(f"The run {run.id!r} took over.")

    async def _conversation_for(self, agent: str, id: str | None) -> str | None:
        service = self._service
        if id and await service.may_read(id):
            # A start that is sent again, on a new socket, must make the same request.
            with suppress(NotFoundError):
                return (await service.client.get(id).progress()).conversation
        if agent in self._conversations:
            return self._conversations[agent]
        # A pipeline fails if it is given a conversation, so this answer is worth waiting for.
        with suppress(UnavailableError):
            await service.catalog.agents()
        info = await service.find_agent(agent)
        return None if info and info.kind == "pipeline" else f"chat-{uuid.uuid4().hex[:16]}"

    async def _attach(self, attach: AttachRun) -> None:
        run = await self._service.run_to_watch(
            attach.run, stop_on_disconnect=attach.on_disconnect == "stop"
        )
        has_more = await self._service.fanout.has_more(run, attach.after)
        progress = await run.progress()
        if progress.conversation:
            self._conversations[progress.agent] = progress.conversation
        self._end_relays()
        await self._send({"type": "attached", "run": run.id, "status": progress.status})
        ended = not has_more or progress.status in ENDINGS
        self._follow(_Turn(run, attach.after, attach.on_disconnect, progress.conversation, ended))

    async def _cancel(self, stop: schemas.StopRun) -> None:
        if self._turn and not self._turn.ended:
            run = await self._current("stop")
            if await run.stop(stop.reason, mode=stop.mode):
                return
        await self._send({"type": "no_task_running"})

    async def _current(self, action: RunAction) -> Run:
        if self._turn is None:
            raise ConflictError(f"There is no run to {action}. Start one, or attach to one.")
        return await self._service.run(action, self._turn.run.id)

    def _follow(self, turn: _Turn) -> None:
        self._turn = turn
        earlier = [relay for relay in self._relays if not relay.done()]
        self._relays = [*earlier, self._tasks.create_task(self._relay(turn, earlier[-1:]))]

    def _end_relays(self) -> None:
        while self._relays:
            self._relays.pop().cancel()

    async def _relay(self, turn: _Turn, before: list[asyncio.Task[None]]) -> None:
        for relay in before:
            await relay
        try:
            async with aclosing(self._service.fanout.watch(turn.run, turn.after)) as frames:
                async for frame in frames:
                    turn.ended |= frame.event.type == "finished"
                    await self._send(_message(turn, frame.event))
        except REFUSALS as error:
            await self._send({**error_event(error), "run": turn.run.id})

    async def _send(self, message: Json) -> None:
        # Once the client has gone, `serve` gets the disconnect and ends the session.
        if self._socket.application_state == WebSocketState.CONNECTED:
            with suppress(WebSocketDisconnect):
                await self._socket.send_text(to_json(message))


def _parse(frame: bytes) -> schemas.Body:
    limits.check_shape(frame)
    try:
        fields = json.loads(frame)
    except ValueError as error:
        raise InvalidRequestError(f"The message is not JSON: {error}.") from None
    kind = fields.pop("type", None) if isinstance(fields, dict) else None
    if not isinstance(kind, str) or kind not in MESSAGES:
        *others, last = MESSAGES
        raise InvalidRequestError(
            f'Send a JSON object whose "type" is {", ".join(others)} or {last}.'
        )
    return MESSAGES[kind].parse(fields, kind)


def _message(turn: _Turn, event: Event) -> Json:
    message: dict[str, Any] = {**schemas.public_event(event), "run": turn.run.id}
    if event.type == "started":
        message["conversation"] = turn.conversation
    elif event.type == "text":
        message |= {"type": "chunk", "data": message.pop("text")}
    elif result := event.result:
        if result.status == "failed":
            message |= {"type": "error", "code": "run_failed", "message": result.error}
        else:
            message["type"] = "complete" if result.status == "completed" else "cancelled"
    return message
