"""A program is stopped, resumed, budgeted and continued as an agent is."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from strands import Agent, tool
from strands.hooks import BeforeInvocationEvent

from strands_belay import AgentSpec, BelayPlugin, InvalidRequestError, Limits, ToolPolicy
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import result_of, stop_at
from tests.programs.support import Work, serving, text
from tests.support import eventually, result_texts, unique


def directly(call):
    return call()


def in_an_executor(call):
    with ThreadPoolExecutor() as pool:
        return pool.submit(call).result()


def in_a_thread_pool(call):
    with ThreadPool(1) as pool:
        return pool.apply(call)


def in_a_thread(call):
    results = []
    thread = threading.Thread(target=lambda: results.append(call()))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.parametrize("place", [directly, in_an_executor, in_a_thread_pool, in_a_thread])
async def test_a_stop_ends_the_program_and_a_resume_repeats_nothing(env, place):
    work, gate, exits = Work(), Gate(), []

    def program(prompt):
        try:
            first = text(work.agent("first", uses_tool=True)(prompt))
            second = work.agent("second", uses_tool=True, before=lambda asked: ["So ", gate])
            return text(place(lambda: second(first)))
        finally:
            exits.append(True)

    async with serving(env, program, moves=False) as belay:
        stopped = await stop_at(run := await belay.start("program", "go"), gate)
        assert (stopped.stop.still_running, exits) == ([], [True])
        assert "first(go)" in stopped.text
        gate.open()
        assert (await result_of(await run.resume())).text == "So second(first(go))"
    assert work.effects == ["go", "first(go)"]


async def test_a_stop_ends_code_between_calls(env):
    gate = Gate()
    async with serving(env, lambda prompt: gate.block()) as belay:
        assert (await stop_at(await belay.start("program", "go"), gate)).stop.still_running == []


async def test_a_program_that_swallows_every_error_makes_no_call_after_a_stop(env):
    work, gate, tries = Work(), Gate(), []

    def program(prompt):
        for number in range(20):
            try:
                work.agent(before=lambda asked: [gate])(prompt)
            except BaseException:
                tries.append(number)

    async with serving(env, program, moves=False) as belay:
        await stop_at(await belay.start("program", "go"), gate)
        await eventually(lambda: len(tries) == 20)
    assert len(work.requests) == 1


async def test_one_budget_covers_every_call_in_any_thread(env):
    work = Work()

    def program(prompt):
        with ThreadPoolExecutor(3) as pool:
            return [text(it) for it in pool.map(lambda n: work.agent()(str(n)), range(9))]

    async with serving(env, program, moves=False, limits=Limits(steps=4)) as belay:
        run = await belay.start("program", "go")
        assert ((await result_of(run)).stop.cause, len(work.requests)) == ("budget", 4)
        result = await result_of(await run.resume(limits=Limits(steps=20)))
    assert (result.output, len(work.requests)) == ([f"agent({n})" for n in range(9)], 9)


async def test_a_resume_gives_the_prompt_to_a_call_whose_first_hook_had_raised(env):
    work, errors = Work(), [ValueError("No.")]

    def refuse(event):
        if errors:
            raise errors.pop()

    def program(prompt):
        agent = work.agent()
        agent.add_hook(refuse, BeforeInvocationEvent)
        return text(agent(prompt))

    async with serving(env, program) as belay:
        run = await belay.start("program", "the task")
        assert (await result_of(run)).error == "ValueError: No."
        assert (await result_of(await run.resume())).text == "agent(the task)"


async def test_a_resume_after_an_uncaught_error_makes_only_that_call_again(env):
    work, errors = Work(), [KeyError("not yet")]

    def program(prompt):
        first = text(work.agent("first", uses_tool=True)(prompt))
        return text(work.agent("second", uses_tool=True, before=lambda asked: errors)(first))

    async with serving(env, program, moves=False) as belay:
        run = await belay.start("program", "go")
        assert (await result_of(run)).status == "failed"
        errors.clear()
        assert (await result_of(await run.resume())).text == "second(first(go))"
    assert work.effects == ["go", "first(go)"]


async def test_a_module_level_agent_remembers_the_turns_of_its_own_conversation(env):
    agent, (one, two) = Work().agent(), (unique(), unique())
    async with serving(env, lambda prompt: text(agent(prompt))) as belay:
        answers = [
            (await result_of(await belay.start("program", prompt, conversation=name))).text
            for name, prompt in [(one, "a"), (two, "b"), (one, "c")]
        ]
    assert (answers, agent.messages) == (["agent(a)", "agent(b)", "agent(a+c)"], [])


async def test_a_steer_reaches_the_agent_that_is_at_work(env):
    gate = Gate()
    model = ScriptedModel(
        [gate, ToolUse("missing")], lambda messages: str("Hurry" in str(messages))
    )
    async with serving(env, lambda prompt: text(Agent(model=model)(prompt))) as belay:
        run = await belay.start("program", "go")
        await gate.entered()
        await run.steer("Hurry")
        gate.open()
        result = await result_of(run)
    assert (result.text, result.unread_steers) == ("True", [])


@pytest.mark.parametrize("is_async", [False, True])
async def test_agents_that_a_tool_builds_carry_on_if_the_tool_may_run_again(env, is_async):
    work, gate = Work(), Gate()

    def research(topic: str) -> str:
        notes = text(work.agent("reader", uses_tool=True)(topic))
        return text(work.agent("writer", uses_tool=True, before=lambda asked: [gate])(notes))

    async def research_async(topic: str) -> str:
        return await asyncio.to_thread(research, topic)

    def build():
        model = ScriptedModel(ToolUse("research", topic="x"), lambda it: result_texts(it)[-1])
        function = research_async if is_async else research
        return Agent(model=model, tools=[tool(function, name="research", description="Read.")])

    spec = AgentSpec(build, tools={"research": ToolPolicy(on_crash="retry")})
    async with env.worker({"a": spec}, move_after_every_step=True) as belay:
        await stop_at(run := await belay.start("a", "go"), gate)
        gate.open()
        assert (await result_of(await run.resume())).text == "writer(reader(x))"
    assert work.effects == ["x", "reader(x)"]


@pytest.mark.parametrize(
    ("arguments", "change"),
    [
        ({"programs": {"p": lambda: 1}}, "must take the prompt"),
        ({"programs": {"p": lambda a, b, c: 1}}, "must take the prompt"),
        ({"programs": {"p": Work().agent()}}, "Put it in agents="),
        ({"agents": {"p": lambda a, b: 1}}, "put it in programs="),
        ({"agents": {"p": "researcher"}}, "Give an Agent"),
        ({"agents": {"p": Work().agent()}, "programs": {"p": str}}, "both an agent and a program"),
    ],
)
def test_what_cannot_be_run_is_refused_with_the_change_to_make(arguments, change):
    with pytest.raises(InvalidRequestError, match=change):
        BelayPlugin(**arguments)
