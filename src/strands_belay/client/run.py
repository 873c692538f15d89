"""A handle on one run."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import Any

from temporalio.client import (
    Client,
)

from strands_belay.client.resuming import Resume
from strands_belay.client.sending import Sender
from strands_belay.client.starting import checked_name, start_workflow
from strands_belay.contract import names, owners
from strands_belay.contract.errors import ConflictError, InvalidRequestError, NotFoundError
from strands_belay.contract.journal import repairs
from strands_belay.contract.requests.request import (
    MAX_REASON,
    Author,
    Limits,
    Prompt,
    StopMode,
    StopRequest,
    check_id,
)
from strands_belay.contract.views import readings
from strands_belay.contract.views.models import Event, Progress, RunResult
from strands_belay.contract.wire import Json, decode, encode
from strands_belay.history import lineage, lookups
from strands_belay.history.resumes import Resumes
from strands_belay.history.runs import RunReader, describe_run
from strands_belay.history.source import RPC_TIMEOUT, translate_rpc_errors

_ADMISSION_TIMEOUT_SECONDS = 10


class Run:
    """Any number of processes can have a handle on the same run."""

    def __init__(
        self,
        client: Client,
        task_queue: str,
        id: str,
        owner: str | None = None,
        operator: str | None = None,
    ) -> None:
        self.id = checked_name(id, "run id")
        self.workflow_id = owners.qualify(owner, id)
        """Its id in Temporal, and for the operator. It is `id` unless the client is an owner's."""
        self.is_new = False
        """This handle comes from the call that started the run, and not from a repeat of it."""
        self._owner, self._operator = owner, operator
        self._author = Author.of_client(owner, operator)
        self._running: int | None = None
        """From a gateway's quota, for a resume. See `Request.running`."""
        self._client = client
        self._task_queue = task_queue
        self._reader = RunReader(client, self.workflow_id, task_queue)
        self._handle = client.get_workflow_handle(self.workflow_id)
        self._sender = Sender(self._handle, self._reader, self._author)
        self._what = describe_run(self.workflow_id)
        self._read_progress = self._reader.progress

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    async def progress(self) -> Progress:
        """Where the run stands now, and what it waits for. It needs no worker."""
        return owners.seen_by(self._owner, await self._read_progress())

    async def events(
        self, *, after: str | None = None, follow: bool = True
    ) -> AsyncIterator[Event]:
        """Events in order, from the first or from just past the cursor `after`.

        They end with `finished`. With `follow=False`, they end at the present.
        """
        async with aclosing(self._reader.events(after, follow)) as events:
            async for event in events:
                yield owners.seen_by(self._owner, event)

    async def result(self) -> RunResult:
        """Wait for the run to end. A stop or a failure is a result too, and is not raised."""
        return owners.seen_by(self._owner, await self._reader.result())

    async def messages(self, source: str = "") -> list[Json]:
        """The conversation as Strands messages, with one result for each tool use.

        `source` picks a sub-agent. Those of a running run are as if it had stopped this instant.
        """
        checkpoint = (await self._reader.state()).checkpoint
        if source and source not in checkpoint.agents:
            known = ", ".join(filter(None, checkpoint.agents)) or "none"
            raise NotFoundError(f"No sub-agent {source!r} in this run. It has: {known}.")
        return list(decode(repairs.valid_messages(checkpoint, source)))

    async def tool_result(self, key: str) -> Json:
        """The whole Strands result of the call with this key. Events hold at most 16 KiB of it."""
        return dict(decode(await lookups.tool_result(self._reader, key)))

    async def file(self, id: str) -> bytes:
        """The bytes of one of the run's `files`."""
        file, data = await lookups.file(self._reader, id)
        if data is None:
            raise ConflictError(f"The file {file.name!r} has no bytes here. Fetch its url.")
        return data

    async def stop(self, reason: str | None = None, *, mode: StopMode = "now") -> bool:
        """Ask the run to stop, and return once Temporal has that. False if it had ended."""
        fields = {"reason": reason and reason[:MAX_REASON], "mode": mode, "by": self._author.name}
        stop = StopRequest.parse(fields, "stop")
        await self._reader.check()
        try:
            with translate_rpc_errors(self._what):
                await self._handle.signal(names.STOP, stop.wire(), rpc_timeout=RPC_TIMEOUT)
        except NotFoundError:
            return False
        self._read_progress = self._reader.progress_after_a_stop
        return True

    async def respond(self, answers: Mapping[str, Any]) -> None:
        """Answer questions by their ids. The run goes on when none is left. It needs no worker."""
        await self._sender.answer(encode(dict(answers)))

    async def steer(self, text: str, *, key: str | None = None) -> None:
        """Give the next model call a line of text. The same `key` again adds nothing."""
        await self._sender.steer(text, key)

    async def child_results(self) -> list[RunResult]:
        """The results of a pipeline's children that have ended, however the pipeline did."""
        results = (child.result for child in await self._reader.children())
        return [owners.seen_by(self._owner, result) for result in results if result]

    async def resume(
        self,
        prompt: Prompt | None = None,
        *,
        id: str | None = None,
        timeout: timedelta | None = None,
        limits: Limits | None = None,
        context: Any = None,
        client_tools: Sequence[Json] = (),
        fork: bool = False,
        from_step: int | None = None,
        labels: dict[str, str] | None = None,
        priority: int | None = None,
        pinned: bool = False,
        notify: str | None = None,
    ) -> "Run":
        """Start a new run from where this one ended, with a budget and a timeout of its own.

        A run is resumed once. A second call with no prompt gives the first one's run, and any other
        raises `ConflictError`. So does a resume of a turn that has been followed or replaced.

        `fork` starts a separate run, in no conversation, as often as it is asked for. So does
        `from_step`, which keeps that many steps with their tools' results. What followed is
        dropped, and may run again.

        `labels` take the place of those that it would inherit. `pinned` is for the CLI's
        `--worker`: no other worker may run it.
        """
        state = await self._reader.state(whole=False)
        given = {"prompt": prompt, "timeout": timeout, "limits": limits, "context": context}
        given |= {"client_tools": client_tools, "notify": notify, "priority": priority}
        given["running"] = self._running
        if limits is None and self._owner is None and state.limits_by == "operator":
            # An owner's resume inherits these too, but only as far as the agent's own.
            given["limits"] = state.limits
        given |= {"fork": fork, "from_step": from_step, "labels": labels, "pinned": pinned}

        async def start(id: str | None, **arguments: Any) -> tuple[str, bool]:
            run = await launch(self._client, self._task_queue, self._owner, id, **arguments)
            return run.workflow_id, run.is_new

        resume = Resume(self._client, self._task_queue, state, given)
        begin = resume.fork if fork or from_step is not None else resume.once
        workflow_id, is_new = await begin(start, None if id is None else checked_name(id, "run id"))
        run = Run(
            self._client, self._task_queue, self._known_as(workflow_id), self._owner, self._operator
        )
        run.is_new = is_new
        run._reader.trust()
        return run

    async def resumed_as(self) -> str | None:
        """The id of this run's one resume, if it has had it."""
        state = await self._reader.state(whole=False)
        id = await Resumes(self._client, self._task_queue).resumed_as(state)
        return id and self._known_as(id)

    async def forks(self) -> list[str]:
        """The ids of this run's forks, oldest first. Like any listing, it can trail by a moment."""
        state, ids = await self._reader.state(whole=False), []
        if state.ending:
            for run in await lineage.descendants_of(self._client, self._task_queue, state):
                with suppress(NotFoundError):
                    ids += [run.id] if await lineage.is_fork(self._client, run) else []
        return [self._known_as(id) for id in ids]

    def _known_as(self, workflow_id: str) -> str:
        return workflow_id.removeprefix(owners.prefix(self._owner))


async def launch(
    client: Client,
    task_queue: str,
    owner: str | None,
    id: str | None,
    timeout: timedelta | None,
    inherited_owner: str | None = None,
    memos: Json | None = None,
    operator: str | None = None,
    **fields: Any,
) -> Run:
    """Start a run through `owner`'s client. The ids and names in `fields` are qualified already.

    A run that the operator resumes keeps its owner, who is then `inherited_owner`.
    """
    if not isinstance(timeout, timedelta | None):
        raise InvalidRequestError(f"timeout must be a timedelta, not {type(timeout).__name__}.")
    id = f"run-{uuid.uuid4().hex[:16]}" if id is None else checked_name(id, "run id")
    if owner is None and not owners.prefix_of(id):
        id = owners.qualify(inherited_owner, id)
    run = Run(client, task_queue, id, owner, operator)
    check_id(run.workflow_id, "run id")
    check_id(task_queue, "task queue")
    for reserved in names.RESERVED_PREFIXES:
        if id.startswith(reserved):
            raise InvalidRequestError(f"A run id must not start with {reserved!r}.")
    fields["timeout_seconds"] = None if timeout is None else timeout.total_seconds()
    fields["owner"] = owner or inherited_owner
    if fields["owner"] and fields.get("limits"):
        fields.setdefault("limits_by", "owner" if owner else "operator")
    run.is_new = await start_workflow(client, task_queue, run.workflow_id, fields, memos or {})
    run._reader.trust()
    if fields.get("if_busy") not in ("reject", "steer") and not fields.get("replace"):
        return run
    # With no worker to give a verdict, the run's result will hold it.
    with suppress(TimeoutError):
        async with asyncio.timeout(_ADMISSION_TIMEOUT_SECONDS):
            state = await run._reader.admission()
        if state.ending:
            result = owners.seen_by(owner, readings.result(state))
            if result.steered_into:
                return Run(client, task_queue, result.steered_into, owner, operator)
            if result.error_type == ConflictError.__name__:
                raise ConflictError(result.error)
    return run
