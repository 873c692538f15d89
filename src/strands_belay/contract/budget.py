"""The arithmetic of budgets, and what follows when one is spent.

An amount maps "steps", "tokens" and "cost" to numbers.
"""

from strands_belay.contract.journal.entries import BeginPause, TakeStop, WrapUp
from strands_belay.contract.journal.state import State
from strands_belay.contract.requests.request import Limits, OnLimit
from strands_belay.contract.views.models import Usage

Amount = dict[str, float]
UNITS = ("steps", "tokens", "cost")
WRAP_UP, STOP = "wrap_up", "stop"
BUDGET, SHARE = "budget", "share"
"""The keys of the two questions that all the agents of a run ask together."""


def used(steps: int, usage: Usage) -> Amount:
    return {"steps": steps, "tokens": usage.total_tokens, "cost": usage.cost or 0}


def allowed(given: Limits | None, default: Limits | None, granted: Amount) -> Amount:
    """The run's limits, or else its agent's, with what people have added since."""
    limits = {unit: getattr(given, unit, None) or getattr(default, unit, None) for unit in UNITS}
    return {unit: round(it + granted.get(unit, 0), 12) for unit, it in limits.items() if it}


def on_limit(given: Limits | None, default: Limits | None) -> OnLimit:
    return (given and given.on_limit) or (default and default.on_limit) or "stop"


def spent_unit(limits: Amount, spent: Amount) -> str | None:
    return next((unit for unit, limit in limits.items() if spent[unit] >= limit), None)


def when_spent(
    state: State, limits: Amount, spent: Amount, default: Limits | None, *, needs_a_share: bool
) -> TakeStop | WrapUp | BeginPause | None:
    """What must happen before another model call, if anything. `default` is the agent's limits.

    The run's own limits come before its share of a pipeline's. One that has been told to wrap up
    stops, and the caller decides whether a last reply is still owed.
    """
    unit, is_wrapped_up = spent_unit(limits, spent), state.wrapped_up is not None
    if not (unit or is_wrapped_up or needs_a_share):
        return None
    action = unit and on_limit(state.limits, default)
    message = describe_limit(limits, unit) if unit else "Its pipeline's budget is spent."
    if is_wrapped_up or action == STOP:
        return TakeStop(cause="budget", reason=message, mode="after_step")
    if action == WRAP_UP:
        return WrapUp()
    if unit:
        reason = {"message": message, "limits": limits, "spent": spent}
        return BeginPause(key=BUDGET, kind="budget", name="budget", reason=reason)
    reason = {"message": message, "spent": spent}
    return BeginPause(key=SHARE, kind="pipeline", name="budget", reason=reason)


def describe_limit(limits: Amount, unit: str) -> str:
    amount = f"${limits[unit]:g}" if unit == "cost" else f"{limits[unit]:.0f} {unit}"
    return f"It reached its limit of {amount.removesuffix('s') if limits[unit] == 1 else amount}."
