"""`identify`, and what a `Caller` decides."""

import json

import pytest
from strands import Agent
from websockets.exceptions import InvalidStatus

from strands_belay import InvalidRequestError
from strands_belay.a2a.extensions import IDEMPOTENCY_HEADER
from strands_belay.gateway import Caller, create_app
from strands_belay.testing import ScriptedModel
from tests.conversations.support import recalling
from tests.gateway.agents import gates
from tests.gateway.support import (
    assert_refused,
    by_header,
    chatting,
    hosting,
    serving,
    settled,
    start,
    up_to,
    watching,
)
from tests.support import unique

A2A = {"A2A-Version": "1.0"}


def a2a_message(text, **fields):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]}
    return {"message": message, **fields}


def whoami(run):
    return Agent(model=ScriptedModel(json.dumps([run.owner, run.context])))


@pytest.fixture(scope="module")
async def operator(env):
    async with env.worker({"whoami": whoami, "admin": recalling()}) as belay:
        yield belay


async def test_the_callers_context_overrides_the_requests_in_every_protocol(operator):
    trusted = {"user": "ann", "plan": "paid"}
    claimed = {"user": "root", "theme": "dark"}

    async def identify(connection):
        return Caller("ann", context=trusted)

    async def seen_by(id):
        owner, context = json.loads((await settled(http, id))["text"])
        assert owner == "ann"
        return context

    async with serving(operator, identify=identify) as http, chatting(http) as chat:
        id = await start(http, "whoami", context=claimed)
        assert await seen_by(id) == claimed | trusted
        assert await seen_by(await start(http, "whoami", context="root")) == trusted
        await chat.send("start", agent="whoami", message="go", context=claimed)
        assert await seen_by((await chat.turn())[-1]["run"]) == claimed | trusted
        body = a2a_message("go", metadata=claimed)
        task = (await http.post("/a2a/whoami/message:send", json=body, headers=A2A)).json()["task"]
        assert (await seen_by(task["id"])).items() >= trusted.items()
        trusted["plan"] = "free"
        for fields in ({}, {"context": claimed, "fork": True}):
            resumed = await http.post(f"/runs/{id}/resume", json={"prompt": "go", **fields})
            assert await seen_by(resumed.json()["id"]) == claimed | trusted


async def test_a_caller_lists_and_starts_only_the_agents_that_it_is_given(operator):
    earlier = await operator.as_owner("ann").start("admin", "go")
    await earlier.result()
    async with (
        serving(operator, identify=lambda _: Caller("ann", agents=["whoami"])) as http,
        chatting(http) as chat,
    ):
        assert [it["name"] for it in (await http.get("/agents")).json()["agents"]] == ["whoami"]
        response = await http.post("/runs", json={"agent": "admin", "prompt": "go"})
        assert_refused(response, 404, "No agent named 'admin'. The workers have: whoami.")
        response = await http.post(f"/runs/{earlier.id}/resume", json={"prompt": "go"})
        assert_refused(response, 403, "not allowed to start the agent 'admin'")
        response = await http.post("/a2a/admin/message:send", json=a2a_message("go"), headers=A2A)
        assert response.status_code == 404
        assert (await chat.ask("start", agent="admin", message="go"))["code"] == "not_found"
        await chat.send("start", message="go")
        assert (await chat.turn())[-1]["type"] == "complete"


async def test_each_owner_has_idempotency_keys_of_their_own(belay):
    key = unique()
    async with serving(belay, identify=by_header) as http:
        for user in ("ann", "bob", "ann"):
            http.headers.update({"x-user": user, "Idempotency-Key": key, IDEMPOTENCY_HEADER: key})
            assert (await settled(http, await start(http, "echo", user)))["text"] == user
            reply = await http.post("/a2a/echo/message:send", json=a2a_message(user), headers=A2A)
            assert reply.json()["task"]["artifacts"][0]["parts"] == [{"text": user}]
        response = await http.post("/runs", json={"agent": "echo", "prompt": "another"})
        assert_refused(response, 409, "taken by a different request")
        assert "belay-owner" not in response.text


async def test_two_owners_who_watch_one_id_at_once_each_see_their_own(belay):
    id, prompts = unique(), {user: unique(user) for user in ("ann", "bob")}
    for user, prompt in prompts.items():
        await belay.as_owner(user).start("held", prompt, id=id)
    async with (
        serving(belay, identify=by_header) as http,
        watching(http, id, headers={"x-user": "ann"}) as hers,
        watching(http, id, headers={"x-user": "bob"}) as his,
    ):
        await up_to(hers, "text")
        await belay.as_owner("bob").get(id).stop()
        assert (await up_to(his, "finished"))[-1]["result"]["status"] == "stopped"
        gates[prompts["ann"]].open()
        assert (await up_to(hers, "finished"))[-1]["result"]["status"] == "completed"


async def test_a_socket_stops_acting_once_its_caller_has_gone_or_changed(belay):
    callers = [None]
    async with serving(belay, identify=lambda _: callers[-1]) as http:
        with pytest.raises(InvalidStatus, match="401"):
            async with chatting(http):
                pass
        callers.append(Caller("ann"))
        async with chatting(http) as chat:
            assert (await chat.ask("cancel"))["type"] == "no_task_running"
            for caller in (None, Caller("bob"), Caller.operator()):
                callers.append(caller)
                assert (await chat.ask("cancel"))["code"] == "unauthenticated"


async def test_authorize_is_asked_after_identify_with_the_owners_own_names(belay):
    asked, id = [], unique()

    def authorize(connection, action, subject):
        asked.append((action, subject))
        return action != "stop"

    async with hosting(create_app(belay, identify=by_header, authorize=authorize)) as http:
        assert_refused(await http.get(f"/runs/{id}"), 401, "Sign in")
        http.headers["x-user"] = "ann"
        await start(http, "echo", id=id, conversation="c")
        assert_refused(await http.post(f"/runs/{id}/stop"), 403, "'stop'")
    assert asked == [("conversation.join", "c"), ("start", id), ("stop", id)]


def test_a_mistake_in_identify_opens_nothing(belay):
    for fields, fault in [
        ({"owner": None}, "needs an owner"),
        ({"owner": ""}, "Invalid owner"),
        ({"owner": "ann", "agents": "admin"}, "as a list"),
    ]:
        with pytest.raises(InvalidRequestError, match=fault):
            Caller(**fields)
    with pytest.raises(InvalidRequestError, match="a client with no owner"):
        create_app(belay.as_owner("ann"), identify=by_header)
