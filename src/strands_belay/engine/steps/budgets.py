"""Decides, before each model call, whether the run's budget allows it."""

from strands_belay.contract import budget
from strands_belay.contract.errors import BelayError
from strands_belay.contract.journal import messages
from strands_belay.contract.journal.entries import BeginPause, EndPause, TakeStop, WrapUp
from strands_belay.engine.attempt.attempt import ActiveCall
from strands_belay.engine.steps.invocation import AgentInvocation
from strands_belay.engine.steps.pause import ActivePause
from strands_belay.engine.steps.tool_call import ActiveToolCall

LAST_REPLY = (
    "The budget for this task is spent, and no more tools can be called. Give your final reply "
    "now: say what you have found, and what is left undone."
)
SPENT = "The run's budget is spent, so this was not done."


def enforce(invocation: AgentInvocation, *, asked_again: bool) -> ActivePause | None:
    """Stop the run if it must stop, or return what to wait for. Call it with the lock held."""
    attempt, state = invocation.attempt, invocation.attempt.state
    limits, spent = attempt.limits, budget.used(state.steps + attempt.replies_due, state.usage)
    # A run that has asked for another share has given back what was left of its last.
    asked = state.checkpoint.question(budget.SHARE)
    needs_a_share = state.share is not None and bool(
        budget.spent_unit(state.share, spent) or (asked and asked.answer is None)
    )
    match budget.when_spent(state, limits, spent, attempt.spec.limits, needs_a_share=needs_a_share):
        case WrapUp() as entry:
            attempt.journal.add(entry)
            return enforce(invocation, asked_again=asked_again)
        case BeginPause() as entry:
            return _pause(invocation, entry)
        case TakeStop() as stop if state.wrapped_up is None:
            attempt.stop_after_step(stop)
        case TakeStop() as stop if asked_again or not _may_wrap_up(invocation):
            if _is_inside_a_tool(invocation):
                # The agent that called the tool has its last reply to give.
                raise BelayError(SPENT)
            attempt.stop_after_step(stop)
    return None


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
    if invocation.key in done:
        return False
    if said and any("toolResult" in block for block in messages.blocks_of(said[-1])):
        return True
    return not (done or attempt.replies_due or _is_inside_a_tool(invocation))


def _is_inside_a_tool(call: ActiveCall) -> bool:
    """A `once` function is a tool call too, but no agent would get its error."""
    if (parent := call.parent) is None:
        return False
    is_a_tool = isinstance(parent, ActiveToolCall) and isinstance(parent.parent, AgentInvocation)
    return is_a_tool or _is_inside_a_tool(parent)
