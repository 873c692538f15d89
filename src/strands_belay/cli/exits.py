"""Exit codes. Scripts depend on them, so none may change."""

from strands_belay.contract.views.models import RunResult

OK = 0
FAILED = 1
REFUSED = 2
STOPPED = 3
TIMED_OUT = 4
WAITING = 5
UNAVAILABLE = 6

_ENDINGS = {"completed": OK, "failed": FAILED, "stopped": STOPPED, "timed_out": TIMED_OUT}


def of(result: RunResult) -> int:
    return _ENDINGS[result.status]


def signalled(number: int) -> int:
    return 128 + number
