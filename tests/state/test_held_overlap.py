"""What a program changes while one of its calls is under way is not made twice by a replay."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from types import SimpleNamespace

import pytest
from strands import Agent, tool
from strands.hooks import BeforeInvocationEvent

from strands_belay import BelayPlugin
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import result_of
from tests.state.test_held_data import calling


async def outcome(env, program):
    plugin = BelayPlugin(programs={"p": program})
    async with env.worker(plugin, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("p", "go"))
    return result.error or result.text, result.not_restored


@pytest.mark.parametrize("how", ["task", "thread", "same count"])
async def test_a_change_while_the_call_waits_for_its_model_is_made_once(env, how):
    gate = Gate()

    async def program(prompt):
        data = SimpleNamespace(rows=[], calls=0, ticks=0)

        @tool
        def note() -> str:
            """Add a row."""
            data.rows.append("tool")
            data.calls += 1
            return "noted"

        agent = Agent(model=ScriptedModel(ToolUse("note"), [gate, "Done."]), tools=[note])
        with ThreadPoolExecutor() as pool:
            start = pool.submit(agent, "go") if how == "thread" else agent.invoke_async("go")
            call = asyncio.wrap_future(start) if how == "thread" else asyncio.create_task(start)
            while not (gate.calls and data.calls):
                await asyncio.sleep(0.01)
            data.rows.append("program")
            data.ticks += 1
            data.calls += how == "same count"
            gate.open()
            await call
        await calling("nothing").invoke_async("This one moves the run.")
        return f"{data.rows} {data.ticks} {data.calls}"

    text, not_restored = await outcome(env, program)
    if how == "same count":
        assert not_restored == ["note.data"]
    else:
        assert (text, not_restored) == ("['tool', 'program'] 1 1", [])


async def test_a_callback_handler_hears_each_word_once(env):
    def program(prompt):
        words = []

        def listen(data="", **event):
            words.extend(data.split())

        Agent(model=ScriptedModel("One two."), callback_handler=listen)("go")
        calling("nothing")("This one moves the run.")
        return str(words)

    assert await outcome(env, program) == ("['One', 'two.']", [])


tenant = ContextVar("tenant")


async def test_a_replayed_call_sets_its_context_variable_again_or_names_it(env):
    async def program(prompt):
        for value in (["live"], "ann"):
            agent = calling()
            agent.add_hook(lambda event, value=value: tenant.set(value), BeforeInvocationEvent)
            await agent.invoke_async("go")
        await calling("nothing").invoke_async("This one moves the run.")
        return tenant.get()

    assert await outcome(env, program) == ("ann", [f"{__name__}:tenant"])
