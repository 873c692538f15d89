"""What a model call has used, and what that costs by Strands' estimator and its price table."""

import asyncio
import functools
from collections.abc import Sequence
from typing import Any

from strands.agent.invocation_context import ModelUsage

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.views.models import Usage
from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.internals import manifest
from strands_belay.engine.internals.models import provider_and_id

_FIELDS = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "totalTokens": "total_tokens",
    "cacheReadInputTokens": "cache_read_tokens",
    "cacheWriteInputTokens": "cache_write_tokens",
}


class Meter:
    """Measures the calls of one model."""

    def __init__(self, model: Any, prices: Sequence[Any]) -> None:
        self._provider, self._id = provider_and_id(model)
        self._prices = tuple(prices)

    @classmethod
    async def before_a_call(cls, attempt: Attempt, model: Any) -> "Meter":
        """Raises if the run has a limit in dollars that the call could not be counted against."""
        meter = cls(model, attempt.spec.prices)
        if meter._may_have_a_price and not _estimator.cache_info().currsize:
            await asyncio.to_thread(_estimator, meter._prices)
        has_limit = "cost" in attempt.limits or "cost" in (attempt.state.share or {})
        if has_limit:
            manifest.require("prices")
        if has_limit and meter.usage({}).cost is None:
            raise InvalidRequestError(
                f"The run has a cost limit, and the model {meter._id!r} has no price. "
                "Give it one with AgentSpec(prices=[ModelPrice(...)])."
            )
        return meter

    @property
    def _may_have_a_price(self) -> bool:
        return bool(self._provider or self._prices)

    def usage(self, reported: Any) -> Usage:
        tokens: Any = {theirs: reported.get(theirs) or 0 for theirs in _FIELDS}
        cost = None
        if self._may_have_a_price:
            call = ModelUsage(provider_name=self._provider, model_id=self._id, usage=tokens)
            cost = _estimator(self._prices).estimate([call]).total_usd
        return Usage(**{ours: tokens[theirs] for theirs, ours in _FIELDS.items()}, cost=cost)


def check_prices(prices: Sequence[Any]) -> None:
    if not prices:
        return
    manifest.require("prices")
    try:
        _estimator(tuple(prices))
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidRequestError(
            "prices must be a list of strands.vended_plugins.cost_estimator.ModelPrice, "
            f"with one for each model: {error}."
        ) from None


@functools.cache
def _estimator(prices: tuple[Any, ...]) -> Any:
    # The table is slow to load, and a model that is served locally never needs it.
    from strands.vended_plugins.cost_estimator import GenAIPricesEstimator

    return GenAIPricesEstimator(prices=prices)
