"""What tokens cost, by Strands' estimator and the price table behind it."""

import asyncio
import functools
from collections.abc import Sequence
from typing import Any

from strands.agent.invocation_context import ModelUsage

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.journal.entries import TOKENS
from strands_belay.contract.views.models import Usage
from strands_belay.engine.internals import manifest
from strands_belay.engine.internals.models import provider_and_id

_FROM_THE_TABLE = "genai-prices:"


class Pricing:
    """Prices the calls of one model."""

    def __init__(self, model: Any, prices: Sequence[Any]) -> None:
        self._provider, self._id = provider_and_id(model)
        self._prices = tuple(prices)

    async def load(self, *, is_required: bool) -> None:
        """With `is_required`, it raises if a call could not be counted in dollars."""
        if self._may_have_a_price and not _estimator.cache_info().currsize:
            await asyncio.to_thread(_estimator, self._prices)
        if is_required:
            manifest.require("prices")
        if is_required and self.usage({}).cost is None:
            raise InvalidRequestError(
                f"The run has a cost limit, and the model {self._id!r} has no price. "
                "Give it one with AgentSpec(prices=[ModelPrice(...)])."
            )

    @property
    def _may_have_a_price(self) -> bool:
        return bool(self._provider or self._prices)

    def usage(self, reported: Any) -> Usage:
        tokens: Any = {theirs: reported.get(theirs) or 0 for theirs in TOKENS}
        usage = Usage(**{ours: tokens[theirs] for theirs, ours in TOKENS.items()})
        if not self._may_have_a_price:
            return usage
        call = ModelUsage(provider_name=self._provider, model_id=self._id, usage=tokens)
        [priced] = _estimator(self._prices).estimate([call]).models
        cost = priced.cost_usd
        if (source := priced.price_source or "").startswith(_FROM_THE_TABLE):
            provider = source.removeprefix(_FROM_THE_TABLE).partition("/")[0]
            cost = _in_its_tier(usage, provider, priced.price.model_id, self._provider) or cost
        return usage.model_copy(update={"cost": cost})


def _in_its_tier(usage: Usage, provider: str, model: str, through: str | None) -> float | None:
    """Strands reads only a model's base rates, and some charge more for a long prompt."""
    import genai_prices
    from genai_prices.types import TieredPrices

    model = model.partition("/")[2] or model if through == "litellm" else model
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    # Some providers count cached tokens as input, and some beside it.
    is_included = usage.input_tokens + usage.output_tokens == usage.total_tokens
    tokens = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, cached)
        if is_included
        else usage.input_tokens + cached,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    priced = genai_prices.calc_price(tokens, model, provider_id=provider)
    has_tiers = isinstance(priced.model_price.input_mtok, TieredPrices)
    return float(priced.total_price) if has_tiers else None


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
