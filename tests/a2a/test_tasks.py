"""Runs as A2A tasks, through the SDK's client."""

import asyncio
from datetime import timedelta

import pytest
from a2a.types import Part, Role, TaskState
from a2a.utils import errors
from pydantic import BaseModel
from strands import Agent, tool
from strands.multiagent import GraphBuilder

from strands_belay import BelayPlugin, RunContext, report_progress
from strands_belay.a2a.parts import data_of, data_part
from strands_belay.gateway import create_app
from strands_belay.gateway.a2a import handler
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.a2a.support import (
    answer_of,
    confirm,
    echo,
    peer,
    rebuilt,
    served,
    serving,
    state_of,
    words,
)
from tests.a2a.workflows import Shout
from tests.chat.test_answers import DENIAL, asking, readings
from tests.support import Counted, blocks, eventually, next_event, result_texts, scripted, unique

DIALECTS = [
    (binding, version) for version in ("1.0", "0.3") for binding in ("JSONRPC", "HTTP+JSON")
]


def asker(*asks):
    uses = [ToolUse("confirm", what=what) for what in asks or ["pay"]]
    return scripted(uses, lambda m: " ".join(result_texts(m)), tools=[confirm])


@pytest.mark.parametrize(("binding", "version"), DIALECTS)
async def test_every_dialect_sends_streams_gets_answers_subscribes_and_cancels(
    env, binding, version
):
    agents = {"talker": scripted("Hello there."), "asker": asker()}
    async with served(env, agents) as (belay, url):
        async with peer(f"{url}/talker", binding, version) as talker:
            task = await talker.send("Hi")
            assert (state_of(task), answer_of(task)) == ("completed", "Hello there.")
            assert await talker.get(task.id) == task
            assert (await belay.get(task.id).result()).text == "Hello there."
            responses = [response async for response in talker.stream("Hi")]
            assert state_of(responses[0].task) == "submitted"
            assert state_of(responses[-1].status_update) == "completed"
            assert responses[-2].artifact_update.last_chunk
            assert rebuilt(responses)[-1] == "Hello there."
        async with peer(f"{url}/asker", binding, version) as asking:
            task = await asking.send("Go")
            assert (state_of(task), words(task.status.message)) == (
                "input_required",
                "pay: May I pay?",
            )
            assert answer_of(await asking.send("yes", task=task.id)) == "pay=yes"
            task = await asking.send("Go")
            updates = asking.subscribe(task.id)
            assert state_of((await anext(updates)).task) == "input_required"
            assert state_of(await asking.cancel(task.id)) == "canceled"
            assert [state_of(r.status_update) async for r in updates] == ["working", "canceled"]


async def test_a_cancelled_task_keeps_its_work_and_never_changes_on_any_replica(env):
    gate = Gate()
    agents = {"writer": scripted(["Half of ", gate, "it."]), "asker": asker()}
    async with served(env, agents) as (belay, url), serving(create_app(belay)) as second:
        for agent, partial in (("writer", "Half of "), ("asker", "")):
            async with peer(f"{url}/{agent}") as one, peer(f"{second}/a2a/{agent}") as other:
                id = (await one.send("Go", return_immediately=True)).id
                expected = ("working" if partial else "input_required", partial)
                await one.until(id, lambda t, e=expected: (state_of(t), answer_of(t)) == e)
                task = await other.cancel(id)
                assert (state_of(task), answer_of(task)) == ("canceled", partial)
                assert "An A2A client cancelled it" in words(task.status.message)
                assert task.history[-1] == task.status.message
                gate.open()
                with pytest.raises(errors.TaskNotCancelableError):
                    await one.cancel(id)
                with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
                    await one.send("yes", task=id)
                with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
                    await anext(one.subscribe(id))
                assert await one.get(id) == task
                assert (await belay.get(id).result()).status == "stopped"


async def test_a_cancel_that_races_the_end_agrees_with_the_final_state(env):
    agents = {"talker": scripted("Hello there.", delay=0.02)}
    async with served(env, agents) as (_, url), peer(f"{url}/talker") as talker:
        for turn in range(12):
            id = (await talker.send("Hi", return_immediately=True)).id
            await asyncio.sleep(turn * 0.025)
            try:
                said = state_of(await talker.cancel(id))
            except errors.TaskNotCancelableError:
                said = "completed"
            assert state_of(await talker.get(id)) == said


async def test_with_no_worker_a_cancel_is_kept_and_not_called_done(env, monkeypatch):
    monkeypatch.setattr(handler, "CANCEL_WAIT_SECONDS", 0.2)
    agents, queue = {"talker": scripted("Hello.")}, unique("queue")
    worker = env.worker(agents, task_queue=queue)
    belay = await worker.__aenter__()
    async with serving(create_app(belay)) as url, peer(f"{url}/a2a/talker") as talker:
        await worker.__aexit__(None, None, None)
        task = await talker.send("Hi", return_immediately=True)
        assert state_of(await talker.get(task.id)) == "submitted"
        task = await talker.cancel(task.id)
        assert (state_of(task), words(task.status.message)) == ("working", "Stopping.")
        async with env.worker(agents, task_queue=queue):
            await talker.until(task.id, lambda task: state_of(task) == "canceled")
    assert agents["talker"].model.calls == 0


async def test_a_failure_and_a_deadline_fail_the_task_with_a_reason_and_the_text_so_far(env):
    work = Counted().tool
    agents = {
        "broken": scripted(["So far. ", ToolUse("work")], ValueError("bad model"), tools=[work]),
        "slow": scripted(Gate()),
    }
    async with served(env, agents) as (belay, url):
        async with peer(f"{url}/broken") as broken:
            task = await broken.send("Go")
        assert (state_of(task), answer_of(task)) == ("failed", "So far. ")
        assert "bad model" in words(task.status.message)
        run = await belay.start("slow", "Go", timeout=timedelta(seconds=0.3))
        await run.result()
        async with peer(f"{url}/slow") as slow:
            task = await slow.get(run.id)
        assert (state_of(task), task.context_id) == ("failed", run.id)
        assert "ran out of time" in words(task.status.message)


async def test_a_stream_shows_tools_and_their_progress_and_ends_with_the_answer_alone(env):
    gate = Gate()

    @tool
    async def search(query: str) -> str:
        """Search."""
        report_progress("page 1")
        await gate.wait()
        return "private result"

    factory = scripted(["Looking. ", ToolUse("search", query="private")], "Found.", tools=[search])
    async with served(env, {"finder": factory}) as (_, url), peer(f"{url}/finder") as finder:
        responses = []
        async for response in finder.stream("Go"):
            responses.append(response)
            if words(response.status_update.status.message) == "search: page 1":
                gate.open()
    notes = [words(response.status_update.status.message) for response in responses]
    assert list(filter(None, notes)) == ["Calling search.", "search: page 1"]
    assert rebuilt(responses)[-2:] == ["Looking. \n\nFound.", "Found."]
    assert "private" not in str(responses)


async def test_text_that_a_retry_discards_is_taken_back(env):
    gate = Gate()

    def flaky(run: RunContext):
        first = ["Wrong start ", gate, ConnectionError("reset")]
        return Agent(model=ScriptedModel(first if run.attempt == 1 else "Right."))

    async with served(env, {"flaky": flaky}) as (_, url), peer(f"{url}/flaky") as client:
        responses = []
        async for response in client.stream("Go"):
            responses.append(response)
            if rebuilt(responses)[-1] == "Wrong start ":
                gate.open()
    assert rebuilt(responses)[-4:] == ["Wrong start ", "", "Right.", "Right."]


async def test_parallel_agents_stream_one_after_the_other(env):
    def team():
        builder = GraphBuilder()
        for name in "ab":
            builder.add_node(Agent(model=ScriptedModel(f"{name} " * 8, delay=0.03)), name)
        builder.set_max_node_executions(2)
        return builder.build()

    async with served(env, {"team": team}) as (belay, url), peer(f"{url}/team") as client:
        responses = [response async for response in client.stream("Go")]
        result = await belay.get(responses[0].task.id).result()
    *_, streamed, final = rebuilt(responses)
    assert sorted(streamed.split("\n\n")) == ["a " * 8, "b " * 8]
    assert final == result.text


async def test_subscribers_get_the_task_then_the_same_updates_and_may_leave(env):
    gate = Gate()
    agents = {"writer": scripted(["One ", gate, "two."])}
    async with served(env, agents) as (_, url), peer(f"{url}/writer") as writer:
        id = (await writer.send("Go", return_immediately=True)).id
        await writer.until(id, answer_of)
        streams = [writer.subscribe(id) for _ in range(3)]
        firsts = [await anext(stream) for stream in streams]
        await streams.pop().aclose()
        gate.open()
        one, other = [[response async for response in stream] for stream in streams]
    assert one == other
    assert rebuilt([firsts[0], *one]) == ["", "One ", "One two.", "One two."]
    assert state_of(one[-1].status_update) == "completed"


async def test_a_silent_model_call_shows_as_working(env):
    gate = Gate()
    async with served(env, {"slow": scripted(gate)}) as (_, url), peer(f"{url}/slow") as slow:
        id = (await slow.send("Go", return_immediately=True)).id
        await slow.until(id, lambda task: state_of(task) == "working")
        await slow.cancel(id)


async def test_a_context_is_a_conversation_and_history_holds_one_task(env):
    factory = scripted("First.", "Second.")
    async with served(env, {"talker": factory}) as (belay, url), peer(f"{url}/talker") as talker:
        first = await talker.send("one")
        second = await talker.send("two", context=first.context_id)
        assert (answer_of(second), second.context_id) == ("Second.", first.context_id)
        assert [words(message) for message in second.history] == ["two"]
        assert len(await belay.conversation(first.context_id).messages()) == 4
        chosen = await talker.send("three", context=(name := unique("mine")))
        assert (answer_of(chosen), chosen.context_id) == ("First.", name)
        with pytest.raises(errors.InvalidParamsError, match="200 printable"):
            await talker.send("four", context="x" * 201)


async def test_history_holds_questions_and_answers_in_order_up_to_the_length_asked(env):
    async with served(env, {"asker": asker()}) as (_, url), peer(f"{url}/asker") as client:
        task = await client.send("Go")
        with pytest.raises(errors.InvalidParamsError, match="context"):
            await client.send("yes", task=task.id, context="another")
        done = await client.send("yes", task=task.id, history_length=0)
        assert (done.context_id, list(done.history)) == (task.context_id, [])
        history = (await client.get(task.id)).history
        assert [(message.role, words(message)) for message in history] == [
            (Role.ROLE_USER, "Go"),
            (Role.ROLE_AGENT, "pay: May I pay?"),
            (Role.ROLE_USER, "yes"),
        ]
        assert history[0].message_id.startswith("message-")
        assert list((await client.get(task.id, history_length=2)).history) == history[1:]
        with pytest.raises(errors.InvalidParamsError):
            await client.get(task.id, history_length=-1)


async def test_one_yes_answers_one_question_and_data_answers_them_by_id(env):
    def response(id, value):
        return data_part({"interruptResponse": {"interruptId": id, "response": value}})

    agents = {"asker": asker("a", "b", "c")}
    async with served(env, agents) as (_, url), peer(f"{url}/asker") as client:
        task = await client.send("Go")
        first, *_ = data_of(task.status.message.parts[1])["interrupts"]
        task = await client.send("yes", task=task.id)
        left = data_of(task.status.message.parts[1])["interrupts"]
        assert (state_of(task), len(left), first in left) == ("input_required", 2, False)
        with pytest.raises(errors.UnsupportedOperationError, match="answered already"):
            await client.send(response(first["interruptId"], "no"), task=task.id)
        with pytest.raises(errors.InvalidParamsError, match="interruptResponse"):
            await client.send("no", response(left[0]["interruptId"], "no"), task=task.id)
        with pytest.raises(errors.InvalidParamsError, match="needs the taskId"):
            await client.send(response(left[0]["interruptId"], "no"))
        answers = [response(question["interruptId"], {"n": 2}) for question in left]
        responses = [r async for r in client.stream(*answers, task=task.id)]
    assert state_of(responses[0].task) != "input_required"
    assert state_of(responses[-1].status_update) == "completed"
    assert rebuilt(responses)[-1].count("={'n': 2}") == 2
    assert f"{first['name']}=yes" in rebuilt(responses)[-1]


async def test_a_message_to_a_working_task_steers_it(env):
    work = Counted(gate=Gate())
    factory = scripted(ToolUse("work"), "Done.", tools=[work.tool])
    async with served(env, {"worker": factory}) as (belay, url), peer(f"{url}/worker") as client:
        id = (await client.send("Go", return_immediately=True)).id
        await work.gate.entered()
        with pytest.raises(errors.ContentTypeNotSupportedError):
            await client.send(Part(raw=b"x", media_type="image/png"), task=id)
        sending = asyncio.create_task(client.send("Be brief", task=id))
        await next_event(belay.get(id), "steered")
        await client.until(id, lambda task: len(task.history) == 2)
        work.gate.open()
        task = await sending
    assert (state_of(task), words(task.history[1])) == ("completed", "Be brief")
    assert "Be brief" in str(factory.model.last_messages)


async def test_text_file_and_data_parts_reach_the_model(env):
    factory, png = scripted("Seen."), b"\x89PNG" + bytes(range(256))
    async with served(env, {"reader": factory}) as (_, url), peer(f"{url}/reader") as reader:
        task = await reader.send(
            "Привет",
            "",
            data_part({"count": 3, "ratio": 0.5}),
            Part(raw=png, media_type="image/PNG"),
            Part(raw=b"%PDF", filename="q3 report.final.pdf"),
            Part(
                raw="\ufeffa,é\r\n".encode(), media_type="text/csv; charset=utf-8", filename="a.csv"
            ),
            Part(url="http://files.invalid/a.bin", filename="a.bin"),
        )
        seen = factory.model.last_messages[:1]
        assert blocks(seen, "text") == [
            "Привет",
            '{"count": 3, "ratio": 0.5}',
            "a.csv:\na,é\r\n",
            "a.bin is at http://files.invalid/a.bin",
        ]
        assert blocks(seen, "image") == [{"format": "png", "source": {"bytes": png}}]
        assert blocks(seen, "document") == [
            {"format": "pdf", "name": "q3 report final pdf (5)", "source": {"bytes": b"%PDF"}}
        ]
        assert [part.raw for part in task.history[0].parts if part.raw] == [png, b"%PDF"]
        large = await reader.send("See", Part(raw=png * 12_000, media_type="image/png"))
        assert state_of(large) == "completed"
        assert blocks(factory.model.last_messages, "image")[0]["source"]["bytes"] == png * 12_000
        with pytest.raises(errors.InvalidParamsError, match="limit of 10 MiB"):
            await reader.send("x" * (11 << 20))


def test_a_data_parts_keys_have_one_order_in_every_process():
    letters = "abcdefghijkl"
    value = data_of(data_part({"inner": dict.fromkeys(reversed(letters), 1)}))
    assert "".join(value["inner"]) == letters


async def test_structured_output_is_a_data_part_and_broken_text_is_still_served(env):
    class Score(BaseModel):
        value: int

    agents = {
        "judge": scripted(ToolUse("Score", value=7), structured_output_model=Score),
        "broken": scripted("a\ud800b"),
    }
    async with served(env, agents) as (_, url):
        async with peer(f"{url}/judge") as judge:
            assert data_of((await judge.send("Go")).artifacts[0].parts[-1]) == {"value": 7}
        async with peer(f"{url}/broken") as broken:
            assert answer_of(await broken.send("Go")) == "a?b"


def test_a_value_that_protobuf_cannot_hold_is_still_served():
    nested = "x"
    for _ in range(80):
        nested = [nested]
    assert data_part(nested).text == "[" * 80 + '"x"' + "]" * 80
    assert data_part(10**400).text == str(10**400)
    assert data_of(data_part([float("nan"), b"a"])) == ["NaN", {"$base64": "YQ=="}]


async def test_a_task_reads_the_same_across_rollovers(env):
    work = Counted().tool
    factory = scripted(
        *[["Step. ", ToolUse("work")]] * 8, ToolUse("confirm"), echo, tools=[work, confirm]
    )
    plugin = BelayPlugin({"long": factory}, rollover_after=5)
    async with served(env, plugin) as (belay, url), peer(f"{url}/long") as client:
        task = await client.send("Go")
        assert answer_of(task).count("Step.") == 8
        assert not (await next_event(belay.get(task.id), "waiting")).cursor.startswith("0-")
        assert await client.get(task.id) == task
        assert answer_of(await client.send("yes", task=task.id)) == "pay=yes"


async def test_a_pipeline_is_an_agent_with_no_context(env):
    plugin = BelayPlugin({"talker": scripted("Hello.")}, pipelines=[Shout])
    async with served(env, plugin) as (_, url), peer(f"{url}/shout") as shout:
        task = await shout.send("Hi")
        assert (state_of(task), answer_of(task), task.context_id) == (
            "completed",
            "HI HELLO.",
            task.id,
        )
        assert await shout.get(task.id) == task
        with pytest.raises(errors.InvalidParamsError, match="keeps no context"):
            await shout.send("Hi", context=task.context_id)


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_tasks_are_listed_newest_first_in_pages_with_filters(env, binding):
    agents = {"asker": asker(), "other": scripted("Hello.")}
    async with served(env, agents) as (belay, url), peer(f"{url}/asker", binding) as client:
        await (await belay.start("other", "Hi")).result()
        a, b, c, d = [await client.send("Go") for _ in range(4)]
        c = await client.cancel(c.id)
        a = await client.send("yes", task=a.id)
        e = await client.send("Go")
        newest_first = [task.id for task in (e, a, c, d, b)]

        async def ids(**filters):
            return [task.id for task in (await client.list(**filters)).tasks]

        async def indexed():
            ended = [row async for row in belay.list(agent="asker") if row.ended_at]
            return len(ended) == 2 and await ids() == newest_first

        await eventually(indexed)
        pages = [await client.list(page_size=2)]
        while token := pages[-1].next_page_token:
            pages.append(await client.list(page_size=2, page_token=token))
        assert [task.id for page in pages for task in page.tasks] == newest_first
        assert [(len(page.tasks), page.total_size) for page in pages] == [(2, 5), (2, 5), (1, 5)]
        assert not any(task.artifacts for page in pages for task in page.tasks)
        assert list((await client.list(context_id=a.context_id, include_artifacts=True)).tasks) == [
            a
        ]
        assert await ids(status=TaskState.TASK_STATE_INPUT_REQUIRED) == [e.id, d.id, b.id]
        assert await ids(status=TaskState.TASK_STATE_CANCELED) == [c.id]
        assert await ids(status_timestamp_after=a.status.timestamp) == [e.id, a.id]
        assert await ids(context_id="' OR 1=1") == []
        for bad in ({"page_size": 0}, {"page_size": 101}, {"page_token": "nonsense"}):
            with pytest.raises(errors.InvalidParamsError):
                await client.list(**bad)


async def test_false_and_a_typed_no_are_denials(env):
    seen = []
    async with served(env, {"a": lambda: asking(3, seen)}) as (_, url), peer(f"{url}/a") as client:
        task = await client.send("Go")
        for answer in ("no", data_part(False), data_part({"approved": False})):
            task = await client.send(answer, task=task.id)
    assert [readings(it) for it in seen[0]] == [DENIAL] * 3
