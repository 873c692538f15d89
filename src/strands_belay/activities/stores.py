"""The activities that remove what agents stored outside the journal."""

import asyncio
from collections.abc import Mapping
from typing import Any

from temporalio import activity

from strands_belay.app.spec import AgentSpec, RunContext
from strands_belay.contract import names, owners
from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.stores import Holders, SessionRemoval, SessionUser
from strands_belay.contract.wire import decode
from strands_belay.engine.runner.build import build
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.engine.state.forwarding import Copies, current_copies
from strands_belay.engine.state.session_stores import store_of
from strands_belay.engine.state.session_turns import remove_conversation
from strands_belay.engine.steps.instrument import members_of
from strands_belay.history import archives
from strands_belay.history.source import Source


@activity.defn(name=names.SWEEP_ACTIVITY)
async def sweep(input: Any) -> list[str]:
    """Return the holders that Temporal no longer has. If that is all of them, remove the pages."""
    holders, client = Holders.model_validate(input), activity.client()
    # The pages are found first, so that none of a new run with an old run's id is among them.
    pages = await archives.pages_of(client, activity.info().workflow_id or "", holders.pages)
    gone = [id for id in holders.ids if not await Source(client, id, "run").describe()]
    for page, run_id in pages if gone == holders.ids else ():
        await page.delete(run_id)
    return gone


class SessionActivity:
    def __init__(self, agents: Mapping[str, AgentSpec]) -> None:
        self._agents = agents

    @activity.defn(name=names.SESSION_REMOVAL_ACTIVITY)
    async def run(self, input: Any) -> None:
        removal, info = SessionRemoval.model_validate(input), activity.info()
        for user in removal.users:
            work = asyncio.run_coroutine_threadsafe(self._remove(removal, user), agent_loop().loop)
            await asyncio.wrap_future(work)
        # Its input holds the turns' `context`, and whoever asked may not have waited.
        own = Source(activity.client(), info.workflow_id or "", "removal")
        await own.delete(info.workflow_run_id or "")

    async def _remove(self, removal: SessionRemoval, user: SessionUser) -> None:
        if user.agent not in self._agents:
            raise NotFoundError(f"This worker has no agent named {user.agent!r}.")
        name, id = owners.unqualified(removal.conversation), owners.unqualified(user.run)
        context = RunContext(id, 1, decode(user.context), name, removal.owner)
        current_copies.set(Copies(lambda original, copy: None))
        async with build(self._agents[user.agent].factory, context) as root:
            for store in filter(None, map(store_of, members_of(root).values())):
                await asyncio.to_thread(
                    remove_conversation, store, removal.conversation, removal.created_at
                )
