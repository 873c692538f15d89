"""Decides whether the run's budgets allow a model call, and what happens when one does not.

`enforce` comes before the agent's hooks, and goes by what the run knows. `reserve` comes after
them, when the request is known, and waits for the calls under way and for the shared budgets.
"""

import asyncio
from collections.abc import Callable

from strands.middleware import InvokeModelContext
from temporalio import activity

from strands_belay.contract import budget
from strands_belay.contract.errors import BelayError
from strands_belay.contract.journal import messages
from strands_belay.contract.journal.entries import BeginPause, EndPause, TakeStop, WrapUp
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt.attempt import ActiveCall, Attempt
from strands_belay.engine.attempt.budget import Exhausted
from strands_belay.engine.steps.agent_invocation import AgentInvocation
from strands_belay.engine.steps.meter import SPENT as SPENT
from strands_belay.engine.steps.meter import Meter
from strands_belay.engine.steps.model_call import ModelCall
from strands_belay.engine.steps.pause import ActivePause
from strands_belay.engine.steps.tool_call import ActiveToolCall

LAST_REPLY = (
    "The budget for this task is spent, and no more tools can be called. Give your final reply "
    "now: say what you have found, and what is left undone."
)


def enforce(
    invocation: AgentInvocation, *, asked_again: bool, found: Exhausted | None = None
) -> ActivePause | None:
    """Stop the run if it must stop, or return what to wait for. Call it with the lock held."""
    attempt = invocation.attempt
    is_final = found is not None and not found.allows_last_replies
    match _what_follows(attempt, found):
        case WrapUp() as entry:
            attempt.journal.add(entry)
            return enforce(invocation, asked_again=asked_again)
        case BeginPause() as entry:
            return _pause(invocation, entry)
        case TakeStop() as stop if attempt.state.wrapped_up is None or is_final:
            attempt.stop_after_step(stop)
        case TakeStop() as stop if asked_again or not _may_wrap_up(invocation):
            if _is_inside_a_tool(invocation):
                # The agent that called the tool has its last reply to give.
                raise BelayError(SPENT)
            attempt.stop_after_step(stop)
    return None


async def reserve(
    invocation: AgentInvocation,
    context: InvokeModelContext,
    new_call: Callable[[AgentInvocation], ModelCall],
) -> tuple[ModelCall, Meter]:
    """The invocation's call, with its meter. It is a new call if a budget ran out meanwhile."""
    attempt, call, tokens = (
        invocation.attempt,
        invocation.model_call,
        context.projected_input_tokens,
    )
    assert call

    def gives_up() -> bool:
        return not invocation.may_start_a_step

    while True:
        call.meter = meter = Meter(attempt, context.model, tokens or 0, is_a_step=True)
        if (found := await meter.reserve(invocation, gives_up)) is True:
            return call, meter
        call.discard()
        exhausted = found or None
        while True:
            with attempt.lock:
                pause = enforce(invocation, asked_again=False, found=exhausted)
                # A stop lets an agent inside a tool go on, but not on a budget that is spent.
                is_stopped = exhausted is not None and attempt.lifecycle.stopped
                if pause is None and invocation.may_start_a_step and not is_stopped:
                    invocation.model_call = call = new_call(invocation)
                    break
            if pause is None:
                await invocation.record_and_halt()
            invocation.record(with_usage=True)
            await pause.wait()
            await invocation.wait_for_an_activity()
            exhausted = None


async def inherited_by(call: object, run: str) -> Json:
    """The fields of the request of a background run that the tool call is about to start."""
    assert isinstance(call, ActiveToolCall)
    attempt = call.attempt
    sharing = attempt.budget.share_with(run, activity.client(), attempt.task_queue)
    shared = await asyncio.wrap_future(
        asyncio.run_coroutine_threadsafe(sharing, attempt.worker_loop)
    )
    return {"budgets": shared, "priority": attempt.state.priority, "running": attempt.state.running}


def _what_follows(
    attempt: Attempt, found: Exhausted | None
) -> TakeStop | WrapUp | BeginPause | None:
    state = attempt.state
    spent = attempt.budget.spent | {"steps": state.steps + attempt.replies_due}
    if found and found.allowance:
        return _when_the_allowance_is_spent(found)
    if found and found.shared:
        if found.shared.asks:
            return budget.ask_the_pipeline(found.spent, found.shared)
        return budget.stop("The budget of the run that started it is spent.")
    if own := budget.at_own_limit(state, found.spent if found else spent, attempt.spec.limits):
        return own
    # A pipeline in format 2 gives shares. A run that has asked for another has given its last back.
    asked = state.checkpoint.question(budget.SHARE)
    if state.share is not None and (
        budget.spent_unit(state.share, spent) or (asked and asked.answer is None)
    ):
        return budget.ask_the_pipeline(spent, None)
    return None


def _when_the_allowance_is_spent(found: Exhausted) -> TakeStop | BeginPause:
    unit = budget.spent_unit(found.limits, found.spent)
    assert unit
    assert found.allowance
    amount = budget.describe(unit, found.limits[unit])
    message = f"Its owner's allowance of {amount} for this {found.allowance.per} is spent."
    if found.allowance.on_limit == "stop":
        return budget.stop(message)
    reason: Json = {"message": message, "limits": found.limits, "spent": found.spent}
    reason["resets_at"] = found.resets_at
    return BeginPause(key=budget.ALLOWANCE, kind="budget", name="allowance", reason=reason)


def _pause(invocation: AgentInvocation, entry: BeginPause) -> ActivePause | None:
    if not invocation.may_start_a_step:
        return None
    earlier = invocation.attempt.state.checkpoint.question(entry.key)
    if earlier and earlier.answer is not None:
        invocation.attempt.journal.add(EndPause(key=entry.key))
    return ActivePause(invocation, entry, can_move=invocation.can_carry_on)


def _may_wrap_up(invocation: AgentInvocation) -> bool:
    """Each agent that is part of the way through gets a last reply. If none is, the next does."""
    attempt, said = invocation.attempt, invocation.agent.messages
    done = attempt.state.wrapped_up or []
    if invocation.first_key in done:
        return False
    if said and any("toolResult" in block for block in messages.blocks_of(said[-1])):
        return True
    return not (done or attempt.replies_due or _is_inside_a_tool(invocation))


def _is_inside_a_tool(call: ActiveCall) -> bool:
    """A `once` function is a tool call too, but no agent would get its error."""
    tools = (it for it in call.ancestors if isinstance(it, ActiveToolCall))
    return any(isinstance(it.parent, AgentInvocation) for it in tools)
