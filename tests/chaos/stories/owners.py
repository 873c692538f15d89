"""Stories of owners: two who use the same names, and one who has an allowance."""

import asyncio
from urllib.parse import quote

from tests.chaos.stories import protocols
from tests.chaos.stories.story import insist
from tests.chaos.web import Web


async def allowance(story):
    """Three runs want more than their owner has. Two may work at once, and one may be stopped."""
    belay = story.belay.as_owner(f"{story.name}.thrifty")
    parts = [story.part(f"{story.name}.{number}", belay) for number in range(3)]

    async def spend(part):
        seen = await part.start("clerk", 4)
        seen.causes.add("budget")
        if part is parts[0] and (how := part.chance.choice(["now", "terminate", None])):
            await part.stop(seen, how)

    await asyncio.gather(*(part.tell(spend) for part in parts))
    steps = sum(part.runs[0].result.steps for part in parts)
    parts[0].allowance = (steps, (await insist(belay.spend)).used.steps)


async def owners(story):
    """They work at the same time, on one shared agent object."""
    protocol = story.chance.choice(protocols.PROTOCOLS)
    names = [f"{story.name}.{owner}" for owner in ("ann", "bob")]
    parts = [story.part(name, story.belay.as_owner(name)) for name in names]

    async def chat(part):
        part.conversation = "chat"
        await protocols.take_turns(part, protocol, "shared_clerk")

    async def pry(part):
        """It asks for a run that only the other owner has, while that run works."""
        seen = await part.start("clerk", 3, conversation="private")
        web = Web(parts[0])
        for id in (seen.run.id, seen.id):
            for method, end in [
                ("GET", ""),
                ("GET", "/events"),
                ("GET", "/messages"),
                ("POST", "/stop"),
            ]:
                path = f"/runs/{quote(id, safe='')}{end}"
                parts[0].probes.append((path, (await web.request(method, path)).status_code))
        path = "/conversations/private"
        parts[0].probes.append((path, (await web.request("GET", path)).status_code))

    private = story.part(f"{story.name}.private", parts[1].belay)
    await asyncio.gather(*(part.tell(chat) for part in parts), private.tell(pry))
