"""How an app declares what its model providers allow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields

from strands_belay.contract.errors import InvalidRequestError


@dataclass(frozen=True, kw_only=True)
class RateLimit:
    """What all the workers of a task queue may ask of some models together."""

    requests_per_minute: float | None = None
    """Requests are spaced evenly, because providers enforce this over much less than a minute."""
    tokens_per_minute: float | None = None
    """Input and output, in any 60 seconds. A call counts by an estimate until its reply ends."""
    concurrent: int | None = None
    """Replies that stream at once."""

    def __post_init__(self) -> None:
        given = {it.name: getattr(self, it.name) for it in fields(self)}
        if all(value is None for value in given.values()):
            raise InvalidRequestError(f"A RateLimit needs at least one of: {', '.join(given)}.")
        for name, value in given.items():
            kinds = (int,) if name == "concurrent" else (int, float)
            if value is not None and not (type(value) in kinds and 0 < value < math.inf):
                number = "a whole number" if name == "concurrent" else "a number"
                raise InvalidRequestError(
                    f"{name} must be {number} above zero, not {value!r}. "
                    "For no such limit, leave it out."
                )


def check_rate_limits(limits: object) -> dict[str, RateLimit]:
    example = '{"claude-sonnet-*": RateLimit(requests_per_minute=300)}'
    if not isinstance(limits, Mapping):
        raise InvalidRequestError(
            f"rate_limits must be a dict such as {example}, not {type(limits).__name__!r}."
        )
    for pattern, limit in limits.items():
        if not (isinstance(pattern, str) and pattern and isinstance(limit, RateLimit)):
            raise InvalidRequestError(
                f"rate_limits maps patterns of model ids to RateLimits, as in {example}. "
                f"It has {pattern!r}: {limit!r}."
            )
    return dict(limits)
