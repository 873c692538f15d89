"""The operations that every protocol shares. All the access rules are here, and nowhere else."""

import asyncio
import hashlib
import logging
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from strands_belay.client import Belay, Conversation, Run, listing, resuming
from strands_belay.client.selection import BulkAction
from strands_belay.contract import owners
from strands_belay.contract.allowances import Spending
from strands_belay.contract.errors import InvalidRequestError, NotFoundError, UnavailableError
from strands_belay.contract.journal.entries import SetWebhook
from strands_belay.contract.requests.request import DEFAULT_PRIORITY, Prompt
from strands_belay.contract.requests.webhooks import MAX_WEBHOOKS, Webhook, check_allowed
from strands_belay.contract.views.models import (
    ENDINGS,
    AgentInfo,
    ConversationSummary,
    Progress,
    RunSummary,
)
from strands_belay.gateway.access import Access, Authorize
from strands_belay.gateway.callers import Identify
from strands_belay.gateway.catalog import Catalog
from strands_belay.gateway.fanout import EventFanout
from strands_belay.gateway.quotas import Quotas, Tally
from strands_belay.gateway.responses import REFUSALS
from strands_belay.gateway.schemas import RunOrigin, RunState
from strands_belay.history.runs import RunReader

logger = logging.getLogger("strands_belay.gateway")

RunAction = Literal["read", "stop", "resume", "respond", "steer", "notify"]
ConversationAction = Literal["read", "create", "close", "stop", "delete"]

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 1.0


class SharedState:
    """What the connections of one gateway have in common."""

    def __init__(
        self,
        belay: Belay,
        identify: Identify | None,
        authorize: Authorize | None,
        quotas: Quotas | None,
    ) -> None:
        self.belay, self.access_for = belay, partial(Access, identify, authorize)
        self.catalog = Catalog(belay)
        self.fanout = EventFanout()
        self._capped, self._free = Tally(quotas or Quotas()), Tally(Quotas(None, None, None, None))
        self._caps_the_operator = quotas is not None and identify is None

    def tally_for(self, owner: str | None) -> Tally:
        """A gateway that has quotas and does not identify callers counts them all as one owner."""
        return self._free if owner is None and not self._caps_the_operator else self._capped


class Service:
    """It acts for one connection, and raises `HTTPException` for what that is not allowed."""

    def __init__(self, connection: HTTPConnection) -> None:
        shared: SharedState = connection.app.state.shared
        self.connection, self.catalog, self.fanout = connection, shared.catalog, shared.fanout
        self._belay, self._access = shared.belay, shared.access_for(connection)
        self._tally_for = shared.tally_for

    def count_message(self, *, is_stop: bool) -> None:
        owner = self._access.caller.owner
        self._tally_for(owner).count_request((owner, is_stop))

    def reader(self, run: Run) -> RunReader:
        """For what the client's handle does not tell. Get `run` from `self.run`."""
        return RunReader(self._belay.client, run.workflow_id, self._belay.task_queue)

    @property
    def client(self) -> Belay:
        """The only way to a run or a conversation. It sees nothing but the caller's own."""
        caller, belay = self._access.caller, self._belay
        if caller.owner is not None:
            belay = belay.as_owner(caller.owner)
        elif belay.owner is None:
            belay = belay.as_operator(caller.name)
        return belay._with_running(self._tally_for(caller.owner).active_runs)

    def who_is_calling(self) -> dict[str, Any]:
        owner = self.client.owner
        return {"name": owner or self._access.caller.name, "owner": owner, "operator": not owner}

    async def spend(self, owner: str | None) -> Spending:
        await self._access.require("spend", owner or self.client.owner)
        return await self.client.spend(owner)

    async def count_workers(self) -> int:
        return len(await self._belay.workers())

    async def check_still_signed_in(self) -> None:
        """A socket can outlast the token or session with which it was opened."""
        await self._access.identify()

    async def check_connect(self) -> None:
        await self._access.require("connect")

    async def check_list(self) -> None:
        """A listing must also leave out each run that fails `may_read`."""
        await self._access.require("list")

    async def may_read(self, id: str) -> bool:
        return await self._access.allows("read", id)

    async def agents(self) -> list[AgentInfo]:
        await self._access.require("agents")
        return await self.usable_agents()

    async def usable_agents(self) -> list[AgentInfo]:
        """Those that the caller may start. To show them to the caller, use `agents`."""
        return [it for it in await self.catalog.agents() if self._may_use(it.name)]

    async def find_agent(self, name: str) -> AgentInfo | None:
        """Raise if the workers say that they lack `name`. None if they do not say in time."""
        if not self._may_use(name) or await self.catalog.lacks(name):
            raise NotFoundError(f"No agent named {name!r}.{await self._agents_hint()}")
        return self.catalog.get(name)

    async def only_agent(self) -> str:
        agents = await self.usable_agents()
        if len(agents) != 1:
            raise InvalidRequestError(f"Name the agent.{await self._agents_hint()}")
        return agents[0].name

    async def list_page(self, **query: Any) -> tuple[list[RunSummary], str | None]:
        await self.check_list()
        rows, token = await self.client.list_page(**query)
        return [row for row in rows if await self.may_read(row.id)], token

    async def select(self, **filters: Any) -> dict[str, list[list[str]]]:
        """The groups of the selection, less the runs that the caller may not read."""
        await self.check_list()
        found = await self.client.select(**filters)

        async def readable(action: BulkAction) -> list[list[str]]:
            groups = [[id for id in ids if await self.may_read(id)] for ids in found.groups(action)]
            return [ids for ids in groups if ids]

        return {"stoppable": await readable("stop"), "resumable": await readable("resume")}

    async def conversations_page(
        self, **query: Any
    ) -> tuple[list[ConversationSummary], str | None]:
        await self._access.require("conversation.list")
        rows, token = await self.client.conversations_page(**query)
        allows = self._access.allows
        return [row for row in rows if await allows("conversation.read", row.name)], token

    async def run(self, action: RunAction, id: str) -> Run:
        """The run's handle, if the caller may do `action` to it."""
        run = self.client.get(id)
        await self._access.require(action, id)
        return run

    async def run_to_watch(self, id: str, *, stop_on_disconnect: bool) -> Run:
        run = await self.run("read", id)
        if stop_on_disconnect:
            await self._access.require("stop", id)
        return run

    async def conversation(self, name: str, action: ConversationAction) -> Conversation:
        """The conversation's handle, if the caller may do `action` to it."""
        conversation = self.client.conversation(name)
        await self._access.require(f"conversation.{action}", name)
        return conversation

    async def start(
        self,
        agent: str,
        prompt: Prompt,
        *,
        id: str,
        conversation: str | None,
        context: Any,
        replace: str | None = None,
        stop_on_disconnect: bool = False,
        owner: str | None = None,
        **options: Any,
    ) -> Run:
        """`options` are those of `Belay.start`. Starting a run gives no right to read it.

        The operator gives `owner` to add a turn to that owner's conversation, with qualified names.
        """
        await self._check_new_run(id, conversation, options.get("priority"))
        if conversation and replace:
            await self._access.require("conversation.replace", conversation)
        if stop_on_disconnect:
            await self._access.require("stop", id)
        await self.find_agent(agent)
        if owner is not None and self.client.owner is None:
            # The context is the owner's, so what is true of the operator must not override it.
            options |= {"id": owners.unqualified(id), "context": context}
            options["conversation"] = conversation and owners.unqualified(conversation)
            options["replace"] = replace and owners.unqualified(replace)
            run = await asyncio.shield(self.client.as_owner(owner).start(agent, prompt, **options))
            return self.client.get(run.workflow_id)
        options |= {"conversation": conversation, "replace": replace}
        options["context"] = _overridden(context, self._access.caller.context)
        await self._check_notify(id, options.get("notify"))
        belay = self.client
        await self._tally_for(self._access.caller.owner).count_start(belay, id)
        # A large prompt is sent in chunks, and a client that hangs up must not leave half.
        return await asyncio.shield(belay.start(agent, prompt, id=id, **options))

    async def resume(
        self,
        id: str,
        prompt: Prompt | None,
        *,
        new_id: str | None,
        key: str | None,
        context: Any,
        **options: Any,
    ) -> Run:
        """`options` are those of `Run.resume`, and `key` is the request's idempotency key."""
        run = await self.run("resume", id)
        state = await self.reader(run).state(whole=False)
        if not self._may_use(state.agent):
            raise HTTPException(403, f"You are not allowed to start the agent {state.agent!r}.")
        belay = self.client
        is_plain = prompt is None and not options["fork"] and options["from_step"] is None
        own_id = new_id or (None if is_plain else self.new_id(key))
        new_id = own_id or resuming.default_id(state)
        # Whether the new run stays in the conversation is decided later, so assume that it will.
        conversation = state.conversation
        conversation = conversation and conversation.removeprefix(owners.prefix(belay.owner))
        await self._check_new_run(new_id, conversation, options.get("priority"))
        trusted = self._access.caller.context
        if trusted is not None and context is None:
            # The resume would inherit this context, with what was true of the caller back then.
            context = state.context
        context = _overridden(context, trusted)
        await self._check_notify(new_id, options.get("notify"))
        await self._tally_for(self._access.caller.owner).count_start(belay, new_id)
        return await asyncio.shield(run.resume(prompt, id=own_id, context=context, **options))

    async def origin(self, id: str) -> RunOrigin:
        run = await self.run("read", id)
        reader, prefix = self.reader(run), owners.prefix(self.client.owner)
        first, is_pipeline, resume = await asyncio.gather(
            reader.first_segment(), reader.is_pipeline(), run.resumed_as()
        )
        # A pipeline's run takes its own workflow type only once a worker has seen it.
        known = self.catalog.get(first.state.agent)
        is_pipeline |= known is not None and known.kind == "pipeline"
        row = await listing.row_of(self._belay, run.workflow_id)
        return RunOrigin(
            workflow_id=run.workflow_id,
            kind="pipeline" if is_pipeline else "agent",
            prompt=first.prompt,
            limits=first.state.limits,
            resumes=first.state.origin and first.state.origin.removeprefix(prefix),
            fork=first.from_step is not None or bool(row and row.fork),
            from_step=first.from_step,
            parent=first.parent and first.parent.removeprefix(prefix),
            resumed_as=resume,
        )

    async def webhooks(self, id: str) -> dict[str, Webhook]:
        run = await self.run("notify", id)
        return (await self.reader(run).state(whole=False)).webhooks

    async def set_webhook(self, id: str, key: str, webhook: Webhook | None) -> None:
        """Add or replace one of an open run's webhooks. With None, remove it."""
        known, run = await self.webhooks(id), self.client.get(id)
        await self._check_notify(id, webhook)
        if webhook and key not in known and len(known) >= MAX_WEBHOOKS:
            raise InvalidRequestError(f"A run can have {MAX_WEBHOOKS} webhooks. Delete one.")
        await run._sender.set_webhook(SetWebhook(id=key, webhook=webhook))

    async def _check_notify(self, id: str, notify: str | Webhook | None) -> None:
        """A webhook tells of the run, so it needs the right to read. Its worker checks it again."""
        if notify is None:
            return
        for action in ("notify", "read"):
            await self._access.require(action, id)
        with suppress(UnavailableError):
            allowed = [url for agent in await self.catalog.agents() for url in agent.webhooks]
            check_allowed(notify if isinstance(notify, str) else notify.url, allowed)

    async def state(self, run: Run, wait: float = 0) -> RunState:
        """First wait up to `wait` seconds for the run to end or to ask a question."""
        deadline = time.monotonic() + wait
        progress = await run.progress()
        if wait and not _has_ended_or_asks(progress):
            progress = await _wait_for_end_or_question(run, deadline)
        fields = dict(progress)
        if progress.status in ENDINGS:
            fields |= dict(await run.result())
        return RunState(**fields)

    async def stop_after_disconnect(self, run: Run) -> None:
        """Stop a run whose watcher has gone. The right to stop it was checked when it connected."""
        try:
            await run.stop("The client disconnected.")
        except REFUSALS as error:
            logger.warning("Could not stop %r after its client disconnected: %s", run.id, error)

    def new_id(self, key: str | None = None) -> str:
        """An id for a new run. The same idempotency key gives the same id, of each owner's own."""
        if key is None:
            return f"run-{uuid.uuid4().hex[:16]}"
        # Ids are unique in a namespace, where another task queue may be given the same key.
        digest = hashlib.sha256(f"{self._belay.task_queue}\n{key}".encode()).hexdigest()
        return f"run-{digest[:32]}"

    def _may_use(self, agent: str) -> bool:
        allowed = self._access.caller.agents
        return allowed is None or agent in allowed

    async def _check_new_run(self, id: str, conversation: str | None, priority: int | None) -> None:
        # A higher priority goes before every other owner's runs, so it is not an owner's to take.
        if self.client.owner is not None and (priority or DEFAULT_PRIORITY) < DEFAULT_PRIORITY:
            raise HTTPException(
                403, f"Only the operator can give a priority under {DEFAULT_PRIORITY}."
            )
        if conversation:
            # A turn is given all the earlier turns, and can stop or steer the one that is running.
            await self._access.require("conversation.join", conversation)
        await self._access.require("start", id)

    async def _agents_hint(self) -> str:
        """The end of an error message. It is empty for a caller who may not list the agents."""
        if not await self._access.allows("agents", None):
            return ""
        try:
            names = ", ".join(agent.name for agent in await self.usable_agents())
        except UnavailableError:
            return ""
        return f" The workers have: {names or 'none'}."


def _overridden(asked: Any, trusted: Any) -> Any:
    """The context of a run: what its request `asked` for, under what `identify` said."""
    if isinstance(asked, dict) and isinstance(trusted, Mapping):
        return {**asked, **trusted}
    return asked if trusted is None else trusted


def _has_ended_or_asks(progress: Progress) -> bool:
    return progress.status in ENDINGS or bool(progress.interrupts)


async def _wait_for_end_or_question(run: Run, deadline: float) -> Progress:
    """Temporal reports the end at once, through a long poll. A question is found by polling.

    Following the run's events would fold its whole history again, while each `progress` on this
    handle reads only what is new.
    """
    ending, pause = asyncio.create_task(run.result()), _FIRST_PAUSE_SECONDS
    try:
        while True:
            await asyncio.wait([ending], timeout=min(pause, deadline - time.monotonic()))
            if ending.done():
                ending.result()
                return await run.progress()
            progress = await run.progress()
            if _has_ended_or_asks(progress) or time.monotonic() >= deadline:
                return progress
            pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
    finally:
        ending.cancel()
        await asyncio.gather(ending, return_exceptions=True)
