"""Makes the request of a resume or a fork, and settles which of two resumes is the run's one."""

from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from temporalio.client import Client

from strands_belay.client.starting import launch
from strands_belay.contract import names, owners
from strands_belay.contract.errors import BelayError, ConflictError, NotFoundError
from strands_belay.contract.journal.state import State
from strands_belay.contract.requests import webhooks
from strands_belay.contract.requests.request import Request
from strands_belay.contract.views import readings
from strands_belay.contract.wire import Json, decode
from strands_belay.history import lineage
from strands_belay.history.resumes import Resumes, resumed_already
from strands_belay.history.runs import RunReader
from strands_belay.history.source import Source

if TYPE_CHECKING:
    from strands_belay.client import Belay, Run


class Resume:
    """One call of `Run.resume`. `given` holds its arguments, less the id."""

    def __init__(self, belay: "Belay", run: State, given: Json) -> None:
        self._belay, self._client, self._run, self._given = belay, belay.client, run, given
        self._reader = RunReader(belay.client, run.id, belay.task_queue)
        self._resumes = Resumes(belay.client, belay.task_queue)
        self._has_prompt = given.get("prompt") is not None

    async def fork(self, id: str | None) -> "Run":
        await self._check_pipeline(asks_for_more=True)
        if (from_step := self._given["from_step"]) is None:
            readings.check_resumable(self._run, has_prompt=self._has_prompt)
        else:
            Request.parse({"resume": self._run.id, "from_step": from_step}, "resume")
            await self._reader.state_to_resume(from_step, has_prompt=self._has_prompt)
        return await launch(self._belay, id, **await self._arguments({}, fork=True))

    async def once(self, id: str | None) -> "Run":
        """The run starts before it is marked, so a marker never names one that is yet to be."""
        run = self._run
        await self._check_pipeline(asks_for_more=self._has_prompt or run.ending == "completed")
        origin = await self._resumes.trace(run, has_prompt=self._has_prompt)
        first = await self._resumes.resumed_as(run)
        if first and not (self._has_prompt and id in (first, owners.unqualified(first))):
            return await self._instead(first)
        default = None if self._has_prompt else default_id(run)
        try:
            if first is None:
                await self._resumes.check_links(origin)
                conversation = await self._resumes.conversation_of(origin)
            else:
                # This has the first one's id, so `launch` says whether it is the same request.
                conversation = await self._open_conversation_of(first)
            arguments = await self._arguments(origin.unsent, fork=False)
            own = await launch(self._belay, id or default, conversation=conversation, **arguments)
        except ConflictError:
            # Another resume may have come first, and have taken the id or the turn.
            if first is None and (other := await self._rival(default if id is None else None)):
                return await self._instead(other)
            raise
        if (first := await self._resumes.mark(run, own.workflow_id)) == own.workflow_id:
            return own
        if own.is_new:
            # Its load would fail it. It has done nothing, and nobody has been given its id.
            with suppress(BelayError):
                await own._reader.source.delete()
        return await self._instead(first)

    async def _open_conversation_of(self, resume: str) -> str | None:
        """For a retry, the conversation that the first try may have died before it had joined."""
        state = await RunReader(self._client, resume).state(whole=False)
        return None if state.loaded or state.ending else state.conversation

    async def _rival(self, default: str | None) -> str | None:
        if first := await self._resumes.resumed_as(self._run):
            return first
        if default:
            with suppress(NotFoundError):
                id = owners.prefix_of(self._run.id) + default
                state = (await RunReader(self._client, id).opening()).state
                if state.origin == self._run.id:
                    return await self._resumes.mark(self._run, id)
        return None

    async def _instead(self, first: str) -> "Run":
        if self._has_prompt or not await Source(self._client, first, "run").describe():
            raise resumed_already(self._run, first)
        (run := self._belay.get(self._belay._known_as(first)))._reader.trust()
        return run

    async def _check_pipeline(self, *, asks_for_more: bool) -> None:
        if asks_for_more and await self._reader.is_pipeline():
            raise ConflictError(
                "A pipeline can be resumed only if it did not complete, and with no prompt, step "
                "or fork. Start a new one."
            )

    async def _arguments(self, unsent: Json, *, fork: bool) -> dict[str, Any]:
        """The load passes on the rest of what a resume inherits."""
        run, own = self._run, self._run.webhooks.get(webhooks.OWN)
        inherited = {name: decode(it) if name == "prompt" else it for name, it in unsent.items()}
        inherited |= {"labels": run.labels, "priority": run.priority}
        if run.deadline:
            inherited["timeout"] = timedelta(seconds=round(run.deadline - run.started_at, 6))
        if own and own.format == "belay":
            inherited["notify"] = own.url
        given = {name: it for name, it in self._given.items() if it not in (None, (), [])}
        return {"prompt": None, "context": None, "timeout": None, **inherited, **given} | {
            "inherited_owner": run.owner,
            "memos": await lineage.memos_for(self._client, run, fork=fork),
            "agent": run.agent or None,
            "resume": run.id,
        }


def default_id(run: State) -> str:
    """Two resumes with no prompt and no id ask for the same id, so only one run is ever started."""
    return f"resumed-{names.resumed_workflow_id(run.id, run.started_at)[-24:]}"


async def is_resumable(client: Client, task_queue: str, id: str) -> bool:
    """Whether a resume with no prompt would start a run."""
    resumes = Resumes(client, task_queue)
    with suppress(ConflictError, NotFoundError):
        run = await RunReader(client, id, task_queue).state(whole=False)
        if await resumes.resumed_as(run) is None:
            origin = await resumes.trace(run, has_prompt=False)
            await resumes.check_links(origin)
            await resumes.conversation_of(origin)
            # A resume that was refused is not its origin's one resume, and the origin is listed.
            was_refused = run.ending == "failed" and origin.links
            return not was_refused or await resumes.resumed_as(origin.links[0][0]) == run.id
    return False
