"""Webhooks and A2A's push notifications, to a receiver on loopback."""

import asyncio
import base64
import json
import logging

import pytest
from standardwebhooks import Webhook
from starlette.requests import Request
from starlette.responses import Response
from temporalio.worker import Replayer

from strands_belay import BelayPlugin, InvalidRequestError, Webhooks
from strands_belay.app import credentials
from strands_belay.contract.requests import webhooks
from strands_belay.contract.requests.webhooks import check_allowed, check_url
from strands_belay.testing import Gate, ToolUse
from tests.a2a import support as a2a
from tests.conversations.support import pay, recalling
from tests.gateway.support import assert_refused, serving
from tests.pipelines.workflows import Fan
from tests.support import needing_approval, next_event, scripted, segments, stored_bytes

SECRET = "whsec_" + base64.b64encode(b"k" * 24).decode()


class Receiver:
    """It gives the statuses in `answers`, and then 204. None holds the request open."""

    def __init__(self):
        self.answers, self.posts = [], asyncio.Queue()

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        body = Webhook(SECRET).verify(await request.body(), dict(request.headers))
        self.posts.put_nowait((request, body))
        if (status := self.answers.pop(0) if self.answers else 204) is None:
            await receive()
            return
        await Response(status_code=status, headers={"Location": "/hooks/moved"})(
            scope, receive, send
        )

    async def next(self):
        return await asyncio.wait_for(self.posts.get(), 30)


@pytest.fixture
async def hooks():
    async with a2a.serving(receiver := Receiver()) as url:
        receiver.url = f"{url}/hooks/a?key=s3cret"
        receiver.settings = Webhooks([f"{url}/hooks"], SECRET)
        yield receiver


async def test_each_wait_and_the_end_are_posted_once_through_rollovers(env, hooks):
    factory = scripted(*[ToolUse("pay")] * 4, "Done.", tools=[pay])
    agents = {"a": lambda: needing_approval(factory(), "pay")}
    plugin = BelayPlugin(agents, webhooks=hooks.settings, rollover_after=5)
    async with env.worker(plugin) as operator:
        run = await operator.as_owner("ann").start("a", "go", id="r", notify=hooks.url)
        for number in range(1, 5):
            _, body = await hooks.next()
            [question] = body["data"]["interrupts"]
            assert (body["type"], body["data"]["id"], question["id"]) == (
                "run.waiting",
                "r",
                f"q{number}",
            )
            await run.respond({question["id"]: "yes"})
        _, body = await hooks.next()
        async for notice in env.client.list_workflows(f"TaskQueue = '{operator.task_queue}'"):
            await env.client.get_workflow_handle(notice.id).result()
            await Replayer(workflows=[], plugins=[plugin]).replay_workflow(
                await env.client.get_workflow_handle(
                    notice.id, run_id=notice.run_id
                ).fetch_history()
            )
    assert (body["type"], body["data"]["owner"]) == ("run.finished", "ann")
    assert body["data"]["result"]["text"] == "Done." and "error_stack" not in body["data"]["result"]
    assert hooks.posts.empty() and len(await segments(env, run.workflow_id)) > 1


@pytest.mark.parametrize("how", ["stop", "cancel", "terminate"])
async def test_every_ending_is_posted_and_a_silent_receiver_delays_none(env, hooks, how):
    hooks.answers = [None]
    async with env.worker(BelayPlugin({"a": recalling()}, webhooks=hooks.settings)) as belay:
        run = await belay.start("a", "pay", notify=hooks.url)
        held, _ = await hooks.next()
        await getattr(run if how == "stop" else env.client.get_workflow_handle(run.id), how)()
        assert (await run.result()).status == (await hooks.next())[1]["data"]["status"] == "stopped"
        assert not await held.is_disconnected()
        resumed = await run.resume()
        assert (await hooks.next())[1]["data"]["id"] == resumed.id


async def test_a_failed_post_is_retried_under_its_id_and_no_redirect_is_followed(
    env, hooks, caplog
):
    hooks.answers = [307, 500]
    caplog.set_level(logging.INFO)
    plugin = BelayPlugin({"leaf": scripted("Hi.")}, pipelines=[Fan], webhooks=hooks.settings)
    async with env.worker(plugin) as belay:
        await belay.start("fan", "1", notify=hooks.url)
        posts = [await hooks.next() for _ in range(3)]
    assert (
        len({(it.headers["webhook-id"], it.url.path, json.dumps(body)) for it, body in posts}) == 1
    )
    ours = [it.getMessage() + str(it.exc_text) for it in caplog.records if "uvicorn" not in it.name]
    assert "answered 307" in str(ours) and "s3cret" not in str(ours)


@pytest.mark.parametrize("is_on", [False, True])
async def test_an_address_that_is_not_allowed_is_refused_before_any_work(env, hooks, is_on):
    factory, url = scripted("Hi."), hooks.url.replace("hooks", "hooks-too")
    words = "not allowed" if is_on else "Webhooks are off"
    options = {"webhooks": hooks.settings} if is_on else {}
    async with env.worker(BelayPlugin({"a": factory}, **options)) as belay, serving(belay) as http:
        assert words in (await (await belay.start("a", "go", notify=url)).result()).error
        assert_refused(
            await http.post("/runs", json={"agent": "a", "prompt": "go", "notify": url}), 422, words
        )
        assert "hooks" not in (await http.get("/agents")).text
    assert factory.model.calls == 0 and hooks.posts.empty()


@pytest.mark.parametrize(
    "url",
    [
        "https://app.example.evil.example/hooks",
        "https://app.example@evil.example/hooks",
        "https://app.example\\@evil.example/hooks",
        "http://app.example/hooks",
        "https://app.example:8443/hooks",
        "https://app.example/hooks/../admin",
        "https://app.example/hooks/%2e%2e/admin",
        "https://app.example/hooksmith",
        "https://app.example/hooks\n",
        "file:///hooks",
    ],
)
def test_an_address_is_allowed_only_under_one_that_is_listed(url):
    check_allowed(check_url("https://APP.example:443/hooks/a?b"), ["https://app.example/hooks/"])
    with pytest.raises(ValueError, match=r"must|not allowed"):
        check_allowed(check_url(url), ["https://app.example/hooks/"])


@pytest.mark.parametrize(
    "arguments", [([], SECRET), ("https://a", SECRET), (["a"], SECRET), (["https://a"], "")]
)
def test_bad_settings_are_refused(arguments):
    with pytest.raises(InvalidRequestError):
        Webhooks(*arguments)


async def test_a2a_push_notifications(env, hooks):
    async def call(method, headers=a2a.V1, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = (await http.post("/a2a/a", json=body, headers=headers)).json()
        return reply.get("error") or reply["result"]

    def message(text, **fields):
        return {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}], **fields}

    gate, proof = Gate(), {"scheme": "Bearer", "credentials": "secret-c"}
    config = {"id": "one", "url": hooks.url, "token": "secret-t", "authentication": proof}
    async with (
        env.worker(BelayPlugin({"a": recalling(gate)}, webhooks=hooks.settings)) as belay,
        serving(belay) as http,
    ):
        card = (await http.get("/a2a/a/.well-known/agent-card.json")).json()
        assert card["capabilities"]["pushNotifications"]
        options = {"taskPushNotificationConfig": config}
        id = (await call("SendMessage", message=message("pay"), configuration=options))["task"][
            "id"
        ]
        request, body = await hooks.next()
        assert body["task"]["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
        assert (request.headers["x-a2a-notification-token"], request.headers["authorization"]) == (
            "secret-t",
            "Bearer secret-c",
        )
        assert await call("GetTaskPushNotificationConfig", taskId=id, id="one") == {
            "id": "one",
            "url": hooks.url,
            "authentication": {"scheme": "Bearer"},
            "taskId": id,
        }
        await call("SendMessage", message=message("yes", taskId=id))
        assert (await hooks.next())[1]["task"]["artifacts"][0]["parts"] == [{"text": "Paid."}]
        assert (
            "has ended"
            in (await call("CreateTaskPushNotificationConfig", taskId=id, **config))["message"]
        )

        run = await belay.start("a", "hold")
        await next_event(run, "text")
        bad = await call(
            "CreateTaskPushNotificationConfig", taskId=run.id, url=hooks.url.replace("hooks", "x")
        )
        assert bad["code"] == -32602
        await call("CreateTaskPushNotificationConfig", taskId=run.id, **config)
        await call(
            "tasks/pushNotificationConfig/set",
            {},
            taskId=run.id,
            pushNotificationConfig={"id": "old", "url": hooks.url},
        )
        await call("DeleteTaskPushNotificationConfig", taskId=run.id, id="one")
        configs = (await call("ListTaskPushNotificationConfigs", taskId=run.id))["configs"]
        assert [it["id"] for it in configs] == ["old"]
        gate.open()
        _, body = await hooks.next()
        assert (body["kind"], body["status"]["state"]) == ("task", "completed")
        for task in (id, run.id):
            stored = await stored_bytes(env, task)
            assert hooks.url.encode() in stored and b"secret-" not in stored

        keyed = a2a.V1 | {"Idempotency-Key": "same"}
        first, again = [
            await call("SendMessage", keyed, message=message("hi"), configuration=options)
            for _ in range(2)
        ]
        assert first["task"]["id"] == again["task"]["id"]


def test_credentials_are_read_only_with_their_secret_and_for_their_address():
    url, headers = "https://hooks.invalid/a", {"Authorization": "Bearer c"}
    encrypted = credentials.encrypt(headers, url, credentials.public_key("one"))
    stored = webhooks.Webhook(url=url, encrypted_headers=encrypted)
    assert credentials.decrypt(stored, "one") == headers
    assert credentials.decrypt(stored, "two") is None
    assert credentials.decrypt(stored.model_copy(update={"url": f"{url}2"}), "one") is None
