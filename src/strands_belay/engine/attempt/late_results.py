"""Passes on tool results that a worker had, but could not write before it lost the run.

When a worker is cut off from Temporal, its tools go on and finish. If the run's next attempt then
comes to the same process, it records those results, instead of calling their outcome unknown.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context

from temporalio import activity

from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.wire import size_of
from strands_belay.engine.attempt.attempt import Attempt, HeldResult

_KEPT_SECONDS = 600
_KEPT_BYTES = 8 * 2**20
_BYTES_FOR_A_RUN = 4096
"""What is counted for a run besides its results, so that many small ones have a bound too."""

_Run = tuple[str, str]
_Results = dict[str, HeldResult]


class _Held:
    """An attempt cannot tell whether its return arrived, so each one's last results are kept."""

    def __init__(self) -> None:
        self.by_run: dict[_Run, _Results] = {}
        self._ended: dict[_Run, tuple[int, asyncio.TimerHandle]] = {}
        self._size = 0

    def keep_for_a_while(self, run: _Run, results: _Results) -> None:
        if self.by_run.get(run) is not results:
            return  # A later attempt has them.
        size = _BYTES_FOR_A_RUN + sum(
            size_of([entry.result, values, handoff and handoff.handoff])
            for entry, values, handoff in results.values()
        )
        # The activity's own context would keep the whole attempt in memory.
        timer = asyncio.get_running_loop().call_later(
            _KEPT_SECONDS, self.take, run, context=Context()
        )
        self._ended[run], self._size = (size, timer), self._size + size
        if not results:
            self.take(run)
        while self._size > _KEPT_BYTES:
            self.take(next(iter(self._ended)))

    def take(self, run: _Run) -> _Results:
        if run in self._ended:
            size, timer = self._ended.pop(run)
            self._size -= size
            timer.cancel()
        return self.by_run.pop(run, {})


_held = _Held()


@contextmanager
def shared_with_next_attempt(attempt: Attempt) -> Iterator[None]:
    """Record what the last attempt left, and leave this attempt's results for the next."""
    run = (activity.info().namespace, attempt.state.id)
    for key, held in list(_held.take(run).items()):
        if attempt.calls_left_open.get(key) == "running":
            del attempt.calls_left_open[key]
            result, values, handoff = held
            record = attempt.state.checkpoint.agents[result.source]
            dropped = [name for name in record.values if name not in values]
            edit = Edit(source=result.source, put=values, drop=dropped)
            attempt.journal.add(edit, *([handoff] if handoff else []), result)
            attempt.unconfirmed_results[key] = held
    _held.by_run[run] = attempt.unconfirmed_results
    try:
        yield
    finally:
        _held.keep_for_a_while(run, attempt.unconfirmed_results)
