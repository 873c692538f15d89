"""An owner's allowance, their queue, and what only the operator may do."""

import asyncio

import pytest
from temporalio.worker import Replayer

from strands_belay import (
    AgentSpec,
    Belay,
    BelayError,
    BelayPlugin,
    ForbiddenError,
    InvalidRequestError,
    Limits,
    OwnerLimits,
)
from strands_belay.contract import names, owners
from strands_belay.engine.attempt.ledgers import LedgerLink
from strands_belay.testing import Gate, ToolUse
from strands_belay.workflows import ledger
from tests.pauses.support import PRICES
from tests.support import Counted, all_events, eventually, needing_approval, next_event, scripted


def tireless(**spec):
    return AgentSpec(scripted(ToolUse("work"), tools=[Counted().tool]), prices=PRICES, **spec)


def asking():
    return needing_approval(scripted(ToolUse("work"), "Done.", tools=[Counted().tool])(), "work")


def ledger_of(belay, owner):
    return belay.client.get_workflow_handle(names.owners_ledger_id(belay.task_queue, owner))


async def has_queued(belay, count):
    return (await belay.spend()).queued == count


async def test_all_of_an_owners_runs_share_one_allowance(env):
    def limits(owner):
        return OwnerLimits(cost=0.9, per="month") if owner == "ann" else None

    plugin = BelayPlugin({"a": tireless(limits=Limits(steps=6))}, owner_limits=limits)
    async with env.worker(plugin) as belay:
        ann = belay.as_owner("ann")
        assert (await ann.spend()).used.cost == 0
        runs = [await ann.start("a", "go") for _ in range(4)]
        results = await asyncio.gather(*(run.result() for run in runs))
        assert sum(it.steps for it in results) == 5
        assert {it.stop.reason for it in results} == {
            "Its owner's allowance of $0.9 for this month is spent."
        }
        spending = await belay.spend("ann")
        assert (spending.used.cost, spending.used.steps, spending.limit) == (1, 5, {"cost": 0.9})
        assert spending.resets_at.day == 1
        assert (await (await runs[0].resume()).result()).steps == 0
        assert (await (await belay.as_owner("bob").start("a", "go")).result()).steps == 6
        assert (await belay.spend("bob")).used is None
        with pytest.raises(ForbiddenError):
            await ann.spend("bob")
        history = await ledger_of(belay, "ann").fetch_history()
    await Replayer(workflows=[], plugins=[plugin]).replay_workflow(history)


async def test_model_calls_within_a_block_write_nothing_to_the_ledger(env):
    plugin = BelayPlugin({"a": tireless()}, owner_limits=lambda _: OwnerLimits(tokens=10**8))
    async with env.worker(plugin) as belay:
        await (await belay.as_owner("ann").start("a", "go", limits=Limits(steps=30))).result()
        assert (await belay.spend("ann")).used.tokens == 30 * 15
        events = (await ledger_of(belay, "ann").fetch_history()).events
    # It enters, makes a first call alone, draws a block and leaves. A stall can add one or two.
    assert (
        sum(it.HasField("workflow_execution_update_accepted_event_attributes") for it in events) < 8
    )


async def test_only_the_operator_can_add_to_an_allowance(env):
    async def limits(owner):
        return OwnerLimits(steps=1, on_limit="ask")

    async with env.worker(BelayPlugin({"a": tireless()}, owner_limits=limits)) as belay:
        run = await belay.as_owner("ann").start("a", "go")
        first = await next_event(run, "waiting")
        assert (first.interrupts[0].name, first.interrupts[0].answered_by) == (
            "allowance",
            "operator",
        )
        with pytest.raises(ForbiddenError):
            await run.respond({"q1": {"steps": 2}})
        with pytest.raises(InvalidRequestError, match="how much to add"):
            await belay.get(run.workflow_id).respond({"q1": "wrap_up"})
        await belay.get(run.workflow_id).respond({"q1": {"steps": 2}})
        await next_event(run, "waiting", after=first.cursor)
        await run.respond({"q2": "stop"})
        result = await run.result()
        assert (result.steps, result.stop.by) == (3, "ann")
        assert (await belay.spend("ann")).limit == {"steps": 3}


async def test_runs_past_running_are_queued_and_a_run_that_waits_gives_up_its_place(env):
    gate, order = Gate(), []
    agents = {
        "asks": asking,
        "holds": scripted([gate, "Done."]),
        "notes": scripted(lambda messages: order.append(messages[0]["content"][0]["text"]) or "."),
    }
    async with env.worker(BelayPlugin(agents, owner_limits=lambda _: OwnerLimits(running=1))) as it:
        ann = it.as_owner("ann")
        await next_event(asked := await ann.start("asks", "go"), "waiting")
        await ann.start("holds", "go")
        await gate.entered()
        await asked.respond({"q1": "yes"})
        late, dropped = await ann.start("notes", "late"), await ann.start("notes", "dropped")
        urgent = await ann.start("notes", "urgent", priority=1)
        await eventually(lambda: has_queued(ann, 4))
        await dropped.stop()
        assert (await dropped.result()).status == "stopped"
        assert (await (await it.as_owner("bob").start("notes", "bob")).result()).steps == 1
        assert [(await run.progress()).status for run in (asked, late)] == ["queued", "queued"]
        gate.open()
        for run in (asked, late, urgent):
            assert (await run.result()).status == "completed"
        started = (await it.client.get_workflow_handle(urgent.workflow_id).fetch_history()).events[
            0
        ]
    assert order == ["bob", "urgent", "late"]
    priority = started.workflow_execution_started_event_attributes.priority
    assert (priority.priority_key, priority.fairness_key) == (1, owners.prefix("ann"))


async def test_what_a_run_held_comes_back_though_nobody_tells_the_ledger(env, monkeypatch):
    def lose_the_last_word(link, request, send=LedgerLink.send):
        return asyncio.Future() if request.leaves else send(link, request)

    monkeypatch.setattr(ledger, "_SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(LedgerLink, "send", lose_the_last_word)
    gate = Gate()
    agents = {"holds": scripted(ToolUse("work"), gate, tools=[Counted().tool]), "a": tireless()}
    plugin = BelayPlugin(agents, owner_limits=lambda _: OwnerLimits(steps=30, running=1))
    async with env.worker(plugin) as belay:
        ann = belay.as_owner("ann")
        first = await ann.start("holds", "go")
        await gate.entered()
        await belay.client.get_workflow_handle(first.workflow_id).terminate()
        assert (await (await ann.start("a", "go")).result()).steps == 29
        gate.open()


@pytest.mark.parametrize(
    ("limits", "words"),
    [(lambda owner: 1 / 0, "owner_limits raised ZeroDivisionError"), (str, "must return an Owner")],
)
async def test_a_run_is_refused_if_its_allowance_cannot_be_known(env, limits, words):
    async with env.worker(BelayPlugin({"a": tireless()}, owner_limits=limits)) as belay:
        result = await (await belay.as_owner("ann").start("a", "go")).result()
        with pytest.raises(BelayError, match="owner_limits raised"):
            await belay.spend("ann")
    assert (result.status, result.steps) == ("failed", 0)
    assert words in result.error


async def test_an_owner_can_lower_an_agents_limits_and_only_the_operator_can_raise_them(env):
    async with env.worker({"a": tireless(limits=Limits(steps=3))}) as belay:
        ann = belay.as_owner("ann")
        refused = await (await ann.start("a", "go", limits=Limits(steps=4))).result()
        assert (refused.error_type, refused.steps) == ("ForbiddenError", 0)
        wrapping = await ann.start("a", "go", limits=Limits(on_limit="wrap_up"))
        assert (await wrapping.result()).steps == 3
        refused = await (await wrapping.resume(limits=Limits(steps=4), fork=True)).result()
        assert refused.error_type == "ForbiddenError"
        raised = await belay.get(wrapping.workflow_id).resume(limits=Limits(steps=4))
        assert (await raised.result()).steps == 4
        inherited = await ann.get(owners.unqualified(raised.id)).resume()
        assert (await inherited.result()).steps == 3

        run = await ann.start("a", "go", limits=Limits(steps=1, on_limit="ask"))
        first = await next_event(run, "waiting")
        with pytest.raises(ForbiddenError, match="above 3 steps"):
            await run.respond({"q1": {"steps": 3}})
        await run.respond({"q1": {"steps": 2}})
        second = await next_event(run, "waiting", after=first.cursor)
        for answer in ({"steps": 1}, "wrap_up"):
            with pytest.raises(ForbiddenError):
                await run.respond({"q2": answer})
        await belay.get(run.workflow_id).respond({"q2": {"steps": 1}})
        await next_event(run, "waiting", after=second.cursor)
        assert (await run.progress()).steps == 4


async def test_last_replies_that_an_owner_asks_for_stay_within_the_agents_limits(env):
    gate = Gate()

    async def program(prompt):
        build = scripted(ToolUse("work"), "Done.", tools=[Counted(gate=gate).tool])
        await asyncio.gather(*(build().invoke_async(f"Part {n}") for n in range(3)))

    plugin = BelayPlugin(programs={"p": AgentSpec(program, limits=Limits(steps=4))})
    async with env.worker(plugin) as belay:
        limits = Limits(steps=3, on_limit="wrap_up")
        run = await belay.as_owner("ann").start("p", "go", limits=limits)
        await gate.entered(3)
        gate.open()
        result = await run.result()
    assert (result.steps, result.stop.cause) == (4, "budget")


async def test_an_approval_can_be_kept_from_its_owner_and_everything_says_who_sent_it(env):
    plugin = BelayPlugin({"a": AgentSpec(asking, answered_by="operator")})
    async with env.worker(plugin) as belay:
        run, other = [await belay.as_owner("ann").start("a", "go") for _ in range(2)]
        for each in (run, other):
            assert (await next_event(each, "waiting")).interrupts[0].answered_by == "operator"
        with pytest.raises(ForbiddenError, match="Only the operator"):
            await run.respond({"q1": "yes"})
        await run.steer("Hurry.")
        await belay.as_operator("maria").get(run.workflow_id).respond({"q1": "yes"})
        await run.result()
    with pytest.raises(ForbiddenError, match="Only the operator"):
        await other.respond({"q1": "yes"})  # With no worker up, the client makes the check.
    await belay.get(other.workflow_id).stop()
    events = [*await all_events(run), *await all_events(other, follow=False)]
    senders = [(it.type, it.by) for it in events if it.by]
    assert senders == [("steered", "ann"), ("answered", "maria"), ("stopping", "operator")]


@pytest.mark.parametrize("priority", [0, 6, 1.5, "1", True])
async def test_a_bad_priority_is_refused(env, priority):
    with pytest.raises(InvalidRequestError, match="priority"):
        await Belay(env.client).start("a", "go", priority=priority)
