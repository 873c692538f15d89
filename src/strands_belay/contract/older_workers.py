"""Keeps a worker of format 1 from work that it would get wrong, during a rolling upgrade.

That code is released and ignores fields that it does not know. So each message in format 2 carries
something that makes it fail its task or hand the run back, and another worker then takes it.
The other two such things are in `protocol.py`: the verdict `go_from_base`, and the format that a
resume has under `CARRIED`.
"""

from typing import Final

from strands_belay.contract.journal.entries import Batch
from strands_belay.contract.journal.state import OLDER_WORKER, Failure
from strands_belay.contract.wire import Json

STALE_STATE: Final[Json] = {"id": "", "format": 1}
"""An older agent activity finds another claim in this state, and returns without starting."""

FORMAT_ENTRY: Final[Json] = Batch(claim=-1, seq=0, entries=[]).wire()
"""It changes nothing, since no attempt has its claim. Older code refuses its format."""

_FORMAT_REFUSED = "this Belay reads up to 1."
_CANNOT_PARSE = ("ValidationError", "KeyError", "AssertionError")
_NOT_REGISTERED = "is not registered on this worker"

WAITING: Final = Failure(
    type=OLDER_WORKER,
    message="A worker with an older Belay took the run, which waits for one that is upgraded.",
    retryable=True,
)


def could_not_load(failure: Failure) -> bool:
    """Whether `belay.load` failed because its worker is older.

    Today's activity returns its errors, with a message that does not begin with their type.
    """
    raised = failure.type in _CANNOT_PARSE and failure.message.startswith(failure.type)
    return raised or _FORMAT_REFUSED in failure.message


def lacks_the_activity(failure: Failure) -> bool:
    return _NOT_REGISTERED in failure.message
