"""Calls to one model wait in turn, keep to their limits over all workers, and slow at a 429."""

import asyncio
import math
import time
from contextlib import asynccontextmanager
from datetime import timedelta
from itertools import pairwise

import pytest
from strands import Agent

from strands_belay import AgentSpec, BelayPlugin, InvalidRequestError, RateLimit
from strands_belay.engine.queues import shared
from strands_belay.engine.queues.divided import DividedLimit
from strands_belay.engine.queues.order import FairOrder
from strands_belay.engine.queues.shared import SharedLimit
from strands_belay.engine.queues.slowdown import Slowdown
from strands_belay.live.redis_link import redis_link
from strands_belay.testing import Gate, ScriptedModel
from tests.internals.test_http_statuses import retrying_once
from tests.providers.dialects import DIALECTS
from tests.providers.server import MockServer, Reply
from tests.support import eventually, next_event, own_worker, said, scripted, unique


def served(order, count):
    calls = []
    for _ in range(count):
        calls.append(call := order.first())
        order.remove(call, call[0], had_its_turn=True)
    return calls


def test_a_quiet_owner_goes_next_however_many_wait():
    order = FairOrder()
    for number in range(50):
        order.add(("busy", number), "busy", 1)
    for _ in range(3):
        served(order, 5)
        order.add(("quiet", 0), "quiet", 3)
        assert served(order, 1) == [("quiet", 0)]


def test_priority_orders_an_owners_calls_and_weighs_turns_but_starves_nobody():
    order = FairOrder()
    for number in range(50):
        order.add(("urgent", number), "urgent", 1)
        order.add(("usual", number), "usual", 3)
    order.add(("usual", "first"), "usual", 2)
    calls = served(order, 26)
    assert [it[1] for it in calls if it[0] == "usual"] == ["first", 0, 1, 2, 3, 4]


def test_a_stream_of_new_owners_does_not_keep_an_earlier_one_waiting():
    order, calls = FairOrder(), []
    for number in range(2):
        order.add(("early", number), "early", 3)
    for number in range(10):
        order.add((f"new {number}", 0), f"new {number}", 3)
        calls += served(order, 1)
    assert ("early", 1) in calls


@pytest.mark.parametrize("allowed", [0.5, 5, 100])
def test_the_pace_settles_near_what_a_provider_allows(allowed):
    slowdown, now, bucket, accepted, refused = Slowdown(), 0.0, allowed, 0, 0
    while now < 120:
        step = min(max(slowdown.delay(now), 0.002), 0.25)
        now, bucket = now + step, min(max(allowed, 1), bucket + step * allowed)
        if slowdown.delay(now) < 1e-9:
            slowdown.note_call(now)
            if bucket >= 1:
                bucket, accepted = bucket - 1, accepted + 1
            else:
                refused += 1
                slowdown.note_429(now, now + 1e-6)
    assert accepted > 0.7 * 120 * allowed
    assert refused < 30
    assert slowdown.rate(now + 151) == math.inf


def test_a_workers_part_of_the_tokens_is_settled_by_what_was_used():
    part = DividedLimit(RateLimit(tokens_per_minute=1000))
    part.begin("a", 400, 2, now=0)
    assert part.delay(200, 2, now=1) == 59
    part.end("a", 300)
    assert part.delay(200, 2, now=1) == 0
    # More than one worker's part, and within the limit: it goes alone, and counts for longer.
    assert (part.delay(1000, 2, now=1), part.delay(1000, 2, now=61)) == (59, 0)
    part.begin("b", 1000, 2, now=61)
    assert part.delay(1, 2, now=61) == 120


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, "5", True])
@pytest.mark.parametrize("name", ["requests_per_minute", "tokens_per_minute", "concurrent"])
def test_a_limit_that_is_no_number_above_zero_is_refused(name, value):
    with pytest.raises(InvalidRequestError, match=f"{name} must be a .*number above zero"):
        RateLimit(**{name: value})


@pytest.mark.parametrize(
    "limits", [RateLimit(concurrent=1), {"m": 5}, {"": RateLimit(concurrent=1)}]
)
def test_rate_limits_of_the_wrong_shape_are_refused(limits):
    with pytest.raises(InvalidRequestError, match="rate_limits"):
        BelayPlugin({}, rate_limits=limits)


def limited(agent, **limit):
    return BelayPlugin({"a": agent}, rate_limits={"scr*": RateLimit(**limit)})


async def waiting(run):
    await next_event(run, "rate_limited")
    return run


async def test_a_request_that_no_limit_could_admit_fails_with_the_cause(env):
    factory = scripted("Hello.")
    async with env.worker(limited(factory, tokens_per_minute=100)) as belay:
        result = await (await belay.start("a", "word " * 500)).result()
    assert (result.status, factory.model.calls) == ("failed", 0)
    assert "the rate limit for 'scr*' allows 100 a minute" in result.error


async def test_waiting_calls_show_can_be_stopped_and_go_in_turn_with_no_timeout(env):
    gate, asked = Gate(), []

    def reply(messages):
        asked.extend(said(messages))
        return [gate, "Done."]

    model = ScriptedModel(reply)
    agents = {
        "holder": lambda: Agent(model=model),
        "a": AgentSpec(lambda: Agent(model=model), model_timeout=timedelta(milliseconds=400)),
    }
    async with env.worker(BelayPlugin(agents, rate_limits={"*": RateLimit(concurrent=1)})) as belay:
        ann, bob = belay.as_owner("ann"), belay.as_owner("bob")
        runs = [await ann.start("holder", "ann 1")]
        await gate.entered()
        runs.append(await waiting(await ann.start("holder", "ann 2")))
        runs.append(await waiting(await ann.start("holder", "ann urgent", priority=1)))
        stopped = await waiting(await bob.start("a", "never sent"))
        runs.append(await waiting(await bob.start("holder", "bob")))
        progress = await stopped.progress()
        assert (progress.status, progress.attempt) == ("running", 1)
        assert [(it.kind, it.name) for it in progress.pauses] == [("rate_limit", "scripted")]
        await stopped.stop()
        assert (await stopped.result()).stop.still_running == []
        gate.open()
        assert {(await run.result()).status for run in runs} == {"completed"}
        assert (await next_event(runs[1], "rate_limited", where=lambda it: not it.pauses)).cursor
    assert asked == ["ann 1", "ann urgent", "bob", "ann 2"]


async def test_after_a_429_other_runs_of_that_model_are_spaced_out(env):
    async with MockServer(DIALECTS["openai"], Reply(status=429), Reply(("Hi.",))) as server:
        model = retrying_once("openai", server.url)  # So Strands never hears of the 429.
        async with env.worker({"a": lambda: Agent(model=model, retry_strategy=None)}) as belay:
            await (await belay.start("a", "go")).result()
            for run in [await belay.start("a", "go") for _ in range(2)]:
                assert (await run.result()).text == "Hi."
    assert server.exchanges[3].time - server.exchanges[0].time > 1.5


@asynccontextmanager
async def two_workers(env, agent, **limit):
    queue = unique("queue")
    async with (
        env.worker(limited(agent, **limit), task_queue=queue, identity="one") as belay,
        own_worker(env, limited(agent, **limit), {"identity": "two"}, queue),
    ):

        async def both_poll():
            return len(await belay.workers()) == 2

        await eventually(both_poll)
        yield belay


async def assert_at_most_two_at_once(belay, gate):
    runs = [await belay.start("a", "go") for _ in range(6)]

    async def every_run_calls_or_waits():
        waits = [len((await run.progress()).pauses) for run in runs]
        return sum(waits) + gate.calls == len(runs)

    await eventually(every_run_calls_or_waits)
    assert 1 <= gate.calls <= 2
    return runs


async def test_with_no_redis_a_limit_is_divided_among_the_workers(env):
    gate = Gate()
    async with two_workers(env, scripted([gate, "Done."]), concurrent=2) as belay:
        runs = await assert_at_most_two_at_once(belay, gate)
        gate.open()
        assert {(await run.result()).status for run in runs} == {"completed"}


async def test_with_redis_a_limit_is_exact_and_no_run_fails_when_redis_dies(env, redis):
    gate = Gate()
    # Divided, this would be two: each worker may always make one call.
    async with two_workers(env, scripted([gate, "Done."]), concurrent=1) as belay:
        runs = await assert_at_most_two_at_once(belay, gate)
        assert gate.calls == 1
        redis.kill()
        gate.open()
        assert {(await run.result()).status for run in runs} == {"completed"}


def sharing(**limit):
    return [SharedLimit(redis_link(), RateLimit(**limit), "name") for _ in range(2)]


async def test_redis_spaces_the_requests_of_all_workers(redis):
    began = []

    async def call(worker):
        for _ in range(5):
            asked = time.monotonic()
            while (wait := await worker.begin(unique(), 0)) is not None:
                await asyncio.sleep(wait)
                asked = time.monotonic()
            began.append((asked, time.monotonic()))

    await asyncio.gather(*map(call, sharing(requests_per_minute=600)))
    assert all(later[1] - earlier[0] >= 0.05 for earlier, later in pairwise(sorted(began)))
    assert max(began)[1] - min(began)[0] >= 0.85


async def test_redis_settles_tokens_and_serves_workers_in_their_order(redis, monkeypatch):
    monkeypatch.setattr(shared, "LINE_SECONDS", 60)
    one, two = sharing(tokens_per_minute=1000)
    assert await one.begin("a", 900) is None
    assert await two.begin("b", 600) is not None
    assert await one.begin("c", 10) is not None  # It would fit, and would starve the large call.
    await one.end("a", 300)
    assert await two.begin("b", 600) is None
    assert await one.begin("c", 101) is not None
    assert await one.begin("c", 100) is None


async def test_the_place_that_a_dead_worker_held_comes_back(redis, monkeypatch):
    one, two = sharing(concurrent=1)
    monkeypatch.setattr(shared, "LEASE_SECONDS", 0.3)
    began = time.monotonic()
    assert await one.begin("a", 0) is None

    async def has_a_place():
        return await two.begin("b", 0) is None

    await eventually(has_a_place)
    assert time.monotonic() - began >= 0.3


@pytest.mark.parametrize("url", ["localhost:6379", "http://:secret@localhost"])
async def test_a_bad_redis_url_is_named_and_not_quoted(monkeypatch, url):
    monkeypatch.setenv("BELAY_REDIS_URL", url)
    with pytest.raises(InvalidRequestError, match="BELAY_REDIS_URL must be a URL") as raised:
        redis_link()
    assert "secret" not in str(raised.value)
