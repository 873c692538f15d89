"""Strands' retry strategy gives up its waits, and its count can pass to another agent."""

from strands import Agent, ModelRetryStrategy
from strands.hooks import AfterModelCallEvent
from strands.types.exceptions import ModelThrottledException

from strands_belay.engine.internals import retry_strategy
from strands_belay.testing import ScriptedModel


async def test_a_loaded_strategy_goes_on_with_the_next_delay_and_the_attempts_that_are_left():
    saved, outcomes = {}, []
    for _ in range(3):
        strategy = ModelRetryStrategy(max_attempts=3, initial_delay=100)
        agent = Agent(model=ScriptedModel(""), retry_strategy=strategy)
        retry_strategy.load(agent, saved)
        event = AfterModelCallEvent(agent=agent, exception=ModelThrottledException("Slow down."))
        with retry_strategy.deferring_delays(agent, lambda: False) as delays:
            await agent.hooks.invoke_callbacks_async(event)
        saved = retry_strategy.save(agent)
        outcomes.append((event.retry, delays))
    assert outcomes == [(True, [100]), (True, [200]), (False, [])]
