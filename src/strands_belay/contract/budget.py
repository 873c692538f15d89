"""The arithmetic of budgets, who may raise one, and what follows when one is spent.

An amount maps "steps", "tokens" and "cost" to numbers. A unit that a limit lacks is not limited.
"""

import math
from collections.abc import Iterable

from strands_belay.contract.errors import ForbiddenError
from strands_belay.contract.journal.entries import BeginPause, TakeStop, WrapUp
from strands_belay.contract.journal.state import State
from strands_belay.contract.requests.request import Limits, OnLimit, SharedBudget
from strands_belay.contract.views.models import Usage
from strands_belay.contract.wire import Json

Amount = dict[str, float]
UNITS = ("steps", "tokens", "cost")
WRAP_UP, STOP = "wrap_up", "stop"
BUDGET, SHARE, ALLOWANCE = "budget", "share", "allowance"
QUESTIONS = (BUDGET, SHARE, ALLOWANCE)
"""The keys of the questions that all the agents of a run ask together.

They are about the run's own budget, its pipeline's and its owner's.
"""


def used(steps: int, usage: Usage) -> Amount:
    return {"steps": steps, "tokens": usage.total_tokens, "cost": usage.cost or 0}


def used_by(state: State) -> Amount:
    return used(state.steps, state.usage)


def amount_of(limits: object) -> Amount:
    """Of a `Limits` or an `OwnerLimits`, which may be None."""
    return {unit: it for unit in UNITS if (it := getattr(limits, unit, None))}


def total(amounts: Iterable[Amount]) -> Amount:
    sums: Amount = dict.fromkeys(UNITS, 0)
    for amount in amounts:
        for unit, it in amount.items():
            sums[unit] += it
    # Rounding keeps ten replies at $0.10 from falling just short of a limit of $1.
    return {unit: round(it, 12) for unit, it in sums.items()}


def minus(one: Amount, other: Amount) -> Amount:
    return {unit: round(it - other.get(unit, 0), 12) for unit, it in one.items()}


def larger(one: Amount, other: Amount) -> Amount:
    return {unit: max(one.get(unit, 0), other.get(unit, 0)) for unit in one | other}


def spent_unit(limits: Amount, spent: Amount) -> str | None:
    return next((unit for unit, limit in limits.items() if spent.get(unit, 0) >= limit), None)


def has_room(limits: Amount, spent: Amount, reserved: Amount, floor: Amount | None) -> bool:
    """Whether one more model call may start. Every budget decides by this rule.

    `reserved` is the most that the calls under way should come to, so only the last call to start
    can pass a limit. `floor` is None until a reply has shown whether those estimates hold, and
    until then calls go one at a time.
    """
    if floor is None and limits.keys() - {"steps"} and any(reserved.values()):
        return False
    return spent_unit(limits, total([spent, reserved])) is None


def ceiling(state: State, default: Limits | None) -> Amount:
    """What the run's owner cannot raise its limits above. `default` is the agent's limits."""
    if state.owner is None:
        return {}
    return amount_of(default) | amount_of(state.limits if state.limits_by == "operator" else None)


def check_within(asked: Limits | None, default: Limits | None) -> None:
    """Refuse limits that an owner has asked for, if they are above the agent's."""
    for unit, most in amount_of(default).items():
        if amount_of(asked).get(unit, 0) > most:
            raise ForbiddenError(
                f"This agent's runs are limited to {describe(unit, most)}. An owner can lower "
                "that, and only the operator can raise it."
            )


def limits_of(state: State, default: Limits | None) -> Amount:
    """The run's limits, or else its agent's, with what people have added since."""
    limits, most = amount_of(default) | amount_of(state.limits), ceiling(state, default)
    return {
        unit: round(min(limits[unit], most.get(unit, math.inf)) + state.granted.get(unit, 0), 12)
        for unit in UNITS
        if unit in limits
    }


def at_own_limit(
    state: State, spent: Amount, default: Limits | None
) -> TakeStop | WrapUp | BeginPause | None:
    """What the run's own limits call for before another model call, if anything.

    A run that has been told to wrap up stops. The caller decides whether a last reply is owed.
    """
    limits = limits_of(state, default)
    unit, is_wrapped_up = spent_unit(limits, spent), state.wrapped_up is not None
    if unit is None:
        return stop(_PIPELINE_IS_SPENT) if is_wrapped_up else None
    message = f"It reached its limit of {describe(unit, limits[unit])}."
    action = _on_limit(state, default, spent)
    if is_wrapped_up or action == STOP:
        return stop(message)
    if action == WRAP_UP:
        return WrapUp()
    reason: Json = {"message": message, "limits": limits, "spent": spent}
    if most := ceiling(state, default):
        reason["ceiling"] = most
    return BeginPause(key=BUDGET, kind="budget", name="budget", reason=reason)


def ceiling_on_last_replies(state: State, default: Limits | None) -> Amount:
    """If it was the owner who chose to wrap up, the last replies stay within the ceiling."""
    asked = state.checkpoint.question(BUDGET)
    if asked and asked.answer == WRAP_UP:
        is_the_owners = asked.interrupt.answered_by == "owner"
    else:
        is_given = state.limits is not None and state.limits.on_limit == WRAP_UP
        is_the_agents = default is not None and default.on_limit == WRAP_UP
        is_the_owners = is_given and state.limits_by != "operator" and not is_the_agents
    return ceiling(state, default) if is_the_owners and state.wrapped_up is not None else {}


def _on_limit(state: State, default: Limits | None, spent: Amount) -> OnLimit:
    given = state.limits and state.limits.on_limit
    # Last replies would pass the ceiling, so there they are not the owner's to ask for.
    is_at_the_ceiling = spent_unit(ceiling(state, default), spent) is not None
    if given == WRAP_UP and state.limits_by != "operator" and is_at_the_ceiling:
        given = None
    return given or (default and default.on_limit) or "stop"


_PIPELINE_IS_SPENT = "Its pipeline's budget is spent."


def ask_the_pipeline(spent: Amount, budget: SharedBudget | None) -> BeginPause:
    """`budget` is the one that is spent. It is None for a share from a pipeline in format 2."""
    reason: Json = {"message": _PIPELINE_IS_SPENT, "spent": spent}
    if budget:
        reason["budget"] = budget.wire()
    return BeginPause(key=SHARE, kind="pipeline", name="budget", reason=reason)


def stop(message: str) -> TakeStop:
    return TakeStop(cause="budget", reason=message, mode="after_step")


def describe(unit: str, number: float) -> str:
    amount = f"${number:g}" if unit == "cost" else f"{number:.0f} {unit}"
    return amount.removesuffix("s") if number == 1 else amount
