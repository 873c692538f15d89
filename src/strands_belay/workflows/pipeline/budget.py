"""A pipeline's part in its budget. Its children draw on a ledger, and ask when that is spent.

`on_limit` applies once every open child is asking, so no child's work is cut short.
"""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import FailureError

from strands_belay.contract import budget, names
from strands_belay.contract.budget import Amount
from strands_belay.contract.journal.entries import Answer, BeginPause, Entry, TakeStop, Wait, WrapUp
from strands_belay.contract.protocol import ShareRequest
from strands_belay.contract.requests.request import SharedBudget
from strands_belay.contract.wire import Json
from strands_belay.workflows.core import RunCore


class PipelineBudget:
    def __init__(self, core: RunCore) -> None:
        self._core = core
        self._open: dict[str, str | None] = {}
        """The id of each open child's latest question. A child that rolls over may repeat it."""
        self._asking: dict[str, ShareRequest] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._spent_before = budget.used_by(core.state)

    def open(self, child: str) -> None:
        self._open[child] = None

    def for_a_child(self, child: str) -> Json:
        """The fields of its request."""
        return {"budgets": self._budgets}

    def close(self, child: str) -> None:
        self._open.pop(child, None)
        self._asking.pop(child, None)

    def take_request(self, request: ShareRequest) -> bool:
        """False if it is a repeat."""
        if self._open.get(request.run, request.question) == request.question:
            return False
        self._open[request.run], self._asking[request.run] = request.question, request
        return True

    async def serve(self) -> None:
        """Answer the children's requests, until cancelled."""
        while True:
            await workflow.wait_condition(lambda: bool(self._next_to_get_more()) or self._is_spent)
            while child := self._next_to_get_more():
                self._answer(child, self._more_for(child))
            if self._is_spent:
                await self._on_limit()

    @property
    def _budgets(self) -> list[SharedBudget]:
        """Those of the pipelines and runs around it, and then its own."""
        state = self._core.state
        if not (limits := budget.limits_of(state, None)):
            return state.budgets
        own = SharedBudget(
            id=names.runs_ledger_id(state.id, state.started_at),
            task_queue=workflow.info().task_queue,
            holder=state.id,
            limits=limits,
            spent=self._spent_before,
            asks=True,
        )
        return [*state.budgets, own]

    def _next_to_get_more(self) -> str | None:
        """A child that has yet to hear that a budget was raised."""
        asking = {} if self._core.state.stop else self._asking
        limits = {it.holder: it.limits for it in self._budgets}
        behind = (
            id
            for id, it in asking.items()
            if it.budget and it.budget.limits != limits.get(it.budget.holder)
        )
        return next(behind, None)

    def _more_for(self, child: str) -> Json:
        return {"budgets": [it.wire() for it in self._budgets]}

    @property
    def _is_spent(self) -> bool:
        all_ask = 0 < len(self._asking) == len(self._open)
        return all_ask and not self._core.state.stop and not self._next_to_get_more()

    def _spent(self) -> tuple[Amount, SharedBudget | None]:
        """Which budget is spent, and how much has gone. The pipeline's own comes first."""
        own = self._core.state.id
        asked = max(
            self._asking.values(), key=lambda it: bool(it.budget and it.budget.holder == own)
        )
        return asked.spent, asked.budget

    async def _on_limit(self) -> None:
        state, (spent, shared) = self._core.state, self._spent()
        had_last_replies = state.wrapped_up is not None
        is_own = shared is None or shared.holder == state.id
        own = budget.at_own_limit(state, spent if is_own else {}, None)
        match own or budget.ask_the_pipeline(spent, shared):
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

    def _answer(self, child: str, answer: Json | str) -> None:
        entry = Answer(answers={self._asking.pop(child).question: answer})

        async def send() -> None:
            with suppress(FailureError):  # The child has ended meanwhile.
                await workflow.get_external_workflow_handle(child).signal(
                    names.DELIVER, entry.wire()
                )

        self._answering.add(task := asyncio.create_task(send()))
        task.add_done_callback(self._answering.discard)
