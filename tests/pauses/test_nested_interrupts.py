"""An interrupt goes up through the agents and graphs above it, and its question stays its own."""

from datetime import timedelta

import pytest
from strands import Agent, tool
from strands.hooks import AfterInvocationEvent, BeforeNodeCallEvent, BeforeToolCallEvent

from strands_belay import AgentSpec, BelayPlugin, Limits, ToolPolicy, sleep
from strands_belay.contract.views.run_file import parse_run_file
from strands_belay.history.exporting import export
from strands_belay.replay.running import replay
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import result_of
from tests.steps.test_teams import graph
from tests.support import Counted, all_events, needing_approval, next_event, segments, unique

both_ways = pytest.mark.parametrize(
    "keep_alive", [timedelta(hours=1), timedelta(0)], ids=["kept_alive", "moved"]
)


@tool
async def nap() -> str:
    """Sleep for a day."""
    await sleep(timedelta(days=1))
    return "Slept."


def agent(*script, tools=(), **options):
    return Agent(model=ScriptedModel(*script, "Done."), tools=list(tools), **options)


def payer(pay, name="payer"):
    return needing_approval(agent(ToolUse("pay"), tools=[pay.tool], name=name), "pay")


def boss(helper, name="boss"):
    return agent(ToolUse(helper.name, input="go"), tools=[helper], name=name)


@both_ways
async def test_every_agent_above_sees_it_and_the_question_is_the_askers(env, keep_alive):
    pay, seen = Counted("pay"), []

    def build():
        top = boss(middle := boss(payer(pay), "middle"), "top")
        for it in (top, middle):
            it.add_hook(
                lambda event: seen.append((event.agent.name, event.result.stop_reason)),
                AfterInvocationEvent,
            )
        return graph({"top": top})

    async with env.worker(BelayPlugin({"a": build}, keep_alive=keep_alive)) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
        assert seen == [("middle", "interrupt"), ("top", "interrupt")]
        assert {it.status for it in (await run.progress()).children} == {"waiting"}
        assert (await result_of(run)).text == "Done."
    assert (pay.calls, seen[2:]) == (1, [("middle", "end_turn"), ("top", "end_turn")])
    events = await all_events(run)
    [paid] = [it.tool for it in events if it.type == "tool_started" and it.tool.name == "pay"]
    assert (question.source, question.call) == ("top/middle/payer", paid.key)
    finished = [it.source for it in events if it.type == "child_finished"]
    assert finished == ["top/middle/payer", "top/middle", "top"]
    # Strands' copy of the sub-agent is not stored.
    stored = b"".join(
        it.SerializeToString() for each in await segments(env, run.id) for it in each.events
    )
    assert b"interrupt_state" not in stored


@pytest.mark.parametrize("asker", ["node", "sub_agent", "hook_of_a_call", "hook_of_a_graph"])
async def test_a_sleep_beside_it_does_not_hide_the_question(env, asker):
    pay = Counted("pay")

    def build():
        if asker == "sub_agent":
            return agent([ToolUse("nap"), ToolUse("payer", input="go")], tools=[nap, payer(pay)])
        if asker == "hook_of_a_call":
            both = agent([ToolUse("nap"), ToolUse("pay")], tools=[nap, pay.tool])
            return needing_approval(both, "pay")
        team = graph({"napper": agent(ToolUse("nap"), tools=[nap]), "payer": payer(pay)})
        if asker == "hook_of_a_graph":
            team.add_hook(
                lambda it: it.node_id == "payer" and it.interrupt("go?"), BeforeNodeCallEvent
            )
        return team

    spec = AgentSpec(build, tools={"nap": ToolPolicy(on_crash="retry")})
    async with env.worker(BelayPlugin({"a": spec}, keep_alive=timedelta(0))) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
        await run.stop()
        await run.result()
        run = await run.resume()
        [again] = (await next_event(run, "waiting")).interrupts
        await run.respond({again.id: "yes"})
        assert [it.kind for it in (await run.progress()).pauses] == ["timer"]
        await run.stop()
    assert (again, pay.calls) == (question, 0)


@both_ways
async def test_two_nodes_whose_interrupts_have_one_id_get_their_own_answers(env, keep_alive):
    pays = {name: Counted("pay") for name in "ab"}

    def build():
        nodes = {name: payer(pay, name) for name, pay in pays.items()}
        for node in nodes.values():
            node.add_hook(
                lambda it: it.tool_use.update(toolUseId="one"), BeforeToolCallEvent, order=-9
            )
        return graph(nodes)

    async with env.worker(BelayPlugin({"a": build}, keep_alive=keep_alive)) as belay:
        for approved in "ab":
            run = await belay.start("a", "go")
            for asked in (await next_event(run, "waiting")).interrupts:
                await run.respond({asked.id: "yes" if asked.source == approved else "no"})
            assert (await run.result()).status == "completed"
            assert (pays["a"].calls, pays["b"].calls) == (1, approved == "b")


async def test_a_parents_hook_can_answer_and_then_no_person_is_asked(env):
    pay, wire = Counted("pay"), Counted("wire")

    def approve_payments(event):
        asked = [it for it in event.result.interrupts or () if it.reason == {"tool": "pay"}]
        answers = [{"interruptResponse": {"interruptId": it.id, "response": "yes"}} for it in asked]
        event.resume = answers or None

    def build():
        script = [ToolUse("payer", input="go"), ToolUse("wire")]
        parent = needing_approval(agent(*script, tools=[payer(pay), wire.tool]), "wire")
        parent.add_hook(approve_payments, AfterInvocationEvent)
        return parent

    async with env.worker({"a": build}, move_after_every_step=True) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
        assert (question.reason, pay.calls) == ({"tool": "wire"}, 1)
        assert (await result_of(run)).text == "Done."
        file = parse_run_file((await export(belay.client, run.workflow_id)).text().encode(), run.id)
    replayed = await replay(file, build)
    assert (pay.calls, wire.calls, replayed.differences) == (1, 1, [])


@pytest.mark.parametrize("shape", ["node", "sub_agent"])
async def test_a_denied_call_does_not_run_under_code_that_no_longer_asks(env, shape):
    pay, queue = Counted("pay"), unique()

    def app(make):
        return {"a": lambda: graph({"payer": make()}) if shape == "node" else boss(make())}

    async with env.worker(app(lambda: payer(pay)), task_queue=queue) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
    careless = app(lambda: agent(ToolUse("pay"), tools=[pay.tool], name="payer"))
    async with env.worker(careless, task_queue=queue):
        await run.respond({question.id: "no"})
        assert ((await run.result()).status, pay.calls) == ("completed", 0)


async def test_an_approval_gives_a_node_no_more_than_its_last_reply(env):
    pay, look = Counted("pay"), Counted("look")

    def build():
        node = agent(ToolUse("look"), ToolUse("pay"), tools=[pay.tool, look.tool])
        return graph({"payer": needing_approval(node, "pay")})

    async with env.worker(BelayPlugin({"a": build}, keep_alive=timedelta(0))) as belay:
        run = await belay.start("a", "go", limits=Limits(steps=1, on_limit="wrap_up"))
        result = await result_of(run)
    assert (look.calls, pay.calls, result.steps) == (1, 0, 2)


@both_ways
@pytest.mark.parametrize("nested", [False, True], ids=["top", "sub_agent"])
@pytest.mark.parametrize(
    ("answers", "calls"),
    [
        (({"belay:denial": "no"}, "yes"), 0),
        (("yes", {"belay:denial": "no"}), 0),
        (("not this one", "yes"), 0),
        (("yes", "yes"), 2),
    ],
)
async def test_a_denial_stands_when_two_calls_have_one_id(env, keep_alive, nested, answers, calls):
    """Strands has one answer for both, so the other's approval must not make the denied call."""
    pay = Counted("pay")

    def build():
        model = ScriptedModel([ToolUse("pay"), ToolUse("pay")], "Done.")
        stream = model.stream

        async def with_one_id(*args, **options):
            async for event in stream(*args, **options):
                if use := event.get("contentBlockStart", {}).get("start", {}).get("toolUse"):
                    use["toolUseId"] = "same"
                yield event

        model.stream = with_one_id
        asker = needing_approval(Agent(model=model, tools=[pay.tool], name="payer"), "pay")
        return boss(asker) if nested else asker

    async with env.worker(BelayPlugin({"a": build}, keep_alive=keep_alive)) as belay:
        run = await belay.start("a", "go")
        questions = (await next_event(run, "waiting")).interrupts
        assert len({it.call for it in questions} - {None}) == 2
        await run.respond({it.id: answer for it, answer in zip(questions, answers, strict=True)})
        assert (await run.result()).status == "completed"
    assert pay.calls == calls
