"""The real clients, `@ag-ui/client` and `ai`, end with the messages that the conversation has."""

import base64
import json

import pytest

from strands_belay.history.events import text_of_output
from tests.chat import app
from tests.chat.conftest import address
from tests.gateway.support import serving
from tests.processes import Fleet
from tests.support import PNG, blocks


def in_the_conversation(messages):
    told = []
    for message in messages:
        for block in message["content"]:
            if "text" in block:
                told.append((message["role"], block["text"]))
            elif use := block.get("toolUse"):
                told.append(("call", use["name"], use["input"]))
            elif result := block.get("toolResult"):
                told.append(("result", text_of_output(result["content"])[:50]))
    return told


def on_the_page(messages):
    """The agent's own part of them."""
    told = []
    for message in messages:
        role, content = message["role"], message.get("content")
        if message.get("subagentRunId") or role in ("reasoning", "activity"):
            continue
        if role == "tool":
            told.append(("result", content[:50]))
            continue
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for part in message.get("parts") or parts or ():
            if part["type"] == "text":
                told.append((role, part["text"]))
            elif part["type"].startswith("tool-") and part["type"] != "tool-question":
                output = part.get("output", part.get("errorText", "Refused."))
                told += [("call", part["type"][5:], part["input"]), ("result", output[:50])]
        for call in (it["function"] for it in message.get("toolCalls", ())):
            told.append(("call", call["name"], json.loads(call["arguments"])))
    return told


async def assert_equal(belay, open_page, seen, **options):
    """So does a page that is loaded afresh."""
    expected = in_the_conversation(await belay.conversation(open_page.chat).messages())
    assert on_the_page(seen["messages"]) == expected
    assert on_the_page((await (await open_page(**options)).done())["messages"]) == expected
    return expected


async def test_turns_follow_each_other_with_reasoning_and_a_photo(belay, open_page):
    page = await open_page()
    await page.do("send", text="think")
    seen = await page.do("send", text="é <b>", image=base64.b64encode(PNG).decode())
    assert (await assert_equal(belay, open_page, seen))[-1] == ("assistant", "Heard think + é <b>")
    [image] = blocks(await belay.conversation(open_page.chat).messages(), "image")
    assert image["source"]["bytes"] == PNG
    for messages in (seen["messages"], (await (await open_page()).done())["messages"]):
        assert json.dumps(messages).count("Hmm.") == 1
        assert base64.b64encode(PNG).decode() in json.dumps(messages)


async def test_a_reload_in_mid_reply(belay, open_page, tmp_path):
    first = await open_page()
    await first.do("send", text="hello")
    await first.send(text=f"hold {tmp_path}/go")
    await first.until(text="First half")
    await first.close()
    second = await open_page(waits=False)
    await second.until(text="First half")
    (tmp_path / "go").touch()
    told = await assert_equal(belay, open_page, await second.done())
    assert told[-1] == ("assistant", "First half, second half.")


async def test_a_stop_keeps_the_text_and_the_chat_goes_on(belay, open_page, tmp_path):
    page = await open_page()
    await page.send(text=f"hold {tmp_path}/go")
    await page.until(text="First half")
    assert len((await page.stop())["stopped"]) == 1
    assert (await page.done())["ending"] == "stopped"
    assert await page.stop() == {"stopped": []}
    told = await assert_equal(belay, open_page, await page.do("send", text="next"))
    assert told[1] == ("assistant", "First half, ")


@pytest.mark.parametrize("reloads", [False, True])
@pytest.mark.parametrize("yes", [True, False])
async def test_an_approval(belay, open_page, yes, reloads):
    page, before = await open_page(), len(app.paid)
    assert (await page.do("send", text="pay"))["ending"] == "waiting"
    page = await open_page() if reloads else page
    seen = await page.do("approve", yes=yes)
    told = await assert_equal(belay, open_page, seen)
    assert told[-1] == ("assistant", "Got Paid 5." if yes else "Got Refused.")
    assert len(app.paid) - before == yes and seen["ending"] == "completed"


async def test_of_two_windows_the_first_answer_stands(belay, open_page):
    one, before = await open_page(), len(app.paid)
    await one.do("send", text="pay")
    other = await open_page()
    await one.do("approve", yes=False)
    await assert_equal(belay, open_page, await other.do("approve", yes=True))
    assert len(app.paid) == before


async def test_a_sub_agent_streams_and_asks(belay, open_page):
    page = await open_page()
    await page.do("send", text="helper pay")
    seen = await page.do("approve", yes=True)
    assert on_the_page(seen["messages"])[-1] == ("assistant", "Got Got Paid 5.\n")
    if page.protocol == "agui":
        assert len([it for it in seen["messages"] if it.get("subagentRunId")]) == 3
        assert [it["name"] for it in seen["events"] if it["type"] == "SUBAGENT_STARTED"] == [
            "helper"
        ] * 2
        await assert_equal(belay, open_page, seen)
    else:
        own = [it["data"] for it in seen["messages"][-1]["parts"] if it["type"] == "data-agent"]
        assert [(it["source"], it["text"].strip()) for it in own] == [
            ("helper", "On it."),
            ("helper", "Got Paid 5."),
        ]


async def test_a_graphs_answer_is_the_reply(belay, open_page):
    seen = await (await open_page("team")).do("send", text="go")
    assert (await assert_equal(belay, open_page, seen))[-1] == ("assistant", "I am two.")
    assert "I am one." in json.dumps(seen["messages"])


@pytest.mark.parametrize("tool", ["locate", "ask"])
async def test_the_page_runs_a_tool_or_answers_a_question(belay, open_page, tool):
    page = await open_page()
    assert (await page.do("send", text=tool))["ending"] == "waiting"
    seen = await page.do("answer", value="Oslo")
    assert (await assert_equal(belay, open_page, seen))[-1] == ("assistant", "Got Oslo")
    again = await page.do("reconnect")
    assert on_the_page(again["messages"]) == on_the_page(seen["messages"])
    assert len(again.get("calls", [None])) == 1


async def test_edit_and_regenerate(belay, open_page):
    page = await open_page()
    for text in ("one", "two", "three"):
        await page.do("send", text=text)
    for text in ("2", "two"):
        told = await assert_equal(belay, open_page, await page.do("edit", place=2, text=text))
        assert told[-1] == ("assistant", f"Heard one + {text}")
    page, runs = await open_page(), set()
    for _ in range(2):
        assert await assert_equal(belay, open_page, await page.do("regenerate")) == told
        runs.add((await belay.conversation(open_page.chat).latest()).id)
    assert len(runs) == 2


async def test_a_hook_takes_back_text_that_has_streamed(belay, open_page):
    seen = await (await open_page()).do("send", text="a secret")
    assert (await assert_equal(belay, open_page, seen))[-1] == ("assistant", "Heard a [hidden]")


async def test_a_file_and_a_long_result_can_be_fetched(belay, http, open_page):
    seen = await (await open_page()).do("send", text="chart")
    await assert_equal(belay, open_page, seen)
    for messages in (seen["messages"], (await (await open_page()).done())["messages"]):
        text = json.dumps(messages)
        file, whole = (
            address(http)
            + text.partition(kind)[0].rpartition(address(http))[2]
            + kind
            + text.partition(kind)[2][:24]
            for kind in ("/files/", "/calls/")
        )
        assert (await http.get(file)).content == PNG and len(text) < 20_000
        assert (await http.get(whole)).json()["result"]["content"] == [{"text": "x" * 40_000}]


async def test_a_failure_is_the_protocols_error(open_page):
    page = await open_page()
    await page.send(text="fail")
    seen = await page.settled()
    assert seen["ending"] == "failed" and "It broke." in json.dumps(seen)


@pytest.mark.parametrize("open_page", ["agui"], indirect=True)
async def test_state_is_shared_both_ways_and_a_cancel_stops(belay, open_page):
    page, before = await open_page(), len(app.paid)
    assert (await page.do("send", text="count"))["state"] == {"count": 1}
    assert (await page.do("send", text="count", state={"count": 10}))["state"] == {"count": 11}
    assert (await (await open_page()).done())["state"] == {"count": 11}
    await page.do("send", text="pay")
    seen = await page.do("cancel")
    assert seen["ending"] == "stopped" and len(app.paid) == before
    await assert_equal(belay, open_page, seen)


@pytest.mark.parametrize("ends_meanwhile", [False, True])
async def test_a_change_of_gateway_in_mid_stream(belay, http, open_page, tmp_path, ends_meanwhile):
    async with serving(belay) as old:
        page = await open_page(http=old)
        await page.send(text=f"hold {tmp_path}/go")
        await page.until(text="First half")
    await page.settled()
    if ends_meanwhile:
        (tmp_path / "go").touch()
        await (await belay.conversation(open_page.chat).latest()).result()
    await page.move(url=address(http))
    await page.reconnect()
    (tmp_path / "go").touch()
    told = await assert_equal(belay, open_page, await page.done())
    assert told[1:] == [("assistant", "First half, second half.")]


async def test_a_kill_of_the_worker_in_mid_reply(env, open_page, tmp_path):
    async with (
        Fleet(env, "tests.chat.app", HEARTBEAT_SECONDS=2) as fleet,
        serving(fleet.belay) as http,
    ):
        worker = await fleet.start()
        page = await open_page(http=http)
        await page.send(text=f"hold {tmp_path}/go")
        await page.until(text="First half")
        await worker.kill()
        (tmp_path / "go").touch()
        await fleet.start()
        told = await assert_equal(fleet.belay, open_page, await page.done(), http=http)
    assert told[1:] == [("assistant", "First half, second half.")]
