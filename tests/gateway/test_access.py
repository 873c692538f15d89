"""Every way to do a thing asks the app's `authorize` the same questions."""

from datetime import timedelta

import pytest

from strands_belay import NotFoundError
from strands_belay.gateway import create_app
from tests.gateway.support import assert_refused, chatting, hosting, settled, start, watched
from tests.support import eventually, unique

A2A = {"A2A-Version": "1.0"}


def denying(belay, denied):
    return hosting(create_app(belay, authorize=lambda connection, action, id: action != denied))


def message(text, **fields):
    return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}], **fields}}


async def test_no_route_adds_a_turn_for_a_caller_who_may_not_join(belay):
    name = unique()
    turn, alone = await belay.start("echo", "a", conversation=name), await belay.start("echo", "a")
    await turn.result(), await alone.result()
    async with denying(belay, "conversation.join") as http, chatting(http) as chat:
        for response in (
            await http.post(f"/runs/{turn.id}/resume", json={"prompt": "b"}),
            await http.post("/runs", json={"agent": "echo", "prompt": "b", "conversation": name}),
        ):
            assert_refused(response, 403, "'conversation.join'")
        body = message("b", contextId=name)
        sent = await http.post("/a2a/echo/message:send", json=body, headers=A2A)
        assert sent.status_code == 403
        joining = await chat.ask("start", agent="echo", message="b", conversation=name)
        assert joining["code"] == "forbidden"
        resumed = await http.post(f"/runs/{alone.id}/resume", json={"prompt": "b"})
        assert resumed.status_code == 202
    assert (await belay.conversation(name).latest()).id == turn.id


async def test_a_start_cannot_ask_for_a_stop_that_the_caller_may_not_make(belay):
    id = unique()
    async with denying(belay, "stop") as http, chatting(http) as chat:
        reply = await chat.ask("start", agent="echo", message="a", id=id, on_disconnect="stop")
    assert reply["code"] == "forbidden"
    with pytest.raises(NotFoundError):
        await belay.get(id).progress()


async def test_starting_a_run_gives_no_right_to_read_it(belay):
    async with denying(belay, "read") as http, chatting(http) as chat:
        assert (await chat.ask("start", agent="boss", message="a"))["code"] == "forbidden"
        for path in ("message:send", "message:stream"):
            sent = await http.post(f"/a2a/boss/{path}", json=message("a"), headers=A2A)
            assert sent.status_code == 404, sent.text
        body = message("a") | {"configuration": {"returnImmediately": True}}
        sent = await http.post("/a2a/boss/message:send", json=body, headers=A2A)
        assert sent.json()["task"]["status"]["state"] == "TASK_STATE_SUBMITTED"


async def test_a_selection_needs_the_right_to_list_and_holds_only_runs_that_may_be_read(belay):
    run = await belay.start("broken", "a")
    began = (await run.progress()).started_at
    await run.result()

    async def selected(http, **filters):
        reply = await http.get("/selection", params={"search": run.id, **filters})
        return reply.json()["resumable"]

    async with denying(belay, "nothing") as http:
        assert await eventually(lambda: selected(http, status="failed")) == [[run.id]]
        assert await selected(http, started_before=(began - timedelta(hours=1)).isoformat()) == []
    async with denying(belay, "read") as http:
        assert await selected(http) == []
    async with denying(belay, "list") as http:
        assert_refused(await http.get("/selection"), 403, "'list'")


async def test_an_error_names_no_agent_to_a_caller_who_may_not_list_them(belay):
    async with denying(belay, "agents") as http, chatting(http) as chat:
        assert (await chat.ask("start", message="a"))["message"] == "Name the agent."
        response = await http.post("/runs", json={"agent": "nobody", "prompt": "a"})
        assert response.json()["message"] == "No agent named 'nobody'."


async def test_no_route_gives_the_stack_of_a_failure(belay, http):
    id = await start(http, "broken")
    stack = (await belay.get(id).result()).error_stack
    assert "Traceback" in stack
    async with chatting(http) as chat:
        await chat.send("attach", run=id)
        replies = [str(await chat.turn()), str(await watched(http, id))]
        replies.append(str(await watched(http, id, follow=False)))
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": id}}
    for response in (
        await http.get(f"/runs/{id}"),
        await http.get(f"/runs/{id}?wait=1"),
        await http.get(f"/a2a/broken/tasks/{id}", headers=A2A),
        await http.post("/a2a/broken", json=rpc, headers=A2A),
        await http.post("/a2a/broken/message:send", json=message("a"), headers=A2A),
        await http.post("/a2a/broken/message:stream", json=message("a"), headers=A2A),
    ):
        replies.append(response.text)
    assert all("The key is wrong." in reply for reply in replies)
    for response in (
        await http.get("/openapi.json"),
        await http.get("/runs"),
        await http.post(f"/runs/{id}/stop"),
        await http.get("/a2a/broken/tasks", headers=A2A),
    ):
        replies.append(response.raise_for_status().text)
    assert not [reply for reply in replies if "Traceback" in reply or "error_stack" in reply]


@pytest.mark.parametrize("form", ["error", "text", "output"])
async def test_a_pipeline_passes_on_no_stack_of_its_own_or_of_a_child(http, form):
    id = await start(http, "Relay", form)
    replies = [str(await settled(http, id)), str(await watched(http, id))]
    replies.append((await http.get(f"/a2a/Relay/tasks/{id}", headers=A2A)).text)
    assert all("The key is wrong." in reply for reply in replies)
    assert not [reply for reply in replies if "Traceback" in reply or ".py" in reply]


async def test_a_result_says_why_the_last_reply_ended(http):
    id = await start(http, "echo")
    assert (await watched(http, id))[-1]["result"]["stop_reason"] == "end_turn"
    assert (await http.get(f"/runs/{id}")).json()["stop_reason"] == "end_turn"
