"""Conversations over HTTP and WebSocket."""

import base64
from urllib.parse import quote

import pytest

from strands_belay.gateway import create_app
from tests.conversations.support import exchange, message
from tests.gateway.support import (
    assert_refused,
    by_header,
    chatting,
    hosting,
    serving,
    settled,
    start,
)
from tests.support import PNG, eventually, unique


def image(data):
    return {"image": {"format": "png", "source": {"bytes": {"$base64": data}}}}


async def test_a_chat_is_imported_listed_edited_read_and_deleted(belay):
    name, photo = "help/ü ?#%", image(base64.b64encode(PNG).decode())
    path = f"/conversations/{quote(name, safe='')}"
    past = [message("user", "a", photo), message("assistant", "A")]
    async with serving(belay, identify=by_header) as http:
        http.headers["x-user"] = unique()
        assert (await http.put(path, json={"messages": past})).status_code == 201
        assert_refused(await http.put(path), 409, "exists already")
        assert (await http.get(path)).json() == {"name": name, "latest_run": None, "messages": past}
        await settled(http, first := await start(http, "echo", "b", conversation=name))
        edit = await start(http, "echo", "c", conversation=name, replace=first)
        assert (await settled(http, edit))["text"] == "a | c"
        again = {"agent": "echo", "prompt": "d", "conversation": name, "replace": first}
        assert_refused(await http.post("/runs", json=again), 409, f"has no turn '{first}'")

        page = (await http.get(f"{path}/turns", params={"page_size": 1})).json()
        assert [(it["run_id"], it["answer"]) for it in page["turns"]] == [(edit, "a | c")]
        page = (await http.get(f"{path}/turns?page_token={page['next_page_token']}")).json()
        assert [turn["prompt"] for turn in page["turns"]] == [past[0]["content"]]
        assert page["next_page_token"] is None

        async def rows():
            return (await http.get("/conversations?agent=echo")).json()["conversations"]

        assert [(row["name"], row["status"]) for row in await eventually(rows)] == [(name, "open")]
        assert (await http.delete(path)).status_code == 204
        for gone in (path, f"{path}/turns", f"/runs/{first}", f"/runs/{edit}"):
            assert (await http.get(gone)).status_code == 404
        assert_refused(await http.delete(path), 404, "deleted already")
        assert (await http.put(path)).status_code == 201
        assert (await http.delete(path, params={"wait": False})).status_code == 202


async def test_a_bad_import_is_422_with_the_position(http):
    path = f"/conversations/{unique()}"
    for body, fault in [
        ({"messages": [*exchange("a", "A"), message("assistant", "B")]}, "messages[2] is the"),
        ({"messages": [message("user", image("a"))]}, "messages[0] has a $base64 value"),
        ({"messages": [message("user", "a"), None]}, "messages[1] must be an object"),
        ({"message": []}, "did you mean 'messages'"),
        (exchange("a", "A"), "give a JSON object"),
    ]:
        assert_refused(await http.put(path, json=body), 422, fault)
    assert (await http.get(path)).status_code == 404


async def test_a_close_can_stop_the_open_turns(http):
    ids = [await start(http, "payer", conversation=(name := unique()))]
    await settled(http, ids[0])
    ids.append(await start(http, "echo", conversation=name))
    assert (await http.post(f"/conversations/{name}/close", json={"stop": True})).status_code == 204

    async def have_stopped():
        return [(await settled(http, id))["status"] for id in ids] == ["stopped"] * 2

    await eventually(have_stopped)


async def test_a_prompt_can_be_a_list_of_messages(http):
    prompt = exchange("a", "A", "b")
    assert (await settled(http, await start(http, "echo", prompt)))["text"] == "a | b"
    response = await http.post("/runs", json={"agent": "echo", "prompt": prompt[1:]})
    assert_refused(response, 422, "messages[0] must be the user's")


async def test_a_socket_edits_the_turn_that_is_running(http):
    async with chatting(http) as chat:
        await chat.send("start", agent="echo", message="a")
        conversation = (await chat.turn())[0]["conversation"]
        held = await chat.ask("start", agent="held", message=unique(), conversation=conversation)
        await chat.send("start", agent="echo", message="b", replace=held["run"])
        assert (await chat.turn())[-1]["type"] == "cancelled"
        assert (await chat.turn())[-1]["result"]["text"] == "a | b"


@pytest.mark.parametrize(
    ("action", "method", "path", "body"),
    [
        ("list", "GET", "/conversations", None),
        ("create", "PUT", "/conversations/c", None),
        ("read", "GET", "/conversations/c/turns", None),
        ("stop", "POST", "/conversations/c/close", {"stop": True}),
        ("delete", "DELETE", "/conversations/c", None),
        (
            "replace",
            "POST",
            "/runs",
            {"agent": "echo", "prompt": "a", "conversation": "c", "replace": "r"},
        ),
    ],
)
async def test_authorize_is_asked_about_each_action(belay, action, method, path, body):
    denied = f"conversation.{action}"
    async with hosting(create_app(belay, authorize=lambda _, asked, __: asked != denied)) as http:
        assert_refused(await http.request(method, path, json=body), 403, denied)
