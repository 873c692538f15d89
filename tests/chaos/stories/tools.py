"""Stories of tools that are read-only, or that run outside the worker."""

import asyncio
from functools import partial

from tests.chaos import script
from tests.chaos.isolated import HANGING
from tests.support import eventually


async def read_only(story):
    await story.stop_and_resume("reader", 12)


async def isolated(story):
    await story.stop_and_resume("builder", 2, context="build")


async def isolated_hang(story):
    """The call ends only with its process: by this stop, or with its worker."""
    seen = await story.start("builder", 2, context="hang")

    def is_hanging():
        return any(it.type == "tool_progress" and HANGING in str(it) for it in seen.events)

    await eventually(lambda: is_hanging() or seen.following.done(), None)
    await story.stop(seen, "now", within=1)


async def mcp(story):
    await story.stop_and_resume("mcp_user", 2)


async def remote(story):
    """Each task that the agent gives to the gateway is then followed as a story of its own."""
    await story.stop_and_resume("caller", 2, context=story.chance.choice(story.gateways))
    await asyncio.wait([seen.following for seen in story.runs])
    tasks = {
        it.task: it.run
        for it in story.ledger.read()
        if it.kind == "request" and it.agent == "clerk" and script.is_under(it.task, story.name)
    }

    async def follow(run_id, part):
        # The caller cancels a task when it is stopped, and when it gives the call up.
        part.follow(run_id, "clerk").causes.add("request")

    for task, run_id in tasks.items():
        await story.part(task, story.belay).tell(partial(follow, run_id))
