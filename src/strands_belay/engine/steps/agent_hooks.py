"""Every hook event of an agent in a run passes through here, before the agent's own hooks."""

from collections.abc import Awaitable, Callable
from typing import Any

from strands import hooks as events
from strands.interrupt import Interrupt

from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.requests.request import as_messages
from strands_belay.engine.internals.hooks import fire_all
from strands_belay.engine.state.hook_log import fire_once
from strands_belay.engine.steps import model_steps, tool_steps
from strands_belay.engine.steps.invocation import AgentInvocation


async def fire(invocation: AgentInvocation, event: Any) -> list[Interrupt]:
    invocation.restore_conversation_manager()
    if invocation.is_moving and type(event) in _FIRED_BY_CANCELLATION:
        return []  # The invocation goes on in the next attempt, so for its hooks it has not ended.
    if (handler := _HANDLERS.get(type(event))) is None:
        return await fire_all(event)
    try:
        return await handler(invocation, event)
    except TooLargeError as error:
        await invocation.fail(error)


async def _before_invocation(
    invocation: AgentInvocation, event: events.BeforeInvocationEvent
) -> list[Interrupt]:
    if not invocation.recorded:
        return await fire_all(event)
    agent, log, added = invocation.agent, invocation.progress.hooks, event.messages
    if (earlier := log.get("invocation")) is not None and invocation.prompt:
        prompt: Any = as_messages(invocation.prompt)
        event.messages = prompt
    fired, asked = await fire_once(
        event,
        agent.hooks,
        earlier,
        invocation.attempt.state.id,
        watch=lambda: (id(agent.model), list(agent.tool_registry.registry)),
        with_new_hooks=False,
    )
    # A hook that finds its set-up in place changes nothing, but must still fire after a move.
    before = invocation.progress.hooks_of_last_pass
    log["invocation"] = {name: holder or before.get(name, "") for name, holder in fired.items()}
    if earlier is not None:
        event.messages = added
    return asked


async def _after_invocation(
    invocation: AgentInvocation, event: events.AfterInvocationEvent
) -> list[Interrupt]:
    invocation.progress.end_pass()
    return await fire_all(event)


_HANDLERS: dict[type, Callable[[AgentInvocation, Any], Awaitable[list[Interrupt]]]] = {
    events.BeforeInvocationEvent: _before_invocation,
    events.BeforeModelCallEvent: model_steps.before_model_call,
    events.AfterModelCallEvent: model_steps.after_model_call,
    events.MessageAddedEvent: model_steps.message_added,
    events.BeforeToolsEvent: tool_steps.before_tools,
    events.BeforeToolCallEvent: tool_steps.before_tool_call,
    events.AfterToolCallEvent: tool_steps.after_tool_call,
    events.AfterToolsEvent: tool_steps.after_tools,
    events.AfterInvocationEvent: _after_invocation,
}
_FIRED_BY_CANCELLATION = {
    events.AfterModelCallEvent,
    events.MessageAddedEvent,
    events.AfterToolsEvent,
    events.AfterInvocationEvent,
}
