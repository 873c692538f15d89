"""What a program changes while one of its calls is under way is not made twice by a replay."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from types import SimpleNamespace

import pytest
from strands import Agent, tool
from strands.hooks import BeforeInvocationEvent

from strands_belay import BelayPlugin
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import result_of, stop_at
from tests.state.test_held_data import calling


async def outcome(env, program):
    plugin = BelayPlugin(programs={"p": program})
    async with env.worker(plugin, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("p", "go"))
    return result.error or result.text, result.not_restored


async def outcome_after_a_stop(env, program):
    """The run moves only once, when the program has got to the function that it is given."""
    gate = Gate()

    async def last_call():
        await Agent(model=ScriptedModel([gate, "Done."])).invoke_async("go")

    async with env.worker(BelayPlugin(programs={"p": lambda prompt: program(last_call)})) as belay:
        await stop_at(run := await belay.start("p", "go"), gate)
        gate.open()
        result = await result_of(await run.resume())
    return result.error or result.text, result.not_restored


@pytest.mark.parametrize("how", ["task", "thread", "same count"])
async def test_a_change_while_the_call_waits_for_its_model_is_made_once(env, how):
    shared_gate = Gate()

    async def program(prompt):
        data = SimpleNamespace(rows=[], calls=0, ticks=0)

        @tool
        def note() -> str:
            """Add a row."""
            data.rows.append("tool")
            data.calls += 1
            return "noted"

        gate = Gate() if how == "thread" else shared_gate
        agent = Agent(model=ScriptedModel(ToolUse("note"), [gate, "Done."]), tools=[note])
        with ThreadPoolExecutor() as pool:
            start = pool.submit(agent, "go") if how == "thread" else agent.invoke_async("go")
            call = asyncio.wrap_future(start) if how == "thread" else asyncio.create_task(start)
            # A call on a thread must be waiting or over, or the two would run at once.
            entered = asyncio.create_task(gate.entered())
            await asyncio.wait([entered, call], return_when=asyncio.FIRST_COMPLETED)
            entered.cancel()
            while not data.calls:  # After a move, the call has yet to be restored.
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


@pytest.mark.parametrize("who", ["the caller", "a task", "the code after another call"])
async def test_a_tasks_change_while_a_tool_runs_is_made_once(env, who):
    async def program(last_call):
        data = SimpleNamespace(rows=[], calls=0, ticks=0)
        began, changed = asyncio.Event(), asyncio.Event()

        @tool
        async def note() -> str:
            """Add a row."""
            data.rows.append("tool")
            began.set()
            await changed.wait()
            data.calls += 1
            return "noted"

        async def change():
            await began.wait()
            if who == "the code after another call":
                await Agent(model=ScriptedModel("Hello.")).invoke_async("go")
            data.rows.append("program")
            data.ticks += 1
            changed.set()

        agent = Agent(model=ScriptedModel(ToolUse("note"), "Done."), tools=[note])
        call = asyncio.create_task(agent.invoke_async("go"))
        call.add_done_callback(lambda _: began.set())
        await (change() if who == "the caller" else asyncio.create_task(change()))
        await call
        await last_call()
        return f"{data.rows} {data.ticks} {data.calls}"

    assert await outcome_after_a_stop(env, program) == ("['tool', 'program'] 1 1", [])


@pytest.mark.parametrize("who", ["the program", "a thread", "a task", "nobody"])
async def test_a_change_beside_a_tool_on_another_thread_is_named(env, who):
    def program(last_call):
        ticks, rows = 0, []
        began, changed = threading.Event(), threading.Event()

        @tool
        def note() -> str:
            """Add a row."""
            if who == "nobody":
                rows.append(ticks)
            else:
                began.set()
                changed.wait()
            return "noted"

        def change():
            nonlocal ticks
            began.wait()
            ticks += 1
            changed.set()

        async def change_in_a_task():
            await asyncio.to_thread(began.wait)
            change()

        agent = Agent(model=ScriptedModel(ToolUse("note"), "Done."), tools=[note])
        with ThreadPoolExecutor() as pool:
            call = pool.submit(agent, "go")
            call.add_done_callback(lambda _: began.set())
            if who == "the program":
                change()
            elif who == "a thread":
                pool.submit(change)
            elif who == "a task":
                asyncio.run(change_in_a_task())
            call.result()
        asyncio.run(last_call())
        return str(rows)

    expected = ("[0]", []) if who == "nobody" else ("[]", ["note.ticks"])
    assert await outcome_after_a_stop(env, program) == expected


class Listener:
    def __init__(self):
        self.heard = []

    def __call__(self, message=None, **event):
        self.heard.extend([message["role"]] if message else [])


async def test_what_a_listener_beside_other_tasks_would_count_twice_is_named(env):
    async def program(last_call):
        agent = Agent(model=ScriptedModel("One."), callback_handler=(listener := Listener()))
        await asyncio.gather(agent.invoke_async("go"))
        await last_call()
        return str(listener.heard)

    text, not_restored = await outcome_after_a_stop(env, program)
    assert not_restored == ["Listener.heard"], text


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
