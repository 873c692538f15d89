"""The HTTP routes."""

import asyncio
import base64
import json
from urllib.parse import quote

import pytest

from strands_belay import Belay
from strands_belay.contract.sizes import KIB, MIB
from strands_belay.history.segment import Segment
from strands_belay.testing import Environment
from tests.gateway.agents import gates
from tests.gateway.support import assert_refused, serving, settled, start, watched
from tests.support import blocks, eventually, next_event, result_texts, scripted, unique

JSON = {"Content-Type": "application/json"}


async def test_agents_come_from_the_workers(http):
    agents = {agent["name"]: agent for agent in (await http.get("/agents")).json()["agents"]}
    assert agents["echo"]["description"] == "Repeats all that it has been told."
    assert (agents["echo"]["kind"], agents["Shout"]["kind"]) == ("agent", "pipeline")


async def test_a_start_answers_at_once_and_a_long_poll_gives_the_result(http, belay):
    gate = unique()
    response = await http.post("/runs", json={"agent": "held", "prompt": gate})
    id = response.json()["id"]
    assert (response.status_code, response.headers["location"]) == (202, f"/runs/{id}")
    await next_event(belay.get(id), "text")
    polling = asyncio.create_task(settled(http, id))
    running = (await http.get(f"/runs/{id}?wait=0.05")).json()
    assert (running["status"], running["text"].startswith("Before")) == ("running", True)
    gates[gate].open()
    result = await polling
    assert (result["status"], result["text"]) == ("completed", "Before the gate. After it.")
    assert (result["agent"], result["usage"]["total_tokens"]) == ("held", 15)


async def test_a_result_holds_all_the_text_and_not_its_tail(http):
    prompt = "word " * 1000 + "end"
    assert (await settled(http, await start(http, "echo", prompt)))["text"] == prompt


async def test_an_idempotency_key_gives_one_run(http):
    key, body = {"Idempotency-Key": unique()}, {"agent": "echo", "prompt": "once"}
    replies = await asyncio.gather(*(http.post("/runs", json=body, headers=key) for _ in range(5)))
    [id] = {reply.json()["id"] for reply in replies}
    await settled(http, id)
    again = await http.post("/runs", json=body, headers=key)
    assert (again.status_code, again.json()) == (202, {"id": id, "status": "completed"})
    other = await http.post("/runs", json=body | {"prompt": "twice"}, headers=key)
    assert_refused(other, 409, "different request")


async def test_stop_keeps_the_text_and_resume_carries_on(http, belay):
    gate = unique()
    id = await start(http, "held", gate)
    await next_event(belay.get(id), "text")
    assert_refused(await http.post(f"/runs/{id}/resume"), 409, "still running")
    stop = await http.post(f"/runs/{id}/stop", json={"reason": "enough"})
    assert (stop.status_code, stop.json()["already_finished"]) == (202, False)
    result = await settled(http, id)
    assert (result["status"], result["stop"]["reason"]) == ("stopped", "enough")
    assert result["text"].startswith("Before")
    late = await http.post(f"/runs/{id}/stop")
    assert (late.status_code, late.json()["status"]) == (200, "stopped")
    assert late.json()["already_finished"]

    gates[gate].open()
    key = {"Idempotency-Key": unique()}
    first, second = [await http.post(f"/runs/{id}/resume", headers=key) for _ in range(2)]
    assert first.json()["id"] == second.json()["id"] != id
    assert (await settled(http, first.json()["id"]))["status"] == "completed"


async def test_a_long_poll_returns_for_a_question_and_respond_answers_it(http):
    id = await start(http, "payer")
    [question] = (await settled(http, id))["interrupts"]
    wrong = await http.post(f"/runs/{id}/respond", json={"answers": {"q9": "yes"}})
    assert_refused(wrong, 422, "No question 'q9'")
    answer = {"answers": {question["id"]: "yes"}}
    assert (await http.post(f"/runs/{id}/respond", json=answer)).status_code == 204
    assert (await settled(http, id))["status"] == "completed"
    assert_refused(await http.post(f"/runs/{id}/respond", json=answer), 409, "has ended")
    messages = (await http.get(f"/runs/{id}/messages")).json()["messages"]
    assert result_texts(messages) == ["pay 1"]


async def test_a_steer_reaches_the_next_model_call(http):
    gate = unique()
    id = await start(http, "searcher", gate)
    await gates[gate].entered()
    assert (await http.post(f"/runs/{id}/steer", json={"text": "since 2024"})).status_code == 204
    gates[gate].open()
    assert (await settled(http, id))["text"] == "Heard: since 2024"


async def test_deadlines_and_limits_are_passed_on(http):
    late = await start(http, "held", unique(), timeout_seconds=0.3)
    spent = await start(http, "boss", limits={"steps": 1})
    assert (await settled(http, late))["status"] == "timed_out"
    assert (await settled(http, spent))["stop"]["cause"] == "budget"


async def test_the_messages_of_a_sub_agent(http):
    id = await start(http, "boss")
    [child] = (await settled(http, id))["children"]
    reply = await http.get(f"/runs/{id}/messages", params={"source": child["source"]})
    assert blocks(reply.json()["messages"], "text") == ["Write.", "A draft."]
    assert_refused(await http.get(f"/runs/{id}/messages?source=nobody"), 404, "No sub-agent")


async def test_bytes_in_a_prompt_reach_the_agent_as_bytes(http, belay):
    png = b"\x89PNG\x00\xff"
    image = {"format": "png", "source": {"bytes": {"$base64": base64.b64encode(png).decode()}}}
    id = await start(http, "echo", [{"text": "look"}, {"image": image}])
    assert (await settled(http, id))["status"] == "completed"
    assert blocks(await belay.get(id).messages(), "image")[0]["source"]["bytes"] == png
    assert blocks((await http.get(f"/runs/{id}/messages")).json()["messages"], "image") == [image]


async def test_a_conversation_is_read_and_closed(http):
    name = unique("team/chat")
    path = f"/conversations/{quote(name, safe='')}"
    assert_refused(await http.get(path), 404, "No conversation")
    assert_refused(await http.post(f"{path}/close"), 404, "No conversation")
    await start(http, "echo", "one", conversation=name)
    last = await start(http, "echo", "two", conversation=name)
    await settled(http, last)
    kept = (await http.get(path)).json()
    assert (kept["name"], kept["latest_run"]) == (name, last)
    assert blocks(kept["messages"], "text") == ["one", "one", "two", "one | two"]
    assert (await http.post(f"{path}/close")).status_code == 204

    async def refused():
        body = {"agent": "echo", "prompt": "three", "conversation": name}
        return (await http.post("/runs", json=body)).status_code == 409

    await eventually(refused)
    assert (await http.get(path)).json()["messages"] == kept["messages"]


async def test_listing_filters_and_pages(http):
    name = unique()
    ids = {await start(http, "echo", conversation=name) for _ in range(3)}

    async def listed(**filters):
        rows, query = [], {"conversation": name, "page_size": 2, **filters}
        while True:
            page = (await http.get("/runs", params=query)).json()
            assert len(page["runs"]) <= 2
            rows += [row["id"] for row in page["runs"]]
            if not (token := page["next_page_token"]):
                return sorted(rows)
            query["page_token"] = token

    async def all_completed():
        return await listed(status="completed") == sorted(ids)

    await eventually(all_completed)
    for filters in ({"agent": "held"}, {"status": "failed"}, {"agent": "' OR ''='"}):
        assert await listed(**filters) == []
    assert_refused(await http.get("/runs?status=done"), 422, "Invalid status")
    assert_refused(await http.get("/runs?page_token=bm9wZQ=="), 422, "page token")


@pytest.mark.parametrize("form", ["{}/events", "50% {}%2F?#", "研究 {} 'x\""])
async def test_any_id_can_be_reached(http, form):
    id = form.format(unique())
    response = await http.post("/runs", json={"agent": "echo", "prompt": "hi", "id": id})
    assert (await http.get(response.headers["location"] + "?wait=50")).json()["id"] == id
    assert (await watched(http, quote(id, safe="")))[-1]["result"]["id"] == id


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_body_as_editors_save_it(http, encoding):
    prompt = "Привет, 世界 🧗"
    text = json.dumps({"agent": "echo", "prompt": prompt}, ensure_ascii=False, indent=1)
    body = text.replace("\n", "\r\n").encode(encoding)
    id = (await http.post("/runs", content=body, headers=JSON)).json()["id"]
    assert (await settled(http, id))["text"] == prompt


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"agent": "echo"}, 422, "prompt: Field required"),
        ({"agent": "echo", "promt": "hi"}, 422, "did you mean 'prompt'"),
        ({"agent": "echo", "prompt": " "}, 422, "is empty"),
        ({"agent": "echo", "prompt": 7}, 422, "must be text or a list"),
        ({"agent": "echo", "prompt": [{"x": {"$base64": "?"}}]}, 422, "not valid base64"),
        ({"agent": "echo", "prompt": "hi", "timeout_seconds": 1e99}, 422, "timeout_seconds"),
        ({"agent": "echo", "prompt": "hi", "limits": {"steps": 0}}, 422, "limits.steps"),
        ({"agent": "echo", "prompt": "hi", "if_busy": "reject"}, 422, "needs a conversation"),
        ({"agent": "echo", "prompt": "hi", "id": "a\nb"}, 422, "printable"),
        ({"agent": "echo", "prompt": "hi", "upload": "x"}, 422, "unknown field"),
        ({"agent": "echo", "prompt": "x" * (10 * MIB + 1)}, 413, "10 MiB"),
        ({"agent": "echo", "prompt": "hi", "context": "x" * 65 * KIB}, 413, "64 KiB"),
        (["echo"], 422, "give a JSON object"),
    ],
)
async def test_a_bad_start_is_told_why(http, body, status, words):
    response = await http.post("/runs", json=body)
    assert_refused(response, status, words)
    assert len(response.content) < 500


async def test_a_body_that_is_not_json_is_told_why(http):
    assert_refused(await http.post("/runs", content=b"{", headers=JSON), 422, "not JSON")
    assert_refused(await http.post("/runs", content=b'"\xe9"', headers=JSON), 422, "not UTF-8")
    assert_refused(await http.post("/runs", content=b"9" * 5000, headers=JSON), 422, "not JSON")
    assert_refused(await http.post("/runs", data={"agent": "echo"}), 422, "Content-Type")
    assert_refused(await http.post("/runs", headers=JSON), 422, "Invalid body")


async def test_an_unknown_agent_is_refused_with_the_known_ones(belay):
    async with serving(belay) as http:
        await http.get("/agents")
        response = await http.post("/runs", json={"agent": "ecko", "prompt": "hi"})
    assert_refused(response, 404, "The workers have: echo, held")


async def test_with_no_worker_a_run_queues_and_the_agents_are_remembered(env, monkeypatch):
    monkeypatch.setattr("strands_belay.gateway.catalog._FRESH_SECONDS", 0)
    queue = unique("queue")
    async with serving(Belay(env.client, task_queue=queue)) as http:
        assert (await http.get("/readyz")).json() == {"status": "ok", "workers": 0}
        id = await start(http, "a")
        assert (await http.get(f"/runs/{id}")).json()["status"] == "queued"
        assert_refused(await http.get("/agents"), 503, "belay worker")
        async with env.worker({"a": scripted("Hi.")}, task_queue=queue):
            assert (await settled(http, id))["text"] == "Hi."
            agents = (await http.get("/agents")).json()
        assert (await http.get("/agents")).json() == agents


async def test_with_temporal_down_it_answers_503_and_then_recovers():
    async with Environment() as env, serving(Belay(env.client)) as http:
        id = await start(http, "a")
        await env.server.kill()
        replies = await asyncio.gather(
            http.get("/readyz"),
            http.get("/agents"),
            http.get("/runs"),
            http.get("/conversations/c"),
            http.post("/runs", json={"agent": "a", "prompt": "hi"}),
            *(http.get(f"/runs/{id}{tail}") for tail in ("", "/events", "/messages")),
            *(http.post(f"/runs/{id}/{action}") for action in ("stop", "resume")),
        )
        for reply in replies:
            assert_refused(reply, 503, "Temporal did not answer")
        assert (await http.get("/healthz")).status_code == 200
        await env.server.start()

        async def found():
            return (await http.get(f"/runs/{id}")).status_code == 200

        await eventually(found)


async def test_waiting_for_a_run_folds_its_history_once(http, belay, monkeypatch):
    gate, folds, feed = unique(), [], Segment.feed
    id = await start(http, "held", gate)
    await gates[gate].entered()

    async def counted(segment, event):
        events = await feed(segment, event)
        folds.extend([segment.state.id] * (event.event_id == 1))
        return events

    monkeypatch.setattr(Segment, "feed", counted)
    waiting = asyncio.create_task(settled(http, id))
    await eventually(lambda: id in folds)
    gates[gate].open()
    assert (await waiting)["status"] == "completed"
    assert folds.count(id) == 1
