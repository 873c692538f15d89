"""Describes the error of one of Belay's activities as a failure that a run can show."""

from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.exceptions import TimeoutError as ActivityTimeout

from strands_belay.contract.journal.state import WORKER_LOST, Failure

_MAX_MESSAGE = 2000
MAX_STACK = 16_000


def describe(error: ActivityError) -> Failure:
    """The failure is retryable: the next worker may be alive, or have the codec's key."""
    if isinstance(error.cause, ActivityTimeout):
        return Failure(type=WORKER_LOST, message="The worker was lost.", retryable=True)
    texts, stacks, cause = [], [], error.cause
    while cause is not None:
        texts.append(" ".join(str(cause).split()))
        stacks.append(getattr(getattr(cause, "failure", None), "stack_trace", ""))
        cause = cause.__cause__
    kind = error.cause.type if isinstance(error.cause, ApplicationError) else None
    return Failure(
        type=kind or "ActivityFailed",
        message=": ".join(texts)[:_MAX_MESSAGE],
        stack="\n".join(reversed(stacks)).strip()[-MAX_STACK:] or None,
        retryable=True,
        # Workflow code cannot tell whether a codec is in use, so it assumes that one is.
        private=True,
    )
