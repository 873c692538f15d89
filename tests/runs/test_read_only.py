"""`ToolPolicy(read_only=True)`: calls that wait for no permit, and steps written together."""

import asyncio
from concurrent.futures import Future
from datetime import timedelta

import pytest
from strands import Agent

from strands_belay import AgentSpec, BelayPlugin, InvalidRequestError, ToolPolicy
from strands_belay.contract import names
from strands_belay.engine.attempt import journal
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.support import Counted, all_events, next_event, result_texts, scripted, segments, unique

READS = {"read": ToolPolicy(read_only=True)}


@pytest.fixture
def held_writes(monkeypatch):
    """A gate that each write of a journal must pass, as if Temporal were out of reach."""

    async def update(handle, name, *arguments):
        await gate.wait()
        return await real(handle, name, *arguments)

    gate, real = Gate(), journal.update
    monkeypatch.setattr(journal, "update", update)
    yield gate
    gate.open()


async def test_the_result_is_that_of_plain_strands_in_far_fewer_writes(env):
    script = [*[ToolUse("read")] * 15, "Done."]
    plain = Agent(model=ScriptedModel(*script), tools=[Counted("read").tool])
    await plain.invoke_async("go")
    spec = AgentSpec(scripted(*script, tools=[Counted("read").tool]), tools=READS)
    async with env.worker({"a": spec}) as belay:
        await (run := await belay.start("a", "go")).result()
    assert result_texts(await run.messages()) == result_texts(plain.messages)
    kinds = [event.type for event in await all_events(run)]
    assert kinds.count("tool_started") == kinds.count("tool_finished") == 15
    [history] = await segments(env, run.id)
    updates = (it.workflow_execution_update_accepted_event_attributes for it in history.events)
    assert sum(it.accepted_request.input.name == names.COMMIT for it in updates) < 15


async def test_a_call_with_effects_still_waits_until_all_before_it_is_recorded(
    env, held_writes, monkeypatch
):
    monkeypatch.setattr(journal, "_LONGEST_LAG_SECONDS", 600)
    read, pay, asked = Counted("read"), Counted("pay", paying := Gate()), Gate()
    script = [ToolUse("read"), ToolUse("read"), [asked, ToolUse("pay")], "Done."]
    async with env.worker(
        {"a": AgentSpec(scripted(*script, tools=[read.tool, pay.tool]), tools=READS)}
    ) as belay:
        run = await belay.start("a", "go")
        await asked.entered()
        asked.open()
        assert ((await run.progress()).steps, read.calls, pay.calls) == (0, 2, 0)
        held_writes.open()
        await paying.entered()
        assert (await run.progress()).steps == 3
        paying.open()
        assert (await run.result()).text == "Done."


async def test_a_run_that_cannot_write_does_not_run_on(env, held_writes, monkeypatch):
    def write_now(self, *entries):
        if not is_waiting.done():
            is_waiting.set_result(read.calls)
        return real(self, *entries)

    read, is_waiting, real = Counted("read"), Future(), journal.Journal.write_now
    monkeypatch.setattr(journal.Journal, "write_now", write_now)
    async with env.worker(
        {"a": AgentSpec(scripted(ToolUse("read"), tools=[read.tool]), tools=READS)}
    ) as belay:
        run = await belay.start("a", "go")
        calls = await asyncio.wrap_future(is_waiting)
        await run.stop()
        held_writes.open()
        assert (await run.result()).status == "stopped" and read.calls <= calls + 1


@pytest.mark.parametrize("how", ["deploy", "stop", "terminate"])
async def test_a_call_that_is_cut_short_runs_again_and_is_never_unknown(env, how):
    read, queue = Counted("read", gate := Gate()), unique()
    spec = AgentSpec(scripted(ToolUse("read"), "Done.", tools=[read.tool]), tools=READS)
    plugin = BelayPlugin({"a": spec}, drain_timeout=timedelta(milliseconds=1))
    async with env.worker(plugin, task_queue=queue) as belay:
        await next_event(run := await belay.start("a", "go"), "tool_started")
        if how != "deploy":
            await (
                run.stop() if how == "stop" else env.client.get_workflow_handle(run.id).terminate()
            )
            assert (await run.result()).unknown_calls == []
    gate.open()
    async with env.worker(plugin, task_queue=queue):
        run = run if how == "deploy" else await run.resume()
        assert (await run.result()).unknown_calls == []
    assert result_texts(await run.messages()) == ["read 2"]


@pytest.mark.parametrize("fields", [{"on_crash": "ask"}, {"on_stop": "finish"}])
def test_a_policy_that_guards_a_read_only_call_is_refused(fields):
    with pytest.raises(InvalidRequestError, match="always retried"):
        ToolPolicy(read_only=True, **fields)
