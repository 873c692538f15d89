"""`remote_agent` in a plain Strands agent, with no Belay and no Temporal."""

import asyncio

import pytest
from starlette.responses import JSONResponse
from starlette.routing import Route

from strands_belay import InvalidRequestError
from strands_belay.devserver.process import free_port
from strands_belay.tools import remote_agent
from tests.a2a.reference import reference
from tests.a2a.support import calling
from tests.support import blocks

TOKEN = "open-sesame-123"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


async def result_of(url, message="Go", **options):
    agent = calling(url, message, **options)()
    await agent.invoke_async("Go")
    [result] = blocks(agent.messages, "toolResult")
    return result["status"], result["content"]


@pytest.mark.parametrize("streaming", [True, False])
async def test_messages_files_and_failures_become_tool_results(streaming):
    async with reference(streaming=streaming) as remote:
        assert await result_of(remote.url, "files") == (
            "success",
            [
                {"text": "Heard files"},
                {"json": {"n": 1}},
                {"image": {"format": "png", "source": {"bytes": b"png"}}},
                {"text": "a.zip (3 bytes) cannot be shown in a tool result."},
            ],
        )
        assert await result_of(remote.url, "reply") == ("success", [{"text": "A bare message."}])
        status, [why, _, partial] = await result_of(remote.url, "fail")
        assert (status, why["text"]) == ("error", "The remote task failed. No luck.")
        assert partial["text"] == "Heard files, reply, fail"


async def test_a_synchronous_call_waits_for_answers_and_leaves_no_state():
    async with reference() as remote:
        agent = calling(remote.url, "ask")()
        result = await asyncio.to_thread(agent, "Go")
        for city in ("Oslo", "Lima"):
            [question] = result.interrupts
            answer = {"interruptResponse": {"interruptId": question.id, "response": city}}
            result = await asyncio.to_thread(agent, [answer])
    assert (str(result), agent.state.get()) == ("Heard ask, Oslo, Lima\n", {})


@pytest.mark.parametrize("how", ["agent", "task"])
async def test_cancelling_the_agent_or_its_task_cancels_the_remote_task(how):
    async with reference() as remote:
        agent = calling(remote.url, "wait")()
        invocation = asyncio.create_task(agent.invoke_async("Go"))
        await remote.gate.entered()
        (agent if how == "agent" else invocation).cancel()
        await asyncio.wait([invocation])
        assert remote.cancels == 1


async def test_a_wrong_address_is_an_error_result_that_names_it(monkeypatch):
    monkeypatch.setattr("strands_belay.tools.remote.START_SECONDS", 0.3)
    async with reference() as remote:
        for url in (f"{remote.url}/nothing/here", f"http://127.0.0.1:{free_port()}"):
            status, [block] = await result_of(url)
            assert status == "error"
            assert block["text"].startswith(f"The call to {url} failed.")
            assert "may" not in block["text"]


async def test_a_card_cannot_send_the_headers_to_another_origin():
    async with reference() as other, reference(advertised=other.url) as remote:
        status, [block] = await result_of(remote.url, headers=HEADERS)
        assert (status, other.heard) == ("error", [])
        assert f"Its card sends requests to {other.url}" in block["text"]
        assert "may" not in block["text"]
        assert await result_of(remote.url) == ("success", [{"text": "Heard Go"}])


async def test_a_token_that_the_server_quotes_is_hidden_from_the_model():
    async def refuse(request):
        error = {"code": -32600, "message": f"Bad {request.headers['authorization']}"}
        return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error})

    async with reference() as remote:
        remote.app.router.routes.insert(0, Route("/", refuse, methods=["POST"]))
        _, [block] = await result_of(remote.url, headers=HEADERS)
        assert block["text"].endswith("Bad Bearer [hidden].")
        _, [block] = await result_of(remote.url, headers=lambda: {"X-Key": f"{TOKEN}\n"})
        assert "'X-Key' must be ASCII text" in block["text"]
        assert TOKEN not in block["text"]


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("localhost:9000", {}, "http://"),
        (f"http://me:{TOKEN}@agents.invalid", {}, "headers="),
        (f"http://agents.invalid?key={TOKEN}", {}, "headers="),
        ("http://agents.invalid", {"headers": {"X-Key": f"{TOKEN}\n"}}, "X-Key"),
        ("http://agents.invalid", {"headers": {f"X-Key: {TOKEN}": ""}}, "name"),
        ("http://agents.invalid", {"name": "two words"}, "name"),
        ("http://agents.invalid", {"outage_timeout": 5}, "timedelta"),
    ],
)
def test_bad_arguments_are_refused_at_once_without_quoting_a_secret(url, options, cause):
    with pytest.raises(InvalidRequestError, match=cause) as refusal:
        remote_agent(url, **options)
    assert TOKEN not in str(refusal.value)


def test_the_model_sees_a_name_from_the_url_and_one_parameter():
    spec = remote_agent("https://agents.invalid/a2a/fact.checker/", description="Checks.").tool_spec
    assert (spec["name"], spec["description"]) == ("fact_checker", "Checks.")
    assert list(spec["inputSchema"]["json"]["properties"]) == ["message"]
