"""What Belay does around each tool call: replay, permit, policy and the recorded result.

After a move Strands runs the whole batch of tools again. A call that has a recorded result is
given that result, with no hook, middleware or tool run.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, nullcontext
from typing import Any

from strands.hooks import AfterToolCallEvent, AfterToolsEvent, BeforeToolCallEvent, BeforeToolsEvent
from strands.interrupt import Interrupt
from strands.middleware import ExecuteToolContext, ToolResultEvent

from strands_belay.app.toolcall import DurableTool, WaitingTool
from strands_belay.contract import sizes
from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal import messages
from strands_belay.contract.wire import decode, encode, size_of
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.attempt import HeldResult, logger
from strands_belay.engine.attempt.lifecycle import Standing
from strands_belay.engine.internals import hooks, interrupts, tool_kinds
from strands_belay.engine.runtime.isolation import IsolatedTool
from strands_belay.engine.state.hook_log import fire_once
from strands_belay.engine.state.typed_values import name_of_class
from strands_belay.engine.steps import client_tools, policies, sub_agents
from strands_belay.engine.steps.agent_invocation import AgentInvocation, invocation_of
from strands_belay.engine.steps.invocation import Invocation
from strands_belay.engine.steps.scope import Scope, active_scope, path
from strands_belay.engine.steps.tool_call import (
    CallKind,
    ToolEvent,
    ToolPhase,
    accepts,
)
from strands_belay.engine.steps.tool_use import Use, UseCall, current_use, unread_refusal

_ASKING = (CallKind.LOCAL, CallKind.SUB_AGENT)
_ROOM_TO_GO_ON = 64 * sizes.KIB
"""What a large result must leave free, for the model's answer to it."""
_WITHHELD = "The call was made, but a hook failed on its result, so the result is not available."
_TOO_LARGE = (
    "The call was made, but its result is too large to give you: {}. Do not ask for the same again."
)


async def before_tools(invocation: AgentInvocation, event: BeforeToolsEvent) -> list[Interrupt]:
    invocation.progress.detach_reply()
    invocation.progress.reply = event.message
    await invocation.begin_step()
    if not invocation.tree.trackers[invocation.source].has_recorded(event.message):
        invocation.record()
    return await _fire_before_tools(invocation, event)


async def before_tool_call(
    invocation: AgentInvocation, event: BeforeToolCallEvent
) -> list[Interrupt]:
    last = current_use.get()
    is_retry = last and last.call and last.call.phase is ToolPhase.RETRIED
    slot = last.slot if last and is_retry else _slot_of(invocation, event.tool_use)
    if slot and slot in invocation.tree.trackers[invocation.source].record.results:
        current_use.set(Use(invocation, slot, None))
        # Strands' tool for structured output only validates, and must hand its value to Strands.
        event.cancel_tool = not tool_kinds.is_structured_output(event.selected_tool)
        return []
    if slot and not is_retry:
        await invocation.wait_for_an_activity()
    with invocation.attempt.lock:
        allowed = is_retry or not slot or invocation.may_start_a_step
        call = UseCall(invocation, event.tool_use, slot)
    current_use.set(use := Use(invocation, slot, call))
    if not allowed:
        call.cancel()
        await invocation.record_and_halt()
    if slot:
        offered = invocation.attempt.state.client_tools
        event.selected_tool = event.selected_tool or client_tools.find(
            event.tool_use["name"], offered
        )
        asked = await _fire_before_tool_call(invocation, event, slot, call.key)
    else:
        asked = await hooks.fire_all(event)
    current_use.set(use)  # An agent that a hook invoked may have had tool uses in this task.
    if asked:
        call.pause()
    return asked


async def call_tool(context: ExecuteToolContext, next_fn: Any) -> AsyncGenerator[Any, None]:
    """The innermost middleware of every agent."""
    invocation = invocation_of(context.agent)
    if invocation is None or tool_kinds.is_structured_output(context.tool):
        scope = None if invocation else active_scope()
        if scope and (replay := scope.tree.attempt.replay):
            next_fn = replay.direct_tool(scope, next_fn)
        with nullcontext() if invocation else _stoppable():
            async for event in next_fn(context):
                yield event
        return
    call = _prepare(invocation, context)
    permit = e.Call(
        key=call.key,
        id=str(call.id),
        name=context.tool_use["name"],
        source=invocation.source,
        protected=call.policy.on_stop == "finish",
        slot=call.stored_slot(call.id),
    )
    if call.policy.isolate and context.tool:
        context = context.replace(tool=IsolatedTool(context.tool))
    if replay := invocation.attempt.replay:
        next_fn = replay.tool(call, next_fn)

    def start() -> Any:
        if call.kind is CallKind.SUB_AGENT:
            sub_agents.prepare(call)
        return _for_its_own_agent(context, next_fn(context))

    # Middleware that asks again for a call that was only reported gets the same report.
    if call.phase is not ToolPhase.REPORTED:
        making = call.make(dict(context.tool_use), permit, start)
        async with aclosing(making) as events:
            async for event in events:
                if call.slot and call.kind in _ASKING and tool_kinds.is_interrupt(event):
                    entries = call.before_it_runs_again()
                    invocation.record_interrupts(call.slot, event.interrupts, *entries)
                yield _noted(call, event)
    if call.phase is ToolPhase.REPORTED:
        yield _noted(call, ToolResultEvent(call.own_result))


async def _for_its_own_agent(context: ExecuteToolContext, events: Any) -> AsyncGenerator[Any, None]:
    """A graph's branches share `invocation_state`, and another may have run during the permit.

    Strands puts the agent there just before a tool, with some of its parts. A sub-agent's tool
    finds its parent's interrupts that way, and other tools their `agent` argument.
    """
    agent, shared = context.agent, context.invocation_state
    if shared.get("agent") is not agent:
        specs = [{"toolSpec": it} for it in agent.tool_registry.get_all_tool_specs()]
        shared.update(
            agent=agent,
            model=agent.model,
            messages=agent.messages,
            system_prompt=agent.system_prompt,
            tool_config={"tools": specs, "toolChoice": {"auto": {}}},
        )
    async with aclosing(events):
        async for event in events:
            yield event


def _noted(call: UseCall, event: Any) -> Any:
    if isinstance(event, ToolResultEvent):
        call.returned = encode(event.tool_result, exact=True)
        call.error = name_of_class(type(event.exception)) if event.exception else None
    return event


async def after_tool_call(
    invocation: AgentInvocation, event: AfterToolCallEvent
) -> list[Interrupt]:
    """The result is recorded after the agent's hooks, so what they redact is never stored."""
    use = current_use.get()
    if use is None or use.invocation is not invocation:
        return await hooks.fire_all(event)
    if (call := use.call) is None:
        recorded = invocation.tree.trackers[invocation.source].record.results
        event.result = decode(recorded[use.slot or ""])
        tool = invocation.agent.tool_registry.registry.get(event.tool_use["name"])
        await hooks.tell_bookkeeping(event, tool)
        return []
    if not accepts(call.phase, ToolEvent.RESULT_RECORDED):
        return []
    if call.own_result and event.exception:
        # Strands failed to close a tool that ignores cancellation. That is not the tool's result.
        event.result = call.own_result
    try:
        asked = await hooks.fire_all(event)
    except Exception as error:
        failures.forbid_retry(error)  # A retry could not give the hook this result again.
        raise
    finally:
        current_use.set(use)
    try:
        if hooks.will_retry(event) and _retry(call):
            had_failed = (call.returned or {}).get("status") == "error"
            invocation.record(e.Withdraw(key=call.key, at=call.timing, had_failed=had_failed))
        else:
            event.retry = False  # A call that was only reported must not be made after all.
            event.result = _within_limits(call, event.result)
            if not call.is_in_the_background:  # See `background.py`.
                _record_result(call, event.result)
    except TooLargeError as error:
        result = messages.error_result(call.id, str(error))
        invocation.attempt.journal.add(call.result_entry(result))
        call.advance(ToolEvent.RESULT_RECORDED)
        await invocation.fail(error)
    return asked


async def after_tools(invocation: AgentInvocation, event: AfterToolsEvent) -> list[Interrupt]:
    if not invocation.attempt.lifecycle.is_interrupted:
        for call in invocation.foreground:
            if isinstance(call, UseCall) and call.phase is ToolPhase.RETURNED:
                # A hook raised. The raw result may be what it was there to redact.
                _record_result(call, messages.error_result(call.id, _WITHHELD))
        if _would_move_while_it_ends(invocation):
            await invocation.record_and_halt()
        invocation.close_calls(nested_too=False)
        invocation.progress.end_batch()
    if invocation.progress.loop:
        invocation.progress.loop.end_cycle()
    return await hooks.fire_all(event)


def _would_move_while_it_ends(invocation: AgentInvocation) -> bool:
    """These results may end the turn, which then waits for tasks that are not to begin now."""
    is_to_move = not (invocation.may_start_a_step or invocation.attempt.lifecycle.stopped)
    is_whole = not invocation.progress.raised
    return is_to_move and is_whole and invocation.can_carry_on and bool(invocation.tasks.save())


class _DirectCall(Invocation):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope, scope.source)
        self.can_carry_on = False

    standing = Standing.IDLE  # The hook, tool or function that makes the call answers for it.


@contextmanager
def _stoppable() -> Iterator[None]:
    """Let a stop cancel a direct tool call, which runs on a loop of its own."""
    if (scope := active_scope()) is None:
        yield
        return
    (direct := _DirectCall(scope)).begin()
    try:
        if direct.is_cancelled or direct.attempt.lifecycle.stopped:
            raise asyncio.CancelledError
        yield
    finally:
        direct.end()


def _slot_of(invocation: AgentInvocation, use: Any) -> str | None:
    reply = invocation.progress.reply
    uses = messages.open_tool_uses([reply] if reply else [])
    return next((slot for slot, asked in uses.items() if asked is use), None)


def _prepare(invocation: AgentInvocation, context: ExecuteToolContext) -> UseCall:
    """The call for this pass through the middleware, with the tool that the hooks chose."""
    use = current_use.get()
    if use is None or use.invocation is not invocation:
        current_use.set(use := Use(invocation, None, None))
    if use.call is None or (use.call.phase is not ToolPhase.NEW and _retry(use.call)):
        use.call = UseCall(invocation, context.tool_use, use.slot, use.task_key)
    call, tool = use.call, context.tool
    call.tool, call.tool_name = tool, context.tool_use["name"]
    call.name = path(invocation.source, call.tool_name)
    call.policy = policies.policy_for(invocation.attempt.spec, tool, call.name)
    call.input = context.tool_use["input"]
    if call.kind is CallKind.NESTED:
        return call
    if invocation.tree.source_of(tool_kinds.agent_of(tool)) is not None:
        call.kind = CallKind.SUB_AGENT
    elif isinstance(tool, DurableTool):
        call.kind = CallKind.REMOTE
    elif isinstance(tool, WaitingTool):
        call.kind = CallKind.WAITING
    elif invocation.cut_short and call.earlier_status is None:
        call.take_up_an_earlier_call()
    return call


def _retry(call: UseCall) -> bool:
    call.forget_hooks()
    if retried := call.advance(ToolEvent.RETRY_REQUESTED):
        # The new call has the same key, and must not be given what happened inside this one.
        call.keeps_records = False
        call.attempt.journal.add(*call.settle_records() or [e.Forget(key=call.key)])
    return retried


def _within_limits(call: UseCall, result: Any) -> Any:
    """`result`, or if the run cannot hold it an error that tells the model so."""
    if call.kind is CallKind.NESTED or not call.attempt.has_size_limits:
        return result
    if (size := size_of(encode(result, exact=True))) > sizes.MESSAGE:
        reason = f"it is {sizes.describe(size, sizes.MESSAGE)}"
    elif size > _ROOM_TO_GO_ON and not call.invocation.tree.has_room(size + _ROOM_TO_GO_ON):
        reason = "the conversation has no room left for it"
    else:
        return result
    logger.warning("The model is not given the result of %r: %s.", call.name, reason)
    return messages.error_result(call.id, _TOO_LARGE.format(reason))


def _record_result(call: UseCall, result: Any) -> None:
    entry = call.result_entry(result)
    if entry.result is not None:
        call.invocation.tree.check_room(size_of(entry.result))
    call.record(lambda: _write_result(call, entry))


def _write_result(call: UseCall, entry: e.Result) -> None:
    invocation, attempt = call.invocation, call.attempt
    call.forget_hooks()
    if not call.slot:
        attempt.journal.add(*call.forget_calls(), entry)
        return
    forgotten, shared = call.settle_records(), invocation.tree.shared
    changes = shared.changes()
    invocation.record(*forgotten, *changes, entry)
    # A later attempt could not repeat a change to a shared agent. If this call invoked an agent,
    # its change may have been recorded with the result of a parallel call.
    holds_more = invocation.tree.trackers[invocation.source].changed_other_records
    changed_others = changes or holds_more or (forgotten and shared.are_in_use)
    # A later attempt carries a sub-agent on from its recorded steps. With its result alone, the
    # steps that were not written would be missing from its messages and from the budget.
    if not (changed_others or call.policy.read_only or call.kind is CallKind.SUB_AGENT):
        with attempt.lock:
            attempt.unconfirmed_results[call.key] = _held_result(invocation, entry)


def _held_result(invocation: AgentInvocation, entry: e.Result) -> HeldResult:
    source, known, handoff = invocation.source, invocation.known, None
    if known and known.handoff is not None:
        handoff = e.Enter(invocation=invocation.key, source=source, handoff=known.handoff)
    return HeldResult(entry, dict(invocation.tree.trackers[source].record.values), handoff)


async def _fire_before_tools(
    invocation: AgentInvocation, event: BeforeToolsEvent
) -> list[Interrupt]:
    log = invocation.progress.hooks
    earlier = log.get("tools")
    fired, asked = await fire_once(event, event.agent.hooks, earlier, invocation.attempt.state.id)
    if earlier is None and not asked:
        refusal = unread_refusal(invocation, interrupts.BEFORE_TOOLS, None)
        event.cancel = event.cancel or refusal or False
    if fired and not (asked or event.cancel):
        log["tools"] = fired
        invocation.record()
    return asked


async def _fire_before_tool_call(
    invocation: AgentInvocation, event: BeforeToolCallEvent, slot: str, call_key: str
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
        refusal = unread_refusal(
            invocation, interrupts.before_tool_call(use["toolUseId"]), call_key
        )
        event.cancel_tool = event.cancel_tool or refusal or False
    if asked:
        invocation.record_interrupts(slot, asked)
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


def _registered(invocation: AgentInvocation, name: str | None) -> Any:
    return invocation.agent.tool_registry.registry.get(name or "")
