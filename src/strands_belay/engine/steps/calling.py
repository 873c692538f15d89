"""Finds out what became of a tool call that a crash or a stop cut short."""

import asyncio
import inspect
from enum import Enum, auto
from typing import Any

from strands_belay.app.spec import ToolPolicy
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.journal import pauses
from strands_belay.contract.journal.entries import EndPause
from strands_belay.contract.requests import answers
from strands_belay.contract.views.models import ToolStatus
from strands_belay.contract.wire import Json, decode, encode
from strands_belay.engine.attempt import failures
from strands_belay.engine.steps.pause import ActivePause
from strands_belay.engine.steps.tool_call import REATTACHED, ActiveToolCall, CallKind


async def settle(call: ActiveToolCall, status: ToolStatus | None, use: Json) -> Any:
    """Return "retry" to run the call, "unknown" to report it, or `{"result": ...}`.

    None means that the attempt has failed. `use` has the call's `name` and `input`.
    """
    attempt, activity = call.attempt, f"{call.key}/activity"
    with attempt.lock:
        asked = attempt.state.checkpoint.question(activity)
    is_cut_short = asked is not None and asked.answer == pauses.CUT_SHORT
    if is_cut_short:
        recovery = recover("stopped", call.policy, CallKind.LOCAL)
    else:
        recovery = recover(status, call.policy, call.kind)
    if recovery is Recovery.REPORT:
        return answers.UNKNOWN
    answer = await _ask(call, use) if recovery is Recovery.SETTLE else answers.RETRY
    if answer == answers.RETRY and (is_cut_short or recovery is Recovery.SETTLE):
        # If the call is cut short again, this answer must not pass for that of the new question.
        attempt.journal.add(EndPause(key=f"{call.key}/outcome"), EndPause(key=activity))
    return answer


async def _ask(call: ActiveToolCall, use: Json) -> Any:
    if not callable(function := call.policy.on_crash):
        reason = {"tool": use["name"], "input": encode(use["input"]), "idempotency_key": call.key}
        entry = call.question("outcome", "unknown_outcome", reason=reason)
        return decode(await ActivePause(call, entry, can_move=True).wait())
    try:
        answer = await asyncio.to_thread(function, use, call.key)
        answer = await answer if inspect.isawaitable(answer) else answer
    except Exception as error:
        # The outside system may be down. To guess could charge twice, so the run tries again.
        failure = failures.describe(error, during=f"Settling a call of {call.name!r} raised ")
        call.attempt.fail(failure.model_copy(update={"retryable": True}), urgent=False)
        return None
    if answers.is_settlement(answer):
        return answer
    message = f"The on_crash function of {call.name!r} must return {answers.SETTLEMENTS}."
    call.attempt.fail(InvalidRequestError(message), urgent=False)
    return None


class Recovery(Enum):
    RUN = auto()
    REATTACH = auto()
    """Call the tool again, and it finds the work that it had begun."""
    REPORT = auto()
    """Do not run it. Tell the model that it was interrupted, or that its outcome is unknown."""
    SETTLE = auto()
    """Ask a person, or the policy's function, what became of it."""


def recover(status: ToolStatus | None, policy: ToolPolicy, kind: CallKind) -> Recovery:
    """`status` is what the journal says of the call, and None if it was never permitted."""
    if status is None:
        return Recovery.RUN
    if kind in REATTACHED:
        return Recovery.REATTACH
    # A tool that paused on a question runs again from its top, as it does in Strands.
    if status == "paused" or policy.on_crash == "retry":
        return Recovery.RUN
    return Recovery.REPORT if policy.on_crash in (None, "report") else Recovery.SETTLE
