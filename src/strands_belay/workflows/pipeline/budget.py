"""Shares one budget out among a pipeline's children.

Each child gets a share of what is left. One that has spent its share gives back the rest, and asks
for another. The budget is spent when nothing is left, and every open child is asking.
"""

import asyncio
import math
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import FailureError

from strands_belay.contract import budget, names
from strands_belay.contract.budget import Amount
from strands_belay.contract.journal.entries import Answer, BeginPause, Entry, TakeStop, Wait, WrapUp
from strands_belay.contract.protocol import ShareRequest
from strands_belay.workflows.core import RunCore


class SharedBudget:
    def __init__(self, core: RunCore) -> None:
        self._core = core
        self._held: dict[str, Amount] = {}
        """What each open child has spent, or may spend without asking."""
        self._asking: dict[str, ShareRequest] = {}
        self._last_asked: dict[str, str] = {}
        """The id of each open child's latest question. A child that rolls over may repeat it."""
        self._answering: set[asyncio.Task[None]] = set()

    @property
    def limits(self) -> Amount:
        """Its own, and the share that it has if it is the child of another pipeline."""
        own, share = self._own_limits, self._core.state.share or {}
        return {unit: min(it[unit] for it in (own, share) if unit in it) for unit in own | share}

    def open(self, child: str) -> None:
        self._held[child] = {}

    def first_share(self, child: str) -> Amount | None:
        """It may be nothing, and the child then asks before its first model call."""
        return self._give(child) if self.limits else None

    def close(self, child: str) -> None:
        """What the child spent must be in the pipeline's usage by now."""
        self._held.pop(child, None)
        self._asking.pop(child, None)
        self._last_asked.pop(child, None)

    def take_request(self, request: ShareRequest) -> None:
        if request.run in self._held and self._last_asked.get(request.run) != request.question:
            self._last_asked[request.run] = request.question
            self._held[request.run], self._asking[request.run] = request.spent, request

    async def serve(self) -> None:
        """Answer the children's requests, until cancelled."""
        while True:
            await workflow.wait_condition(lambda: self._has_some_to_give or self._is_spent)
            while self._has_some_to_give:
                self._answer(child := next(iter(self._asking)), self._give(child))
            if self._is_spent:
                await self._on_limit()

    @property
    def _own_limits(self) -> Amount:
        return budget.allowed(self._core.state.limits, None, self._core.state.granted)

    @property
    def _committed(self) -> Amount:
        ended = budget.used(self._core.state.steps, self._core.state.usage)
        held = self._held.values()
        return {
            unit: round(it + sum(each.get(unit, 0) for each in held), 12)
            for unit, it in ended.items()
        }

    @property
    def _has_some_to_give(self) -> bool:
        is_asked = bool(self._asking) and not self._core.state.stop
        return is_asked and not budget.spent_unit(self.limits, self._committed)

    @property
    def _is_spent(self) -> bool:
        all_ask = 0 < len(self._asking) == len(self._held)
        return all_ask and not self._core.state.stop and not self._has_some_to_give

    def _give(self, child: str) -> Amount:
        """Half of what is left is kept for children that need more, or have yet to start."""
        committed, share = self._committed, {}
        is_spent = budget.spent_unit(self.limits, committed) is not None
        for unit, limit in self.limits.items():
            part = 0 if is_spent else (limit - committed[unit]) / (2 * len(self._held))
            share[unit] = self._held[child].get(unit, 0) + (
                part if unit == "cost" else math.ceil(part)
            )
        self._held[child] = self._held[child] | share
        return share

    async def _on_limit(self) -> None:
        state = self._core.state
        had_last_replies = state.wrapped_up is not None
        match budget.when_spent(state, self._own_limits, self._committed, None, needs_a_share=True):
            case TakeStop() as stop:
                self._core.apply(stop)
            case BeginPause() as question:
                await self._ask(question)
            case WrapUp() as wrap_up:
                self._record(wrap_up)
        if state.wrapped_up is not None and not had_last_replies:
            for child in list(self._asking):
                self._answer(child, budget.WRAP_UP)

    async def _ask(self, entry: BeginPause) -> None:
        state = self._core.state
        self._record(entry)
        question = state.checkpoint.question(entry.key)
        assert question
        self._record(Wait(on=[question.interrupt.id]))
        await workflow.wait_condition(lambda: question.answer is not None or bool(state.stop))

    def _record(self, entry: Entry) -> None:
        """The entries hold numbers alone, so they can be in a memo."""
        workflow.upsert_memo({names.ENTRIES_MEMO: [entry.wire()]})
        self._core.apply(entry)

    def _answer(self, child: str, answer: Amount | str) -> None:
        entry = Answer(answers={self._asking.pop(child).question: answer})

        async def send() -> None:
            with suppress(FailureError):  # The child has ended meanwhile.
                await workflow.get_external_workflow_handle(child).signal(
                    names.DELIVER, entry.wire()
                )

        self._answering.add(task := asyncio.create_task(send()))
        task.add_done_callback(self._answering.discard)
