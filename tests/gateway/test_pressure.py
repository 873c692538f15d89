"""Quotas, slow senders, and requests that are as heavy as the limits allow."""

import asyncio
import json

import pytest

from strands_belay import BelayPlugin, InvalidRequestError
from strands_belay.gateway import Quotas, backlog, fanout, server
from strands_belay.gateway.middleware import checks
from strands_belay.history.runs import RunReader
from strands_belay.testing import Gate, ToolUse
from tests.a2a.support import V1
from tests.conversations.support import recalling
from tests.gateway.support import (
    assert_refused,
    by_header,
    chatting,
    serving,
    start,
    up_to,
    watched,
    watching,
)
from tests.support import Counted, all_events, eventually, scripted

ANN, BOB = {"x-user": "ann"}, {"x-user": "bob"}


def assert_too_many(response, words):
    assert_refused(response, 429, words)
    assert int(response.headers["retry-after"]) >= 1


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


async def test_an_owner_past_the_rate_is_refused_alone_and_can_still_stop(env):
    quotas = Quotas(requests_per_second=1)
    async with (
        env.worker({"a": recalling()}) as belay,
        serving(belay, identify=by_header, quotas=quotas) as http,
    ):
        runs = [await belay.as_owner("ann").start("a", "pay") for _ in range(2)]
        replies = await asyncio.gather(*(http.get("/settings", headers=ANN) for _ in range(30)))
        refused = [it for it in replies if it.status_code != 200]
        assert 0 < len(refused) <= 28
        assert_too_many(refused[0], "1 requests a second")
        assert (await http.get("/settings", headers=BOB)).status_code == 200
        assert (await http.post(f"/runs/{runs[0].id}/stop", headers=ANN)).status_code == 202
        assert (
            "result"
            in (
                await http.post("/a2a/a", json=rpc("CancelTask", id=runs[1].id), headers=ANN | V1)
            ).json()
        )
        async with chatting(http, additional_headers={"x-user": "eve"}) as chat:
            assert "too_many" in [(await chat.ask("steer", text="x"))["code"] for _ in range(30)]


async def test_open_streams_are_capped_until_one_closes(env):
    async with (
        env.worker({"a": recalling()}) as belay,
        serving(belay, quotas=Quotas(open_streams=2)) as http,
    ):
        id = await start(http, "a", "pay")
        async with watching(http, id), chatting(http):
            assert_too_many(await http.get(f"/runs/{id}/events"), "2 streams")

        async def is_served():
            return (await http.get(f"/runs/{id}")).is_success

        await eventually(is_served)


async def test_runs_past_the_cap_are_queued_over_replicas_and_a_flood_is_refused(env):
    def ask(http, headers=ANN, **fields):
        return http.post("/runs", json={"agent": "a", "prompt": "go", **fields}, headers=headers)

    gate, options = Gate(), {"identify": by_header, "quotas": Quotas(active_runs=1, queued_runs=3)}
    async with (
        env.worker({"a": scripted([gate, "Done."])}) as belay,
        serving(belay, **options) as one,
        serving(belay, **options) as two,
    ):
        assert (await ask(one, id="first")).status_code == 202
        await gate.entered()
        for id in "abc":
            assert (await ask(two, id=id)).status_code == 202

        async def all_are_queued():
            spending = (await one.get("/spend", headers=ANN)).json()
            return (spending["running"], spending["queued"]) == (1, 3)

        await eventually(all_are_queued)
        assert gate.calls == 1

        async def all_are_listed():
            return len([row async for row in belay.list(status="queued")]) == 3

        await eventually(all_are_listed)
        assert_too_many(await ask(two), "3 queued runs")
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
        over_a2a = await two.post(
            "/a2a/a", json=rpc("SendMessage", message=message), headers=ANN | V1
        )
        assert over_a2a.status_code == 429 and "retry-after" in over_a2a.headers
        assert (await ask(two, BOB)).status_code == 202
        assert (await ask(two, id="c")).status_code == 202
        gate.open()
        for id in "abc":
            assert (await belay.as_owner("ann").get(id).result()).status == "completed"

        async def is_taken_again():
            return (await ask(two)).status_code == 202

        await eventually(is_taken_again)


def test_a_bad_quota_is_refused():
    with pytest.raises(InvalidRequestError, match="active_runs must be at least 1"):
        Quotas(active_runs=0)


@pytest.mark.parametrize("more", [b"", b"Content-Length: 9\r\n\r\n{"])
async def test_a_sender_that_stalls_is_cut_off(http, monkeypatch, more):
    monkeypatch.setattr(checks, "BODY_SECONDS", 0.2)
    monkeypatch.setattr(server, "HEADER_SECONDS", 0.2)
    reader, writer = await asyncio.open_connection("127.0.0.1", http.base_url.port)
    writer.write(b"POST /runs HTTP/1.1\r\nHost: localhost\r\n" + more)
    assert (await asyncio.wait_for(reader.read(), 30))[:12] == (b"HTTP/1.1 408" if more else b"")
    writer.close()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"id": ".."}, "take out of a path"),
        ({"conversation": "."}, "take out of a path"),
        ({"prompt": [{"foo": 1}]}, "not in Strands' format"),
        ({"prompt": [{"role": "user", "content": [{"foo": 1}]}]}, "not in Strands' format"),
        (dict.fromkeys(map(str, range(300_000)), 0), "300,002 fields"),
        ({"limits": dict.fromkeys(map(str, range(1000)), 0)}, "1,000 fields"),
    ],
    ids=range(6),
)
async def test_a_mistake_gets_a_short_refusal(http, fields, words):
    response = await http.post("/runs", json={"agent": "echo", "prompt": "go", **fields})
    assert_refused(response, 422, words)
    assert len(response.text) < 200


async def test_a_size_just_past_a_limit_does_not_read_as_the_limit(http):
    response = await http.post(
        "/runs", json={"agent": "echo", "prompt": "go", "context": "x" * 65_535}
    )
    assert_refused(response, 413, "65 KiB, over the limit of 64 KiB")


@pytest.mark.parametrize("version", ["1.0", "0.3", "0.3 over HTTP"])
async def test_large_a2a_data_reaches_the_model_as_small_data_does(env, version):
    async def send(data, **more):
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": data}], **more}
        if version == "1.0":
            return await http.post("/a2a/a", json=rpc("SendMessage", message=message), headers=V1)
        if version == "0.3":
            message |= {"role": "user", "parts": [{"kind": "data", "data": data}]}
            return await http.post("/a2a/a", json=rpc("message/send", message=message))
        message["content"] = [{"data": message.pop("parts")[0]}]
        return await http.post(
            "/a2a/a/v1/message:send", json={"message": message, "configuration": {"blocking": True}}
        )

    factory = scripted("Done.")
    async with env.worker({"a": factory}) as belay, serving(belay) as http:
        for count in (1, 20_000):
            assert "Done." in (await send({"rows": [{"b": 1.5, "a": 2.0}] * count})).text
            expected = json.dumps({"rows": [{"a": 2, "b": 1.5}] * count})
            assert factory.model.last_messages[0]["content"] == [{"text": expected}]
        assert "over the limit of 64 KiB" in (await send({}, metadata={"a": [0] * 999_000})).text
        assert "over 2,000 JSON values" in (await send({}, extensions=[""] * 3000)).text


async def test_bad_bytes_in_an_old_a2a_message_are_invalid_params(http):
    part = {"kind": "file", "file": {"bytes": "a"}}
    body = rpc("message/send", message={"messageId": "m", "role": "user", "parts": [part]})
    reply = (await http.post("/a2a/echo", json=body)).json()
    assert (reply["id"], reply["error"]["code"]) == (1, -32602)


async def test_a_long_run_is_read_once_for_a_crowd_and_hardly_at_all_as_a_task(env, monkeypatch):
    def counted(self, after, follow):
        reads.append(after)
        return events(self, after, follow)

    async def task():
        return (await http.get(f"/a2a/a/tasks/{run.id}", headers=V1)).json()

    reads, events, gate = [], RunReader.events, Gate()
    monkeypatch.setattr(RunReader, "events", counted)
    monkeypatch.setattr(fanout, "WINDOW", 20_000)
    monkeypatch.setattr(backlog, "PAGE", 100_000)
    steps = [["Step. ", ToolUse("work")]] * 55
    agents = {"a": scripted(*steps, ["Last. ", gate], tools=[Counted().tool])}
    async with env.worker(BelayPlugin(agents, rollover_after=20)) as belay, serving(belay) as http:
        run = await belay.start("a", "go")
        async with watching(http, run.id) as live:
            while (await up_to(live, "text"))[-1]["text"] != "Last. ":
                pass
            reads.clear()
            assert (await task())["artifacts"][0]["parts"][0]["text"].count("Step.") == 55
            assert None not in reads
            crowd = [asyncio.create_task(watched(http, run.id)) for _ in range(30)]
            gate.open()
            seen = await asyncio.gather(*crowd)
        assert len(reads) < 30
        reads.clear()
        assert (await task())["artifacts"][0]["parts"] == [{"text": "Last. "}] and not reads
    cursors = [event.cursor for event in await all_events(run)]
    assert all([event["cursor"] for event in each] == cursors for each in seen)
