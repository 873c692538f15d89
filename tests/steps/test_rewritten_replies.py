"""A reply that a hook discards or redacts is not shown again to the model or to watchers."""

from datetime import timedelta

import pytest
from strands import Agent
from strands.hooks import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    BeforeModelCallEvent,
    MessageAddedEvent,
)

from strands_belay import AgentSpec
from strands_belay.testing import Gate, ScriptedModel
from tests.endings import Provider, in_plain_strands, result_of, stop_at
from tests.support import all_events, blocks, next_event, stored_bytes, watched_text


def discarding(*replies, how="retry"):
    """A factory whose model gives these replies in turn, and whose hook discards a rude one."""
    remaining, gave_up = list(replies), []
    model = Provider(lambda messages: remaining.pop(0))

    def retry(event):
        event.retry = "Rude." in blocks([event.stop_response.message], "text")

    def remove_and_resume(event):
        if "Rude." in blocks(event.agent.messages[-1:], "text"):
            event.agent.messages.pop()
            event.resume = []

    def give_up(event):
        if model.calls == 1 and not gave_up:
            gave_up.append(True)
            event.cancel = "I had better not say."

    def factory():
        agent = Agent(model=model)
        if how == "remove and resume":
            agent.add_hook(remove_and_resume, AfterInvocationEvent)
        else:
            agent.add_hook(retry, AfterModelCallEvent)
        if how == "retry and give up":
            agent.add_hook(give_up, BeforeModelCallEvent)
        return agent

    return factory, model


@pytest.mark.parametrize("moves", [False, True], ids=["in place", "moved"])
@pytest.mark.parametrize("how", ["retry", "retry and give up", "remove and resume"])
async def test_a_discarded_reply_is_not_in_the_next_turn(env, how, moves):
    build, plain_model = discarding("Rude.", "Kind.", "Bye.", how=how)
    factory, model = discarding("Rude.", "Kind.", "Bye.", how=how)
    plain = build()
    async with env.worker({"a": factory}, move_after_every_step=moves) as belay:
        for prompt in ("one", "two"):
            expected = str(await in_plain_strands(plain, prompt)).strip()
            run = await belay.start("a", prompt, conversation="c")
            assert (await result_of(run)).text == expected
    assert "Rude." not in repr(plain_model.requests)
    assert model.requests == plain_model.requests


async def test_a_discarded_reply_is_not_kept_by_a_stop_during_its_replacement(env):
    gate = Gate()
    factory, model = discarding("Rude.", [gate, "Kind."], "Bye.")
    async with env.worker({"a": factory}) as belay:
        stopped = await stop_at(await belay.start("a", "one", conversation="c"), gate)
        await result_of(await belay.start("a", "two", conversation="c"))
    assert "Rude." not in repr(model.requests[-1])
    assert stopped.text == ""


SECRET, REDACTED = "4111-1111", "The card is [redacted]."
REPLY_OF = {
    AfterModelCallEvent: lambda event: event.stop_response.message,
    MessageAddedEvent: lambda event: event.message,
    AfterInvocationEvent: lambda event: event.agent.messages[-1],
}


def redacting(event_type, *reply):
    def redact(event):
        for block in REPLY_OF[event_type](event)["content"]:
            block["text"] = block["text"].replace(SECRET, "[redacted]")

    def factory():
        agent = Agent(model=ScriptedModel([f"The card is {SECRET}.", *reply]))
        agent.add_hook(redact, event_type)
        return agent

    return factory


@pytest.mark.parametrize("event_type", REPLY_OF)
async def test_watchers_are_told_when_a_hook_rewrites_what_has_streamed(env, event_type):
    gate = Gate()
    assert str(await in_plain_strands(redacting(event_type)())).strip() == REDACTED
    async with env.worker({"a": redacting(event_type, gate)}) as belay:
        run = await belay.start("a", "go")
        await next_event(run, "text", where=lambda event: SECRET in event.text)
        gate.open()
        result = await result_of(run)
    events = await all_events(run)
    assert watched_text(events) == result.text == REDACTED
    assert "rewritten" in [event.type for event in events]
    assert blocks(await run.messages(), "text") == ["go", REDACTED]


@pytest.mark.parametrize("event_type", REPLY_OF)
async def test_with_no_text_interval_a_redacted_reply_is_never_stored_raw(env, event_type):
    async with env.worker({"a": AgentSpec(redacting(event_type), text_interval=None)}) as belay:
        run = await belay.start("a", "go")
        result = await result_of(run)
    assert watched_text(await all_events(run)) == result.text == REDACTED
    stored = await stored_bytes(env, run.id)
    assert (b"[redacted]" in stored, SECRET.encode() in stored) == (True, False)


async def test_with_no_text_interval_a_stop_stores_nothing_of_the_unfinished_reply(env):
    gate = Gate()
    spec = AgentSpec(redacting(AfterModelCallEvent, gate), text_interval=None)
    async with env.worker({"a": spec}) as belay:
        run = await belay.start("a", "go")
        await stop_at(run, gate)
    assert SECRET.encode() not in await stored_bytes(env, run.id)


async def test_a_long_text_interval_writes_a_reply_in_few_pieces(env):
    def factory():
        return Agent(model=ScriptedModel("word " * 50, delay=0.02))

    async with env.worker({"a": AgentSpec(factory, text_interval=timedelta(minutes=5))}) as belay:
        events = await all_events(await belay.start("a", "go"))
    assert watched_text(events) == "word " * 50
    # The first word may be written at once, so that a watcher sees that the reply has begun.
    assert len([event for event in events if event.type == "text"]) <= 2
