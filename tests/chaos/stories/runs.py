"""Stories of one run and its resumes, or of one pipeline."""

from contextlib import suppress

from strands_belay import ConflictError, Limits, UnavailableError
from tests.chaos import script


async def plain(story):
    await story.start("clerk", 8)


async def stopped(story):
    await story.stop_and_resume("clerk", 8, always=True)


async def approval(story):
    await story.stop_and_resume("banker", 3)


async def delegation(story):
    await story.stop_and_resume("boss", 2)


async def hand_built(story):
    await story.stop_and_resume("foreman", 4)


async def graph(story):
    await story.stop_and_resume("graph", 2)


async def program(story):
    await story.stop_and_resume("program", 2)


async def session(story):
    await story.stop_and_resume("keeper", 6)


async def paused(story):
    """Its budget runs out again and again, and each time somebody adds to it."""
    tools = [{"name": "locate", "description": "Locate."}]
    await story.stop_and_resume(
        "waiter", 4, client_tools=tools, limits=Limits(steps=2, on_limit="ask")
    )


async def expired(story):
    await story.stop_and_resume("ignored", 2)


async def shared_budget(story):
    seen = await story.start(
        "pipeline", 0, limits=(limits := Limits(steps=story.chance.randint(1, 11)))
    )
    seen.limits = limits
    seen.causes.add("budget")


async def pipeline(story):
    seen = await story.start("pipeline", 0)
    if story.chance.random() < 0.5:
        await story.stop(seen, story.chance.choice(["now", "after_step", "cancel"]))


async def steered(story):
    seen = await story.start("clerk", 4)
    stop = story.chance.random() < 0.4 and story.tasks.create_task(story.stop(seen, "now"))
    for number in range(4):
        await story.some_way_into(seen, 8)
        story.steers[text := f"<steer {story.name}.{number}>"] = "in doubt"
        with suppress(UnavailableError):
            try:
                await seen.run.steer(text)
                story.steers[text] = "taken"
            except ConflictError:
                story.steers[text] = "refused"
    if stop:
        await stop
        await story.resume(seen)


async def budget(story):
    amount = story.chance.randint(1, 4)
    tokens = Limits(tokens=amount * sum(script.TOKENS) - story.chance.choice([0, 7]))
    limits = story.chance.choice([Limits(steps=amount), tokens])
    seen = await story.start(story.chance.choice(["clerk", "boss"]), 5, limits=limits)
    seen.limits = limits
    seen.causes.add("budget")
    await story.resume(seen, limits=Limits(steps=1000, tokens=10**6))


async def swarm(story):
    await story.stop_and_resume("swarm", 2)


async def shared_agent(story):
    await story.stop_and_resume("shared", 2)
