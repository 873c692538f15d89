"""Sends answers and steers to an open run, whether or not a worker is up.

An update needs a worker. If none takes it soon, the client makes the workflow's checks itself, on
the run's history, and sends a signal with the update's id. Whichever comes first counts.
"""

import asyncio
import hashlib
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from temporalio.client import WorkflowUpdateFailedError, WorkflowUpdateRPCTimeoutOrCancelledError
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from strands_belay.contract import errors, names, sizes
from strands_belay.contract.errors import BelayError, ConflictError, NotFoundError
from strands_belay.contract.journal import chunks
from strands_belay.contract.journal.entries import Answer, SetWebhook, Steer
from strands_belay.contract.journal.state import State
from strands_belay.contract.requests import answers, authority
from strands_belay.contract.requests.request import Author
from strands_belay.contract.wire import Json, size_of, to_bytes
from strands_belay.history.payloads import in_order
from strands_belay.history.runs import RunReader
from strands_belay.history.source import RPC_TIMEOUT, translate_rpc_errors

_WORKER_SECONDS = 2.0


class Sender:
    def __init__(self, reader: RunReader, author: Author) -> None:
        self._source, self._reader, self._author = reader.source, reader, author

    async def answer(self, given: Json) -> None:
        sizes.check_message(size_of(given), "The answer")
        id = uuid.uuid4().hex
        async with self._unless_taken(id):
            await self._answer(given, id)

    async def steer(self, text: str, key: str | None) -> None:
        sizes.check_note(size_of(text), "The steer")
        id = uuid.uuid4().hex if key is None else hashlib.sha256(to_bytes(key)).hexdigest()[:32]
        async with self._unless_taken(id):
            await self._steer(text, id)

    async def set_webhook(self, entry: SetWebhook) -> None:
        await self._reader.check()
        await self._signal(entry, "change its webhooks")

    @asynccontextmanager
    async def _unless_taken(self, id: str) -> AsyncIterator[None]:
        """Pass a refusal on, unless an earlier try got through and only its reply was lost."""
        try:
            yield
        except ConflictError:
            state = await self._reader.state(whole=False)
            if id not in (*state.answer_ids, *state.steer_ids):
                raise

    async def _answer(self, given: Json, id: str) -> None:
        # A watcher sees a question before the workflow does, so after a refusal history decides.
        with suppress(ConflictError):
            if size_of(given) <= sizes.NOTE and await self._update(names.RESPOND, given, id):
                return
        state = await self._reader.state(whole=False)
        if id in state.answer_ids:
            return
        self._check_open(state, names.RESPOND)
        if not state.checkpoint.asked and await self._reader.is_pipeline():
            raise _of_a_pipeline(names.RESPOND)
        answers.check_answers(state, given, time.time())
        authority.check_may_answer(state, given, self._author)
        await self._signal(Answer(id=id, answers=given, by=self._author.name), names.RESPOND)
        if id not in (state := await self._reader.after_delivery(id)).answer_ids:
            self._check_open(state, names.RESPOND)
            raise ConflictError("The question has been answered already.")

    async def _steer(self, text: str, id: str) -> None:
        if await self._update(names.STEER, text, id):
            return
        state = await self._reader.state(whole=False)
        if id not in state.steer_ids:
            self._check_open(state, names.STEER)
            if await self._reader.is_pipeline():
                raise _of_a_pipeline(names.STEER)
            answers.check_steer(state, text)
            await self._signal(Steer(id=id, text=text, by=self._author.name), names.STEER)

    async def _update(self, name: str, value: Any, id: str) -> bool:
        """False if no worker has taken it in time."""
        await self._reader.check()
        handle = self._source.client.get_workflow_handle(self._source.workflow_id)
        args = [in_order(value), self._author.wire()]
        try:
            with translate_rpc_errors(self._source.what):
                update = handle.execute_update(name, args=args, id=id, rpc_timeout=RPC_TIMEOUT)
                await asyncio.wait_for(update, _WORKER_SECONDS)
        except NotFoundError:
            raise _too_late(name) from None
        except BelayError as error:
            # Temporal refuses updates while the workflow's tasks keep failing, as in a deploy.
            cause = error.__cause__
            if isinstance(cause, RPCError) and cause.status == RPCStatusCode.FAILED_PRECONDITION:
                return False
            raise
        except WorkflowUpdateFailedError as error:
            cause = error.cause
            if isinstance(cause, ApplicationError) and (cause.type or "").endswith("Error"):
                if cause.type == "RuntimeError":  # The workflow has no such update.
                    raise _of_a_pipeline(name) from None
                raise errors.rebuild(cause.type, cause.message) from None
            raise _too_late(name) from error
        except (TimeoutError, WorkflowUpdateRPCTimeoutOrCancelledError):
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
            return False
        return True

    async def _signal(self, entry: Answer | Steer | SetWebhook, name: str) -> None:
        sent: list[tuple[str, Any]] = [(names.DELIVER, in_order(entry.wire()))]
        parts, [unpack], _ = await asyncio.to_thread(chunks.pack, [entry.wire()])
        if parts:
            # Readers note deliveries and not chunks, so an empty one tells that these have come.
            end = Answer(id=entry.id, answers={}).wire()
            sent = [(names.PART, part.wire()) for part in parts]
            sent += [(names.PART, unpack), (names.DELIVER, end)]
        try:
            for signal, value in sent:
                await self._source.signal(signal, value)
        except NotFoundError:
            raise _too_late(name) from None

    def _check_open(self, state: State, name: str) -> None:
        if state.ending:
            raise _too_late(name)


def _of_a_pipeline(name: str) -> ConflictError:
    return ConflictError(f"A pipeline takes no {name}; its children do.")


def _too_late(name: str) -> ConflictError:
    return ConflictError(f"Too late to {name}: the run has ended. Resume it to carry on.")
