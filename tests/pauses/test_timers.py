"""`sleep`, and questions that expire."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest
from strands import Agent, tool

from strands_belay import (
    AgentSpec,
    BelayPlugin,
    ConflictError,
    InvalidRequestError,
    ToolPolicy,
    once,
    sleep,
    sleep_until,
)
from strands_belay.engine.steps import pause
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.pauses.reasons import Approval
from tests.pauses.support import DAY, LOCATE, calling, fire, nap, paused
from tests.support import Counted, all_events, needing_approval, next_event, segments

SOON = timedelta(seconds=1)


@pytest.fixture
def no_sleep_is_short(monkeypatch):
    monkeypatch.setattr(pause, "SHORT_SLEEP_SECONDS", 0)


def repeatable(function):
    """An agent whose one tool may run again, and so may leave its worker to sleep."""
    policies = {function.tool_name: ToolPolicy(on_crash="retry")}
    return AgentSpec(lambda: calling(function.tool_name, tools=[function]), tools=policies)


@pytest.mark.parametrize(("keep_alive", "passes"), [(DAY, 1), (timedelta(0), 2)])
async def test_a_real_timer_wakes_the_run_no_sooner_than_its_time(
    env, no_sleep_is_short, keep_alive, passes
):
    entered = []

    @tool
    async def wait() -> str:
        """Wait."""
        entered.append(time.time())
        await sleep(timedelta(seconds=entered[0] + 3 - time.time()))
        return str(time.time() - entered[0] >= 3)

    async with env.worker(BelayPlugin({"a": repeatable(wait)}, keep_alive=keep_alive)) as belay:
        run = await belay.start("a", "go")
        [timer] = (await next_event(run, "paused")).pauses
        assert (await run.result()).text == "True"
    assert (timer.kind, timer.name, len(entered)) == ("timer", "wait", passes)
    assert timer.until.timestamp() == pytest.approx(entered[0] + 3, abs=0.5)


async def test_a_short_sleep_just_sleeps_and_is_not_slept_again(env):
    passes = []

    @tool
    async def wait() -> str:
        """Wait."""
        passes.append(began := time.monotonic())
        await sleep(SOON)
        passes[-1] = time.monotonic() - began >= 0.9
        await sleep_until(datetime.now() - DAY)
        await sleep_until(datetime.now(UTC) + DAY)
        return "woke"

    async with env.worker(BelayPlugin({"a": repeatable(wait)}, keep_alive=timedelta(0))) as belay:
        run = await belay.start("a", "go")
        [timer] = (await paused(run)).pauses
        await fire(env, run, timer)
        assert ((await run.result()).text, passes) == ("woke", [True, False])


async def test_any_other_tool_sleeps_where_it_is_and_for_an_hour_at_most(env, no_sleep_is_short):
    mails = []

    @tool
    async def remind() -> str:
        """Send a mail, and wait."""
        mails.append(1)
        await sleep(SOON / 2)
        await sleep(timedelta(minutes=61))
        return "sent"

    agents = {"a": lambda: calling("remind", tools=[remind])}
    async with env.worker(BelayPlugin(agents, keep_alive=timedelta(0))) as belay:
        result = await (await belay.start("a", "go")).result()
    assert "over an hour" in result.text and "on_crash='retry'" in result.text
    assert mails == [1]


async def test_a_sleep_that_ends_while_another_tool_runs_goes_on_in_place(env, no_sleep_is_short):
    work = Counted(gate=Gate())
    uses = ToolUse("nap", seconds=0.3), "work"
    async with env.worker({"a": lambda: calling(*uses, tools=[nap, work.tool])}) as belay:
        run = await belay.start("a", "go")
        await next_event(run, "tool_finished", where=lambda it: it.tool.status == "success")
        work.gate.open()
        assert (await run.result()).text == "slept, work 1"
    naps = [it for it in await all_events(run) if it.tool and it.tool.name == "nap"]
    assert [it.tool.status for it in naps] == ["running", "paused", "running", "success"]


async def test_a_deadline_ends_a_sleeping_run_and_its_history_does_not_grow(env):
    async with env.worker({"a": lambda: calling("nap", tools=[nap])}) as belay:
        run = await belay.start("a", "go", timeout=timedelta(seconds=4))
        result = await run.result()
    [history] = await segments(env, run.id)
    assert (result.status, result.unknown_calls) == ("timed_out", [])
    # Six of the events are those of the activity that closes a run which was kept alive.
    assert len(history.events) < 45 + 6


async def test_a_program_sleeps_between_calls_and_repeats_none(env):
    model, stamps = ScriptedModel("checked"), []

    @once
    def stamp():
        stamps.append(len(stamps))
        return stamps[-1]

    async def monitor(prompt):
        said = []
        for _ in range(3):
            said.append(f"{stamp()} {await Agent(model=model).invoke_async(prompt)}".strip())
            await sleep(datetime.now(UTC) + DAY - datetime.now(UTC))
        return ", ".join(said)

    async with env.worker(BelayPlugin(programs={"a": monitor})) as belay:
        run, cursor = await belay.start("a", "go"), None
        for _ in range(3):
            cursor = (event := await next_event(run, "paused", after=cursor)).cursor
            await fire(env, run, event.pauses[0])
        assert (await run.result()).text == "0 checked, 1 checked, 2 checked"
    assert model.calls == 3


async def test_a_programs_other_branch_is_not_held_up_by_a_sleep(env):
    model = ScriptedModel("done")

    async def slow_then_call(prompt):
        await asyncio.sleep(1.5)
        return await Agent(model=model).invoke_async(prompt)

    async def program(prompt):
        _, answer = await asyncio.gather(sleep(DAY), slow_then_call(prompt))
        return str(answer).strip()

    async with env.worker(BelayPlugin(programs={"a": program})) as belay:
        run = await belay.start("a", "go")
        progress = await paused(run)
        assert progress.steps == 1
        await fire(env, run, progress.pauses[0])
        assert ((await run.result()).text, model.calls) == ("done", 1)


@pytest.mark.parametrize("on_crash", ["retry", "report"])
async def test_a_once_function_before_a_sleep_is_not_repeated(env, on_crash, no_sleep_is_short):
    charges = []

    @once
    def charge():
        charges.append(1)

    @tool
    async def buy() -> str:
        """Buy."""
        charge()
        await sleep(SOON)
        return "bought"

    spec = AgentSpec(
        lambda: calling("buy", tools=[buy]), tools={"buy": ToolPolicy(on_crash=on_crash)}
    )
    async with env.worker({"a": spec}) as belay:
        assert ((await (await belay.start("a", "go")).result()).text, charges) == ("bought", [1])


async def test_a_tools_timeout_counts_its_sleep(env):
    spec = AgentSpec(lambda: calling("nap", tools=[nap]), tools={"nap": ToolPolicy(timeout=SOON)})
    async with env.worker({"a": spec}) as belay:
        assert "timed out after 1 s" in (await (await belay.start("a", "go")).result()).text


async def test_a_tool_that_gives_up_on_its_sleep_goes_on(env):
    other = Counted(gate=Gate())

    @tool
    async def impatient() -> str:
        """Wait a little."""
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sleep(DAY), 0.2)
        other.gate.open()
        return "gave up"

    spec = AgentSpec(
        lambda: calling("impatient", "work", tools=[impatient, other.tool]),
        tools={"impatient": ToolPolicy(on_crash="retry")},
    )
    async with env.worker({"a": spec}) as belay:
        assert (await (await belay.start("a", "go")).result()).text == "gave up, work 1"


async def test_a_question_beside_a_sleep_is_asked_at_once_and_acted_on_as_strands_would(env):
    """Strands goes on from an interrupt only once the calls beside it have ended."""

    def nested():
        helper = needing_approval(calling("send", tools=Approval.tools), "send").as_tool(
            name="helper"
        )
        return calling("nap", ToolUse("helper", input="go"), tools=[nap, helper])

    async with env.worker({"a": nested}) as belay:
        run = await belay.start("a", "go")
        pauses = {it.kind: it for it in (await paused(run)).pauses}
        assert pauses.keys() == {"timer", "interrupt"}
        await run.respond({"q1": "yes"})
        assert (await run.progress()).steps == 2
        await fire(env, run, pauses["timer"])
        assert (await run.result()).text == "slept, sent"


@pytest.mark.parametrize("duration", [-SOON, timedelta(days=40_000), 5, None])
async def test_a_bad_duration_is_refused(duration):
    with pytest.raises(InvalidRequestError, match="duration must be"):
        await sleep(duration)
    with pytest.raises(InvalidRequestError, match="answer_timeout must be"):
        AgentSpec(calling, answer_timeout=duration or timedelta(0))


async def test_outside_belay_it_only_sleeps():
    agent = calling(ToolUse("nap", seconds=0.01), tools=[nap], callback_handler=None)
    assert str(await agent.invoke_async("go")).strip() == "slept"


def asking(**options):
    return AgentSpec(lambda: Approval().prepare(calling("send", tools=Approval.tools)), **options)


async def test_an_expired_question_gets_the_default_and_refuses_a_late_answer(env):
    async with env.worker({"a": asking(answer_timeout=SOON, default_answer="no")}) as belay:
        run = await belay.start("a", "go")
        [question] = (await next_event(run, "waiting")).interrupts
        answered = await next_event(run, "answered")
        with pytest.raises(ConflictError):
            await run.respond({"q1": "yes"})
        assert (await run.result()).text == "Refused."
    assert (answered.input, answered.time >= question.expires_at) == ({"q1": "no"}, True)


async def test_with_no_default_the_run_stops_and_a_resume_asks_again(env):
    queue = "expiring"
    async with env.worker({"a": asking(answer_timeout=SOON)}, task_queue=queue) as belay:
        run = await belay.start("a", "go")
        stop = (await run.result()).stop
        assert (stop.cause, stop.reason) == (
            "unanswered",
            "Nobody answered the question q1 in time.",
        )
        assert (await all_events(run))[-1].result.stop == stop
    async with env.worker({"a": asking(answer_timeout=DAY)}, task_queue=queue):
        run = await run.resume()
        await paused(run)
        await run.respond({"q1": "yes"})
        assert (await run.result()).text == "sent"


async def test_the_default_is_no_answer_for_a_client_tool(env):
    spec = AgentSpec(lambda: calling("locate"), answer_timeout=SOON, default_answer="no")
    async with env.worker({"a": spec}) as belay:
        result = await (await belay.start("a", "go", client_tools=[LOCATE])).result()
    assert result.stop.cause == "unanswered"
