"""Passes on tool results that a worker had, but could not write before it lost the run.

When a worker is cut off from Temporal, its tools go on and finish. If the run's next attempt then
comes to the same process, it records those results, instead of calling their outcome unknown.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import activity

from strands_belay.activities.attempt.attempt import Attempt
from strands_belay.activities.attempt.lifecycle import Exit
from strands_belay.contract.entries import Edit, Result
from strands_belay.contract.wire import Json

_KEPT_SECONDS = 600
_by_run: dict[tuple[str, str], dict[str, tuple[Result, Json]]] = {}


@contextmanager
def shared_with_next_attempt(attempt: Attempt) -> Iterator[None]:
    """Record what the last attempt left, and leave this attempt's results for the next."""
    run = (activity.info().namespace, attempt.state.id)
    for key, (result, values) in list(_by_run.get(run, {}).items()):
        if attempt.calls_left_open.get(key) == "running":
            del attempt.calls_left_open[key]
            record = attempt.state.checkpoint.agents[result.source]
            dropped = [name for name in record.values if name not in values]
            attempt.journal.add(Edit(source=result.source, put=values, drop=dropped), result)
            attempt.unconfirmed_results[key] = (result, values)
    _by_run[run] = results = attempt.unconfirmed_results

    def forget() -> None:
        if _by_run.get(run) is results:
            del _by_run[run]

    try:
        yield
    finally:
        if results and attempt.lifecycle.exit in (Exit.FENCED, Exit.TRANSIENT_ERROR):
            asyncio.get_running_loop().call_later(_KEPT_SECONDS, forget)
        else:
            forget()
