"""Runs share one event loop and one worker loop, and a stop of one must not touch the others."""

import asyncio
import threading
import time
from contextlib import suppress

import pytest
from pydantic import BaseModel, field_serializer
from strands import Agent, hooks, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.multiagent import GraphBuilder

from strands_belay.engine.runner.patching import patch_process
from strands_belay.engine.runtime.threads import Interrupted, Interruptible, InterruptibleCoroutine
from strands_belay.engine.steps.scope import current_scope
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import result_of, stop_at
from tests.support import Counted, eventually, result_texts, scripted


def spin_until(event):
    """Block in Python code, where an exception that is sent to this thread would be raised."""
    while not event.is_set():
        time.sleep(0.001)


@pytest.mark.parametrize("running", ["target", "bystander"])
async def test_an_interrupt_is_raised_only_while_its_own_coroutine_has_the_loop(running):
    blocking, released, bodies = threading.Event(), threading.Event(), []

    async def work(name):
        await asyncio.sleep(0)
        if name == running:
            blocking.set()
            spin_until(released)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        return name

    async def target():
        bodies.append(InterruptibleCoroutine(work("target")))
        return await bodies[0]

    async def both():
        return await asyncio.gather(target(), work("bystander"), return_exceptions=True)

    ending = asyncio.ensure_future(asyncio.to_thread(asyncio.run, both()))
    await asyncio.to_thread(blocking.wait)
    bodies[0].interrupt()
    released.set()
    first, second = await ending
    assert second == "bystander"
    assert isinstance(first, asyncio.CancelledError) if running == "target" else first == "target"


def test_an_interrupt_that_races_with_the_end_of_a_function_never_reaches_what_follows():
    """The thread alternates between guarded and other code, while another interrupts it."""
    current, done, hits, escaped = [Interruptible()], threading.Event(), [], []

    def alternate():
        try:
            while len(hits) < 200:
                current[0] = body = Interruptible()
                try:
                    body.run(time.sleep, 0)
                except Interrupted:
                    hits.append(body)
                time.sleep(0)
        except Interrupted as error:
            escaped.append(error)
        finally:
            done.set()

    threading.Thread(target=alternate, daemon=True).start()
    while not done.is_set():
        current[0].interrupt()
        time.sleep(0)
    assert (len(hits), escaped) == (200, [])


async def test_a_stopped_tool_that_lingers_gets_no_other_runs_tool_interrupted(env):
    lingering, blocking, released = Gate(), threading.Event(), threading.Event()

    @tool
    async def linger() -> str:
        """Ignore a cancellation, so that the stop goes on to raise an exception in the loop."""
        with suppress(asyncio.CancelledError):
            await lingering.wait()
        await lingering.wait()
        return "late"

    @tool
    async def hog() -> str:
        """Keep the loop for the whole of the other run's stop."""
        blocking.set()
        spin_until(released)
        return "untouched"

    agents = {
        "a": scripted(ToolUse("linger"), tools=[linger]),
        "b": scripted(ToolUse("hog"), "Done.", tools=[hog]),
    }
    async with env.worker(agents) as belay:
        stopped = await belay.start("a", "go")
        await lingering.entered()
        other = await belay.start("b", "go")
        try:
            await eventually(blocking.is_set)
            await stop_at(stopped, lingering)
        finally:
            released.set()
            lingering.open()
        assert (await result_of(other)).status == "completed"
        assert result_texts(await other.messages()) == ["untouched"]


async def test_none_of_an_apps_code_runs_under_the_lock_that_heartbeats_wait_for(env):
    ran, locked, gate = set(), set(), Gate()

    def note(place):
        if scope := current_scope.get():
            ran.add(place)
            if scope.tree.attempt.lock._is_owned():
                locked.add(place)
        return True

    class Manager(NullConversationManager):
        def get_state(self):
            return note("get_state") and super().get_state()

        def apply_management(self, agent, **options):
            note("apply_management")

    class Answer(BaseModel):
        number: int

        @field_serializer("number")
        def serialize(self, number):
            return note("serializer") and number

    event_types = [
        getattr(hooks, f"{when}{what}Event")
        for when in ("Before", "After")
        for what in ("Invocation", "ModelCall", "Tools", "ToolCall")
    ]

    def agent(*replies, **options):
        built = Agent(
            model=ScriptedModel(*replies),
            tools=[Counted().tool],
            conversation_manager=Manager(),
            callback_handler=lambda **event: note("callback_handler"),
            **options,
        )
        for kind in [*event_types, hooks.MessageAddedEvent]:
            built.add_hook(lambda event: note(type(event).__name__) and None, kind)
        return built

    def factory():
        builder = GraphBuilder()
        first = agent(ToolUse("work"), ToolUse("Answer", number=1), structured_output_model=Answer)
        builder.add_node(first, "a")
        builder.add_node(agent(ToolUse("work"), gate), "b")
        builder.add_edge("a", "b", lambda state: note("condition"))
        builder.set_max_node_executions(2)
        graph = builder.build()
        graph.hooks.add_callback(hooks.AfterNodeCallEvent, lambda event: note("node") and None)
        return graph

    async with env.worker({"a": factory}, move_after_every_step=True) as belay:
        await stop_at(await belay.start("a", "go"), gate)
    others = "get_state apply_management serializer callback_handler condition node"
    assert ran == {*others.split(), "MessageAddedEvent", *(it.__name__ for it in event_types)}
    assert locked == set()


def test_a_thread_that_is_starting_another_can_be_interrupted():
    """With no guard around `Thread.start`, about one try in three hangs on Python 3.11."""
    patch_process()
    for _ in range(30):
        body, has_begun, raised = Interruptible(), threading.Event(), []

        def start_threads(has_begun=has_begun):
            while True:
                threading.Thread(target=has_begun.set).start()

        def run(body=body, raised=raised, start_threads=start_threads):
            with pytest.raises(Interrupted):
                body.run(start_threads)
            raised.append(True)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        has_begun.wait()
        body.interrupt()
        thread.join(10)
        assert raised
