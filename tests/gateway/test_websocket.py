"""The WebSocket protocol."""

import pytest
from websockets.exceptions import ConnectionClosed

from tests.gateway.agents import gates
from tests.gateway.support import chatting, serving, settled, start, up_to
from tests.support import scripted, unique


def text_of(messages):
    return "".join(message["data"] for message in messages if message["type"] == "chunk")


async def test_turns_stream_chunks_and_remember_each_other(http):
    async with chatting(http) as chat:
        await chat.send("start", agent="echo", message="one")
        first = await chat.turn()
        await chat.send("start", agent="echo", message="two")
        second = await chat.turn()
    assert [message["type"] for message in first] == ["started", "chunk", "step", "complete"]
    assert (text_of(first), text_of(second)) == ("one", "one | two")
    assert second[-1]["result"]["text"] == "one | two"
    async with chatting(http) as other, chatting(http) as back:
        await other.send("start", agent="echo", message="three")
        await back.send("start", agent="echo", message="4", conversation=first[0]["conversation"])
        assert text_of(await other.turn()) == "three"
        assert text_of(await back.turn()) == "one | two | 4"


async def test_the_agent_may_be_left_out_only_where_there_is_one(env, http):
    async with chatting(http) as chat:
        assert "Name the agent" in (await chat.ask("start", message="hi"))["message"]
    async with (
        env.worker({"only": scripted("Hello.")}) as belay,
        serving(belay) as single,
        chatting(single) as chat,
    ):
        await chat.send("start", message="hi")
        assert text_of(await chat.turn()) == "Hello."


async def test_cancel_stops_the_turn_or_says_that_there_is_none(http):
    async with chatting(http) as chat:
        assert await chat.ask("cancel") == {"type": "no_task_running"}
        await chat.send("start", agent="held", message=unique())
        seen = await up_to(chat, "chunk")
        await chat.send("cancel", reason="enough")
        seen += await chat.turn()
        assert (seen[-1]["type"], seen[-1]["result"]["stop"]["reason"]) == ("cancelled", "enough")
        assert seen[-1]["result"]["text"] == text_of(seen)
        assert await chat.ask("cancel") == {"type": "no_task_running"}


async def test_a_cancel_hard_on_the_heels_of_a_start_is_not_lost(http):
    async with chatting(http) as chat:
        await chat.send("start", agent="held", message=unique())
        await chat.send("cancel")
        assert (await chat.turn())[-1]["type"] == "cancelled"


async def test_each_start_supersedes_the_last_and_turns_never_interleave(http):
    gates[last := unique()].open()
    async with chatting(http) as chat:
        for message in (unique(), unique(), last):
            await chat.send("start", agent="held", message=message)
        turns = [await chat.turn() for _ in range(3)]
    assert [turn[-1]["type"] for turn in turns] == ["cancelled", "cancelled", "complete"]
    assert [turn[-1]["result"]["stop"]["cause"] for turn in turns[:2]] == ["superseded"] * 2
    assert [len({message["run"] for message in turn}) for turn in turns] == [1, 1, 1]


async def test_a_start_of_another_agent_or_a_pipeline_supersedes_too(http):
    async with chatting(http) as chat:
        await chat.send("start", agent="held", message=unique())
        await chat.send("start", agent="Shout", message="wait")
        await chat.send("start", agent="Shout", message="hi")
        ends = [(await chat.turn())[-1] for _ in range(3)]
    assert [end["type"] for end in ends] == ["cancelled", "cancelled", "complete"]
    assert ends[-1]["result"]["text"] == "HI"


async def test_a_start_sent_again_after_a_lost_connection_is_the_same_run(http):
    fields = {"agent": "held", "message": unique(), "id": unique()}
    async with chatting(http) as chat:
        await chat.send("start", **fields)
        await up_to(chat, "chunk")
    async with chatting(http) as chat:
        await chat.send("start", **fields)
        await chat.send("start", **fields)
        gates[fields["message"]].open()
        assert text_of(await chat.turn()) == "Before the gate. After it."
        assert await chat.ask("cancel") == {"type": "no_task_running"}


async def test_bad_messages_get_errors_and_cost_neither_the_socket_nor_the_turn(http):
    gate = unique()
    bad = {
        "{nope": "not JSON",
        "": "not JSON",
        b"\xff\x00\xfe": "not UTF-8",
        "[1]": '"type" is start',
        '{"type": ["start"]}': '"type" is start',
        '{"type": "start", "agent": "held", "mesage": "hi"}': "did you mean 'message'",
        '{"type": "start", "agent": "held", "message": " "}': "is empty",
        '{"type": "attach", "run": "nobody"}': "No run",
        '{"type": "respond", "answers": {"q1": "yes"}}': "not waiting",
        "[" * 100_000: "nested",
    }
    async with chatting(http) as chat:
        assert (await chat.ask("steer", text="hi"))["code"] == "conflict"
        await chat.send("start", agent="searcher", message=gate)
        await up_to(chat, "tool_progress")
        for message, words in bad.items():
            await chat.socket.send(message)
            error = await anext(chat)
            assert (error["type"], words in error["message"]) == ("error", True), error
        await chat.send("steer", text="briefly")
        await up_to(chat, "steered")
        gates[gate].open()
        assert (await chat.turn())[-1]["result"]["text"] == "Heard: briefly"


async def test_a_failed_run_is_an_error_with_its_result(http):
    async with chatting(http) as chat:
        await chat.send("start", agent="broken", message="go")
        end = (await chat.turn())[-1]
    assert (end["type"], end["code"], end["result"]["status"]) == ("error", "run_failed", "failed")
    assert "The key is wrong." in end["message"]


async def test_attach_takes_up_a_run_and_its_conversation_from_a_cursor(http):
    async with chatting(http) as chat:
        await chat.send("start", agent="payer", message="go")
        started, *_, waiting = await up_to(chat, "waiting")
    async with chatting(http) as chat:
        attached = await chat.ask("attach", run=waiting["run"], after=waiting["cursor"])
        assert attached == {"type": "attached", "run": waiting["run"], "status": "waiting"}
        await chat.send("respond", answers={waiting["interrupts"][0]["id"]: "yes"})
        rest = await chat.turn()
        assert (rest[0]["type"], text_of(rest)) == ("answered", "Settled.")
        following = await chat.ask("start", agent="payer", message="more")
        assert following["conversation"] == started["conversation"]


async def test_attaching_elsewhere_leaves_the_turn_running(http):
    gate, other = unique(), await start(http, "echo")
    async with chatting(http) as chat:
        left = await chat.ask("start", agent="held", message=gate)
        await chat.send("attach", run=other)
        await up_to(chat, "attached")
        assert {message["run"] for message in await chat.turn()} == {other}
    gates[gate].open()
    assert (await settled(http, left["run"]))["status"] == "completed"


async def test_closing_stops_the_run_when_asked_to(http):
    async with chatting(http) as chat:
        started = await chat.ask("start", agent="held", message=unique(), on_disconnect="stop")
    assert (await settled(http, started["run"]))["stop"]["reason"] == "The client disconnected."


async def test_a_message_over_the_limit_closes_the_socket(belay):
    async with serving(belay, max_body=1000) as http, chatting(http) as chat:
        with pytest.raises(ConnectionClosed) as closed:
            await chat.ask("start", agent="echo", message="x" * 1000)
    assert closed.value.rcvd.code == 1009
