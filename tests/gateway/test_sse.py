"""Server-sent events, and the reader that watchers share."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import pytest

from strands_belay import Run
from strands_belay.contract.sizes import KIB
from strands_belay.gateway import fanout
from tests.gateway.agents import gates
from tests.gateway.support import assert_refused, settled, start, up_to, watched, watching
from tests.support import all_events, eventually, unique


@pytest.fixture
def readers(monkeypatch):
    """The runs that have a following reader open on Temporal, once for each reader."""
    reading, real = [], Run.events

    async def counted(run, *, after=None, follow=True):
        reading.extend([run.id] * follow)
        try:
            async for event in real(run, after=after, follow=follow):
                yield event
        finally:
            if follow:
                reading.remove(run.id)

    monkeypatch.setattr(Run, "events", counted)
    return reading


async def test_the_stream_is_the_runs_events_and_resumes_from_every_one(http, belay):
    id = await start(http, "boss")
    events = await watched(http, id)
    expected = [event.wire() for event in await all_events(belay.get(id))]
    del expected[-1]["result"]["error_stack"]
    assert events == expected
    for index, event in enumerate(events[:-1]):
        resumed = {"Last-Event-ID": event["cursor"]}
        rest = await watched(http, id, headers=resumed, after=events[0]["cursor"])
        assert rest == events[index + 1 :]
    assert await watched(http, id, after=events[1]["cursor"]) == events[2:]
    end = await http.get(f"/runs/{id}/events", headers={"Last-Event-ID": events[-1]["cursor"]})
    assert end.status_code == 204


async def test_a_bad_cursor_is_refused_even_while_others_watch(http):
    id = await start(http, "held", unique())
    async with watching(http, id) as events:
        await up_to(events, "text")
        for cursor in ("nonsense", "7-1-0"):
            assert_refused(await http.get(f"/runs/{id}/events?after={cursor}"), 422, "cursor")


async def test_a_disconnect_leaves_the_run_alone_and_ends_its_reader(http, readers):
    gate = unique()
    id = await start(http, "held", gate)
    async with watching(http, id) as events:
        before = await up_to(events, "text")
    await eventually(lambda: id not in readers)
    assert (await watched(http, id, follow=False))[: len(before)] == before
    async with watching(http, id, headers={"Last-Event-ID": before[-1]["cursor"]}) as events:
        gates[gate].open()
        after = await up_to(events, "finished")
    assert before + after == await watched(http, id)
    assert after[-1]["result"]["status"] == "completed"


async def test_a_disconnect_stops_the_run_when_asked_to(http):
    id = await start(http, "held", unique())
    async with watching(http, id, on_disconnect="stop") as events:
        await up_to(events, "text")
    assert (await settled(http, id))["stop"]["reason"] == "The client disconnected."


async def test_a_quiet_stream_gets_comments(http, monkeypatch):
    monkeypatch.setattr("strands_belay.gateway.sse.KEEPALIVE_SECONDS", 0.01)
    id = await start(http, "held", unique())
    async with http.stream("GET", f"/runs/{id}/events") as response:
        comments = (line async for line in response.aiter_lines() if line.startswith(":"))
        assert [await anext(comments), await anext(comments)] == [": ping"] * 2


async def test_200_watchers_share_one_reader(http, readers):
    gate = unique()
    id = await start(http, "held", gate)
    async with AsyncExitStack() as stack:
        opening = (stack.enter_async_context(watching(http, id)) for _ in range(200))
        streams = await asyncio.gather(*opening)
        firsts = await asyncio.gather(*(up_to(stream, "text") for stream in streams))
        assert readers.count(id) == 1
        gates[gate].open()
        rests = await asyncio.gather(*(up_to(stream, "finished") for stream in streams))
    expected = await watched(http, id)
    assert all(first + rest == expected for first, rest in zip(firsts, rests, strict=True))


async def test_a_stalled_watcher_holds_nothing_up_and_misses_nothing(belay, monkeypatch):
    monkeypatch.setattr(fanout, "WINDOW", 64 * KIB)
    gate, shared = unique(), fanout.EventFanout()
    context = {"gate": gate, "value": "x" * 20 * KIB, "times": 12}
    run = await belay.start("reporter", "go", context=context)
    async with aclosing(shared.watch(run)) as slow, aclosing(shared.watch(run)) as quick:
        late, prompt = [(await anext(slow)).event], [(await anext(quick)).event]
        gates[gate].open()
        async for frame in quick:
            prompt.append(frame.event)
            [reader] = shared._readers.values()
            assert sum(held.size for held in reader.window) <= 64 * KIB
        assert len(reader.window) < len(prompt) / 4
        late += [frame.event async for frame in slow]
    assert late == prompt == await all_events(run)
    assert not shared._readers


async def test_whatever_a_model_says_stays_one_valid_event(http, belay):
    text = "a\n\ndata: {}\r\nid: 9 \u2028\x85\x00 \ud800"
    gates[gate := unique()].open()
    context = {"gate": gate, "times": 1, "value": [float("nan"), text]}
    id = (await belay.start("reporter", "go", context=context)).id
    [started] = [event for event in await watched(http, id) if event["type"] == "tool_started"]
    assert started["input"] == {"value": [None, text]}
