"""The workflows of budgets: one that keeps a ledger, and one that reads an owner's spending.

A ledger holds only numbers and run ids. An owner's closes when its period has ended and no run is
using it. A pipeline's budget, and that of a run with background runs, each have a ledger too.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from strands_belay.contract import names
from strands_belay.contract.ledger import Audited, DrawRequest, Ledger
from strands_belay.contract.wire import Json

_SILENCE_SECONDS = 10
"""A run that has said nothing for this long is looked up, sooner if another is waiting."""
_LONGEST_PAUSE_SECONDS = 3600
_AUDITED_AT_ONCE = 500
_MAX_HISTORY_EVENTS = 2000
_ONCE = RetryPolicy(maximum_attempts=1)


@workflow.defn(name=names.LEDGER_WORKFLOW, sandboxed=False)
class BelayLedger:
    """Each worker sends it the requests of all its runs together, a few times a second at most."""

    @workflow.init
    def __init__(self, input: Any) -> None:
        self._ledger = Ledger.model_validate(input)
        self._admitting: set[asyncio.Task[None]] = set()
        self._pause = _SILENCE_SECONDS

    @workflow.run
    async def run(self, input: Any) -> None:
        while True:
            await self._wait()
            if self._is_full():
                await workflow.wait_condition(lambda: not self._admitting)
                workflow.continue_as_new(self._ledger.wire())
            await self._audit()
            if self._is_idle() and workflow.time() >= self._ledger.resets_at:
                return

    @workflow.update(name=names.DRAW)
    def _on_draw(self, requests: Any) -> list[Json]:
        now = workflow.time()
        replies = [self._ledger.take(DrawRequest.model_validate(it), now) for it in requests]
        self._admit()
        return [reply.wire() for reply in replies]

    @_on_draw.validator
    def _check_draw(self, requests: Any) -> None:
        for request in requests:
            DrawRequest.model_validate(request)

    @workflow.signal(name=names.LEAVE)
    def _on_leave(self, *args: Any) -> None:
        """A run has ended in the queue, or before it could use the place that it was given."""
        self._ledger.accounts.pop(str(args[0]) if args else "", None)
        self._admit()

    @workflow.query(name=names.LEDGER)
    def _on_read(self) -> Json:
        return self._ledger.wire()

    async def _wait(self) -> None:
        """Wait until an audit is due. They grow rarer while nobody is waiting for anything."""
        ledger = self._ledger
        if self._is_idle() and (left := ledger.resets_at - workflow.time()) > 0:
            await self._wait_at_most(left, lambda: not self._is_idle())
            self._pause = _SILENCE_SECONDS
        if self._pause > _SILENCE_SECONDS:
            await self._wait_at_most(self._pause - _SILENCE_SECONDS, self._is_waited_on)
        await self._wait_at_most(_SILENCE_SECONDS, lambda: False)
        longer = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        self._pause = _SILENCE_SECONDS if self._is_waited_on() else longer

    async def _wait_at_most(self, seconds: float, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: condition() or self._is_full(), timeout=seconds)

    async def _audit(self) -> None:
        """A run that is terminated, or that ends while its worker is dead, tells nobody."""
        before = workflow.time() - _SILENCE_SECONDS
        silent = self._ledger.to_audit(before)
        for start in range(0, len(silent), _AUDITED_AT_ONCE):
            auditing = workflow.start_activity(
                names.AUDIT_ACTIVITY,
                dict(silent[start : start + _AUDITED_AT_ONCE]),
                start_to_close_timeout=timedelta(minutes=5),
                retry_policy=_ONCE,
            )
            # A history that fills up meanwhile must roll over, or it would take no more updates.
            await workflow.wait_condition(lambda: auditing.done() or self._is_full())  # noqa: B023
            if not auditing.done():
                return
            with suppress(ActivityError):  # The next audit tries again.
                for found in await auditing:
                    audited = Audited.model_validate(found)
                    self._ledger.take_audited(audited, before, workflow.time())
            self._admit()

    def _admit(self) -> None:
        async def tell(run: str) -> None:
            try:
                await workflow.get_external_workflow_handle(run).signal(names.ADMIT)
            except FailureError:
                self._on_leave(run)

        for run in self._ledger.admit(workflow.time()):
            self._admitting.add(task := asyncio.create_task(tell(run)))
            task.add_done_callback(self._admitting.discard)

    def _is_idle(self) -> bool:
        return not (self._ledger.accounts or self._ledger.members or self._admitting)

    def _is_waited_on(self) -> bool:
        return self._ledger.has_waiters(workflow.time())

    def _is_full(self) -> bool:
        info = workflow.info()
        is_long = info.get_current_history_length() > _MAX_HISTORY_EVENTS
        return is_long or info.is_continue_as_new_suggested()


@workflow.defn(name=names.SPEND_WORKFLOW, sandboxed=False)
class BelaySpend:
    """Only a worker has the app's `owner_limits`, so a client asks one through this."""

    @workflow.run
    async def run(self, owner: Any) -> Any:
        return await workflow.execute_activity(
            names.SPEND_ACTIVITY,
            owner,
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=_ONCE,
        )
