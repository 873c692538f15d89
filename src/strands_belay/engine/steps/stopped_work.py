"""What a hook or a tool that is under way may still do once the run has been told to stop."""

from strands_belay.contract import budget
from strands_belay.engine.attempt.attempt import ActiveCall, Attempt
from strands_belay.engine.steps.model_call import ModelPhase
from strands_belay.engine.steps.scope import ScopedCall
from strands_belay.engine.steps.tool_call import ActiveToolCall, ToolPhase

_AFTER_HOOK_SECONDS = 2.0
"""For the hooks of the calls that have returned beside one whose hook has halted."""


def may_finish_its_work(attempt: Attempt) -> bool:
    """Whether it may ask a model. After a stop it gets no permit, and its budget is a ceiling."""
    lifecycle, state = attempt.lifecycle, attempt.state
    if lifecycle.is_interrupted or not lifecycle.stopped:
        return not lifecycle.is_interrupted
    spent = budget.used(state.steps + attempt.replies_due, state.usage)
    is_its_own = state.share is None and state.wrapped_up is None
    return is_its_own and not budget.spent_unit(attempt.budget.own_limits, spent)


async def exit_when_quiet(attempt: Attempt) -> None:
    """Cut short the call whose hook has halted, or an orderly exit would wait for it for ever.

    That is one of a halted agent's calls that is not running. Calls that are running finish first.
    """

    def blocking() -> list[ActiveCall]:
        calls = () if attempt.lifecycle.is_interrupted else attempt.calls
        return [call for call in calls if call.standing.blocks_exit]

    def with_results() -> list[ActiveToolCall]:
        calls = (it for it in attempt.calls if isinstance(it, ActiveToolCall))
        return [it for it in calls if it.phase is ToolPhase.RETURNED and _may_be_held_up(it)]

    await attempt.until(lambda: all(map(_may_be_held_up, blocking())))
    await attempt.until(lambda: not with_results(), _AFTER_HOOK_SECONDS)
    with attempt.lock:
        for call in with_results():
            call.is_held_up = True
        if attempt.lifecycle.exit:
            attempt.request_exit(attempt.lifecycle.exit, urgent=True)


def _may_be_held_up(call: ActiveCall) -> bool:
    is_running = getattr(call, "phase", None) in (ToolPhase.RUNNING, ModelPhase.STREAMING)
    has_halted = isinstance(call.parent, ScopedCall) and call.parent.has_halted
    return has_halted and not is_running and not isinstance(call, ScopedCall)
