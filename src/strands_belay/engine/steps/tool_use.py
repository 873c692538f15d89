"""A model's tool use as a call: its key, its result, and the records of the agents inside it."""

import asyncio
import dataclasses
import hashlib
import json
import uuid
from contextvars import ContextVar
from typing import Any, NoReturn

from strands_belay.contract.errors import BelayError
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal import messages, repairs
from strands_belay.contract.journal.accounts import account_of, calls_under
from strands_belay.contract.requests.client_tools import as_tool_result
from strands_belay.contract.views.models import ToolStatus
from strands_belay.contract.wire import Json, encode
from strands_belay.engine.attempt.attempt import wait_until_cancelled
from strands_belay.engine.internals import interrupts, tool_kinds
from strands_belay.engine.steps import budgets, questions
from strands_belay.engine.steps.agent_invocation import AgentInvocation
from strands_belay.engine.steps.calling import JournaledCall
from strands_belay.engine.steps.scope import Scope, path, scope_of_call
from strands_belay.engine.steps.tool_call import (
    CallKind,
    ToolPhase,
)

_CARRIES_ON = "\nIf you make the same call again, they carry on from there."
_APPROVALS = {"y", "yes", "t", "trust", "true", "ok", "allow", "approve", "approved"}
_REFUSED = "This call was not made, because the person who was asked about it did not approve it."


class UseCall(JournaledCall):
    """A tool call, with its place in its agent's reply."""

    def __init__(
        self, invocation: AgentInvocation, use: Any, slot: str | None, task_key: str | None = None
    ) -> None:
        """A background task has no slot, and keeps the key of the tool use that started it."""
        # A call that is in no reply cannot be found again after a move, so any new key will do.
        reply = invocation.progress.reply.get("tracking_id") if slot else uuid.uuid4()
        key = task_key or messages.call_key(reply, slot)
        name = path(invocation.source, use["name"])
        kind = CallKind.LOCAL if slot or task_key else CallKind.NESTED
        with invocation.attempt.lock:
            super().__init__(invocation.attempt, invocation, name, key, kind)
            self.is_in_the_background = task_key is not None
        self.invocation, self.slot, self.id = invocation, slot, use["toolUseId"]
        self.tool_name: str = use["name"]
        self.is_unknown = False
        self.input: Any = None
        """What the tool is given, once the agent's hooks and middleware have chosen it."""
        self.returned: Any = None
        """The tool's own result, encoded. It is only compared, since a hook may redact it."""
        self.error: str | None = None
        """See `Result.error`."""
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
            taken |= {it.scope_key for it in self.invocation.children if isinstance(it, UseCall)}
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

    def result_entry(self, result: Any) -> e.Result:
        succeeded = result.get("status") == "success"
        stored = encode(result, exact=True) if self.slot or self.is_in_the_background else None
        return e.Result(
            key=self.key,
            source=self.invocation.source,
            status="unknown" if self.is_unknown else "success" if succeeded else "error",
            result=stored if self.slot else None,
            of_a_task=None if self.slot else stored or None,
            slot=self.stored_slot(result.get("toolUseId")),
            keeps_records=self.keeps_records,
            at=self.timing,
            edited=None not in (stored, self.returned) and stored != self.returned,
            error=self.error,
        )

    def stored_slot(self, tool_use_id: Any) -> str | None:
        """An entry leaves the slot out when it is just the id, as it nearly always is."""
        return None if self.slot == str(tool_use_id) else self.slot

    def forget_hooks(self) -> None:
        """Which hooks fired before the call, and what they chose, is not needed any more."""
        self.invocation.progress.hooks.pop(f"call:{self.slot}", None)
        self.invocation.progress.choices.pop(self.slot or "", None)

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
        current_use.set(None)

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
        if self.is_in_the_background and self.invocation.can_carry_on:
            await wait_until_cancelled()  # The agent goes on to the end of its own step.
        await self.invocation.halt()


@dataclasses.dataclass
class Use:
    """One tool use on its way through Strands' hooks and middleware."""

    invocation: AgentInvocation
    slot: str | None
    call: UseCall | None
    """None if its result is recorded already."""
    task_key: str | None = None


# Strands takes each tool use from its first hook to its last in one task.
current_use: ContextVar[Use | None] = ContextVar("belay_tool_use", default=None)


async def _reason_not_to_run(call: UseCall) -> str | None:
    invocation, name = call.invocation, call.tool_name
    if invocation.first_key in (call.attempt.state.wrapped_up or ()):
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
    return unread_refusal(invocation, interrupts.tool_middleware(call.id), call.key)


def unread_refusal(invocation: AgentInvocation, asked_by: str, key: str | None) -> str | None:
    """Why a call must not run, if a person was asked about it and no code has read the answer.

    A deploy can remove the hook that asked. Only that hook knew what its answers meant, so anything
    but a plain yes is taken as a no. `key` is the call's, or None for a whole batch.
    """
    ids = [id for id in invocation.answered if not _is_of_another_call(invocation, id, key)]
    answers = interrupts.unread_answers(invocation.agent, ids, asked_by)
    return None if all(str(it).strip().lower() in _APPROVALS for it in answers) else _REFUSED


def _is_of_another_call(invocation: AgentInvocation, interrupt_id: str, key: str | None) -> bool:
    """Strands' id has only the tool use's id in it, which two calls can share."""
    about = {
        it.interrupt.call
        for it in questions.every(invocation.attempt)
        if (it.interrupt.source, it.strands_id) == (invocation.source, interrupt_id)
    }
    return bool(key and about) and about.isdisjoint([key, None])
