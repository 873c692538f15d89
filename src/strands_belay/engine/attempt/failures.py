"""Describes an exception as the failure of an attempt."""

import traceback

from strands.types.exceptions import (
    EventLoopException,
    ModelThrottledException,
)

from strands_belay.contract.errors import BelayError
from strands_belay.contract.journal.state import Failure
from strands_belay.retries import is_retryable

_MAX_MESSAGE = 2000
_MAX_STACK = 8000
_NOT_TO_BE_RETRIED = "_belay_not_to_be_retried"


def describe(error: BaseException, *, during: str = "") -> Failure:
    error = unwrapped(error)
    kind = type(error).__name__
    text = " ".join(str(error).split())[:_MAX_MESSAGE]
    code = getattr(error, "code", None)
    if isinstance(code, str) and code not in text:
        # OpenAI's text alone does not tell a rate limit from an exhausted quota.
        text += f" ({code[:100]})"
    message = text if isinstance(error, BelayError) else f"{during}{kind}: {text}".rstrip(": ")
    retryable = not hasattr(error, _NOT_TO_BE_RETRIED) and is_retryable(error)
    stack = "".join(traceback.format_exception(error))[-_MAX_STACK:]
    return Failure(type=kind, message=message, stack=stack, retryable=retryable)


def unwrapped(error: BaseException) -> BaseException:
    while isinstance(error, EventLoopException):
        error = error.original_exception
    return error


def forbid_retry(error: BaseException) -> None:
    """Make `error` fail the run, if Strands lets it get that far, though a retry might work."""
    setattr(error, _NOT_TO_BE_RETRIED, True)


def real_cause(error: Exception) -> BaseException:
    """Strands takes every 429 for throttling, and would wait minutes on an exhausted quota."""
    if isinstance(error, ModelThrottledException) and error.__cause__ and not is_retryable(error):
        return error.__cause__
    return error
