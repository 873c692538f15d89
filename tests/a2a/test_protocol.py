"""The card, the errors and the guards, as they look on the wire."""

import asyncio
import json

import httpx
import pytest
from a2a.compat.v0_3.types import AgentCard as OldCard
from a2a.types import AgentCard
from a2a.utils import errors
from fastapi import FastAPI, HTTPException
from google.protobuf.json_format import ParseDict
from strands import Agent

from strands_belay import Belay, RunContext
from strands_belay.gateway import create_app
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.a2a.support import V1, answer_of, confirm, echo, peer, served, serving, state_of
from tests.support import eventually, scripted, unique

CARD = "/.well-known/agent-card.json"


def talker(run: RunContext):
    """Says what it was told about the call."""
    return Agent(model=ScriptedModel(json.dumps(run.context)))


def send(*parts, configuration=None, **fields):
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": parts or [{"text": "Hi"}]}
    return {"message": message | fields, "configuration": configuration or {}}


def rpc(method, params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


@pytest.fixture(scope="module")
async def gateway(env):
    async with served(env, {"talker": talker, "other one": talker}) as both:
        yield both


@pytest.fixture
async def http(gateway):
    async with httpx.AsyncClient(base_url=f"{gateway[1]}/talker", headers=V1, timeout=60) as client:
        yield client


async def test_the_card_suits_both_versions_and_can_be_cached(gateway, http):
    response = await http.get(CARD)
    card = ParseDict(response.json(), AgentCard())
    assert (card.name, card.description) == ("talker", talker.__doc__)
    assert {i.url for i in card.supported_interfaces} == {f"{gateway[1]}/talker"}
    assert card.capabilities.streaming
    assert not (card.capabilities.push_notifications or card.security_requirements)
    assert (response.headers["cache-control"], response.headers["vary"]) == (
        "max-age=60",
        "A2A-Version",
    )
    again = await http.get(CARD, headers={"If-None-Match": response.headers["etag"]})
    assert again.status_code == 304
    old = OldCard.model_validate((await http.get(CARD, headers={"A2A-Version": ""})).json())
    assert (old.url, old.preferred_transport) == (f"{gateway[1]}/talker", "JSONRPC")
    assert (await http.get(f"{gateway[1]}/nobody{CARD}")).status_code == 404


async def test_the_card_names_the_prefix_that_the_gateway_is_mounted_under(gateway):
    app = FastAPI()
    app.mount("/agents/v1", create_app(gateway[0]))
    async with serving(app) as url:
        for binding in ("JSONRPC", "HTTP+JSON"):
            async with peer(f"{url}/agents/v1/a2a/other%20one", binding) as client:
                assert state_of(await client.send("Hi")) == "completed"


PUSH = {"taskId": "t", "id": "p", "url": "http://hooks.invalid"}
FAULTS = [
    ("GetTask", {"id": "t"}, "GET /tasks/t", "TASK_NOT_FOUND"),
    ("GetTask", {"id": "t" * 300}, f"GET /tasks/{'t' * 300}", "TASK_NOT_FOUND"),
    ("CancelTask", {"id": "t"}, "POST /tasks/t:cancel", "TASK_NOT_FOUND"),
    ("SubscribeToTask", {"id": "t"}, "POST /tasks/t:subscribe", "TASK_NOT_FOUND"),
    ("SendMessage", send(taskId="t"), "POST /message:send", "TASK_NOT_FOUND"),
    ("SendStreamingMessage", send(taskId="t"), "POST /message:stream", "TASK_NOT_FOUND"),
    *(
        ("SendMessage", params, "POST /message:send", "INVALID_PARAMS")
        for params in (
            {},
            send(parts=[]),
            send({}),
            send({"text": " "}),
            send(messageId=""),
            send(role="ROLE_AGENT"),
            send({"raw": "/w==", "mediaType": "text/plain"}),
            send(metadata={"big": "x" * 70_000}),
            send(configuration={"historyLength": -1}),
        )
    ),
    (
        "SendMessage",
        send({"raw": "AA==", "mediaType": "application/x-unknown"}),
        "POST /message:send",
        "CONTENT_TYPE_NOT_SUPPORTED",
    ),
    (
        "SendMessage",
        send(configuration={"taskPushNotificationConfig": PUSH}),
        "POST /message:send",
        "PUSH_NOTIFICATION_NOT_SUPPORTED",
    ),
    *(
        (
            method,
            PUSH,
            f"{verb} /tasks/t/pushNotificationConfigs{tail}",
            "PUSH_NOTIFICATION_NOT_SUPPORTED",
        )
        for method, verb, tail in (
            ("CreateTaskPushNotificationConfig", "POST", ""),
            ("GetTaskPushNotificationConfig", "GET", "/p"),
            ("ListTaskPushNotificationConfigs", "GET", ""),
            ("DeleteTaskPushNotificationConfig", "DELETE", "/p"),
        )
    ),
    ("GetExtendedAgentCard", {}, "GET /extendedAgentCard", "UNSUPPORTED_OPERATION"),
]
CODES = {
    "TASK_NOT_FOUND": -32001,
    "PUSH_NOTIFICATION_NOT_SUPPORTED": -32003,
    "UNSUPPORTED_OPERATION": -32004,
    "CONTENT_TYPE_NOT_SUPPORTED": -32005,
    "INVALID_PARAMS": -32602,
}


@pytest.mark.parametrize(("method", "params", "rest", "reason"), FAULTS, ids=lambda v: str(v)[:24])
async def test_each_fault_has_its_error_on_both_bindings(http, method, params, rest, reason):
    reply = (await http.post("/", json=rpc(method, params))).json()
    assert (reply["id"], reply["error"]["code"]) == (7, CODES[reason])
    assert reply["error"]["data"][0]["reason"] == reason
    verb, path = rest.split()
    response = await http.request(verb, path, json=params if verb == "POST" else None)
    error = response.json()["error"]
    assert error["details"][0]["reason"] == reason
    assert response.status_code == error["code"]
    assert response.status_code in ((404,) if reason == "TASK_NOT_FOUND" else (400, 413))


async def test_bodies_that_are_not_requests_get_json_rpc_errors(http):
    async def code(content, content_type="application/json"):
        response = await http.post("/", content=content, headers={"Content-Type": content_type})
        return response.json()["error"]["code"]

    deep = json.loads("[" * 55 + "]" * 55)
    assert await code("{") == -32700
    assert await code("[]") == -32600
    assert await code(json.dumps(rpc("Nothing", {}))) == -32601
    assert await code(json.dumps(rpc("SendMessage", {"message": 3}))) == -32602
    assert await code(json.dumps(rpc("SendMessage", send({"data": deep})))) == -32602
    assert await code(json.dumps(rpc("SendMessage", send({"data": float("nan")})))) == -32602
    assert await code(json.dumps(rpc("SendMessage", send({"text": "\ud800"})))) == -32602
    assert await code("hello", "text/plain") == -32005
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (await http.post("/message:send", content="a=b", headers=form)).status_code == 415
    assert (await http.post("/message:send", content=json.dumps(send()), headers=form)).is_success
    assert (await http.post("/message:send", json=send({"data": deep}))).status_code == 400


async def test_the_version_comes_from_the_header_or_the_query_and_must_be_served(http):
    async def reason(header, **query):
        response = await http.get("/tasks/t", headers={"A2A-Version": header}, params=query)
        return response.json()["error"]["details"][0]["reason"]

    assert await reason("1.0.1") == await reason("", **{"A2A-Version": "1.0"}) == "TASK_NOT_FOUND"
    for version in ("", "0.3", "1.1", "99.0", "x"):
        assert await reason(version) == "VERSION_NOT_SUPPORTED"
    reply = await http.post("/", json=rpc("SendMessage", send()), headers={"A2A-Version": "99.0"})
    assert reply.json()["error"]["code"] == -32009


async def test_the_reply_has_the_media_type_that_the_client_uses(http):
    for media_type in ("application/json", "application/a2a+json"):
        response = await http.post(
            "/message:send", json=send(), headers={"Content-Type": media_type}
        )
        assert response.headers["content-type"] == media_type
        assert response.json()["task"]["status"]["timestamp"].endswith("Z")


async def test_only_an_idempotency_key_makes_two_messages_one_task(http):
    async def task(body, **headers):
        return (await http.post("/message:send", json=body, headers=headers)).json()

    assert await task(send()) != await task(send())
    key = {"Idempotency-Key": unique()}
    first = await task(send(), **key)
    assert first["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
    assert await task(send(), **key) == first
    assert "different request" in (await task(send({"text": "No"}), **key))["error"]["message"]


async def test_the_factory_gets_the_message_id_and_the_metadata(http):
    body = send(metadata={"tier": 2}) | {"metadata": {"user": "u1"}}
    [artifact] = (await http.post("/message:send", json=body)).json()["task"]["artifacts"]
    assert json.loads(artifact["parts"][0]["text"]) == {
        "a2a": {"message_id": "m1", "metadata": {"user": "u1", "tier": 2}}
    }


async def test_another_agents_run_and_another_workflow_are_not_found(env, gateway, http):
    belay, url = gateway
    others = await belay.start("other one", "Hi")
    elsewhere = await Belay(env.client, task_queue=unique()).start("talker", "Hi")
    foreign = await env.client.start_workflow("Payroll", id=unique(), task_queue=belay.task_queue)
    for id in (others.id, elsewhere.id, foreign.id):
        assert (await http.get(f"/tasks/{id}")).status_code == 404
        assert (await http.post(f"/tasks/{id}:cancel")).status_code == 404
    assert (await others.result()).status == "completed"
    assert (await elsewhere.progress()).status == "queued"
    await foreign.terminate()
    assert (await http.post(f"{url}/nobody/message:send", json=send())).status_code == 404


async def test_with_no_worker_ever_seen_a_new_task_is_unavailable(env):
    app = create_app(Belay(env.client, task_queue=unique()))
    async with (
        serving(app) as url,
        httpx.AsyncClient(base_url=f"{url}/a2a/talker", headers=V1, timeout=60) as http,
    ):
        responses = await asyncio.gather(
            http.get(CARD),
            http.post("/message:send", json=send()),
            http.post("/", json=rpc("SendMessage", send())),
        )
    for response in responses:
        assert response.status_code == 503
        assert "No Belay worker" in response.json()["error"]["message"]


async def test_the_token_guards_all_but_the_card_which_declares_it(gateway):
    async with serving(create_app(gateway[0], token="sesame")) as url:
        async with httpx.AsyncClient(base_url=f"{url}/a2a/talker") as http:
            old = OldCard.model_validate((await http.get(CARD)).json())
            assert (old.security, old.security_schemes["bearer"].root.scheme) == (
                [{"bearer": []}],
                "bearer",
            )
            card = ParseDict((await http.get(CARD, headers=V1)).json(), AgentCard())
            assert list(card.security_requirements[0].schemes) == ["bearer"]
            for path in ("/", "/message:send", "/v1/message:send"):
                assert (await http.post(path, json=send(), headers=V1)).status_code == 401
        async with peer(f"{url}/a2a/talker", headers={"Authorization": "Bearer sesame"}) as client:
            assert state_of(await client.send("Hi")) == "completed"


async def test_an_apps_own_check_keeps_tasks_and_contexts_to_their_owner(env):
    owners, denied = {}, set()

    async def authorize(connection, action, subject):
        if not (user := connection.headers.get("x-user")):
            raise HTTPException(401, "Sign in.")
        if action in ("start", "conversation.join"):
            owners.setdefault(subject, user)
        return action not in denied and (subject is None or owners.get(subject) == user)

    agents = {"asker": scripted(ToolUse("confirm"), echo, tools=[confirm])}
    async with (
        served(env, agents, authorize=authorize) as (_, url),
        peer(f"{url}/asker", headers={"X-User": "one"}) as owner,
        peer(f"{url}/asker", headers={"X-User": "two"}) as stranger,
        httpx.AsyncClient(base_url=f"{url}/asker", headers=V1) as http,
    ):
        task = await owner.send("Go")

        async def listed():
            return (await owner.list()).tasks

        await eventually(listed)
        assert (await stranger.list()).total_size == 0
        for attempt in (
            stranger.get(task.id),
            stranger.cancel(task.id),
            stranger.send("yes", task=task.id),
            anext(stranger.subscribe(task.id)),
        ):
            with pytest.raises(errors.TaskNotFoundError, match=r"^Task not found$"):
                await attempt
        with pytest.raises(errors.A2AError, match=r"conversation\.join"):
            await stranger.send("What was said?", context=task.context_id)
        assert (await http.get(f"/tasks/{task.id}")).status_code == 401
        denied.update(["start", "stop", "respond", "list"])
        http.headers["X-User"] = "one"
        for response in (
            await http.post("/", json=rpc("SendMessage", send())),
            await http.post("/message:send", json=send(taskId=task.id)),
            await http.post(f"/tasks/{task.id}:cancel"),
            await http.get("/tasks"),
        ):
            assert response.status_code == 403
        denied.clear()
        assert answer_of(await owner.send("yes", task=task.id)) == "pay=yes"


async def test_a_client_that_hangs_up_frees_its_request_and_leaves_the_run_going(env):
    gate, open_requests = Gate(), []
    async with env.worker({"slow": scripted([gate, "Done."])}) as belay:
        app = create_app(belay)

        async def counting(scope, receive, send):
            open_requests.append(scope["path"])
            await app(scope, receive, send)
            open_requests.remove(scope["path"])

        async with serving(counting) as url, peer(f"{url}/a2a/slow") as slow:
            sending = asyncio.create_task(slow.send("Go"))
            await gate.entered()
            stream = slow.stream("Go")
            await anext(stream)
            await gate.entered(2)
            sending.cancel()
            await stream.aclose()
            await eventually(lambda: not open_requests)
            gate.open()

            async def both_completed():
                return [state_of(task) for task in (await slow.list()).tasks] == ["completed"] * 2

            await eventually(both_completed)
