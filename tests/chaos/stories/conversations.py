"""Stories of a conversation's turns."""

import asyncio
import time
from contextlib import aclosing, suppress
from functools import partial

from strands_belay import UnavailableError
from strands_belay.contract import names
from strands_belay.history.source import Source
from tests.chaos import script
from tests.chaos.stories.story import Deletion, insist


async def conversation(story):
    ways = ["queue", "reject", "interrupt", "steer"]
    for number, if_busy in enumerate(["queue", *story.chance.sample(ways, 4)]):
        id = f"{story.name}.{number}"
        if if_busy == "interrupt":
            for earlier in story.runs:
                earlier.causes.add("superseded")
        await story.take_turn(id, if_busy=if_busy)
        await asyncio.sleep(story.chance.choice([0, 0.3, 1, 3]))
    await story.read_and_close()


async def edited(story):
    """Two people edit one turn at once. It may have ended, be running, or still wait."""
    earlier = [await story.take_turn(f"{story.name}.{number}") for number in range(3)]
    await story.some_way_into(story.chance.choice(earlier), 30)
    dropped = earlier[story.chance.randrange(3) :]
    for seen in dropped:
        seen.replaced = True
        seen.causes.add("superseded")
    edits = [story.take_turn(f"{story.name}.{it}", replace=dropped[0].id) for it in "ab"]
    for seen in [*await asyncio.gather(*edits), await story.take_turn(f"{story.name}.last")]:
        seen.edits = 1
    await story.read_and_close()


async def retention(story):
    """A conversation goes on after its first turn has expired and its page has been terminated."""
    id, client = f"{story.name}.old", story.belay.client
    start = partial(story.belay.start, "clerk", script.task(id, 2), id=id, conversation=story.name)
    await insist(start)
    await (await story.take_turn(f"{story.name}.1")).following
    story.expired.append(id)
    source = Source(client, id, id)
    for run_id, _ in await insist(source.openings):
        await insist(partial(source.delete, run_id))
    page = names.page_workflow_id(story.belay.task_queue, story.name, 1)
    await insist(partial(Source(client, page, page).terminate, "A clean-up."))
    for number in (2, 3):
        await story.take_turn(f"{story.name}.{number}")
    await story.read_and_close()


async def deleted(story):
    """A conversation is deleted with turns open, and its name is used again."""
    ids = [f"{story.name}.{number}" for number in range(3)]
    for id in ids:
        start = partial(story.belay.start, "clerk", script.task(id, 2), id=id)
        await insist(partial(start, conversation=story.name))
    watched, wanted = story.belay.get(story.chance.choice(ids)), story.chance.randrange(20)

    async def watch():
        async with aclosing(watched.events()) as events:
            for _ in range(wanted):
                await anext(events, None)

    await insist(watch)
    conversation, queue = story.belay.conversation(story.name), story.belay.task_queue
    with suppress(TimeoutError, UnavailableError):
        async with asyncio.timeout(story.chance.random() / 4):
            await conversation.delete()
    await insist(conversation.delete)
    own = names.conversation_workflow_id(queue, story.name)
    story.deletion = Deletion(ids, time.time(), [])
    for id in [*ids, own, names.page_workflow_id(queue, story.name, 1)]:
        if await insist(Source(story.belay.client, id, id).describe):
            story.deletion.left.append(id)
    await story.take_turn(f"{story.name}.again")
    await story.read_and_close()
