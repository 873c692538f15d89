"""Counts one model call against the run's budgets: an estimate first, and then what it used.

If a reply ever passes its estimate, later calls reserve at least that much.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from enum import Enum, auto
from typing import Any

from strands.middleware import ModelStopReason

from strands_belay.contract import budget
from strands_belay.contract.errors import BelayError
from strands_belay.contract.journal.entries import Spend
from strands_belay.contract.views.models import Usage
from strands_belay.engine.attempt.attempt import ActiveCall, Attempt
from strands_belay.engine.attempt.budget import Exhausted, Reservation
from strands_belay.engine.steps.prices import Pricing

SPENT = "The run's budget is spent, so this was not done."
_INPUT_MARGIN = 2
"""Strands counts a prompt roughly, and a write to a cache costs more than other input."""
_USUAL_MAX_OUTPUT = 8192
_MAX_OUTPUT_SETTINGS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_CHARACTERS_IN_A_TOKEN = 4
_LOOK_AGAIN_SECONDS = 0.25


class MeterPhase(Enum):
    UNSENT = auto()
    """The request has not been sent, or the provider has turned it down."""
    SENT = auto()
    REPLIED = auto()
    COUNTED = auto()
    """What it used is in the journal."""


class Meter:
    def __init__(self, attempt: Attempt, model: Any, input_tokens: int, *, is_a_step: bool) -> None:
        self._attempt, self._model, self._steps = attempt, model, int(is_a_step)
        self._pricing = Pricing(model, attempt.spec.prices)
        self._phase = MeterPhase.UNSENT
        self._input_tokens, self._characters = input_tokens, 0
        self._usage = Usage()
        self._reservation: Reservation | None = None
        self._units = attempt.budget.limited_units

    async def reserve(
        self, caller: ActiveCall | None, gives_up: Callable[[], bool] = lambda: False
    ) -> Exhausted | bool:
        """Wait until every budget has room for the call. False if `gives_up` said so first.

        It raises if a budget is in dollars, and the model has no price.
        """
        attempt, since = self._attempt, time.monotonic()
        await self._pricing.load(is_required="cost" in self._units)
        if not self._units:
            return True
        estimate, enclosing = self._estimate(), caller.ancestors if caller else []
        while True:
            with attempt.lock:
                found = attempt.budget.reserve(estimate, caller, since, enclosing)
                if isinstance(found, Reservation):
                    self._reservation = found
                    return True
            if not isinstance(found, Future):
                return found
            await asyncio.wait([asyncio.wrap_future(found)], timeout=_LOOK_AGAIN_SECONDS)
            if gives_up():
                return False

    async def reserve_or_raise(self) -> None:
        """For a call that is no step, such as one for a summary. Strands goes on without that."""
        found = await self.reserve(None) if self._units - {"steps"} else None
        if found is None:
            await self._pricing.load(is_required=False)
        elif isinstance(found, Exhausted):
            limits = {unit: it for unit, it in found.limits.items() if unit != "steps"}
            if budget.spent_unit(limits, found.spent):
                raise BelayError(SPENT)

    async def counting(self, events: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        """Pass the provider's events on."""
        self._phase = MeterPhase.SENT
        try:
            async for event in events:
                if isinstance(event, ModelStopReason):
                    self._end(event)
                else:
                    tool_input = event.get("delta", {}).get("toolUse", {}).get("input")
                    text = event.get("data") or event.get("reasoningText") or tool_input
                    self._characters += len(text) if isinstance(text, str) else 0
                yield event
        except (Exception, asyncio.CancelledError) as error:
            if self._phase is MeterPhase.SENT:
                if isinstance(error, Exception) and not self._characters:
                    self._phase = MeterPhase.UNSENT
                self._end(None)
            raise

    def take(self) -> Usage:
        """What the call used. The caller puts that in the journal, and then calls `close`."""
        with self._attempt.lock:
            if self._phase is MeterPhase.SENT:
                self._end(None)
            usage = Usage() if self._phase is MeterPhase.COUNTED else self._usage
            self._phase = MeterPhase.COUNTED
        return usage

    def close(self) -> None:
        """Give the reservation back. A reply that no step or discard has counted counts here."""
        with self._attempt.lock:
            if (self._reservation or not self._steps) and (usage := self.take()) != Usage():
                self._attempt.journal.add(Spend(usage=usage))
            if self._reservation:
                self._attempt.budget.release(self._reservation)
                self._reservation = None

    def _end(self, reply: ModelStopReason | None) -> None:
        """Providers report usage at the end, so a reply that is cut short has only an estimate."""
        with self._attempt.lock:
            if self._phase in (MeterPhase.REPLIED, MeterPhase.COUNTED):
                return
            is_cut = reply is None or (
                reply.stop_reason == "cancelled" and not reply.usage.get("totalTokens")
            )
            if is_cut and self._phase is MeterPhase.SENT and self._units - {"steps"}:
                output = self._characters // _CHARACTERS_IN_A_TOKEN
                self._usage = self._priced(self._input_tokens, output)
            elif reply:
                self._usage = self._pricing.usage(reply.usage)
            self._phase = MeterPhase.REPLIED
            if self._reservation:
                used = budget.used(self._steps if reply else 0, self._usage)
                self._attempt.budget.end(self._reservation, used, is_reported=not is_cut)

    def _estimate(self) -> budget.Amount:
        """It is meant to be too high. That only makes calls wait for each other near a limit."""
        if not self._units - {"steps"}:
            return {"steps": self._steps}
        config = self._model.get_config()
        config = config if isinstance(config, dict) else {}
        settings = {**config, **(config.get("params") or {})}
        given = (settings.get(name) for name in _MAX_OUTPUT_SETTINGS)
        output = next((it for it in given if isinstance(it, int) and it > 0), _USUAL_MAX_OUTPUT)
        return budget.used(self._steps, self._priced(_INPUT_MARGIN * self._input_tokens, output))

    def _priced(self, input: int, output: int) -> Usage:
        tokens = {"inputTokens": input, "outputTokens": output, "totalTokens": input + output}
        return self._pricing.usage(tokens)
