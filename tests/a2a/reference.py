"""An agent on the SDK's own server, which does not know a repeated message when it sees one."""

from contextlib import asynccontextmanager

from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import Part
from a2a.utils.errors import TaskNotCancelableError
from starlette.applications import Starlette

from strands_belay.a2a.parts import data_part
from strands_belay.contract.views.models import AgentInfo
from strands_belay.gateway.a2a.card import card_of
from strands_belay.testing import Gate
from tests.a2a.support import serving


class Reference(AgentExecutor):
    """The first message says what it does."""

    def __init__(self):
        self.gate, self.heard, self.cancels = Gate(), [], 0
        self.app = Starlette()

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        self.heard.append(text)
        if text == "reply":
            return await event_queue.enqueue_event(new_text_message("A bare message."))
        if text == "stall":
            await self.gate.wait()
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)

        def saying(words):
            return updater.new_agent_message([Part(text=words)])

        if self.heard[0] == "ask" and len(self.heard) < 3:
            return await updater.requires_input(saying("Which city?"))
        await updater.start_work(saying("Reading."))
        if text == "wait":
            await self.gate.wait()
        await updater.add_artifact([Part(text="Heard ")], artifact_id="a")
        await updater.add_artifact([Part(text=", ".join(self.heard))], artifact_id="a", append=True)
        if text == "files":
            files = [Part(raw=b"png", media_type="image/png"), Part(raw=b"zip", filename="a.zip")]
            await updater.add_artifact([data_part({"n": 1}), *files])
        await (updater.failed(saying("No luck.")) if text == "fail" else updater.complete())

    async def cancel(self, context, event_queue):
        self.cancels += 1
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def refuse(params, context):
    raise TaskNotCancelableError


@asynccontextmanager
async def reference(*, streaming=True, binding="JSONRPC", advertised=None, cancellable=True):
    agent = Reference()
    async with serving(agent.app) as agent.url:
        card = card_of(
            AgentInfo(name="reference"), advertised or agent.url, bearer=False, protocol="1.0"
        )
        del card.supported_interfaces[1:]
        card.supported_interfaces[0].protocol_binding = binding
        card.capabilities.Clear()
        card.capabilities.streaming = streaming
        handler = DefaultRequestHandler(agent, InMemoryTaskStore(), card)
        if not cancellable:
            handler.on_cancel_task = refuse
        agent.app.router.routes += [
            *create_agent_card_routes(card),
            *create_jsonrpc_routes(handler, "/"),
            *create_rest_routes(handler),
        ]
        try:
            yield agent
        finally:
            agent.gate.open()
            await handler.aclose()
