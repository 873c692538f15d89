"""Text reaches readers ahead of the journal, and each ends with the result's text, once."""

import asyncio
import os
from contextlib import aclosing, asynccontextmanager
from datetime import timedelta

import pytest
from redis.asyncio import Redis
from strands import Agent
from strands.hooks import AfterInvocationEvent, AfterModelCallEvent

from strands_belay import AgentSpec, BelayPlugin, NotFoundError
from strands_belay.gateway.fanout import EventFanout
from strands_belay.live import channels, redis_link
from strands_belay.testing import Gate, ScriptedModel
from tests.converters import scrambling
from tests.gateway.support import serving, watched, watching
from tests.processes import Fleet
from tests.steps.test_rewritten_replies import REDACTED, REPLY_OF, SECRET, discarding, redacting
from tests.support import (
    all_events,
    eventually,
    next_event,
    own_worker,
    scripted,
    stored_bytes,
    watched_text,
)

WHOLE = "one two three four"


@pytest.fixture
def through_redis(redis, monkeypatch):
    """Readers in this process read Redis, as those in any other would."""

    class NoShortCut(dict):
        def get(self, id):
            return None

    monkeypatch.setattr(channels, "_in_process", NoShortCut())
    return redis


@pytest.fixture(params=["redis", "journal"])
def either_path(request, through_redis, monkeypatch):
    """The Redis server, or None if the text goes through the journal."""
    if request.param == "redis":
        return through_redis
    del os.environ[redis_link.URL_VARIABLE]
    monkeypatch.setattr(channels, "_in_process", {})
    return None


@asynccontextmanager
async def in_one_process(env, agents):
    token = channels.has_readers_in_process.set(True)
    try:
        async with env.worker(agents) as belay:
            yield belay
    finally:
        channels.has_readers_in_process.reset(token)


def halves():
    gate = Gate()
    return scripted(["one two ", gate, "three four"]), gate


def texts(events):
    return [event.text for event in events if event.type == "text"]


async def read_until(events, text):
    seen = []
    async for event in events:
        seen.append(event)
        if text in "".join(texts(seen)):
            return seen
    raise AssertionError(f"No {text!r} in {seen}.")


async def in_redis(server):
    async with Redis.from_url(server.url) as client:
        return repr([await client.xrange(key) for key in await client.keys("belay:text:*")])


async def test_each_token_comes_before_the_journal_has_it_and_is_stored_once(env, through_redis):
    factory, gate = halves()
    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go")
        await gate.entered()
        async with aclosing(run.events()) as events:
            seen = await read_until(events, "two")
            assert texts(seen) == ["one ", "two "]
            assert b"one two" not in await stored_bytes(env, run.id)
            assert (await run.progress()).text == "one two "
            gate.open()
            seen += [event async for event in events]
    late = await all_events(run)
    assert "".join(texts(seen)) == WHOLE
    assert texts(late) == [WHOLE]
    assert [it for it in seen if it.type != "text"] == [it for it in late if it.type != "text"]
    assert len({it.message_id for it in seen if it.type in ("text", "step")}) == 1


async def test_a_reader_carries_on_from_any_cursor_with_or_without_redis(env, through_redis):
    # The halves of a surrogate pair count as one character once they have been through JSON.
    gate, reply = Gate(), ["é\ud83d", "\ude00 two ", "three "]
    async with env.worker({"a": scripted([*reply, gate, "four"])}) as belay:
        run = await belay.start("a", "go")
        async with aclosing(run.events()) as events:
            seen = await read_until(events, "three")
        for place in range(len(seen) - 1):
            async with aclosing(run.events(after=seen[place].cursor)) as events:
                assert texts(await read_until(events, "three")) == texts(seen[place + 1 :])
        gate.open()
        result = await run.result()
    through_redis.kill()
    for place, event in enumerate(seen):
        text = watched_text([*seen[: place + 1], *await all_events(run, after=event.cursor)])
        assert text.encode("utf-16", "surrogatepass") == result.text.encode("utf-16")


async def test_watchers_join_late_and_change_gateway_in_mid_reply(env, through_redis):
    first, second = Gate(), Gate()
    factory = scripted(["one two ", first, "three ", second, "four"])

    async def until(events, word):
        seen = []
        while not seen or seen[-1].get("text") != word:
            seen.append(await anext(events))
        return seen

    async with env.worker({"a": factory}) as belay, serving(belay) as one, serving(belay) as two:
        run = await belay.start("a", "go")
        async with watching(one, run.id) as events:
            early = await until(events, "one ")
        first.open()
        async with watching(two, run.id, after=early[-1]["cursor"]) as moved:
            seen = early + await until(moved, "three ")
            async with (
                watching(two, run.id) as late,
                watching(two, run.id, after=seen[-2]["cursor"]) as beside,
            ):
                others = [await until(late, "three "), seen[:-1] + await until(beside, "three ")]
                second.open()
                for had, events in zip([seen, *others], [moved, late, beside], strict=True):
                    had += [event async for event in events]
                    assert "".join(it["text"] for it in had if it["type"] == "text") == WHOLE
                    assert [it["type"] for it in had[-2:]] == ["step", "finished"]
        stored = await watched(one, run.id, after=early[-1]["cursor"], follow=False)
    assert stored[0]["text"] == "two three four"


@pytest.mark.parametrize("query", ["", "?protocol=3&decode_responses=true"])
async def test_a_stop_keeps_the_text_so_far(env, through_redis, query):
    os.environ[redis_link.URL_VARIABLE] += query
    async with env.worker({"a": halves()[0]}) as belay:
        run = await belay.start("a", "go")
        async with aclosing(run.events()) as events:
            seen = await read_until(events, "two")
            await run.stop()
            seen += [event async for event in events]
    assert "".join(texts(seen)) == (await run.result()).text == "one two "


async def test_text_that_never_reached_the_journal_is_taken_back(env, either_path):
    first = Gate()
    factory = scripted(["one ", first, "two ", Gate()])
    async with in_one_process(
        env, {"a": AgentSpec(factory, text_interval=timedelta(hours=1))}
    ) as belay:
        run = await belay.start("a", "go")
        async with aclosing(run.events()) as events:
            seen = await read_until(events, "one")
            if not either_path:
                await eventually(lambda: _has_stored_text(run))
            first.open()
            seen += await read_until(events, "two")
            await env.client.get_workflow_handle(run.id).terminate()
            seen += [event async for event in events]
    kept = "" if either_path else "one "
    assert watched_text(seen) == (await run.result()).text == kept
    for place, event in enumerate(seen):
        rest = await all_events(run, after=event.cursor)
        assert watched_text([*seen[: place + 1], *rest]) == kept


async def _has_stored_text(run):
    return texts(await all_events(run, follow=False))


async def test_a_killed_workers_text_is_not_doubled(env, redis):
    async with Fleet(env, "tests.live.app") as fleet:
        worker = await fleet.start(STALL="1")
        run = await fleet.belay.start("a", "go")
        async with aclosing(run.events()) as events:
            seen = await read_until(events, "two")
            await worker.kill()
            async with env.worker({"a": scripted(WHOLE)}, task_queue=fleet.belay.task_queue):
                seen += [event async for event in events]
    assert "~" in seen[1].cursor
    assert watched_text(seen) == (await run.result()).text == WHOLE


@pytest.mark.parametrize("fault", ["killed", "restarted empty", "emptied", "frozen"])
async def test_no_text_is_lost_or_doubled_when_redis_fails(env, through_redis, fault, monkeypatch):
    first, second = Gate(), Gate()
    async with env.worker({"a": scripted(["one two ", first, "three ", second, "four"])}) as belay:
        run = await belay.start("a", "go")
        async with aclosing(run.events()) as events:
            seen = await read_until(events, "two")
            if fault == "frozen":
                monkeypatch.setattr(redis_link, "TIMEOUT_SECONDS", 0.2)
                through_redis.freeze()
            elif fault == "emptied":
                async with Redis.from_url(through_redis.url) as client:
                    await client.flushall()
            else:
                through_redis.kill()
            if fault == "restarted empty":
                await through_redis.start()
            first.open()
            if fault in ("killed", "frozen"):
                seen += await read_until(events, "three")  # The journal has taken over.
            newcomer = asyncio.create_task(all_events(run))
            second.open()
            seen += [event async for event in events]
    assert "".join(texts(seen)) == "".join(texts(await newcomer)) == WHOLE
    assert (await run.progress()).attempt == 1


async def test_a_frozen_redis_delays_no_run(env, through_redis):
    through_redis.freeze()  # The fixture's timeout is 30 s.
    async with env.worker({"a": scripted(WHOLE)}) as belay, asyncio.timeout(20):
        assert watched_text(await all_events(await belay.start("a", "go"))) == WHOLE


async def test_redis_holds_no_readable_text_and_no_owner_reads_anothers(env, through_redis):
    gate = Gate()
    model = ScriptedModel(lambda said: [said[0]["content"][0]["text"], gate])
    plugin = BelayPlugin({"a": lambda: Agent(model=model)})
    async with own_worker(env, plugin, {"data_converter": scrambling()}) as belay:
        runs = {
            it: await belay.as_owner(it).start("a", f"{it}-secret", id="same")
            for it in ("ann", "bob")
        }
        firsts = {owner: await next_event(run, "text") for owner, run in runs.items()}
        assert {it: event.text for it, event in firsts.items()} == {
            it: f"{it}-secret" for it in runs
        }
        assert "scrambled" in (held := await in_redis(through_redis))
        assert "secret" not in held
        with pytest.raises(NotFoundError):
            await all_events(belay.as_owner("eve").get("same"), after=firsts["ann"].cursor)
        gate.open()


@pytest.mark.parametrize("event_type", REPLY_OF)
async def test_no_reader_gets_text_after_a_hook_has_replaced_it(env, either_path, event_type):
    gate = Gate()
    async with env.worker({"a": redacting(event_type, gate)}) as belay:
        run = await belay.start("a", "go")
        async with aclosing(run.events()) as events:
            seen = await read_until(events, SECRET)
            gate.open()
            seen += [event async for event in events]
    assert watched_text(seen) == REDACTED
    assert texts(await all_events(run)) == [REDACTED]
    for place, event in enumerate(seen):
        rest = await all_events(run, after=event.cursor)
        assert SECRET not in repr(rest)
        assert watched_text([*seen[: place + 1], *rest]) == REDACTED
    if either_path:
        assert SECRET.encode() not in await stored_bytes(env, run.id)

        async def has_left_redis():
            return SECRET not in await in_redis(either_path)

        await eventually(has_left_redis, seconds=8)  # It would expire after ten.


async def test_a_gateway_does_not_replay_replaced_text_from_its_window(env):
    streaming, ending = Gate(), Gate()

    def factory():
        agent = redacting(AfterModelCallEvent, streaming)()
        agent.add_hook(wait, AfterInvocationEvent)
        return agent

    async def wait(event):
        await ending.wait()

    async with env.worker({"a": factory}) as belay, serving(belay) as http:
        run = await belay.start("a", "go")
        async with watching(http, run.id) as early:
            async for event in early:
                if SECRET in event.get("text", ""):
                    streaming.open()
                elif event["type"] == "rewritten":
                    break
            async with watching(http, run.id) as late:
                seen = [await anext(late) for _ in range(4)]
                ending.open()
                seen += [event async for event in late]
    assert [it["type"] for it in seen] == ["started", "text", "step", "rewritten", "finished"]
    assert SECRET not in repr(seen)


async def test_a_page_that_a_stalled_watcher_keeps_gives_no_later_one_replaced_text(env):
    streaming, shared = Gate(), EventFanout()
    async with env.worker({"a": redacting(AfterModelCallEvent, streaming)}) as belay:
        run = await belay.start("a", "go")
        async for event in run.events():
            if event.type == "text" and SECRET in event.text:
                break
        async with aclosing(shared.watch(run, follow=False)) as stalled:
            await anext(stalled)
            streaming.open()
            await run.result()
            seen = [frame.event async for frame in shared.watch(run, follow=False)]
    assert REDACTED in repr(seen)
    assert SECRET not in repr(seen)


async def test_a_reply_that_a_hook_discarded_reaches_no_later_reader(env, either_path):
    async with env.worker({"a": discarding("Rude.", "Kind.")[0]}) as belay:
        await (run := await belay.start("a", "go")).result()
    assert texts(await all_events(run)) == ["Kind."]


async def test_a_rewrite_is_found_beyond_the_first_page_of_history(env, monkeypatch):
    monkeypatch.setattr("strands_belay.history.source._LARGEST_PAGE", 1)
    gate = Gate()
    async with env.worker({"a": redacting(AfterModelCallEvent, gate)}) as belay:
        run = await belay.start("a", "go")
        await next_event(run, "text", where=lambda event: SECRET in event.text)
        gate.open()
        await run.result()
    assert texts(await all_events(run)) == [REDACTED]


async def test_text_that_a_guardrail_redacts_is_never_sent_or_stored(env, either_path):
    class Guarded(ScriptedModel):
        async def stream(self, *args, **kwargs):
            async for event in super().stream(*args, **kwargs):
                yield event
            yield {"redactContent": {"redactAssistantContentMessage": REDACTED}}

    (model := Guarded(f"The card is {SECRET}.")).update_config(guardrail_redact_output=True)
    async with env.worker({"a": lambda: Agent(model=model)}) as belay:
        run = await belay.start("a", "go")
        assert texts(await all_events(run)) == [REDACTED]
    assert SECRET.encode() not in await stored_bytes(env, run.id)


async def test_in_one_process_tokens_pass_directly_and_other_readers_lose_nothing(env):
    factory, gate = halves()
    async with in_one_process(env, {"a": factory}) as belay:
        run = await belay.start("a", "go")
        async with aclosing(run.events()) as events:
            seen = await read_until(events, "two")
            await eventually(lambda: _has_stored_text(run))
            gate.open()
            seen += [event async for event in events]
    assert "".join(texts(seen)) == "".join(texts(await all_events(run))) == WHOLE
