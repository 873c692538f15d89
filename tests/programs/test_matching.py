"""A call never gets another call's result."""

import asyncio
import dataclasses
import datetime
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from strands import Agent, tool

from strands_belay import InvalidRequestError, once
from strands_belay.engine.programs.asked import Asked
from strands_belay.engine.state import call_records
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import result_of, stop_at
from tests.programs.support import Work, assert_same_as_plain, run_program, serving, text
from tests.support import next_event, result_texts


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

    async with serving(env, program) as belay:
        result = await result_of(await belay.start("program", "go"), "run_again")
    assert result.output == {it: f"the balance of {it}" for it in ("ada", "bob")}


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


async def test_a_pools_jobs_end_in_their_first_order_however_long_each_takes(env):
    orders, end, ended = [], Gate(), {topic: threading.Event() for topic in "abcd"}
    fetch = once(str.upper)

    def job(topic):
        fetch(topic)
        if not orders and (before := {"a": "d", "d": "b", "b": "c"}.get(topic)):
            ended[before].wait()
        return topic

    def program(prompt):
        with ThreadPoolExecutor(4) as pool:
            jobs, order = [pool.submit(job, topic) for topic in "abcd"], ""
            if orders:
                pool.shutdown()  # Every job is done by the time that `as_completed` looks.
            for done in as_completed(jobs):
                order += done.result()
                ended[done.result()].set()
        orders.append(order)
        once(on_crash="retry")(end.block)()

    async with serving(env, program, moves=False) as belay:
        await stop_at(run := await belay.start("program", "go"), end)
        end.open()
        await result_of(await run.resume())
    assert orders == ["cbda", "cbda"]


async def test_a_changed_prompt_is_shown_to_a_person_before_any_tool_runs_again(env):
    work, tickets, end = Work(), itertools.count(), Gate()

    def program(prompt):
        paid = text(work.agent("payer", uses_tool=True)(f"Pay ticket {next(tickets)}"))
        end.block()
        return paid

    line = program.__code__.co_firstlineno + 1
    async with serving(env, program, moves=False) as belay:
        await stop_at(run := await belay.start("program", "go"), end)
        end.open()
        run = await run.resume()
        [question] = (await next_event(run, "waiting")).interrupts
        with pytest.raises(InvalidRequestError, match="use_recorded"):
            await run.respond({question.id: "yes"})
        assert (await result_of(run, "stop")).status == "stopped"
        result = await result_of(await run.resume(), "run_again")
    assert (question.kind, question.reason["line"]) == ("changed_course", f"{__file__}:{line}")
    assert question.reason["differences"] == [
        {"part": "the prompt", "recorded": "Pay ticket 0", "now": "Pay ticket 1"}
    ]
    assert work.effects == ["Pay ticket 0", result.text[6:-1]] != ["Pay ticket 0"] * 2


async def test_one_answer_gives_a_call_its_record_through_every_later_move(env):
    work, tickets = Work(), itertools.count()

    def program(prompt):
        paid = text(work.agent("payer", uses_tool=True)(f"Pay ticket {next(tickets)}"))
        return text(work.agent("next", uses_tool=True)(paid))

    async with serving(env, program) as belay:
        run = await belay.start("program", "go")
        [question] = (await next_event(run, "waiting")).interrupts
        await run.respond({question.id: "use_recorded"})
        assert (await run.result()).text == "next(payer(Pay ticket 0))"
    assert work.effects == ["Pay ticket 0", "payer(Pay ticket 0)"]


@pytest.mark.parametrize("answer", ["use_recorded", "run_again"])
async def test_one_answer_covers_a_loop_whose_system_prompt_was_edited(env, answer):
    work, end, edits = Work(), Gate(), iter(["Old.", "New.", "New."])

    def program(prompt):
        rules = next(edits)
        for item in "abc":
            work.agent(uses_tool=True, system_prompt=rules)(item)
        end.block()

    async with serving(env, program, moves=False) as belay:
        await stop_at(run := await belay.start("program", "go"), end)
        end.open()
        run = await run.resume()
        [question] = (await next_event(run, "waiting")).interrupts
        await run.respond({question.id: answer})
        await run.result()
    assert "".join(work.effects) == ("abc" if answer == "use_recorded" else "abcabc")


async def test_a_call_with_no_effects_to_repeat_just_runs(env):
    work, tickets, end = Work(), itertools.count(), Gate()

    def program(prompt):
        said = text(work.agent()(f"Ticket {next(tickets)}"))
        end.block()
        return said

    async with serving(env, program, moves=False) as belay:
        await stop_at(run := await belay.start("program", "go"), end)
        end.open()
        assert (await (await run.resume()).result()).text == "agent(Ticket 1)"


async def test_the_time_is_no_difference(env):
    work, stamps = Work(), []

    @once
    def stamp(when, seconds):
        stamps.append(when)

    def program(prompt):
        stamp(now := datetime.datetime.now(datetime.UTC), time.time())
        agent = work.agent(uses_tool=True, system_prompt=f"It is {now}.")
        agent(f"Pay at {now.isoformat()}")
        agent("Again")

    async with serving(env, program) as belay:
        assert (await (await belay.start("program", "go")).result()).status == "completed"
    assert (len(stamps), len(work.effects)) == (1, 2)


@dataclasses.dataclass
class Login:
    user: str
    password: str


async def test_a_question_shows_no_password(env):
    users, end = iter(["ada", "bob"]), Gate()

    @once
    def connect(login, url, api_key): ...

    def program(prompt):
        user = next(users)
        connect(Login(user, f"hunter{user}"), f"db://{user}:hunter{user}@{user}", f"hunter{user}")
        end.block()

    async with serving(env, program, moves=False) as belay:
        await stop_at(run := await belay.start("program", "go"), end)
        [question] = (await next_event(run := await run.resume(), "waiting")).interrupts
        await run.stop()
    assert len(question.reason["differences"]) == 3
    assert "'ada'" in question.reason["message"] and "hunter" not in str(question.reason)


async def test_once_makes_that_program_work(env):
    def build(work):
        now = once(itertools.count().__next__)
        return lambda prompt: text(work.agent(uses_tool=True)(f"Pay at {now()} and {now()}."))

    await assert_same_as_plain(env, build)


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


async def test_records_with_the_digests_of_format_2_are_found(env, monkeypatch):
    work, end, charges = Work(), Gate(), []

    @once
    def charge(login):
        charges.append(login.user)

    def program(prompt):
        for user in ("ada", "bob"):
            charge(Login(user, ""))
            work.agent(uses_tool=True)(user)
        end.block()

    async with serving(env, program, moves=False) as belay:
        with monkeypatch.context() as format_2:
            format_2.setattr(Asked, "digest", property(lambda ask: ask.in_format_2()))
            format_2.setattr(Asked, "stored", lambda *args, **kwargs: {})
            await stop_at(run := await belay.start("program", "go"), end)
        end.open()
        assert (await result_of(await run.resume())).status == "completed"
    assert charges == work.effects == ["ada", "bob"]


async def test_an_agent_that_has_written_itself_a_tool_carries_on(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools").mkdir()
    work, end = Work(), Gate()
    source = "from strands import tool\n@tool\ndef added() -> str:\n    'New.'\n    return ''\n"

    def program(prompt):
        agent = work.agent(uses_tool=True, load_tools_from_directory=True)
        agent("Write a tool.")
        (tmp_path / "tools" / "added.py").write_text(source)
        end.block()
        return sorted(agent.tool_names)

    async with serving(env, program, moves=False) as belay:
        await stop_at(run := await belay.start("program", "go"), end)
        end.open()
        assert (await result_of(await run.resume())).output == ["act", "added"]
    assert work.effects == ["Write a tool."]
