"""One task on a remote A2A agent, followed through dropped streams and restarts."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any, cast

from a2a.client import Client, ClientCallContext
from a2a.compat.v0_3.versions import is_legacy_version
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
)
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.errors import A2AError, InternalError

from strands_belay.a2a.extensions import IDEMPOTENCY_EXTENSION, IDEMPOTENCY_HEADER, STILL_RUNNING
from strands_belay.a2a.parts import text_of, text_part
from strands_belay.app.toolcall import report_progress
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.retries import Backoff, is_retryable, retry
from strands_belay.tools.remote_connection import never_arrived, retry_request

START_SECONDS = 5.0
"""How long to retry before the agent has the task. It is short, as the address may be wrong."""
_QUIET_SECONDS = 60.0
"""A stream that says nothing for this long may be dead, so the task is fetched."""
_TAIL = 200


class RemoteTask:
    def __init__(
        self, client: Client, card: AgentCard, id: str = "", give_up_after: float = 0
    ) -> None:
        self.task = Task(id=id)
        self.deduplicates = any(
            e.uri == IDEMPOTENCY_EXTENSION for e in card.capabilities.extensions
        )
        self.maybe_sent = False
        self._client, self._give_up_after = client, give_up_after
        # A subscription has no first snapshot on 0.3, and the SDK's server of that version stores
        # each chunk of an artifact once for every subscriber.
        self._subscribes = card.capabilities.streaming and not all(
            is_legacy_version(interface.protocol_version) for interface in card.supported_interfaces
        )
        self._answered: str | None = None
        self._tail = self._reported = ""

    @property
    def ended(self) -> bool:
        return self.task.status.state in TERMINAL_TASK_STATES

    @property
    def question(self) -> str | None:
        """An id for the task's open question, which differs from those of its earlier questions."""
        status = self.task.status
        if status.state not in INTERRUPTED_TASK_STATES:
            return None
        asked = f"{status.message.message_id}:{status.timestamp.ToMilliseconds()}"
        name = hashlib.sha256(asked.encode()).hexdigest()[:8]
        # A server can go on showing a question for a moment after it has taken the answer.
        return None if name == self._answered else name

    @property
    def ended_or_waiting(self) -> bool:
        return self.ended or self.question is not None

    async def start(
        self, text: str, key: str, on_task_id: Callable[[str], Awaitable[None]]
    ) -> None:
        """Send the first message. `on_task_id` gets the task's id as soon as there is one."""
        message = Message(message_id=key, role=Role.ROLE_USER, parts=[text_part(text)])
        context = ClientCallContext(service_parameters={IDEMPOTENCY_HEADER: key})

        async def send() -> None:
            sent_before, self.maybe_sent = self.maybe_sent, True
            try:
                await self._read(self._send(message, context), on_task_id)
                if not (self.task.id or self.ended):
                    # As when the server shuts down just as its stream begins.
                    raise InternalError("Its reply held no task and no message.")
            except (A2AError, InvalidRequestError, TimeoutError) as error:
                if self.task.id:
                    return
                if never_arrived(error) or not is_retryable(error):
                    self.maybe_sent = sent_before
                raise

        def can_send_again(error: BaseException) -> bool:
            # An agent that does not deduplicate would start a second task for a second message.
            safe = self.deduplicates or not self.maybe_sent
            return safe and not self.task.id and is_retryable(error)

        await retry(send, give_up_after=START_SECONDS, when=can_send_again)

    async def answer(self, parts: list[Part], key: str) -> None:
        task, question, backoff = self.task, self.question, Backoff()
        message = Message(
            message_id=f"{key}-{question}",
            task_id=task.id,
            context_id=task.context_id,
            role=Role.ROLE_USER,
            parts=parts,
        )
        while self.question == question:
            self._answered = question
            try:
                return await self._read(self._send(message, None))
            except TimeoutError:
                return
            except A2AError as error:
                # The answer may have arrived all the same. If it did, the question is gone.
                self._answered = None
                await self.fetch()
                permanent = not is_retryable(error) or backoff.exceeds(self._give_up_after)
                if permanent and self.question == question:
                    raise
                await backoff.pause()

    async def follow(self) -> None:
        """Return when the task has ended or asks something."""
        backoff = Backoff()
        while not self.ended_or_waiting:
            status = self.task.status.SerializeToString(deterministic=True)
            await self.fetch()
            if self._subscribes and not self.ended_or_waiting:
                with suppress(A2AError, TimeoutError):
                    await self._read(
                        self._client.subscribe(SubscribeToTaskRequest(id=self.task.id))
                    )
            if self.task.status.SerializeToString(deterministic=True) != status:
                backoff.reset()
            if not self.ended_or_waiting:
                await backoff.pause()

    async def fetch(self) -> None:
        request = GetTaskRequest(id=self.task.id, history_length=0)
        task = await retry_request(lambda: self._client.get_task(request), self._give_up_after)
        self._apply(StreamResponse(task=task))

    async def cancel(self) -> bool:
        """Whether the task ended with nothing left running. The caller must set a time limit."""
        request, backoff = CancelTaskRequest(id=self.task.id), Backoff()
        try:
            self.task = await retry(lambda: self._client.cancel_task(request))
        except A2AError:
            # Each server has its own error for a task that has ended already.
            await self.fetch()
        else:
            while not self.ended:
                await backoff.pause()
                await self.fetch()
        return self.ended and STILL_RUNNING not in self.task.status.message.metadata.fields

    def _send(
        self, message: Message, context: ClientCallContext | None
    ) -> AsyncIterator[StreamResponse]:
        return self._client.send_message(SendMessageRequest(message=message), context=context)

    async def _read(
        self,
        events: AsyncIterator[StreamResponse],
        on_task_id: Callable[[str], Awaitable[None]] | None = None,
    ) -> None:
        async with aclosing(cast(Any, events)):
            while not self.ended_or_waiting:
                async with asyncio.timeout(_QUIET_SECONDS if self.task.id else None):
                    event = await anext(events, None)
                if event is None:
                    return
                self._apply(event)
                if on_task_id and self.task.id:
                    await on_task_id(self.task.id)
                    on_task_id = None

    def _apply(self, event: StreamResponse) -> None:
        task = self.task
        match event.WhichOneof("payload"):
            case "task":
                task.CopyFrom(event.task)
                self._tail = (
                    text_of(task.artifacts[-1].parts, "")[-_TAIL:] if task.artifacts else ""
                )
            case "message":
                task.status.state = TaskState.TASK_STATE_COMPLETED
                task.status.message.CopyFrom(event.message)
            case "status_update":
                task.id = task.id or event.status_update.task_id
                task.context_id = task.context_id or event.status_update.context_id
                task.status.CopyFrom(event.status_update.status)
            case "artifact_update":
                task.id = task.id or event.artifact_update.task_id
                self._add(event.artifact_update)
        said = "" if event.HasField("artifact_update") else text_of(task.status.message.parts)
        if (news := said or self._tail) and news != self._reported and not self.ended_or_waiting:
            report_progress(news)
            self._reported = news

    def _add(self, update: TaskArtifactUpdateEvent) -> None:
        new, artifacts = update.artifact, self.task.artifacts
        old = next((a for a in reversed(artifacts) if a.artifact_id == new.artifact_id), None)
        if old is None:
            artifacts.append(new)
        elif update.append:
            old.parts.extend(new.parts)
        else:
            old.CopyFrom(new)
        self._tail = ((self._tail if update.append else "") + text_of(new.parts, ""))[-_TAIL:]
