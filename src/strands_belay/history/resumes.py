"""Decides whether a run may be resumed, and records that it has been.

A run that has ended can take no signal, so the record is a marker: a workflow whose id is made
from the run's, and whose memo names the resume. Temporal lets only one start of an id through.
The resume's own load makes the marker before it copies any work, so the rule holds whoever started
it. A client makes the same checks first, to refuse at once and with no worker.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from strands_belay.contract import names, owners
from strands_belay.contract.errors import ConflictError, NotFoundError
from strands_belay.contract.journal.state import State
from strands_belay.contract.protocol import open_state
from strands_belay.contract.requests.request import Request
from strands_belay.contract.views import readings
from strands_belay.contract.wire import Json
from strands_belay.history import lineage
from strands_belay.history.conversations import StoredConversation, read_conversation
from strands_belay.history.runs import RunReader
from strands_belay.history.source import RPC_TIMEOUT, Source, describe_run, translate_rpc_errors

_MARKER_DELAY = timedelta(hours=1)
"""Temporal removes a history up to 30 minutes late, and the marker has to outlast the run's."""
_FIRST_FORMAT_WITH_MARKERS = 3
_FORK = "To go on from it all the same, ask for a fork, which may repeat tool calls."


@dataclass(frozen=True)
class Origin:
    """What a resume of one run carries on from.

    A run that ended before it had loaded any work stands for its request. So a resume of it makes
    that request again: it resumes the run before, or it is a turn of the conversation.
    """

    run: State
    source: State
    """The run that has the work, or else the turn that never began."""
    unbegun: list[tuple[State, Request]] = field(default_factory=list)
    """The runs that never began, from `run` back, each with its request."""

    @property
    def last_request(self) -> Request | None:
        return self.unbegun[-1][1] if self.unbegun else None

    @property
    def is_fork(self) -> bool:
        """The work comes through a fork that never began."""
        return self.last_request is not None and self.last_request.is_fork

    @property
    def unsent(self) -> Json:
        """The fields of its request that a run which never began has yet to act on."""
        if not self.unbegun:
            return {}
        inherited = ("context", "limits", "client_tools", "shared_state")
        fields = {name: getattr(self.run, name) for name in inherited}
        fields["prompt"] = self.run.checkpoint.prompt
        return {name: it for name, it in fields.items() if it not in (None, [])}

    @property
    def links(self) -> list[tuple[State, str]]:
        """Each earlier run in the chain, with the id that has to be that of its one resume."""
        chain = [*(state for state, _ in self.unbegun[1:]), self.source]
        return [
            (earlier, state.id)
            for (state, request), earlier in zip(self.unbegun, chain, strict=False)
            if request.resume and not request.is_fork
        ]


class Resumes:
    def __init__(self, client: Client, task_queue: str) -> None:
        self._client, self._task_queue = client, task_queue

    async def resumed_as(self, run: State) -> str | None:
        if not run.ending:
            return None
        if marker := await self._marker(run).describe():
            return str(await marker.memo_value(names.RESUMED_AS_MEMO))
        if run.loaded and run.checkpoint.format < _FIRST_FORMAT_WITH_MARKERS:
            return await self._unmarked_resume(run)
        return None

    async def mark(self, run: State, resume: str) -> str:
        """Make `resume` the run's one resume, unless it has one. Returns the id of that one."""
        marker = self._marker(run)
        with translate_rpc_errors(describe_run(run.id)):
            try:
                await self._client.start_workflow(
                    names.RESUMED_WORKFLOW,
                    id=marker.workflow_id,
                    task_queue=self._task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    start_delay=_MARKER_DELAY,
                    memo={names.RESUMED_AS_MEMO: resume, names.RESUMED_RUN_MEMO: run.id},
                    static_summary="Keeps a run from being resumed twice. Do not delete it.",
                    rpc_timeout=RPC_TIMEOUT,
                )
            except WorkflowAlreadyStartedError:
                return await self.resumed_as(run) or await self.mark(run, resume)
        return resume

    async def request_of(self, id: str, run_id: str = "") -> Request:
        """The input of a run that has not rolled over."""
        source = Source.of_run(self._client, id)
        started = (await source.first(run_id)).workflow_execution_started_event_attributes
        args = await source.decode(started.input.payloads)
        _, request = open_state(id, started.workflow_type.name, args, 0)
        assert request
        return request

    async def trace(self, run: State, *, has_prompt: bool) -> Origin:
        """Find the work that a resume of `run` starts from. Raises if there is none."""
        source, unbegun = run, list[tuple[State, Request]]()
        while source.ending and not source.loaded:
            request = await self.request_of(source.id)
            if source.stop and source.stop.cause == "superseded":
                raise ConflictError(f"{_named(source)} was replaced before it began.")
            was_refused = source.ending in ("failed", "completed") and not request.resume
            if was_refused or (request.upload and source.checkpoint.prompt is None):
                break
            unbegun.append((source, request))
            has_prompt |= source.checkpoint.prompt is not None
            if request.resume is None:
                return Origin(run, source, unbegun)
            source = await self._state_of(request.resume)
            if request.is_fork:
                has_prompt |= request.from_step not in (None, source.steps)
                break
        readings.check_resumable(source, has_prompt=has_prompt)
        return Origin(run, source, unbegun)

    async def check_links(self, origin: Origin) -> None:
        for earlier, resume in origin.links:
            if (first := await self.resumed_as(earlier)) not in (None, resume):
                raise resumed_already(earlier, first)

    async def conversation_of(self, origin: Origin, *, has_the_turn: bool = False) -> str | None:
        """The conversation that a resume goes on in. Raises if that has moved on without the turn.

        With `has_the_turn` the resume is the running turn, so the open ones come after it.
        """
        turn = origin.source
        if turn.conversation is None or origin.is_fork:
            return None
        found = None
        with suppress(NotFoundError):
            found = await read_conversation(self._client, self._task_queue, turn.conversation)
        if found:
            await self._check_is_last(origin, found, [] if has_the_turn else found.memo.open)
            if has_the_turn or not await found.is_closed():
                return turn.conversation
        if not turn.loaded:
            raise ConflictError(f"{_named(turn)} never began, and its conversation is closed.")
        return None

    async def _check_is_last(
        self, origin: Origin, conversation: StoredConversation, open: list[str]
    ) -> None:
        """A turn that never began may follow resumes, as after a stop of all the open turns."""
        turn, request = origin.source, origin.last_request
        chain = {turn.id, *(state.id for state, _ in origin.unbegun)}
        to_replace = request.replace if request and not turn.loaded else None
        async with aclosing(_newest_first(conversation, open)) as ids:
            async for id in ids:
                if id == turn.id and turn.loaded:
                    return
                if id == to_replace:
                    raise ConflictError(
                        f"{_named(turn)} ended before it had replaced its turn. Start a new one."
                    )
                try:
                    other = await self._state_of(id)
                except NotFoundError:
                    other = None
                if other and not other.loaded and (other.ending or other.origin in chain):
                    continue  # It never began, or it is another try at this same resume.
                is_later = other is not None and other.started_at > turn.started_at
                if other and is_later and (turn.loaded or not other.resumes):
                    raise ConflictError(
                        f"{_named(turn)} was followed or replaced by the turn "
                        f"{owners.unqualified(id)!r}. {_FORK if turn.loaded else ''}".strip()
                    )
                if not (is_later or to_replace):
                    break
        if turn.loaded:
            raise ConflictError(f"{_named(turn)} was replaced in its conversation. {_FORK}")

    async def _unmarked_resume(self, run: State) -> str | None:
        """A release with format 1 or 2 made no marker, so only the listing shows its resumes."""
        for other in await lineage.descendants_of(self._client, self._task_queue, run):
            with suppress(NotFoundError):
                if other.lineage is None and not await lineage.is_fork(self._client, other):
                    state = await self._state_of(other.id)
                    if state.loaded or not state.ending:
                        return other.id
        return None

    async def _state_of(self, id: str) -> State:
        return await RunReader(self._client, id, self._task_queue).state(whole=False)

    def _marker(self, run: State) -> Source:
        id = names.resumed_workflow_id(run.id, run.started_at)
        return Source(self._client, id, describe_run(run.id))


def resumed_already(run: State, first: str | None) -> ConflictError:
    name = owners.unqualified(first or "")
    return ConflictError(f"{_named(run)} has been resumed already, as {name!r}. {_FORK}")


def _named(run: State) -> str:
    return f"The run {owners.unqualified(run.id)!r}"


async def _newest_first(conversation: StoredConversation, open: list[str]) -> AsyncGenerator[str]:
    """The ids of the turns that have not been replaced. Format 1 knows only the last."""
    memo = conversation.memo
    for id in reversed(open if memo.has_log else [memo.latest] if memo.latest else []):
        yield id
    async with aclosing(conversation.pages.lineage(memo.head)) as records:
        async for _, record, _ in records:
            if record.turn:
                yield record.turn.run
