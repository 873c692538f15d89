"""What an answer means to the agent: a denial, a caller's own value, and the state beside it."""

import json
from datetime import timedelta
from functools import partial

import pytest
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent

from strands_belay import AgentSpec
from strands_belay.cli.interactive.questions import as_typed
from strands_belay.history.exporting import export
from strands_belay.replay.running import replay
from strands_belay.testing import ScriptedModel, ToolUse
from tests.chat import app
from tests.chat.test_requests import chunks, message, post
from tests.gateway.support import serving
from tests.support import eventually, next_event, unique

DENIAL = (True, True, True)


def resume(events, payload):
    [asked] = events[-1]["outcome"]["interrupts"]
    return [{"interruptId": asked["id"], "status": "resolved", "payload": payload}]


def readings(answer):
    return not answer, answer == "no", answer != "y"


def asking(count, seen):
    class Asks:
        def __init__(self):
            self.answers = []

        def register_hooks(self, registry):
            registry.add_callback(BeforeToolCallEvent, self.ask)

        def ask(self, event):
            # The hook runs again for each question, and then reads the earlier answers back.
            answers = [event.interrupt(f"ok{number}") for number in range(count)]
            self.answers = answers[:2]
            event.agent.state.set("answers", answers)
            seen.append(answers)
            event.cancel_tool = f"Denied: {answers[0]}"

    model = ScriptedModel(ToolUse("pay", cents=5), "Done.")
    return Agent(model=model, tools=[app.pay], hooks=[Asks()])


@pytest.mark.parametrize("moves", [False, True])
async def test_a_denial_denies_however_a_hook_reads_it_and_an_approval_keeps_its_fields(env, moves):
    seen = []
    worker = env.worker({"assistant": lambda: asking(4, seen)}, move_after_every_step=moves)
    async with worker as belay, serving(belay) as http:
        send = partial(post, http, "agui", chat := unique(), message("u1", "pay"))
        events = chunks(await send())
        more = {"approved": True, "amount": 5}
        for payload in (False, {"approved": False, "reason": "Too much."}, "no", more):
            events = chunks(await send(runId=unique(), resume=resume(events, payload)))
        [[*denials, last]] = seen
        assert ([readings(it) for it in denials], last) == ([DENIAL] * 3, more)
        result = await (await belay.conversation(chat).latest()).result()
        assert (result.status, result.not_restored) == ("completed", [])
        assert "Denied: no" in json.dumps(events)


async def test_only_a_persons_no_is_false_through_a_resume_an_export_and_a_replay(env):
    seen = []
    agents = {"assistant": lambda: asking(6, seen)}
    async with env.worker(agents) as belay, serving(belay) as http:
        run = await belay.start("assistant", "pay")

        async def answer(send):
            async def asked():
                return (await run.progress()).interrupts

            await send((await eventually(asked))[0])

        def over_http(value):
            return lambda it: http.post(f"/runs/{run.id}/respond", json={"answers": {it.id: value}})

        await answer(lambda it: run.respond(as_typed({it.id: "no"}, [it])))
        await answer(lambda it: run.respond(as_typed({it.id: "N "}, [it])))
        await answer(lambda it: run.respond({it.id: "no"}))
        assert (await next_event(run, "answered")).input == {"q1": "no"}
        await run.stop()
        await run.result()
        run = await run.resume()
        await answer(over_http("no"))
        await answer(over_http({"belay:denial": "no"}))
        await answer(lambda it: run.respond({it.id: False}))
        assert (await run.result()).status == "completed"
        file = await export(env.client, run.workflow_id)
    assert (await replay(file, agents["assistant"])).differences == []
    assert len(seen) == 2
    for answers in seen:
        assert answers == ["no", "N", "no", "no", "no", False]
        assert [bool(it) for it in answers] == [False, False, True, True, False, False]
        assert [type(it) for it in answers[2:4]] == [str, str]


async def test_a_default_answer_of_no_denies(env):
    seen, soon = [], timedelta(seconds=0.1)
    spec = AgentSpec(lambda: asking(1, seen), answer_timeout=soon, default_answer="no")
    async with env.worker({"a": spec}) as belay:
        await (await belay.start("a", "pay")).result()
    assert readings(seen[0][0]) == DENIAL


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("asker", ["the agent", "a sub-agent", "a sub-agent's client tool"])
async def test_state_that_comes_with_an_answer_is_applied_once(env, asker, moves):
    @tool(context=True)
    def confirm(tool_context) -> str:
        """Ask."""
        return tool_context.interrupt("ok")

    def agent():
        asks = ToolUse("locate" if "client" in asker else "confirm")
        helper = Agent(model=ScriptedModel(asks, "Ok."), tools=[confirm], name="sub")
        first = ToolUse("confirm") if asker == "the agent" else ToolUse("sub", input="go")
        model = ScriptedModel(first, ToolUse("count"), ToolUse("count"), "Done.")
        return Agent(model=model, tools=[confirm, helper.as_tool(), app.count])

    worker = env.worker({"assistant": agent}, move_after_every_step=moves)
    async with worker as belay, serving(belay) as http:
        send = partial(post, http, "agui", chat := unique(), message("u1", "go"))
        tools = [{"name": "locate", "description": "Locate."}]
        events = chunks(await send(state={"count": 1}, tools=tools))
        send = partial(send, runId="2", state={"count": 10})
        if "client" in asker:
            [call] = events[-1]["outcome"]["pendingToolCallIds"]
            result = {"id": "t", "role": "tool", "toolCallId": call, "content": "Here."}
            events = chunks(await send(result))
        else:
            events = chunks(await send(resume=resume(events, True)))
        states = [it["snapshot"] for it in events if it["type"] == "STATE_SNAPSHOT"]
        assert states[-1] == {"count": 12} and {"count": 1} not in states
        assert await eventually(belay.conversation(chat).shared_state) == {"count": 12}
