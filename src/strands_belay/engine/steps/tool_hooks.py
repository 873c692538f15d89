"""Fires the hooks that come before tools once, however often the run moves after them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from strands.hooks import BeforeToolCallEvent, BeforeToolsEvent
from strands.interrupt import Interrupt

from strands_belay.contract.errors import TooLargeError
from strands_belay.engine.internals import interrupts
from strands_belay.engine.state.hook_log import fire_once
from strands_belay.engine.steps.invocation import AgentInvocation

_APPROVALS = {"y", "yes", "t", "trust", "true", "ok", "allow", "approve", "approved"}
_REFUSED = "This call was not made, because the person who was asked about it did not approve it."


async def fire_before_tools(
    invocation: AgentInvocation, event: BeforeToolsEvent
) -> list[Interrupt]:
    log = invocation.progress.hooks
    earlier = log.get("tools")
    fired, asked = await fire_once(event, event.agent.hooks, earlier, invocation.attempt.state.id)
    if earlier is None and not asked:
        event.cancel = event.cancel or unread_refusal(invocation, interrupts.BEFORE_TOOLS) or False
    if fired and not (asked or event.cancel):
        log["tools"] = fired
        invocation.record()
    return asked


async def fire_before_tool_call(
    invocation: AgentInvocation, event: BeforeToolCallEvent, slot: str
) -> list[Interrupt]:
    progress, key = invocation.progress, f"call:{slot}"
    if raised := interrupts.unanswered(event.agent, progress.raised.get(slot, ())):
        return raised
    use, tool, earlier = event.tool_use, event.selected_tool, progress.hooks.get(key)
    if choice := progress.choices.get(slot):
        event.tool_use = choice.get("use", use)
        if "tool" in choice:
            event.selected_tool = _registered(invocation, choice["tool"])
    fired, asked = await fire_once(event, event.agent.hooks, earlier, invocation.attempt.state.id)
    if earlier is None and not asked:
        refusal = unread_refusal(invocation, interrupts.before_tool_call(use["toolUseId"]))
        event.cancel_tool = event.cancel_tool or refusal or False
    if asked:
        record_interrupts(invocation, slot, asked)
    if not fired or asked or event.cancel_tool:
        return asked
    choice = {} if event.tool_use is use else {"use": event.tool_use}
    if (chosen := event.selected_tool) is not tool:
        choice["tool"] = chosen.tool_name if chosen else None
    # If the hooks chose a tool that the agent does not have, only they can choose it again.
    if _registered(invocation, choice.get("tool")) is chosen or chosen is tool:
        progress.hooks[key] = fired
        if choice:
            progress.choices[slot] = choice
        invocation.record()
    return asked


def record_interrupts(invocation: AgentInvocation, slot: str, raised: Iterable[Interrupt]) -> None:
    """Nobody is asked until the batch ends. If the run moves first, they are raised from this."""
    if not invocation.attempt.lifecycle.is_interrupted:
        invocation.progress.raised[slot] = [interrupt.id for interrupt in raised]
        with suppress(TooLargeError):  # The record at the end of the batch fails the run for it.
            invocation.record()


def unread_refusal(invocation: AgentInvocation, asked_by: str) -> str | None:
    """Why a call must not run, if a person was asked about it and no code has read the answer.

    A deploy can remove the hook that asked. Only that hook knew what its answers meant, so anything
    but a plain yes is taken as a no.
    """
    answers = interrupts.unread_answers(invocation.agent, invocation.answered, asked_by)
    return None if all(str(it).strip().lower() in _APPROVALS for it in answers) else _REFUSED


def _registered(invocation: AgentInvocation, name: str | None) -> Any:
    return invocation.agent.tool_registry.registry.get(name or "")
