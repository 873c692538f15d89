"""Checks and waits that many tests share."""

import asyncio
import uuid

from strands import Agent

from strands_belay import Transcript
from strands_belay.testing import ScriptedModel


def scripted(*replies, delay=0, tokens=(10, 5), **options):
    """A factory of agents that share one scripted model, which is the factory's `model`."""

    def factory():
        return Agent(model=factory.model, **options)

    factory.model = ScriptedModel(*replies, delay=delay, tokens=tokens)
    return factory


def unique(prefix="id"):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


async def next_event(run, type, *, where=lambda event: True, after=None):
    async for event in run.events(after=after):
        if event.type == type and where(event):
            return event
    raise AssertionError(f"The run ended with no such {type!r} event: {await run.result()}")


async def all_events(run, **options):
    return [event async for event in run.events(**options)]


async def eventually(check, seconds=30):
    """For what Temporal or the system offers no event for, such as a listing."""
    async with asyncio.timeout(seconds):
        while True:
            value = check()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.05)


def watched_text(events):
    transcript = Transcript()
    for event in events:
        transcript.feed(event)
    return transcript.text


def blocks(messages, kind):
    return [block[kind] for message in messages for block in message["content"] if kind in block]


def result_texts(messages):
    return [result["content"][0].get("text") for result in blocks(messages, "toolResult")]


def assert_valid(messages):
    """Roles alternate, and each tool use has exactly one result, in the next message."""
    for before, after in zip(messages, [*messages[1:], None], strict=True):
        uses = sorted(use["toolUseId"] for use in blocks([before], "toolUse"))
        results = blocks([after] if after else [], "toolResult")
        assert uses == sorted(result["toolUseId"] for result in results)
        assert after is None or after["role"] != before["role"]
