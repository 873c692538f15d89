"""The arithmetic of budgets. An amount maps "steps", "tokens" and "cost" to numbers."""

from strands_belay.contract.requests.request import Limits, OnLimit
from strands_belay.contract.views.models import Usage
from strands_belay.contract.wire import Json

Amount = dict[str, float]
UNITS = ("steps", "tokens", "cost")
WRAP_UP, STOP = "wrap_up", "stop"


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


def describe_limit(limits: Amount, unit: str) -> str:
    amount = f"${limits[unit]:g}" if unit == "cost" else f"{limits[unit]:.0f} {unit}"
    return f"It reached its limit of {amount.removesuffix('s') if limits[unit] == 1 else amount}."


def question(limits: Amount, spent: Amount, unit: str) -> Json:
    """The `reason` of the question that a spent budget asks."""
    return {"message": describe_limit(limits, unit), "limits": limits, "spent": spent}
