"""The workflows that remove what agents stored outside the journal."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from strands_belay.contract import names
from strands_belay.contract.journal import signals
from strands_belay.contract.stores import PAGES_MEMO, Holders

_SWEEP_EVERY = timedelta(days=1)
_ACTIVITY_TIMEOUT = timedelta(minutes=2)
_MAX_HISTORY_EVENTS = 1000
_UNTIL_DONE = RetryPolicy(maximum_interval=timedelta(minutes=1))


@workflow.defn(name=names.ARCHIVE_WORKFLOW, sandboxed=False)
class BelayArchive:
    """Looks once a day for the runs and conversations that refer to an archive.

    Nothing tells of the end of a workflow's retention, and a run that is terminated cleans nothing
    up. So this asks, and removes the archive's pages when none of them is left.
    """

    @workflow.init
    def __init__(self, input: Any) -> None:
        self._holders = Holders.model_validate(input)
        self._is_due = False

    @workflow.run
    async def run(self, input: Any) -> None:
        while True:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._is_due or _is_full(), timeout=_SWEEP_EVERY
                )
            self._is_due = False
            gone = await workflow.execute_activity(
                names.SWEEP_ACTIVITY,
                self._holders.wire(),
                start_to_close_timeout=_ACTIVITY_TIMEOUT,
                retry_policy=_UNTIL_DONE,
            )
            left = [id for id in self._holders.ids if id not in gone]
            self._holders = Holders(ids=left, pages=self._holders.pages)
            if not left:
                return
            if _is_full():
                workflow.continue_as_new(self._holders.wire(), memo=dict(workflow.memo()))

    @workflow.signal(name=names.HOLD)
    def _on_hold(self, *args: Any) -> None:
        known, more = self._holders, signals.read(Holders, args) or Holders()
        ids = list(dict.fromkeys([*known.ids, *more.ids]))
        self._holders = Holders(ids=ids, pages=max(known.pages, more.pages))
        if more.pages > known.pages:
            workflow.upsert_memo({PAGES_MEMO: more.pages})

    @workflow.signal(name=names.SWEEP, description="Look now, and not at the end of the day.")
    def _on_sweep(self, *args: Any) -> None:
        self._is_due = True


@workflow.defn(name=names.SESSION_REMOVAL_WORKFLOW, sandboxed=False)
class BelaySessionRemoval:
    """Only a worker can reach a session's store, so a delete leaves this for one to run."""

    @workflow.run
    async def run(self, input: Any) -> None:
        await workflow.execute_activity(
            names.SESSION_REMOVAL_ACTIVITY,
            input,
            start_to_close_timeout=_ACTIVITY_TIMEOUT,
            retry_policy=_UNTIL_DONE,
        )


def _is_full() -> bool:
    return workflow.info().get_current_history_length() > _MAX_HISTORY_EVENTS
