"""A Strands tool that gives a task to a remote A2A agent, and follows the task to its end."""

import asyncio
import re
import threading
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from a2a.types import Part
from a2a.utils.errors import A2AError
from strands import tool
from strands.interrupt import InterruptException
from strands.types.tools import AgentTool, ToolContext, ToolGenerator, ToolUse

from strands_belay.a2a.parts import text_of
from strands_belay.a2a.questions import answer_parts, plain_answer, questions_in
from strands_belay.app.spec import check_duration
from strands_belay.app.toolcall import Journaled, current_call, idempotency_key
from strands_belay.contract.errors import BelayError, InvalidRequestError
from strands_belay.contract.journal.repairs import UNKNOWN
from strands_belay.contract.wire import Json
from strands_belay.engine.runtime.described_tool import DescribedTool
from strands_belay.tools.remote_connection import Connection, Headers
from strands_belay.tools.remote_result import result_of
from strands_belay.tools.remote_task import START_SECONDS, RemoteTask

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CANCEL_SECONDS = 2.5
"""How long a cancel may take. It must be less than the time that a stop allows a tool."""
_POLL_SECONDS = 0.05


def remote_agent(
    url: str,
    *,
    name: str | None = None,
    description: str | None = None,
    headers: Headers | None = None,
    outage_timeout: timedelta = timedelta(minutes=5),
) -> AgentTool:
    """A tool that calls the A2A agent whose card is under `url`. Building it sends no request.

    It streams where the card allows, and otherwise polls. The remote's progress is the tool's.
    Text, data, images and documents are the result, and other files are only named. A task that
    fails or is cancelled gives an error with its work so far. Inside a trace, each request carries
    `traceparent`.

    Outside Belay, cancelling the agent cancels the task, a question is an ordinary interrupt, and
    the task's id waits in `agent.state`.

    Args:
        name: The tool's name. Left out, it is the last part of the URL's path.
        description: Tells the model what the agent is for.
        headers: Sent with each request, and only to the origin of `url`. A function is called
            for each request, so that a token can be renewed.
        outage_timeout: How long the agent may be out of reach, once it has the task.
    """
    connection = Connection(url, headers or {})
    check_duration("outage_timeout", outage_timeout)
    if name is None:
        last = urlsplit(url).path.rstrip("/").rpartition("/")[2]
        name = "_".join(re.findall(r"[A-Za-z0-9-]+", last))[:64] or "remote_agent"
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            f"A tool's name is 1 to 64 letters, digits, _ or -, not {name!r}."
        )
    description = description or f"Give a task to the remote agent {name}, and get its answer."
    return RemoteAgent(connection, name, description, outage_timeout.total_seconds())


class RemoteAgent(DescribedTool):
    def __init__(
        self, connection: Connection, name: str, description: str, give_up_after: float
    ) -> None:
        self.connection, self.give_up_after = connection, give_up_after

        @tool(name=name, description=description, context=True)
        async def ask(message: str, tool_context: ToolContext) -> Json:
            """Ask the agent.

            Args:
                message: The whole task. The agent sees nothing else of this conversation.
            """
            return await _RemoteCall(self, tool_context).run(message)

        super().__init__(name, ask.tool_spec, "a2a")
        self._inner = ask

    def stream(
        self, tool_use: ToolUse, invocation_state: dict[str, Any], **kwargs: Any
    ) -> ToolGenerator:
        return self._inner.stream(tool_use, invocation_state, **kwargs)

    async def abandon(self, note: Any) -> bool:
        with suppress(Exception):
            async with (
                asyncio.timeout(_CANCEL_SECONDS),
                self.connection.connect(_CANCEL_SECONDS) as client,
            ):
                assert self.connection.card
                return await RemoteTask(client, self.connection.card, note["task_id"], 1).cancel()
        return False


class _RemoteCall:
    def __init__(self, tool: RemoteAgent, context: ToolContext) -> None:
        self._tool, self._context = tool, context
        call = current_call.get()
        self._journal = call if isinstance(call, Journaled) else None
        self._durable = self._journal is not None and self._journal.durable
        # Outside Belay, only the agent's state outlasts the wait for a person's answer.
        self._state_key = f"{tool.tool_name}:{context.tool_use['toolUseId']}"
        saved = context.agent.state.get(self._state_key)
        self._handle: Json | None = self._journal.note if self._journal and self._durable else saved
        self._remote: RemoteTask | None = None
        self._has_task_id = asyncio.Event()

    async def run(self, text: str) -> Json:
        try:
            result = await (self._work(text) if self._durable else self._work_until_cancelled(text))
        except InterruptException:
            raise
        except Exception as error:
            result = await self._failure(error)
        self._context.agent.state.delete(self._state_key)
        return result

    async def _work(self, text: str) -> Json:
        connection, key, note = self._tool.connection, idempotency_key(), self._handle
        give_up_after = self._tool.give_up_after
        async with connection.connect(give_up_after if note else START_SECONDS) as client:
            assert connection.card
            remote = RemoteTask(
                client, connection.card, note["task_id"] if note else "", give_up_after
            )
            self._remote = remote
            if not note:
                if self._journal and self._journal.in_doubt and not remote.deduplicates:
                    return _error(UNKNOWN)
                await remote.start(text, key, self._save_task_id)
            await remote.follow()
            while not remote.ended:
                await remote.answer(self._ask(remote), key)
                await remote.follow()
            return result_of(remote.task)

    async def _save_task_id(self, task_id: str) -> None:
        self._handle = {"task_id": task_id}
        self._has_task_id.set()
        if self._journal:
            await self._journal.save(self._handle)

    def _ask(self, remote: RemoteTask) -> list[Part]:
        """Raises Strands' interrupt until a person has answered all that the remote asks."""
        name, parts = self._tool.tool_name, remote.task.status.message.parts
        if not self._durable:
            self._context.agent.state.set(self._state_key, self._handle)
        # Strands keeps an answer by the interrupt's name, and would give it to the next question.
        if questions := questions_in(parts):
            return answer_parts(
                {
                    q.id: self._context.interrupt(
                        f"{name}/{q.name}#{remote.question}.{n}", q.reason
                    )
                    for n, q in enumerate(questions, 1)
                }
            )
        reason = text_of(parts) or "The remote agent needs input."
        return [plain_answer(self._context.interrupt(f"{name}#{remote.question}", reason))]

    async def _work_until_cancelled(self, text: str) -> Json:
        """No later attempt will reattach to the remote task, so it is cancelled with this call."""
        working = asyncio.create_task(self._work(text))
        signal: threading.Event = self._context.cancel_signal
        try:
            while not (working.done() or signal.is_set()):
                await asyncio.wait([working], timeout=_POLL_SECONDS)
        except asyncio.CancelledError:
            await asyncio.shield(self._cancel(working))
            raise
        if working.done():
            return working.result()
        return _error(f"The call was cancelled. {await self._cancel(working)}".strip())

    async def _cancel(self, working: asyncio.Task[Json]) -> str:
        if self._remote and self._remote.maybe_sent:
            # Wait for the task's id, because without it the task cannot be cancelled.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_task_id.wait(), _CANCEL_SECONDS / 2)
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)
        return await self._clean_up()

    async def _failure(self, error: Exception) -> Json:
        known = isinstance(error, A2AError | BelayError)
        why = str(error) if known else f"{type(error).__name__}: {error}".rstrip(": ")
        connection = self._tool.connection
        outcome = await self._clean_up()
        text = f"The call to {connection.url} failed. {why[:2000].rstrip('.')}. {outcome}"
        connection.card = None  # The agent may have moved.
        return _error(connection.redact(text.strip()))

    async def _clean_up(self) -> str:
        """Cancel the remote task if there is one, and say whether it may still be running."""
        if self._handle is None:
            sent = self._remote is not None and self._remote.maybe_sent
            return "The agent may have got the task, and may be running it." if sent else ""
        if not await self._tool.abandon(self._handle):
            return f"The remote task {self._handle['task_id']} may still be running."
        if self._journal and not self._durable:
            await self._journal.save(None)
        return "The remote task has ended."


def _error(text: str) -> Json:
    return {"status": "error", "content": [{"text": text}]}
