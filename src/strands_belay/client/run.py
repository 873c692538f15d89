"""A handle on one run."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from strands_belay.client.resuming import Resume
from strands_belay.client.sending import Sender
from strands_belay.client.starting import checked_name
from strands_belay.contract import names, owners
from strands_belay.contract.errors import ConflictError, NotFoundError
from strands_belay.contract.journal import repairs
from strands_belay.contract.requests.request import (
    MAX_REASON,
    Author,
    Limits,
    Prompt,
    StopMode,
    StopRequest,
)
from strands_belay.contract.views.models import Event, Progress, RunResult
from strands_belay.contract.wire import Json, decode, encode
from strands_belay.history import lineage, lookups
from strands_belay.history.resumes import Resumes
from strands_belay.history.runs import RunReader

if TYPE_CHECKING:
    from strands_belay.client.belay import Belay


class Run:
    """Any number of processes can have a handle on the same run."""

    def __init__(self, belay: "Belay", id: str) -> None:
        self.id = checked_name(id, "run id")
        self.workflow_id = owners.qualify(belay.owner, id)
        """Its id in Temporal, and for the operator. It is `id` unless the client is an owner's."""
        self.is_new = False
        """This handle comes from the call that started the run, and not from a repeat of it."""
        self._belay, self._owner = belay, belay.owner
        self._author = Author.of_client(belay.owner, belay._operator)
        self._reader = RunReader(belay.client, self.workflow_id, belay.task_queue)
        self._sender = Sender(self._reader, self._author)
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
            await self._reader.source.signal(names.STOP, stop.wire())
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
        given["running"] = self._belay._running
        if limits is None and self._owner is None and state.limits_by == "operator":
            # An owner's resume inherits these too, but only as far as the agent's own.
            given["limits"] = state.limits
        given |= {"fork": fork, "from_step": from_step, "labels": labels, "pinned": pinned}
        resume = Resume(self._belay, state, given)
        begin = resume.fork if fork or from_step is not None else resume.once
        return await begin(None if id is None else checked_name(id, "run id"))

    async def resumed_as(self) -> str | None:
        """The id of this run's one resume, if it has had it."""
        state = await self._reader.state(whole=False)
        id = await Resumes(self._belay.client, self._belay.task_queue).resumed_as(state)
        return id and self._belay._known_as(id)

    async def forks(self) -> list[str]:
        """The ids of this run's forks, oldest first. Like any listing, it can trail by a moment."""
        state, ids = await self._reader.state(whole=False), []
        if state.ending:
            for run in await lineage.descendants_of(
                self._belay.client, self._belay.task_queue, state
            ):
                with suppress(NotFoundError):
                    ids += [run.id] if await lineage.is_fork(self._belay.client, run) else []
        return [self._belay._known_as(id) for id in ids]
