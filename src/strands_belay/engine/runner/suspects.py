"""Keeps a run that kills its worker from using up the attempts of the runs beside it.

When a worker dies, every run on it is charged an attempt, and nothing says which was the cause. So
a run that keeps losing its worker is a suspect, and a process runs one suspect at a time. A healthy
one soon records a step, which clears it and gives it all its attempts back. The cause never does.

Runs that are no suspects go on beside it, so their calls can still be cut short.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from strands_belay.contract.journal.state import WORKER_LOST, State
from strands_belay.engine.attempt.attempt import Attempt, logger

_LOSSES = 3

_running: set[Attempt] = set()
"""The attempts that began as suspects."""


def must_wait(state: State, max_attempts: int) -> bool:
    """Whether the run is to leave this worker alone for now, because another suspect is on it."""
    return _is_suspect(state, max_attempts) and not all(map(_is_cleared, _running))


@contextmanager
def watching(attempt: Attempt, max_attempts: int) -> Iterator[None]:
    state = attempt.state
    if _is_suspect(state, max_attempts):
        _running.add(attempt)
        logger.warning(
            "Run %r has lost %d workers in a row. If this one dies too, it is the likely cause.",
            state.id,
            state.attempts_without_progress,
        )
    try:
        yield
    finally:
        _running.discard(attempt)


def _is_suspect(state: State, max_attempts: int) -> bool:
    was_lost = state.failure is not None and state.failure.type == WORKER_LOST
    return was_lost and state.attempts_without_progress >= min(_LOSSES, max_attempts // 2)


def _is_cleared(attempt: Attempt) -> bool:
    """Progress counts only once the workflow has it."""
    return attempt.journal.has_written_progress
