"""What an activity tool is told of its activity. The workflow and its readers must agree on it."""

from typing import Any

from temporalio.exceptions import ApplicationError, CancelledError, TimeoutError, TimeoutType

from strands_belay.contract.journal.pauses import CUT_SHORT
from strands_belay.contract.wire import Json, encode

UNREADABLE: Json = {"error": "The activity completed, but its result could not be read."}
_MAX_MESSAGE = 2000


def of_result(values: list[Any] | None) -> Json:
    """`values` is None if the result could not be converted, and empty if there was none."""
    return UNREADABLE if values is None else {"result": encode(values[0] if values else None)}


def of_failure(cause: BaseException | None) -> Json:
    if isinstance(cause, CancelledError):
        return CUT_SHORT
    if isinstance(cause, TimeoutError) and cause.type == TimeoutType.SCHEDULE_TO_START:
        return {"error": "No worker took the activity in time."}
    if isinstance(cause, TimeoutError):
        return {"error": "The activity timed out. It may have taken effect, or still be running."}
    kind = f"{cause.type} - " if isinstance(cause, ApplicationError) and cause.type else ""
    return {"error": f"Error: {kind}{getattr(cause, 'message', cause)}"[:_MAX_MESSAGE]}
