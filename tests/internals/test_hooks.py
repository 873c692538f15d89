"""Fails when Strands changes how it fires hooks, retries tools or tracks delegation."""

import pytest
from strands.hooks import AfterModelCallEvent, AfterToolCallEvent, BeforeToolCallEvent

from strands_belay.engine.internals import hooks
from strands_belay.testing import ToolUse
from tests.internals.support import agent_of
from tests.support import Counted

USE = {"toolUseId": "1", "name": "work", "input": {}}


async def test_callbacks_of_both_kinds_are_taken_one_at_a_time_and_interrupts_are_collected():
    event, log = BeforeToolCallEvent(agent_of(), None, USE, {}), []

    async def second(event):
        log.append("second")
        event.interrupt("b")

    def callbacks():
        yield lambda event: log.append("first") or event.interrupt("a")
        log.append("between")
        yield second

    asked = await hooks.fire(event, callbacks())
    assert (log, [it.name for it in asked]) == (["first", "between", "second"], ["a", "b"])


async def test_fire_all_keeps_strands_order():
    agent, log = agent_of(), []
    for name in "abc":
        agent.add_hook(lambda event, name=name: log.append(name), AfterToolCallEvent)
    result = {"toolUseId": "1", "status": "success", "content": []}
    event = AfterToolCallEvent(agent, None, USE, {}, result)
    await agent.hooks.invoke_callbacks_async(event)
    await hooks.fire_all(event)
    assert log == [*"cba", *"cba"]


@pytest.mark.parametrize("case", ["retry", "no_retry", "agent_cancelled", "tool_cancelled"])
async def test_will_retry_says_what_strands_then_does(case):
    agent, predicted = agent_of(ToolUse("work"), "Done.", tools=[Counted().tool]), []

    def before(event):
        event.cancel_tool = case == "tool_cancelled"

    def after(event):
        event.retry = case != "no_retry" and not predicted
        if case == "agent_cancelled":
            agent.cancel()
        predicted.append(hooks.will_retry(event))

    agent.add_hook(before, BeforeToolCallEvent)
    agent.add_hook(after, AfterToolCallEvent)
    await agent.invoke_async("go")
    assert predicted == ([True, False] if case == "retry" else [False])


@pytest.mark.parametrize(("start", "counts"), [(1, [1, 2, 3, 1]), (5, [5, 6, 7, 1])])
async def test_strands_counts_model_retries_on_from_the_count_that_it_is_given(start, counts):
    agent, seen, predicted = agent_of(ToolUse("work"), "Done.", tools=[Counted().tool]), [], []

    def after(event):
        if not seen:
            hooks.count_attempts_from(event, start)
        seen.append(event.attempt_count)
        event.retry = len(seen) < 3
        predicted.append(hooks.next_attempt_count(event))

    agent.add_hook(after, AfterModelCallEvent)
    await agent.invoke_async("go")
    assert (seen, predicted) == (counts, [*counts[1:], 1])


@pytest.mark.parametrize("told", [True, False])
async def test_a_delegates_recorded_result_ends_the_turn_once_the_bookkeeping_is_told(told):
    helper = agent_of(name="helper").as_tool(delegate=True)
    agent = agent_of(ToolUse("helper", input="Help."), "Went on.", tools=[helper])
    fire = agent.hooks.invoke_callbacks_async

    async def replay(event):
        """Give the call a result with neither its hooks nor its tool run, as after a move."""
        if isinstance(event, BeforeToolCallEvent):
            event.cancel_tool = True
        elif isinstance(event, AfterToolCallEvent):
            event.result = {**event.result, "status": "success", "content": [{"text": "Kept."}]}
            if told:
                await hooks.tell_bookkeeping(event, helper)
        else:
            return await fire(event)
        return event, []

    agent.hooks.invoke_callbacks_async = replay
    assert str(await agent.invoke_async("go")).strip() == ("Kept." if told else "Went on.")


def test_an_apps_hook_is_not_bookkeeping():
    assert not any(map(hooks.is_bookkeeping, [print, lambda event: None, Counted().__init__]))
