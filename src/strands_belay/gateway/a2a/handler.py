"""A2A's operations, as calls on the gateway's service.

A send waits until the task ends or needs input, unless `returnImmediately` is set, and a stream
ends there too. A subscription to a task that needs input already stays open through the answer.

A task that the caller may not read is not found. Any other refusal has HTTP status 403, and an
outage 503. Errors follow version 1.0.1 of the specification, which gives 400 for an ended task's
cancel and an unsupported part, where 1.0.0 gave 409 and 415.
"""

import asyncio
import hashlib
import json
import uuid
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, Final, NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.types import (
    CancelTaskRequest,
    DeleteTaskPushNotificationConfigRequest,
    GetTaskPushNotificationConfigRequest,
    GetTaskRequest,
    ListTaskPushNotificationConfigsRequest,
    ListTaskPushNotificationConfigsResponse,
    ListTasksRequest,
    ListTasksResponse,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskPushNotificationConfig,
    TaskState,
)
from a2a.utils import errors as a2a
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import apply_history_length, validate_history_length
from google.protobuf.struct_pb2 import Value

from strands_belay.a2a import push
from strands_belay.a2a.extensions import IDEMPOTENCY_HEADER
from strands_belay.a2a.parts import block_of, data_of
from strands_belay.a2a.questions import answers_in, names_a_question
from strands_belay.a2a.task import TaskView
from strands_belay.contract import sizes
from strands_belay.contract.errors import InvalidRequestError, UnavailableError
from strands_belay.contract.requests.marked_answers import mark_denials
from strands_belay.contract.requests.request import Prompt, prompt_of
from strands_belay.contract.requests.webhooks import Webhook
from strands_belay.contract.wire import Json
from strands_belay.gateway.a2a import listing
from strands_belay.gateway.a2a.call import A2aCall
from strands_belay.gateway.middleware.limits import aside

CANCEL_WAIT_SECONDS = 10.0
_PUSH: Final = "task_push_notification_config"


class Handler(RequestHandler):
    """The SDK's own handlers keep tasks in one process, where another replica's cancel is lost."""

    async def on_message_send(self, params: SendMessageRequest, context: ServerCallContext) -> Task:
        with A2aCall.of(context) as call:
            follows = not params.configuration.return_immediately
            view = await self._deliver(call, params, follows=follows)
            if follows and not view.ended_or_waiting:
                async for _ in view.follow():
                    pass
        return apply_history_length(view.task(), params.configuration)

    async def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with A2aCall.of(context) as call:
            view = await self._deliver(call, params, follows=True)
            yield apply_history_length(view.task(), params.configuration)
            if view.ended_or_waiting:
                yield view.status_update()
                return
            async for update in view.follow():
                yield update

    async def on_subscribe_to_task(
        self, params: SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        validate_proto_required_fields(params)
        with A2aCall.of(context) as call:
            view = await self._read(call, params.id)
            if view.ended:
                raise a2a.UnsupportedOperationError("The task has ended. Get it instead.")
            yield view.task()
            async for update in view.follow():
                yield update

    async def on_get_task(self, params: GetTaskRequest, context: ServerCallContext) -> Task:
        validate_proto_required_fields(params)
        validate_history_length(params)
        with A2aCall.of(context) as call:
            view = await self._open(call, params.id)
            await view.catch_up(with_history=listing.wants_history(params))
            return apply_history_length(view.task(), params)

    async def on_list_tasks(
        self, params: ListTasksRequest, context: ServerCallContext
    ) -> ListTasksResponse:
        with A2aCall.of(context) as call:
            return await listing.list_tasks(call, params)

    async def on_cancel_task(self, params: CancelTaskRequest, context: ServerCallContext) -> Task:
        """It says "canceled" only once the run has ended, since a final state must not change."""
        validate_proto_required_fields(params)
        with A2aCall.of(context) as call:
            view = await self._open(call, params.id)
            run = await call.service.run("stop", view.id)
            if not await run.stop("An A2A client cancelled it."):
                raise a2a.TaskNotCancelableError("The task has ended.")
            with suppress(TimeoutError):
                async with asyncio.timeout(CANCEL_WAIT_SECONDS):
                    await run.result()
            await view.catch_up()
        if view.ended and view.status.state != TaskState.TASK_STATE_CANCELED:
            raise a2a.TaskNotCancelableError("The task ended before the cancel reached it.")
        return view.task()

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise a2a.UnsupportedOperationError("This agent has no extended card.")

    async def on_create_task_push_notification_config(
        self, params: TaskPushNotificationConfig, context: ServerCallContext
    ) -> TaskPushNotificationConfig:
        with A2aCall.of(context) as call:
            return await self._add_push(call, params.task_id, params)

    async def on_get_task_push_notification_config(
        self, params: GetTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> TaskPushNotificationConfig:
        with A2aCall.of(context) as call:
            pushes = list((await self._pushes(call, params.task_id)).values())
        for webhook in pushes:
            # Version 0.3 lets a client leave the id out.
            if params.id in ("", webhook.a2a["id"]):
                return push.config_of(webhook, params.task_id)
        raise a2a.TaskNotFoundError("The task has no push notification config with that id.")

    async def on_list_task_push_notification_configs(
        self, params: ListTaskPushNotificationConfigsRequest, context: ServerCallContext
    ) -> ListTaskPushNotificationConfigsResponse:
        with A2aCall.of(context) as call:
            pushes = await self._pushes(call, params.task_id)
        configs = [push.config_of(webhook, params.task_id) for webhook in pushes.values()]
        return ListTaskPushNotificationConfigsResponse(configs=configs)

    async def on_delete_task_push_notification_config(
        self, params: DeleteTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> None:
        with A2aCall.of(context) as call:
            for key, webhook in (await self._pushes(call, params.task_id)).items():
                if webhook.a2a["id"] == params.id:
                    await call.service.set_webhook(params.task_id, key, None)

    async def _check_pushes(self, call: A2aCall) -> None:
        if not call.agent_among(await call.service.usable_agents()).webhooks:
            raise a2a.PushNotificationNotSupportedError(
                "Push notifications are off. Subscribe to the task, or poll it."
            )

    async def _webhook_of(self, call: A2aCall, config: TaskPushNotificationConfig) -> Webhook:
        agent = call.agent_among(await call.service.usable_agents())
        if not agent.webhook_key:
            raise UnavailableError("The workers must be upgraded to take push notifications.")
        return push.webhook_of(config, call.version, call.gateway, agent.webhook_key)

    async def _pushes(self, call: A2aCall, id: str) -> dict[str, Webhook]:
        await self._check_pushes(call)
        await self._open(call, id)
        webhooks = await call.service.webhooks(id)
        return {key: webhook for key, webhook in webhooks.items() if webhook.a2a}

    async def _add_push(
        self, call: A2aCall, id: str, config: TaskPushNotificationConfig
    ) -> TaskPushNotificationConfig:
        known = {it.a2a["id"]: key for key, it in (await self._pushes(call, id)).items()}
        config.id = config.id or uuid.uuid4().hex
        webhook = await self._webhook_of(call, config)
        key = known.get(config.id, f"a2a:{config.id}")
        await call.service.set_webhook(id, key, webhook)
        return push.config_of(webhook, id)

    async def _open(self, call: A2aCall, id: str) -> TaskView:
        belay = call.service.client
        try:
            belay.get(id)
        except InvalidRequestError:
            raise a2a.TaskNotFoundError from None
        if not await call.service.may_read(id):
            raise a2a.TaskNotFoundError
        return await TaskView.open(belay, call.agent, id, call.gateway)

    async def _read(self, call: A2aCall, id: str) -> TaskView:
        view = await self._open(call, id)
        await view.catch_up()
        return view

    async def _deliver(
        self, call: A2aCall, params: SendMessageRequest, *, follows: bool
    ) -> TaskView:
        validate_proto_required_fields(params)
        validate_history_length(params.configuration)
        if params.configuration.HasField(_PUSH):
            await self._check_pushes(call)
        if params.message.role != Role.ROLE_USER:
            raise a2a.InvalidParamsError("The role of a message to an agent must be ROLE_USER.")
        if params.message.task_id:
            if params.configuration.HasField(_PUSH):
                config = params.configuration.task_push_notification_config
                await self._add_push(call, params.message.task_id, config)
            return await self._continue(call, params.message)
        return await self._start(call, params, follows=follows)

    async def _start(self, call: A2aCall, params: SendMessageRequest, *, follows: bool) -> TaskView:
        message = params.message
        if names_a_question(message.parts):
            raise a2a.InvalidParamsError("An answer needs the taskId of the task that asked.")
        prompt = await aside(params.ByteSize(), lambda: _prompt_of(message))
        notify = None
        if params.configuration.HasField(_PUSH):
            config = params.configuration.task_push_notification_config
            notify = await self._webhook_of(call, config)
        # The message id cannot be the key: clients reuse those, and would get one another's tasks.
        key = call.request.headers.get(IDEMPOTENCY_HEADER)
        belay = call.service.client
        seed = json.dumps([belay.task_queue, call.agent, key or uuid.uuid4().hex])
        id = f"a2a-{hashlib.sha256(seed.encode()).hexdigest()[:32]}"
        conversation = await self._conversation(call, message.context_id, id)
        context = {"a2a": {"message_id": message.message_id, "metadata": _metadata_of(params)}}
        await call.service.start(
            call.agent, prompt, id=id, conversation=conversation, context=context, notify=notify
        )
        if key:  # The key may belong to an old task, which may be someone else's.
            return await self._read(call, id)
        if follows:
            return await self._open(call, id)
        # This reply holds only what the caller has just sent, so it needs no right to read.
        return await TaskView.open(belay, call.agent, id, call.gateway)

    async def _conversation(self, call: A2aCall, context_id: str, run_id: str) -> str | None:
        # This needs a worker. Reading or cancelling a task must work with none, so avoids it.
        if call.agent_among(await call.service.usable_agents()).kind == "pipeline":
            if context_id:
                raise a2a.InvalidParamsError("A pipeline keeps no context. Leave out contextId.")
            return None
        return context_id or f"{run_id}-context"

    async def _continue(self, call: A2aCall, message: Message) -> TaskView:
        view = await self._read(call, message.task_id)
        if message.context_id not in ("", view.context_id):
            raise a2a.InvalidParamsError(f"The task is in the context {view.context_id!r}.")
        if view.ended:
            raise a2a.UnsupportedOperationError(
                "The task has ended. To follow it up, send its contextId and no taskId."
            )
        if view.questions:
            run = await call.service.run("respond", view.id)
            answers = answers_in(message.parts, view.questions[0].id)
            await run.respond(mark_denials(answers, view.questions))
        elif names_a_question(message.parts):
            raise a2a.UnsupportedOperationError("The task is not waiting for an answer.")
        elif not isinstance(text := _prompt_of(message), str):
            raise a2a.ContentTypeNotSupportedError("A task that is under way takes text only.")
        else:
            run = await call.service.run("steer", view.id)
            await run.steer(text)
        await view.catch_up()
        return view


def _prompt_of(message: Message) -> Prompt:
    return prompt_of([block_of(part, place) for place, part in enumerate(message.parts, 1)])


def _metadata_of(params: SendMessageRequest) -> Json:
    merged: Json = {}
    for metadata in (params.metadata, params.message.metadata):
        sizes.check_note(metadata.ByteSize(), "The metadata")
        data = data_of(Part(data=Value(struct_value=metadata)))
        merged |= data if isinstance(data, dict) else {}
    return merged
