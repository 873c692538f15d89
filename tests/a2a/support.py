"""Servers on loopback, and short ways to speak A2A to them."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import httpx
import uvicorn
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from strands import ToolContext, tool

from strands_belay.gateway import create_app
from strands_belay.testing import ToolUse
from strands_belay.tools import remote_agent
from tests.processes import Process
from tests.support import eventually, scripted, unique

PEERS = Path(__file__).parent / "peers"
V1 = {"A2A-Version": "1.0"}


@asynccontextmanager
async def serving(app, port=0):
    """Gives its URL. Leaving drops every connection, as a crash would."""
    config = uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            await eventually(lambda: server.started)
            server.should_exit = True
            for accepting in server.servers:
                accepting.close()
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await running


@asynccontextmanager
async def served(env, agents, **options):
    """A worker and a gateway. Gives the Belay client, and the URL that agents' names follow."""
    async with env.worker(agents) as belay, serving(create_app(belay, **options)) as url:
        yield belay, f"{url}/a2a"


@asynccontextmanager
async def running(*command, until=None):
    process = await Process.start(*command)
    try:
        if until:
            await process.logged(until)
        yield process
    finally:
        await process.kill()
        print(f"--- {command[1]}\n{process.log}")


class Peer:
    """The SDK's client, less the wrapping of each request."""

    def __init__(self, streaming, unary):
        self._streaming, self._unary = streaming, unary

    async def send(self, *parts, task="", context="", **configuration):
        request = _request(parts, task, context, configuration)
        [response] = [response async for response in self._unary.send_message(request)]
        return response.task

    def stream(self, *parts, task="", context=""):
        return self._streaming.send_message(_request(parts, task, context, {}))

    def subscribe(self, id):
        return self._streaming.subscribe(SubscribeToTaskRequest(id=id))

    async def get(self, id, **fields):
        return await self._unary.get_task(GetTaskRequest(id=id, **fields))

    async def cancel(self, id):
        return await self._unary.cancel_task(CancelTaskRequest(id=id))

    async def list(self, **fields):
        return await self._unary.list_tasks(ListTasksRequest(**fields))

    async def until(self, id, check):
        async def reached():
            return task if check(task := await self.get(id)) else None

        return await eventually(reached)


def _request(parts, task, context, configuration):
    message = Message(
        message_id=unique("message"),
        role=Role.ROLE_USER,
        task_id=task,
        context_id=context,
        parts=[Part(text=part) if isinstance(part, str) else part for part in parts],
    )
    return SendMessageRequest(message=message, configuration=configuration)


@asynccontextmanager
async def peer(url, binding="JSONRPC", version="1.0", headers=None):
    async with httpx.AsyncClient(timeout=60, headers=headers) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        offered = [i for i in card.supported_interfaces if i.protocol_version == version]
        card.ClearField("supported_interfaces")
        card.supported_interfaces.extend(offered)
        clients = [
            await create_client(
                card,
                ClientConfig(
                    streaming=streaming, httpx_client=http, supported_protocol_bindings=[binding]
                ),
            )
            for streaming in (True, False)
        ]
        yield Peer(*clients)


def state_of(task_or_update):
    return TaskState.Name(task_or_update.status.state).removeprefix("TASK_STATE_").lower()


def words(holder):
    return "".join(part.text for part in holder.parts)


def answer_of(task):
    return "".join(words(artifact) for artifact in task.artifacts)


def rebuilt(responses):
    """The text after each change, as a client that follows the protocol sees it."""
    texts = [""]
    for response in responses:
        if response.HasField("task"):
            texts.append(answer_of(response.task))
        elif response.HasField("artifact_update"):
            update = response.artifact_update
            texts.append((texts[-1] if update.append else "") + words(update.artifact))
    return texts


def calling(url, message="Go", **options):
    """Calls the remote agent once, and repeats what it got."""
    remote = remote_agent(url, name="remote", **options)
    return scripted(ToolUse("remote", message=message), echo, tools=[remote])


def echo(messages):
    """A scripted reply: the result of the last tool call."""
    result = messages[-1]["content"][0]["toolResult"]
    return " ".join(str(block.get("text", block.get("json"))) for block in result["content"])


@tool(context=True)
def confirm(tool_context: ToolContext, what: str = "pay") -> str:
    """Ask a person."""
    return f"{what}={tool_context.interrupt(what, reason=f'May I {what}?')}"
