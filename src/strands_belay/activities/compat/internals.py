"""Everything private that Belay uses of Strands. `tests/test_strands_internals.py` guards it."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from strands import Agent
from strands.hooks import AfterToolsEvent

from strands_belay.contract.wire import Json

_CYCLES = 4


def has_session_manager(agent: Agent) -> bool:
    return agent._session_manager is not None


def has_tool_providers(agent: Agent) -> bool:
    return bool(agent.tool_registry._tool_providers)


def structured_output_model(agent: Agent) -> Any:
    return agent._default_structured_output_model


def flatten_recursion(agent: Agent) -> None:
    """Make the agent's event loop start afresh every few cycles, unseen by its hooks.

    Strands recurses once a cycle, so each event passes through every earlier cycle, and at about
    320 the stack overflows. Invoking the agent again would cure that too, but would fire its
    invocation hooks and let its conversation manager trim in mid-run.
    """
    cycle, count = agent._execute_event_loop_cycle, 0

    def count_cycle(event: AfterToolsEvent) -> None:
        nonlocal count
        count += 1
        agent._checkpointing = count % _CYCLES == 0

    async def cycles(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        unwound = True
        while unwound:
            unwound = agent._checkpointing = False
            async with aclosing(cycle(*args, **kwargs)) as events:
                async for event in events:
                    if "stop" in event and event["stop"][0] == "checkpoint":
                        unwound = True
                    else:
                        yield event

    agent.add_hook(count_cycle, AfterToolsEvent)
    setattr(agent, "_execute_event_loop_cycle", cycles)  # noqa: B010


def interrupts_of(snapshot: Json) -> Json | None:
    """The part of a snapshot's interrupt state that the messages do not imply."""
    state = snapshot["interrupt_state"]
    return (
        {"open": state["interrupts"], "active": state["activated"]} if state["interrupts"] else None
    )


def interrupt_state(interrupts: Json | None, reply: Json | None, results: list[Json]) -> Json:
    """Interrupt state for a snapshot. Strands then runs only the tools that have no result."""
    active = bool(results or (interrupts and interrupts["active"]))
    state: Json = {"interrupts": interrupts["open"] if interrupts else {}, "context": {}}
    state["activated"] = active
    if active and reply:
        state["pending_tool_execution"] = {
            "assistant_message": reply,
            "completed_tool_results": results,
        }
    return state
