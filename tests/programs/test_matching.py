"""A call never gets another call's result."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from strands import Agent, tool

from strands_belay import once
from strands_belay.engine.state import call_records
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import result_of, stop_at
from tests.programs.support import Work, assert_same_as_plain, run_program, serving, text
from tests.support import result_texts


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(call_records, "_LEAST_PATIENCE_SECONDS", 1.0)


def balance_agent(customer):
    @tool
    def balance() -> str:
        """The customer's balance."""
        return f"the balance of {customer}"

    model = ScriptedModel(ToolUse("balance"), lambda messages: result_texts(messages)[-1])
    return Agent(model=model, tools=[balance], callback_handler=None)


async def test_calls_that_begin_in_another_order_get_their_own_results(env):
    work, passes = Work(), itertools.count()

    async def ask(topic):
        return topic, text(await work.agent(uses_tool=True).invoke_async(topic))

    async def program(prompt):
        topics = "abc" if next(passes) % 2 else "cba"
        return dict(await asyncio.gather(*map(ask, topics)))

    result = await run_program(env, program)
    assert result.output == {topic: f"agent({topic})" for topic in "abc"}
    assert sorted(work.effects) == list("abc")


async def test_agents_that_differ_only_in_what_their_tool_was_built_with_are_told_apart(env):
    passes = itertools.count()

    def program(prompt):
        customers = ["ada", "bob"] if next(passes) % 2 else ["bob", "ada"]
        return {it: text(balance_agent(it)("What is my balance?")) for it in customers}

    result = await run_program(env, program)
    if result.status == "completed":
        assert result.output == {it: f"the balance of {it}" for it in ("ada", "bob")}
    else:
        assert result.error_type == "ChangedCourseError"


async def test_equal_calls_in_parallel_each_keep_their_own_result(env):
    """Each branch then asks about its own sample, so a swap would change the program's course."""
    work, samples = Work(), itertools.count()

    async def sample(name):
        model = ScriptedModel(lambda messages: f"sample-{next(samples)}")
        drawn = text(await Agent(model=model, callback_handler=None).invoke_async("Draw."))
        return text(await work.agent(name, uses_tool=True).invoke_async(drawn))

    async def program(prompt):
        return await asyncio.gather(*map(sample, "abc"))

    result = await run_program(env, program)
    assert [answer[2:-1] for answer in sorted(result.output, key=lambda it: it[2:])] == sorted(
        work.effects
    )
    assert (len(work.effects), next(samples)) == (3, 3)


async def test_results_come_back_in_their_first_order_when_the_order_is_in_the_next_prompt(env):
    work, gates, end = Work(), {topic: Gate() for topic in "abc"}, Gate()
    taken = {topic: threading.Event() for topic in gates}

    def program(prompt):
        def ask(topic):
            work.agent(before=lambda asked: [gates[asked]])(topic)
            return topic

        order = ""
        with ThreadPoolExecutor() as pool:
            for job in as_completed([pool.submit(ask, topic) for topic in "abc"]):
                order += job.result()
                taken[job.result()].set()
        return text(work.agent("editor", uses_tool=True, before=lambda asked: [end])(order))

    async with serving(env, program, moves=False) as belay:
        run = await belay.start("program", "go")
        for topic in "cab":
            await gates[topic].entered()
            gates[topic].open()
            await asyncio.to_thread(taken[topic].wait)
        await stop_at(run, end)
        end.open()
        assert (await result_of(await run.resume())).text == "editor(cab)"
    assert work.effects == ["cab"]


async def test_a_changing_prompt_fails_before_any_tool_runs_again_and_names_the_line(env):
    work, clock = Work(), itertools.count()

    def program(prompt):
        work.agent("payer", uses_tool=True)(f"Pay at {next(clock)}.")

    line = program.__code__.co_firstlineno + 1
    async with serving(env, program) as belay:
        result = await result_of(await belay.start("program", "go"))
    assert (result.status, result.error_type) == ("failed", "ChangedCourseError")
    assert f"test_matching.py:{line}" in result.error and "@once" in result.error
    assert len(work.requests) == 1 and not work.effects


async def test_once_makes_that_program_work(env):
    def build(work):
        now = once(itertools.count().__next__)
        return lambda prompt: text(work.agent(uses_tool=True)(f"Pay at {now()} and {now()}."))

    await assert_same_as_plain(env, build)


async def test_a_changed_system_prompt_is_a_changed_course(env):
    work, clock = Work(), itertools.count()
    result = await run_program(
        env, lambda prompt: work.agent(uses_tool=True, system_prompt=f"It is {next(clock)}.")("go")
    )
    assert result.error_type == "ChangedCourseError"


async def test_a_call_that_the_program_timed_out_is_not_made_again(env):
    work, never = Work(), Gate()

    async def program(prompt):
        slow = work.agent("slow", uses_tool=True, before=lambda asked: [never])
        call = asyncio.create_task(slow.invoke_async("first"))
        await never.entered()
        try:
            await asyncio.wait_for(call, 0.1)
        except TimeoutError:
            return text(
                await work.agent("fast", uses_tool=True, before=lambda _: [end]).invoke_async(
                    "second"
                )
            )

    end = Gate()
    async with serving(env, program, moves=False) as belay:
        await stop_at(run := await belay.start("program", "go"), end)
        end.open()
        assert (await result_of(await run.resume())).text == "fast(second)"
    assert (work.effects, never.calls) == (["first", "second"], 1)
