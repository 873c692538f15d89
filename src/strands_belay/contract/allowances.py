"""What one owner may use over all their runs, and the reading of what they have used."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.views.models import Time, View

Period = Literal["hour", "day", "week", "month"]


@dataclass(frozen=True, kw_only=True)
class OwnerLimits:
    """An owner's allowance. With no limit at all, their spending is only counted.

    Args:
        cost: US dollars in each period.
        tokens: Tokens in each period.
        steps: Model replies in each period.
        per: The calendar period, in UTC. A week begins on Monday.
        running: How many of their runs may work at once. The others are queued.
        on_limit: Once the allowance is spent, a run stops, or asks the operator for more.
    """

    cost: float | None = None
    tokens: int | None = None
    steps: int | None = None
    per: Period = "month"
    running: int | None = None
    on_limit: Literal["stop", "ask"] = "stop"

    def __post_init__(self) -> None:
        for name in ("cost", "tokens", "steps", "running"):
            value, kinds = getattr(self, name), (int, float) if name == "cost" else (int,)
            if value is not None and not (type(value) in kinds and 0 < value < 1e15):
                what = "an int or a float" if name == "cost" else "a whole number"
                raise InvalidRequestError(
                    f"{name} must be {what} above zero, or None for no limit, not {value!r}."
                )
        if self.per not in get_args(Period):
            raise InvalidRequestError(f"per is 'hour', 'day', 'week' or 'month', not {self.per!r}.")
        if self.on_limit not in ("stop", "ask"):
            raise InvalidRequestError(f"on_limit is 'stop' or 'ask', not {self.on_limit!r}.")


class Used(View):
    """Model replies, tokens and US dollars."""

    steps: int = 0
    tokens: int = 0
    cost: float = 0


class Spending(View):
    """An owner's spending in the current period."""

    owner: str
    used: Used | None = None
    """None if `owner_limits` gives the owner no allowance, so that nothing is counted."""
    limit: dict[str, float] = {}
    """By "steps", "tokens" and "cost", with what the operator has added in this period."""
    per: Period | None = None
    resets_at: Time | None = None
    running: int = 0
    queued: int = 0
    running_limit: int | None = None


def end_of(period: Period, now: float) -> float:
    """When the period that holds `now` ends."""
    hour = datetime.fromtimestamp(now, UTC).replace(minute=0, second=0, microsecond=0)
    day = hour.replace(hour=0)
    ends = {
        "hour": hour + timedelta(hours=1),
        "day": day + timedelta(days=1),
        "week": day + timedelta(days=7 - day.weekday()),
        "month": (day.replace(day=1) + timedelta(days=32)).replace(day=1),
    }
    return ends[period].timestamp()
