"""Decides which errors are worth another attempt."""

import traceback
from collections.abc import Iterator

from strands.types.exceptions import (
    EventLoopException,
    ModelNetworkException,
    ModelThrottledException,
)

from strands_belay.contract.errors import BelayError, UnavailableError
from strands_belay.contract.state import Failure

_MAX_MESSAGE = 2000
_MAX_STACK = 16_000
_PASSING_STATUS = {408, 409, 425, 429}
_PASSING_TYPES = (
    ModelThrottledException,
    ModelNetworkException,
    ConnectionError,
    TimeoutError,
    UnavailableError,
)
# By name, since providers' packages are optional: OpenAI and Anthropic, httpx, botocore, urllib3.
_PASSING_NAMES = {
    "APIConnectionError",
    "NetworkError",
    "RemoteProtocolError",
    "TimeoutException",
    "ConnectionError",
    "HTTPClientError",
    "ProtocolError",
    "ReadTimeoutError",
}
# Errors that arrive inside a stream, after the status 200.
_PASSING_CODES = {
    "api_error",
    "overloaded_error",
    "rate_limit_error",
    "server_error",
    "timeout_error",
    "internalserverexception",
    "modelnotreadyexception",
    "modelstreamerrorexception",
    "modeltimeoutexception",
    "serviceunavailableexception",
    "throttlingexception",
}
# OpenAI sends this with a 429, and no wait will cure it.
_LASTING_CODES = {"insufficient_quota"}


def describe(error: BaseException, *, during: str = "") -> Failure:
    while isinstance(error, EventLoopException):
        error = error.original_exception
    kind = type(error).__name__
    text = " ".join(str(error).split())[:_MAX_MESSAGE]
    code = getattr(error, "code", None)
    if isinstance(code, str) and code not in text:
        # OpenAI's text alone does not tell a rate limit from an exhausted quota.
        text += f" ({code[:100]})"
    message = text if isinstance(error, BelayError) else f"{during}{kind}: {text}".rstrip(": ")
    stack = "".join(traceback.format_exception(error))[-_MAX_STACK:]
    return Failure(type=kind, message=message, stack=stack, retryable=is_retryable(error))


def unmasked(error: Exception) -> BaseException:
    """Strands takes every 429 for throttling, and would wait minutes on an exhausted quota."""
    if isinstance(error, ModelThrottledException) and error.__cause__ and not is_retryable(error):
        return error.__cause__
    return error


def is_retryable(error: BaseException) -> bool:
    causes = list(_causes(error))
    if any(code in _LASTING_CODES for cause in causes for code in _codes(cause)):
        return False
    for cause in causes:
        if (status := _status(cause)) and status >= 400:
            return status in _PASSING_STATUS or (status >= 500 and status != 501)
        names = {kind.__name__ for kind in type(cause).__mro__}
        if isinstance(cause, _PASSING_TYPES) or names & _PASSING_NAMES:
            return True
        if _PASSING_CODES.intersection(_codes(cause)):
            return True
    return False


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    return status if isinstance(status, int) else None


def _codes(error: BaseException) -> Iterator[str]:
    response, body = getattr(error, "response", None), getattr(error, "body", None)
    if isinstance(response, dict):
        yield str(response.get("Error", {}).get("Code")).lower()
    if isinstance(body, dict):
        inner = body["error"] if isinstance(body.get("error"), dict) else body
        yield from (str(inner.get(field)) for field in ("type", "code"))
