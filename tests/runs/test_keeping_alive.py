"""A run goes on with the same objects through a pause or a rollover on a healthy worker."""

import asyncio
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest
from strands import Agent, tool

from strands_belay import BelayPlugin, InvalidRequestError, Limits, sleep
from strands_belay.engine.attempt import clock
from strands_belay.engine.runner import kept_runs
from strands_belay.engine.steps import pause
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import result_of
from tests.support import (
    all_events,
    eventually,
    next_event,
    own_worker,
    segments,
    unique,
    watched_text,
)

HOUR = timedelta(hours=1)


@tool(context=True)
def ask(tool_context) -> str:
    """Ask a person."""
    return tool_context.interrupt("go-on", reason="Sure?")


class Factory:
    """Its agents count in a generator, which is live and so cannot be recorded."""

    def __init__(self, *replies):
        self.replies, self.built, self.closed, self.counted = replies, [], [], []

    @asynccontextmanager
    async def build(self, run):
        numbers = (number for number in range(1, 1000))

        @tool
        def count() -> str:
            """Count."""
            self.counted.append(next(numbers))
            return "counted"

        self.built.append(run.run_id)
        yield Agent(model=ScriptedModel(*self.replies), tools=[count, ask])
        self.closed.append(run.run_id)

    def plugin(self, **options):
        return BelayPlugin({"a": self.build}, **{"keep_alive": HOUR, **options})


def counting_around_a_question():
    return Factory(ToolUse("count"), ToolUse("ask"), ToolUse("count"), "done")


async def waiting(belay, **options):
    run = await belay.start("a", "go", **options)
    await next_event(run, "waiting")
    return run


@pytest.mark.parametrize(("keep_alive", "builds"), [(HOUR, 1), (timedelta(0), 2)])
async def test_an_approval_builds_nothing_again_unless_keep_alive_is_zero(env, keep_alive, builds):
    factory = counting_around_a_question()
    async with env.worker(factory.plugin(keep_alive=keep_alive)) as belay:
        assert (await result_of(await belay.start("a", "go"))).text == "done"
    assert len(factory.built) == len(factory.closed) == builds
    assert factory.counted == ([1, 2] if keep_alive else [1, 1])


async def test_rollovers_build_nothing_again(env):
    factory = Factory(*[ToolUse("count")] * 15, "done")
    async with env.worker(factory.plugin(rollover_after=5)) as belay:
        run = await belay.start("a", "go")
        result = await run.result()
        assert watched_text(await all_events(run)) == result.text == "done"
    assert len(await segments(env, run.workflow_id)) > 2
    assert (len(factory.built), factory.counted) == (1, list(range(1, 16)))


async def test_a_question_about_the_budget_builds_nothing_again(env):
    factory = Factory(ToolUse("count"), ToolUse("count"), "done")
    async with env.worker(factory.plugin()) as belay:
        run = await belay.start("a", "go", limits=Limits(steps=1, on_limit="ask"))
        assert (await result_of(run, {"steps": 1})).text == "done"
    assert (len(factory.built), factory.counted) == (1, [1, 2])


async def test_a_steer_sent_during_the_pause_reaches_the_next_model_call(env):
    factory = Factory(ToolUse("ask"), lambda messages: messages[-1]["content"][-1]["text"])
    async with env.worker(factory.plugin()) as belay:
        run = await waiting(belay)
        await run.steer("Be brief.")
        assert (await result_of(run)).text == "Be brief."
    assert len(factory.built) == 1


async def test_a_program_keeps_its_stack_and_its_text(env):
    mails = []

    def program(prompt):
        mails.append(prompt)
        yield "Asking. "
        yield str(Agent(model=ScriptedModel(ToolUse("ask"), "done"), tools=[ask])(prompt))

    async with env.worker(BelayPlugin(programs={"a": program}, keep_alive=HOUR)) as belay:
        run = await belay.start("a", "go")
        assert (await result_of(run)).text == "Asking. done\n"
        assert "retrying" not in [event.type for event in await all_events(run)]
    assert mails == ["go"]


async def test_a_program_that_gives_up_on_its_sleep_goes_on_at_once(env):
    is_paused = []

    async def program(prompt):
        sleeping = asyncio.ensure_future(sleep(HOUR))
        await eventually(lambda: is_paused)
        sleeping.cancel()
        return "gave up"

    async with env.worker(BelayPlugin(programs={"a": program}, keep_alive=HOUR)) as belay:
        run = await belay.start("a", "go")
        is_paused.append(await next_event(run, "paused"))
        assert (await result_of(run)).text == "gave up"


async def test_a_kept_run_holds_no_slot_and_adds_no_history(env):
    factory = counting_around_a_question()
    async with env.worker(factory.plugin(), max_concurrent_activities=1) as belay:
        first = await waiting(belay)
        handle = env.client.get_workflow_handle(first.workflow_id)
        second = await waiting(belay)
        before = await handle.describe()
        assert (await result_of(second)).text == "done"
        assert (await handle.describe()).history_length == before.history_length
        assert not before.raw_description.pending_activities
        assert (await result_of(first)).text == "done"
    assert factory.built == [first.id, second.id]


async def test_a_stop_closes_a_kept_run_before_its_result(env):
    factory = counting_around_a_question()
    async with env.worker(factory.plugin()) as belay:
        run = await waiting(belay)
        assert factory.closed == []
        await run.stop()
        result = await run.result()
        assert (result.status, result.unknown_calls, factory.closed) == ("stopped", [], [run.id])
        assert (await result_of(await run.resume())).text == "done"


async def test_a_terminated_run_is_closed_too(env, monkeypatch):
    monkeypatch.setattr(kept_runs, "CHECK_SECONDS", 0.1)
    factory = counting_around_a_question()
    async with env.worker(factory.plugin()) as belay:
        run = await waiting(belay)
        await env.client.get_workflow_handle(run.workflow_id).terminate()
        await eventually(lambda: factory.closed == [run.id])


@pytest.mark.parametrize(
    "bound", [{"keep_alive": timedelta(seconds=0.2)}, {"max_kept_alive": 1}], ids=["time", "count"]
)
async def test_past_a_bound_the_oldest_is_closed_and_later_restored(env, bound):
    factory = counting_around_a_question()
    async with env.worker(factory.plugin(**bound)) as belay:
        first, _ = await waiting(belay), await waiting(belay)
        await eventually(lambda: factory.closed[:1] == [first.id])
        assert (await result_of(first)).text == "done"
    assert factory.built.count(first.id) == 2
    assert sorted(factory.closed) == sorted(factory.built)


async def test_another_worker_takes_a_run_whose_own_has_gone(env):
    factory, queue = counting_around_a_question(), unique()
    async with env.worker(factory.plugin(), task_queue=queue) as belay:
        answered, stopped = await waiting(belay), await waiting(belay)
    assert sorted(factory.closed) == sorted(factory.built)
    async with env.worker(factory.plugin(), task_queue=queue):
        await stopped.stop()
        assert (await result_of(answered)).text == "done"
        assert (await stopped.result()).status == "stopped"
        assert (await answered.progress()).attempt == 1


async def test_runs_and_turns_come_back_to_their_own_of_two_workers(env):
    queue, factories = unique(), [Factory(ToolUse("ask"), "one", "two", "three") for _ in "ab"]
    async with (
        env.worker(factories[0].plugin(), task_queue=queue) as belay,
        own_worker(env, factories[1].plugin(), {}, task_queue=queue),
    ):

        async def converse(name):
            for turn in "123":
                await result_of(await belay.start("a", "go", id=name + turn, conversation=name))

        names = [unique() for _ in range(4)]
        for name in names:
            await converse(name)
    for name in names:
        built = [[id for id in it.built if id.startswith(name)] for it in factories]
        assert sorted(built) == [[], [name + turn for turn in "123"]]


async def test_a_sleep_follows_temporals_clock_on_a_worker_that_is_an_hour_behind(env, monkeypatch):
    async def program(prompt):
        await sleep(timedelta(minutes=10))

    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() - 3600)
    monkeypatch.setattr(pause, "SHORT_SLEEP_SECONDS", 0)
    async with env.worker(BelayPlugin(programs={"a": program})) as belay:
        run = await belay.start("a", "go")
        [timer] = (await next_event(run, "paused")).pauses
        await run.stop()
    assert 540 < timer.until.timestamp() - real() <= 600


def test_a_task_that_was_long_on_its_way_is_not_taken_for_a_wrong_clock():
    clock.note(datetime.now(UTC))
    clock.note(datetime.now(UTC) - timedelta(minutes=1))
    assert clock.now() == pytest.approx(time.time(), abs=1)


@pytest.mark.parametrize(
    "options", [{"keep_alive": 60}, {"keep_alive": timedelta(-1)}, {"max_kept_alive": 0}]
)
def test_a_bad_bound_is_refused_by_name(options):
    with pytest.raises(InvalidRequestError, match=next(iter(options))):
        BelayPlugin(**options)
