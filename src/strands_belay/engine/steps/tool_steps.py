"""What Belay does around each tool call: replay, permit, policy and the recorded result.

After a move Strands runs the whole batch of tools again. A call that has a recorded result is
given that result, with no hook, middleware or tool run.
"""

import asyncio
import dataclasses
import hashlib
import json
import uuid
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, NoReturn

from strands.hooks import AfterToolCallEvent, AfterToolsEvent, BeforeToolCallEvent, BeforeToolsEvent
from strands.interrupt import Interrupt
from strands.middleware import ExecuteToolContext, ToolResultEvent

from strands_belay.app.toolcall import DurableTool, WaitingTool
from strands_belay.contract import sizes
from strands_belay.contract.errors import BelayError, TooLargeError
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal import messages, repairs
from strands_belay.contract.journal.accounts import account_of, calls_under
from strands_belay.contract.requests.client_tools import as_tool_result
from strands_belay.contract.views.models import ToolStatus
from strands_belay.contract.wire import Json, decode, encode, size_of
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.attempt import HeldResult, logger
from strands_belay.engine.attempt.lifecycle import Standing
from strands_belay.engine.internals import hooks, interrupts, tool_kinds
from strands_belay.engine.runtime.isolation import IsolatedTool
from strands_belay.engine.state.hook_log import fire_once
from strands_belay.engine.steps import budgets, client_tools, policies
from strands_belay.engine.steps.calling import JournaledCall
from strands_belay.engine.steps.invocation import AgentInvocation, Invocation, invocation_of
from strands_belay.engine.steps.scope import Scope, active_scope, path, scope_of_call
from strands_belay.engine.steps.tool_call import (
    CallKind,
    ToolEvent,
    ToolPhase,
    accepts,
)

_ASKING = (CallKind.LOCAL, CallKind.SUB_AGENT)
_ROOM_TO_GO_ON = 64 * sizes.KIB
"""What a large result must leave free, for the model's answer to it."""
_WITHHELD = "The call was made, but a hook failed on its result, so the result is not available."
_CARRIES_ON = "\nIf you make the same call again, they carry on from there."
_TOO_LARGE = (
    "The call was made, but its result is too large to give you: {}. Do not ask for the same again."
)
_APPROVALS = {"y", "yes", "t", "trust", "true", "ok", "allow", "approve", "approved"}
_REFUSED = "This call was not made, because the person who was asked about it did not approve it."


class _UseCall(JournaledCall):
    """A tool call, with its place in its agent's reply."""

    def __init__(self, invocation: AgentInvocation, use: Any, slot: str | None) -> None:
        # A call that is in no reply cannot be found again after a move, so any new key will do.
        reply = invocation.progress.reply.get("tracking_id") if slot else uuid.uuid4()
        key = messages.call_key(reply, slot)
        name = path(invocation.source, use["name"])
        kind = CallKind.LOCAL if slot else CallKind.NESTED
        super().__init__(invocation.attempt, invocation, name, key, kind)
        self.invocation, self.slot, self.id = invocation, slot, use["toolUseId"]
        self.tool_name: str = use["name"]
        self.is_unknown = False
        self.input: Any = None
        """What the tool is given, once the agent's hooks and middleware have chosen it."""
        self.keeps_records = False
        """It was cut short, and the agents inside it can carry on."""

    @property
    def asked(self) -> str:
        asked = json.dumps([self.tool_name, self.input], sort_keys=True, default=repr)
        return hashlib.sha256(asked.encode()).hexdigest()[:24]

    def take_up_an_earlier_call(self) -> None:
        """If the same use was cut short in this invocation, its agents carry on in this call."""
        asked, left = self.asked, self.invocation.cut_short
        with self.attempt.lock:
            taken = {call.scope for call in self.attempt.state.checkpoint.calls.values()}
            taken |= {it.scope_key for it in self.invocation.children if isinstance(it, _UseCall)}
            free = (key for key in left if left[key] == asked and key not in taken)
            self.scope_key = next(free, self.scope_key)

    def cut_short(self, tool_use_id: Any, reason: str) -> Json:
        with self.attempt.lock:
            checkpoint = self.attempt.state.checkpoint
            account = account_of(checkpoint, self.scope_key, in_detail=True)
            has_records = bool(calls_under(checkpoint, self.scope_key))
        self.keeps_records = has_records and self.kind is CallKind.LOCAL
        reason += account + (_CARRIES_ON if account and self.keeps_records else "")
        return super().cut_short(tool_use_id, reason)

    def settle_records(self) -> list[e.Entry]:
        """What is to be recorded with the call's result, about the calls inside it."""
        if not self.keeps_records:
            self.invocation.cut_short.pop(self.scope_key, None)
            return self.forget_calls()
        self.invocation.cut_short[self.scope_key] = self.asked
        if self.scope:
            self.scope.keep_calls()
        return []

    def before_it_runs_again(self) -> list[e.Entry]:
        """What to record when the tool has raised an interrupt, and will run again from its top.

        In Strands its agents are then invoked again. A tool that is recovered as a program keeps
        their records instead, unless it is one that restores its agents by itself.
        """
        if self.scope and self.scope.runs_again and not tool_kinds.only_runs_agents(self.tool):
            self.scope.keep_calls()
            return []
        if forgotten := self.forget_calls():
            return [*forgotten, *self.invocation.tree.shared.changes()]
        return [e.Forget(key=self.key)] if self.kind is CallKind.SUB_AGENT else []

    def open_scope(self) -> Scope:
        return scope_of_call(self.invocation.tree, self, self.name)

    def enter(self) -> None:
        super().enter()
        _current_use.set(None)

    def take_settled_result(self, result: Any) -> None:
        self.own_result = as_tool_result(result, self.id)

    def take_unknown_outcome(self, status: ToolStatus | None) -> None:
        self.is_unknown = repairs.explain(status) == repairs.UNKNOWN
        self.own_result = self.cut_short(self.id, repairs.explain(status, self.cut_by))

    async def is_refused(self) -> bool:
        if reason := await _reason_not_to_run(self):
            self.own_result = messages.error_result(self.id, reason)
        return bool(reason)

    async def give_up(self) -> NoReturn:
        self.cancel()
        if not self.attempt.lifecycle.is_interrupted and self.phase is not ToolPhase.WITHDRAWN:
            self.record_unfinished()
        if self.kind is CallKind.NESTED:
            raise asyncio.CancelledError  # It is part of another call, and ends that call.
        await self.invocation.halt()


@dataclasses.dataclass
class _Use:
    """One tool use on its way through Strands' hooks and middleware."""

    invocation: AgentInvocation
    slot: str | None
    call: _UseCall | None
    """None if its result is recorded already."""


# Strands takes each tool use from its first hook to its last in one task.
_current_use: ContextVar[_Use | None] = ContextVar("belay_tool_use", default=None)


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
    last = _current_use.get()
    is_retry = last and last.call and last.call.phase is ToolPhase.RETRIED
    slot = last.slot if last and is_retry else _slot_of(invocation, event.tool_use)
    if slot and slot in invocation.tree.trackers[invocation.source].record.results:
        _current_use.set(_Use(invocation, slot, None))
        # Strands' tool for structured output only validates, and must hand its value to Strands.
        event.cancel_tool = not tool_kinds.is_structured_output(event.selected_tool)
        return []
    if slot and not is_retry:
        await invocation.wait_for_an_activity()
    with invocation.attempt.lock:
        allowed = is_retry or not slot or invocation.may_start_a_step
        call = _UseCall(invocation, event.tool_use, slot)
    _current_use.set(_Use(invocation, slot, call))
    if not allowed:
        call.cancel()
        await invocation.record_and_halt()
    if slot:
        offered = invocation.attempt.state.client_tools
        event.selected_tool = event.selected_tool or client_tools.find(
            event.tool_use["name"], offered
        )
        asked = await _fire_before_tool_call(invocation, event, slot)
    else:
        asked = await hooks.fire_all(event)
    if asked:
        call.pause()
    return asked


async def call_tool(context: ExecuteToolContext, next_fn: Any) -> AsyncGenerator[Any, None]:
    """The innermost middleware of every agent."""
    invocation = invocation_of(context.agent)
    if invocation is None or tool_kinds.is_structured_output(context.tool):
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
        slot=_stored_slot(call, call.id),
    )
    if call.policy.isolate and context.tool:
        context = context.replace(tool=IsolatedTool(context.tool))
    # Middleware that asks again for a call that was only reported gets the same report.
    if call.phase is not ToolPhase.REPORTED:
        making = call.make(dict(context.tool_use), permit, lambda: next_fn(context))
        async with aclosing(making) as events:
            async for event in events:
                if call.slot and call.kind in _ASKING and tool_kinds.is_interrupt(event):
                    entries = call.before_it_runs_again()
                    _record_interrupts(invocation, call.slot, event.interrupts, *entries)
                yield event
    if call.phase is ToolPhase.REPORTED:
        yield ToolResultEvent(call.own_result)


async def after_tool_call(
    invocation: AgentInvocation, event: AfterToolCallEvent
) -> list[Interrupt]:
    """The result is recorded after the agent's hooks, so what they redact is never stored."""
    use = _current_use.get()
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
    try:
        if hooks.will_retry(event) and _retry(call):
            invocation.record(e.Withdraw(key=call.key))
        else:
            event.retry = False  # A call that was only reported must not be made after all.
            event.result = _within_limits(call, event.result)
            _record_result(call, event.result)
    except TooLargeError as error:
        result = messages.error_result(call.id, str(error))
        invocation.attempt.journal.add(_result_entry(call, result))
        call.advance(ToolEvent.RESULT_RECORDED)
        await invocation.fail(error)
    return asked


async def after_tools(invocation: AgentInvocation, event: AfterToolsEvent) -> list[Interrupt]:
    if not invocation.attempt.lifecycle.is_interrupted:
        for call in list(invocation.children):
            if isinstance(call, _UseCall) and call.phase is ToolPhase.RETURNED:
                # A hook raised. The raw result may be what it was there to redact.
                _record_result(call, messages.error_result(call.id, _WITHHELD))
        invocation.close_calls(nested_too=False)
        invocation.progress.end_batch()
    if invocation.progress.loop:
        invocation.progress.loop.end_cycle()
    return await hooks.fire_all(event)


class _DirectCall(Invocation):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope, scope.source)
        self.recorded = False

    @property
    def standing(self) -> Standing:
        return Standing.IDLE  # The hook, tool or function that makes the call answers for it.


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


def _prepare(invocation: AgentInvocation, context: ExecuteToolContext) -> _UseCall:
    """The call for this pass through the middleware, with the tool that the hooks chose."""
    use = _current_use.get()
    if use is None or use.invocation is not invocation or tool_kinds.is_background(context):
        # A background tool outlasts the batch that asked for it, so it has no slot.
        _current_use.set(use := _Use(invocation, None, None))
    if use.call is None or (use.call.phase is not ToolPhase.NEW and _retry(use.call)):
        use.call = _UseCall(invocation, context.tool_use, use.slot)
    call, tool = use.call, context.tool
    call.tool, call.tool_name = tool, context.tool_use["name"]
    call.name = path(invocation.source, call.tool_name)
    call.policy = policies.policy_for(invocation.attempt.spec, tool, call.name)
    if call.slot and invocation.tree.source_of(tool_kinds.agent_of(tool)) is not None:
        call.kind = CallKind.SUB_AGENT
    elif call.slot and isinstance(tool, DurableTool):
        call.kind = CallKind.REMOTE
    elif call.slot and isinstance(tool, WaitingTool):
        call.kind = CallKind.WAITING
    call.input = context.tool_use["input"]
    if invocation.cut_short and call.kind is CallKind.LOCAL and call.earlier_status is None:
        call.take_up_an_earlier_call()
    return call


async def _reason_not_to_run(call: _UseCall) -> str | None:
    invocation, name = call.invocation, call.tool_name
    if invocation.key in (call.attempt.state.wrapped_up or ()):
        return budgets.SPENT
    if not call.slot:
        return None
    if not call.tool and name in invocation.tree.trackers[invocation.source].values.missing_tools:
        await invocation.fail(
            BelayError(
                f"The tool {name!r} was added to the agent while it ran, and cannot be loaded now "
                "that the run has moved. Define it at the top of a module, "
                "or add it in the factory."
            )
        )
    return _unread_refusal(invocation, interrupts.tool_middleware(call.id))


def _retry(call: _UseCall) -> bool:
    call.invocation.progress.hooks.pop(f"call:{call.slot}", None)
    call.invocation.progress.choices.pop(call.slot or "", None)
    if retried := call.advance(ToolEvent.RETRY_REQUESTED):
        # The new call has the same key, and must not be given what happened inside this one.
        call.keeps_records = False
        call.attempt.journal.add(*call.settle_records() or [e.Forget(key=call.key)])
    return retried


def _within_limits(call: _UseCall, result: Any) -> Any:
    """`result`, or if the run cannot hold it an error that tells the model so."""
    if not (call.slot and call.attempt.has_size_limits):
        return result
    if (size := size_of(encode(result, exact=True))) > sizes.MESSAGE:
        reason = f"it is {sizes.describe(size, sizes.MESSAGE)}"
    elif size > _ROOM_TO_GO_ON and not call.invocation.tree.has_room(size + _ROOM_TO_GO_ON):
        reason = "the conversation has no room left for it"
    else:
        return result
    logger.warning("The model is not given the result of %r: %s.", call.name, reason)
    return messages.error_result(call.id, _TOO_LARGE.format(reason))


def _record_result(call: _UseCall, result: Any) -> None:
    entry = _result_entry(call, result)
    if entry.result is not None:
        call.invocation.tree.check_room(size_of(entry.result))
    call.record(lambda: _write_result(call, entry))


def _write_result(call: _UseCall, entry: e.Result) -> None:
    invocation, attempt = call.invocation, call.attempt
    invocation.progress.hooks.pop(f"call:{call.slot}", None)
    invocation.progress.choices.pop(call.slot or "", None)
    if not call.slot:
        attempt.journal.add(*call.forget_calls(), entry)
        return
    forgotten, shared = call.settle_records(), invocation.tree.shared
    changes = shared.changes()
    invocation.record(*forgotten, *changes, entry)
    # A later attempt could not repeat a change to a shared agent. If this call invoked an agent,
    # its change may have been recorded with the result of a parallel call.
    changed_others = changes or (forgotten and shared.are_in_use)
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


def _result_entry(call: _UseCall, result: Any) -> e.Result:
    succeeded = result.get("status") == "success"
    return e.Result(
        key=call.key,
        source=call.invocation.source,
        status="unknown" if call.is_unknown else "success" if succeeded else "error",
        result=encode(result, exact=True) if call.slot else None,
        slot=_stored_slot(call, result.get("toolUseId")),
        keeps_records=call.keeps_records,
    )


def _stored_slot(call: _UseCall, tool_use_id: Any) -> str | None:
    """An entry leaves the slot out when it is just the id, as it nearly always is."""
    return None if call.slot == str(tool_use_id) else call.slot


async def _fire_before_tools(
    invocation: AgentInvocation, event: BeforeToolsEvent
) -> list[Interrupt]:
    log = invocation.progress.hooks
    earlier = log.get("tools")
    fired, asked = await fire_once(event, event.agent.hooks, earlier, invocation.attempt.state.id)
    if earlier is None and not asked:
        event.cancel = event.cancel or _unread_refusal(invocation, interrupts.BEFORE_TOOLS) or False
    if fired and not (asked or event.cancel):
        log["tools"] = fired
        invocation.record()
    return asked


async def _fire_before_tool_call(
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
        refusal = _unread_refusal(invocation, interrupts.before_tool_call(use["toolUseId"]))
        event.cancel_tool = event.cancel_tool or refusal or False
    if asked:
        _record_interrupts(invocation, slot, asked)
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


def _record_interrupts(
    invocation: AgentInvocation, slot: str, raised: Iterable[Interrupt], *entries: e.Entry
) -> None:
    """Nobody is asked until the batch ends. If the run moves first, they are raised from this."""
    if not invocation.attempt.lifecycle.is_interrupted:
        invocation.progress.raised[slot] = [interrupt.id for interrupt in raised]
        with suppress(TooLargeError):  # The record at the end of the batch fails the run for it.
            invocation.record(*entries)


def _unread_refusal(invocation: AgentInvocation, asked_by: str) -> str | None:
    """Why a call must not run, if a person was asked about it and no code has read the answer.

    A deploy can remove the hook that asked. Only that hook knew what its answers meant, so anything
    but a plain yes is taken as a no.
    """
    answers = interrupts.unread_answers(invocation.agent, invocation.answered, asked_by)
    return None if all(str(it).strip().lower() in _APPROVALS for it in answers) else _REFUSED


def _registered(invocation: AgentInvocation, name: str | None) -> Any:
    return invocation.agent.tool_registry.registry.get(name or "")
