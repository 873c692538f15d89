"""How a pipeline that began in format 2 shares out its budget. Its history holds these signals.

Each child gets a share of what is left. One that has spent its share gives back the rest, and asks
for another.
"""

import math

from strands_belay.contract import budget
from strands_belay.contract.budget import Amount
from strands_belay.contract.protocol import ShareRequest
from strands_belay.contract.wire import Json
from strands_belay.workflows.core import RunCore
from strands_belay.workflows.pipeline.budget import PipelineBudget


class Shares(PipelineBudget):
    def __init__(self, core: RunCore) -> None:
        super().__init__(core)
        self._held: dict[str, Amount] = {}
        """What each open child has spent, or may spend without asking."""

    def open(self, child: str) -> None:
        super().open(child)
        self._held[child] = {}

    def for_a_child(self, child: str) -> Json:
        """It may be nothing, and the child then asks before its first model call."""
        return {"share": self._more_for(child)}

    def close(self, child: str) -> None:
        """What the child spent must be in the pipeline's usage by now."""
        super().close(child)
        self._held.pop(child, None)

    def take_request(self, request: ShareRequest) -> bool:
        if is_new := super().take_request(request):
            self._held[request.run] = request.spent
        return is_new

    @property
    def _limits(self) -> Amount:
        """Its own, and the share that it has if it is the child of another pipeline."""
        own, share = budget.limits_of(self._core.state, None), self._core.state.share or {}
        return {unit: min(it[unit] for it in (own, share) if unit in it) for unit in own | share}

    def _spent(self) -> tuple[Amount, None]:
        return budget.total([budget.used_by(self._core.state), *self._held.values()]), None

    def _next_to_get_more(self) -> str | None:
        has_none = self._core.state.stop or budget.spent_unit(self._limits, self._spent()[0])
        return None if has_none else next(iter(self._asking), None)

    def _more_for(self, child: str) -> Json:
        """Half of what is left is kept for children that need more, or have yet to start."""
        (committed, _), share = self._spent(), {}
        is_spent = budget.spent_unit(self._limits, committed) is not None
        for unit, limit in self._limits.items():
            part = 0 if is_spent else (limit - committed[unit]) / (2 * len(self._held))
            share[unit] = self._held[child].get(unit, 0) + (
                part if unit == "cost" else math.ceil(part)
            )
        self._held[child] = self._held[child] | share
        return share
