"""Who may reach the gateway, what they may touch, and how much they may send."""

import base64
import json
import re
import subprocess
import sys

import pytest
from fastapi import FastAPI, HTTPException
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.exceptions import InvalidStatus

from strands_belay import Belay, InvalidRequestError
from strands_belay.gateway import create_app
from strands_belay.gateway.middleware import limits
from tests.gateway.support import (
    assert_refused,
    chatting,
    hosting,
    serving,
    settled,
    start,
    up_to,
)
from tests.support import eventually, unique

TOKEN = "s3cret/+="
START = {"agent": "echo", "prompt": "hi"}
FOREIGN = "http://foreign.test"


async def on_every_route_of_a_run(http, id, **options):
    path = f"/runs/{id}"
    return [
        *[await http.get(path + tail, **options) for tail in ("", "/events", "/messages")],
        *[await http.post(path + tail, **options) for tail in ("/stop", "/resume")],
        await http.post(f"{path}/respond", json={"answers": {"q1": "yes"}}, **options),
        await http.post(f"{path}/steer", json={"text": "hi"}, **options),
    ]


async def handshake_status(http, **options):
    with pytest.raises(InvalidStatus) as refusal:
        async with chatting(http, **options):
            pass
    return refusal.value.response.status_code


async def test_the_token_guards_all_but_the_probes_the_console_and_the_cards(belay):
    async with serving(belay, token=TOKEN) as http:
        spec = (await http.get("/openapi.json")).json()
        operations = [
            (method, re.sub(r"{\w+}", "x", path), operation.get("security"))
            for path, methods in spec["paths"].items()
            for method, operation in methods.items()
        ]
        assert [path for _, path, security in operations if not security] == ["/healthz", "/readyz"]
        closed = [(method, path) for method, path, security in operations if security]
        closed += [("post", "/a2a/echo"), ("get", "/a2a/echo/tasks"), ("get", "/settings")]
        closed += [("get", "/a2a/echo/tasks/.well-known/agent-card.json"), ("get", "/runs/healthz")]
        for method, path in closed:
            for wrong in (b"", b"Bearer", b"Bearer s3cret", b"Bearer \xe9", b"Basic s3cret/+="):
                response = await http.request(method, path, headers={"Authorization": wrong})
                assert response.status_code == 401, (method, path, wrong)
                assert response.headers["www-authenticate"] == "Bearer"
        for path in ("/", "/console/main.js", "/healthz", "/readyz"):
            assert (await http.get(path)).status_code == 200
        assert "securitySchemes" in (await http.get("/a2a/echo/.well-known/agent-card.json")).json()
        http.headers["Authorization"] = f"bearer {TOKEN}"
        assert (await settled(http, await start(http, "echo")))["status"] == "completed"


async def test_a_websocket_gives_the_token_in_a_header_or_a_subprotocol(belay):
    offer = "bearer." + base64.urlsafe_b64encode(TOKEN.encode()).decode().rstrip("=")
    async with serving(belay, token=TOKEN) as http:
        assert await handshake_status(http) == 401
        assert await handshake_status(http, subprotocols=["belay", "bearer.d3Jvbmc"]) == 401
        async with chatting(http, additional_headers={"Authorization": f"Bearer {TOKEN}"}) as chat:
            assert await chat.ask("cancel") == {"type": "no_task_running"}
        async with chatting(http, subprotocols=["belay", offer]) as chat:
            assert chat.socket.subprotocol == "belay"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": FOREIGN},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "foreign.test", "Origin": FOREIGN, "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.foreign.test"},
        {"Host": "127.0.0.1.foreign.test:80"},
        {"Host": "foreign.test/@localhost"},
    ],
    ids=str,
)
async def test_a_foreign_page_is_refused(http, headers):
    id = unique()
    for response in (
        await http.post("/runs", json=START | {"id": id}, headers=headers),
        await http.post("/a2a/echo", json={}, headers=headers),
        await http.get("/runs", headers=headers),
    ):
        assert_refused(response, 403, "allowed")
        assert "access-control-allow-origin" not in response.headers
    assert (await http.get(f"/runs/{id}")).status_code == 404


async def test_a_foreign_page_cannot_open_a_websocket_and_our_own_can(http):
    assert await handshake_status(http, origin=FOREIGN) == 403
    async with chatting(http, origin=str(http.base_url).rstrip("/")) as chat:
        assert await chat.ask("cancel") == {"type": "no_task_running"}


async def test_our_own_names_and_links_to_the_console_are_answered(http):
    for host in ("localhost:9", "LOCALHOST", "belay.localhost", "[::1]:9"):
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert (await http.get("/runs", headers=headers)).status_code == 200
    page = await http.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert page.status_code == 200
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]


async def test_hosts_and_origins_can_be_allowed(belay):
    options = {"allowed_hosts": ["*.ours.test"], "allowed_origins": [FOREIGN], "token": TOKEN}
    async with serving(belay, **options) as http:
        asking = {"Origin": FOREIGN, "Access-Control-Request-Method": "POST"}
        assert (await http.options("/runs", headers=asking)).status_code == 200
        http.headers.update({"Authorization": f"Bearer {TOKEN}", "Host": "belay.ours.test"})
        response = await http.post("/runs", json=START, headers={"Origin": FOREIGN})
        assert response.status_code == 202
        assert response.headers["access-control-allow-origin"] == FOREIGN
        assert (await http.get("/runs", headers={"Origin": "http://b.test"})).status_code == 403
        assert (await http.get("/runs", headers={"Host": "theirs.test"})).status_code == 403


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"token": ""}, "not empty"),
        ({"token": "secret\n"}, "visible ASCII"),
        ({"temporal_ui": "localhost:8233"}, "http://"),
        ({"allowed_hosts": "ours.test"}, "as lists"),
        ({"allowed_hosts": ["ours.test:8000"]}, "no scheme or port"),
        ({"allowed_origins": ["*"]}, "not an origin"),
        ({"allowed_origins": ["https://ours.test/"]}, "not an origin"),
    ],
)
async def test_a_setting_that_would_not_do_what_it_says_is_refused(belay, options, words):
    with pytest.raises(InvalidRequestError, match=words):
        create_app(belay, **options)


async def test_only_runs_on_its_own_task_queue_exist(env, http, belay):
    elsewhere = await Belay(env.client, task_queue=unique()).start("echo", "hi")
    payroll = await env.client.start_workflow("Payroll", id=unique(), task_queue=belay.task_queue)
    conversation = unique()
    await start(http, "echo", conversation=conversation)
    for id in (
        elsewhere.id,
        payroll.id,
        f"belay-conversation:{belay.task_queue}:{conversation}",
        "nobody",
    ):
        for response in await on_every_route_of_a_run(http, id):
            assert_refused(response, 404, "No run with the id")
        async with chatting(http) as chat:
            assert (await chat.ask("attach", run=id))["code"] == "not_found"
    assert_refused(await http.post("/runs", json=START | {"id": payroll.id}), 409, "is taken")
    listed = {row["id"] for row in (await http.get("/runs?page_size=1000")).json()["runs"]}
    assert not listed & {elsewhere.id, payroll.id}
    for id in (elsewhere.id, payroll.id):
        handle = env.client.get_workflow_handle(id)
        kinds = {event.WhichOneof("attributes") for event in (await handle.fetch_history()).events}
        assert not any("signaled" in kind or "update" in kind for kind in kinds)
        await handle.terminate()


@pytest.mark.parametrize("style", ["sync", "async", "lambda"])
async def test_an_embedding_app_keeps_its_users_apart(belay, style):
    owners = {}

    def check(connection, action, subject):
        if not (user := connection.headers.get("x-user")):
            raise HTTPException(401, "Sign in.")
        if action in ("start", "conversation.join"):
            owners.setdefault(subject, user)
        return subject is None or owners.get(subject) == user

    async def check_async(*arguments):
        return check(*arguments)

    checks = {"sync": check, "async": check_async, "lambda": lambda *given: check_async(*given)}
    app = FastAPI()
    app.mount("/agents/v1", create_app(belay, authorize=checks[style]))
    conversation, bob = unique(), {"X-User": "bob"}
    async with hosting(app) as http:
        http.base_url = http.base_url.join("/agents/v1")
        assert_refused(await http.get("/agents"), 401, "Sign in.")
        assert await handshake_status(http) == 401
        http.headers["X-User"] = "ann"
        id = await start(http, "held", unique(), conversation=conversation)

        async def listed():
            return [row["id"] for row in (await http.get("/runs")).json()["runs"]] == [id]

        await eventually(listed)
        assert (await http.get("/runs", headers=bob)).json()["runs"] == []
        for response in (
            *await on_every_route_of_a_run(http, id, headers=bob),
            await http.post("/runs", json=START | {"conversation": conversation}, headers=bob),
            await http.get(f"/conversations/{conversation}", headers=bob),
            await http.post(f"/conversations/{conversation}/close", headers=bob),
        ):
            assert_refused(response, 403, "not allowed")
        async with chatting(http, additional_headers=bob) as chat:
            assert (await chat.ask("attach", run=id))["code"] == "forbidden"
            joining = await chat.ask("start", agent="held", message="x", conversation=conversation)
            assert joining["code"] == "forbidden"
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "x"}]}
        a2a = bob | {"A2A-Version": "1.0"}
        body = {"message": message | {"contextId": conversation}}
        for response in (
            await http.post("/a2a/held/message:send", json=body, headers=a2a),
            await http.post(f"/a2a/held/tasks/{id}:cancel", headers=a2a),
        ):
            assert response.status_code in (403, 404), response.text
        assert (await belay.get(id).progress()).stop is None
        assert (await http.post(f"/runs/{id}/stop")).status_code == 202


async def test_a_reader_cannot_stop_a_run_by_another_door(belay):
    run = await belay.start("held", unique())
    app = create_app(belay, authorize=lambda connection, action, id: action != "stop")
    async with hosting(app) as http, chatting(http) as chat:
        assert_refused(await http.get(f"/runs/{run.id}/events?on_disconnect=stop"), 403, "'stop'")
        assert (await chat.ask("attach", run=run.id, on_disconnect="stop"))["code"] == "forbidden"
        await chat.send("attach", run=run.id)
        await chat.send("cancel")
        await chat.send("start", agent="echo", message="hi")
        for _ in range(2):
            assert (await up_to(chat, "error"))[-1]["code"] == "forbidden"
    assert (await run.progress()).stop is None


async def test_under_a_prefix_every_url_keeps_the_prefix_and_the_token_holds(belay):
    app = FastAPI()
    app.mount("/belay", create_app(belay, token=TOKEN, max_body=1000))
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    async with hosting(app) as http:
        assert (await http.get("/belay/runs")).status_code == 401
        assert (await http.get("/belay/openapi.json")).json()["servers"] == [{"url": "/belay"}]
        card = (await http.get("/belay/a2a/echo/.well-known/agent-card.json")).json()
        for interface in card["supportedInterfaces"]:
            assert interface["url"].startswith(str(http.base_url.join("/belay/a2a/echo")))
        body = START | {"id": unique("a/b")}
        location = (await http.post("/belay/runs", json=body, headers=bearer)).headers["location"]
        assert (await http.get(location, headers=bearer)).json()["id"] == body["id"]
        http.base_url = http.base_url.join("/belay")
        async with chatting(http, additional_headers=bearer) as chat:
            assert (await chat.ask("start", message="x" * 1000))["code"] == "too_large"


@pytest.mark.parametrize("path", ["/runs", "/a2a/echo"])
async def test_size_and_nesting_limits(http, path):
    async def undeclared():
        for _ in range(33):
            yield b" " * 2**20

    assert_refused(await http.post(path, content=b" " * (limits.MAX_BODY + 1)), 413, "33,554,432")
    assert_refused(await http.post(path, content=undeclared()), 413, "33,554,432")
    assert_refused(await http.post(path, json=[0] * (limits.MAX_VALUES + 1)), 413, "JSON values")
    for encoding in ("utf-8", "utf-16"):
        deep = ('["∀", ' + "[" * 100_000).encode(encoding)
        assert_refused(await http.post(path, content=deep), 422, "64 levels")


async def test_input_just_inside_the_limits_works(http):
    context = json.loads("[" * 63 + "]" * 63)
    id = await start(http, "boss", '{["\\' * 300_000, context=context)
    assert (await settled(http, id))["status"] == "completed"
    deeper = await http.post("/runs", json=START | {"context": [context]})
    assert_refused(deeper, 422, "64 levels")


def depth_of(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


awkward = st.text('[]{}"\\,é')
values = st.recursive(awkward, lambda inner: st.lists(inner) | st.dictionaries(awkward, inner))


@settings(derandomize=True, database=None, deadline=None)
@given(values)
def test_depth_is_measured_exactly_whatever_the_strings_hold(value):
    room = limits.MAX_DEPTH - depth_of(value)
    fitting = b"[" * room + json.dumps(value).encode() + b"]" * room
    limits.check_shape(fitting)
    with pytest.raises(InvalidRequestError, match="nested"):
        limits.check_shape(b"[" + fitting + b"]")


def test_the_gateway_does_not_import_strands():
    program = "import sys, strands_belay.gateway; sys.exit('strands' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
