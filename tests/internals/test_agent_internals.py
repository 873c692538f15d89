"""Fails when Strands changes a private field or method that `internals/agent_internals.py` uses."""

import inspect
import json

import pytest
from pydantic import BaseModel
from strands import Agent, ModelRetryStrategy, ToolContext, tool
from strands.hooks import AfterToolsEvent, BeforeInvocationEvent, BeforeModelCallEvent
from strands.tools import ToolProvider

from strands_belay.engine.internals import agent_internals
from strands_belay.engine.internals.agent_internals import EventLoop
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import Provider
from tests.internals.support import agent_of
from tests.support import Counted


class Answer(BaseModel):
    number: int


def with_loop(agent, on_start=lambda loop: None):
    """Put an `EventLoop` around the agent's own, as a run does. Returns those that were made."""
    run_cycles, loops = agent._execute_event_loop_cycle, []

    def run(*arguments):
        loops.append(loop := EventLoop(agent, *arguments))
        on_start(loop)
        return loop.run_flat(run_cycles)

    agent._execute_event_loop_cycle = run
    agent.add_hook(lambda event: loops[-1].end_cycle(), AfterToolsEvent)
    return loops


def saves_at(agent, event_type, save=lambda loop: loop.save(belay_cancels=lambda: False)):
    """What `save` gives at each event of one type, after a trip through JSON."""
    loops, saved = with_loop(agent), []
    agent.add_hook(lambda event: saved.append(json.loads(json.dumps(save(loops[-1])))), event_type)
    return saved


def test_what_an_agent_was_built_with_can_be_read():
    class Tools(ToolProvider):
        async def load_tools(self, **options):
            return [Counted().tool]

        def add_consumer(self, *arguments, **options): ...
        def remove_consumer(self, *arguments, **options): ...

    readers = (
        agent_internals.has_tool_providers,
        agent_internals.structured_output_model,
    )
    full = agent_of(
        tools=[Tools()],
        structured_output_model=Answer,
    )
    assert [read(agent_of()) for read in readers] == [False, None]
    assert [read(full) for read in readers] == [True, Answer]


def test_an_agent_whose_retries_are_off_is_told_from_others():
    strategies = [None, ModelRetryStrategy(max_attempts=1), ModelRetryStrategy(max_attempts=2)]
    agents = [*(agent_of(retry_strategy=it) for it in strategies), agent_of()]
    assert [agent_internals.retries_are_off(it) for it in agents] == [True, True, False, False]


def test_the_version_of_the_state_rises_with_every_change_and_nothing_else_changes_it():
    agent, versions = agent_of(), []
    for change in (lambda it: it.set("a", [1]), lambda it: it.set("a", [2])):
        change(agent.state)
        versions.append(agent_internals.state_version(agent))
    agent.state.get("a").append(3)
    agent.state.get()["a"].append(3)
    assert (agent.state.get(), agent_internals.state_version(agent)) == ({"a": [2]}, versions[1])
    agent.state.delete("a")
    assert versions[0] < versions[1] < agent_internals.state_version(agent)


async def test_the_models_state_is_what_the_model_is_given_and_leaves():
    class Stateful(ScriptedModel):
        async def stream(self, messages, *arguments, model_state, **options):
            model_state["response_id"] += 1
            async for event in super().stream(messages):
                yield event

    agent = Agent(model=Stateful("Done."), callback_handler=None)
    snapshot = agent.take_snapshot(include=["model_state"])
    snapshot.data["model_state"] = {"response_id": 41}
    agent.load_snapshot(snapshot)
    await agent.invoke_async("go")
    assert agent.take_snapshot(include=["model_state"]).data["model_state"] == {"response_id": 42}


async def test_the_stack_stops_growing_unseen_by_hooks():
    depths, invocations = [], []

    def reply(messages):
        depths.append(len(inspect.stack(0)))
        return ToolUse("work") if len(depths) < 40 else "Done."

    work = Counted()
    agent = agent_of(reply, tools=[work.tool])
    agent.add_hook(lambda event: invocations.append(event), BeforeInvocationEvent)
    with_loop(agent)
    assert str(await agent.invoke_async("go")).strip() == "Done."
    assert (len(depths), work.calls, len(invocations)) == (40, 39, 1)
    assert max(depths[20:]) == max(depths[:20])


async def test_forced_structured_output_is_saved_and_loaded():
    def build(*replies):
        model = Provider(*replies)
        return Agent(model=model, structured_output_model=Answer, callback_handler=None)

    first, second = build("Seven.", ToolUse("Answer", number=7)), build(ToolUse("Answer", number=7))
    saved = saves_at(first, BeforeModelCallEvent)
    await first.invoke_async("go")
    with_loop(second, lambda loop: loop.load(saved[1]))
    await second.invoke_async("go")
    unforced, forced = first.model.tool_choices
    assert (unforced, second.model.tool_choices) == (None, [forced]) and forced


async def test_failed_structured_outputs_count_on_after_a_load():
    first, second = (
        agent_of(ToolUse("Answer", number="x"), structured_output_model=Answer) for _ in "12"
    )
    limits, saved = {"structured_output_attempts": 3}, saves_at(first, BeforeModelCallEvent)
    await first.invoke_async("go", limits=limits)
    with_loop(second, lambda loop: loop.load(saved[2]))
    await second.invoke_async("go", limits=limits)
    assert (first.model.calls, second.model.calls) == (3, 1)


@pytest.mark.filterwarnings("ignore:.*stop_event_loop:DeprecationWarning")
@pytest.mark.parametrize(
    "end_the_turn",
    [
        lambda context: context.agent.cancel(message="Enough."),
        lambda context: context.agent.cancel(message="Enough.", after_current_tools=True),
        lambda context: context.invocation_state["request_state"].update(stop_event_loop=True),
    ],
    ids=["cancel", "cancel_after_tools", "request_state"],
)
async def test_a_tools_request_to_end_the_turn_is_saved_and_loaded(end_the_turn):
    saved = []

    @tool(context=True)
    def act(tool_context: ToolContext) -> str:
        """End the turn in the first agent, and only load that in the second."""
        if saved:
            second_loops[0].load(saved[0])
        else:
            end_the_turn(tool_context)
            saved.append(json.loads(json.dumps(first_loops[0].save(belay_cancels=lambda: False))))
        return "acted"

    first, second = (agent_of(ToolUse("act"), "Went on.", tools=[act]) for _ in "12")
    first_loops, second_loops = with_loop(first), with_loop(second)
    expected, result = await first.invoke_async("go"), await second.invoke_async("go")
    assert (result.stop_reason, str(result)) == (expected.stop_reason, str(expected))
    assert (first.model.calls, second.model.calls) == (1, 1)


@pytest.mark.parametrize("limits", [{"turns": 4}, {"total_tokens": 60}, {"output_tokens": 20}])
async def test_strands_own_limits_count_on_after_a_load(limits):
    first, second = (agent_of(ToolUse("work"), tools=[Counted().tool]) for _ in "12")
    saved = saves_at(first, BeforeModelCallEvent, lambda it: [it.has_limits, it.save_usage()])
    expected = await first.invoke_async("go", limits=limits)
    has_limits, before_the_third_call = saved[2]
    with_loop(second, lambda loop: loop.load_usage(before_the_third_call, repeats_a_cycle=True))
    result = await second.invoke_async("go", limits=limits)
    assert (has_limits, first.model.calls, second.model.calls) == (True, 4, 2)
    assert result.stop_reason == expected.stop_reason


async def test_an_ordinary_loop_has_no_limits_and_nothing_to_save():
    agent = agent_of()
    saved = saves_at(
        agent,
        BeforeModelCallEvent,
        lambda it: [it.has_limits, it.save(belay_cancels=lambda: False)],
    )
    await agent.invoke_async("go")
    assert saved == [[False, {}]]
