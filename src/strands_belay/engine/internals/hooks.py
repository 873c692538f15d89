"""Fires some of an event's callbacks, by Strands' own rules for order and interrupts."""

import inspect
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from strands.hooks import AfterModelCallEvent, AfterToolCallEvent, HookRegistry
from strands.interrupt import Interrupt

_invoke_callbacks = inspect.unwrap(HookRegistry.invoke_callbacks_async)


async def fire(event: Any, callbacks: Iterable[Any]) -> list[Interrupt]:
    """`callbacks` is read lazily: each is taken only once the one before it has returned."""
    registry = SimpleNamespace(get_callbacks_for=lambda _: callbacks)
    _, interrupts = await _invoke_callbacks(registry, event)
    return list(interrupts)


async def fire_all(event: Any) -> list[Interrupt]:
    return await fire(event, event.agent.hooks.get_callbacks_for(event))


def will_retry(event: AfterToolCallEvent) -> bool:
    """Whether Strands makes the call again, now that its hooks have seen the result."""
    from strands.tools.executors._executor import ToolExecutor

    return not event.cancel_message and ToolExecutor._should_retry(event.agent, event)


def count_attempts_from(event: AfterModelCallEvent, count: int) -> None:
    """Raise the event's `attempt_count` to `count`. Strands counts further retries from there."""
    object.__setattr__(event, "attempt_count", max(event.attempt_count, count))


def next_attempt_count(event: AfterModelCallEvent) -> int:
    """The `attempt_count` of the agent's next model call, now that its hooks have seen this one."""
    return event._next_attempt_count() if event.retry else 1


def is_bookkeeping(callback: Any) -> bool:
    """Whether a callback only tracks `as_tool(delegate=True)` calls, and so must always fire."""
    from strands.agent._agent_delegation import AgentDelegation

    return isinstance(getattr(callback, "__self__", None), AgentDelegation)


async def tell_bookkeeping(event: AfterToolCallEvent, selected_tool: Any) -> None:
    """Show a recorded tool result to Strands' delegation, so that it still ends the turn."""
    finished = AfterToolCallEvent(
        agent=event.agent,
        selected_tool=selected_tool,
        tool_use=event.tool_use,
        invocation_state=event.invocation_state,
        result=event.result,
    )
    await fire(finished, filter(is_bookkeeping, event.agent.hooks.get_callbacks_for(finished)))
