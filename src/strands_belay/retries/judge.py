"""Decides whether an error from a model provider, Temporal or a remote agent may pass.

An activity whose input or result a codec refuses is retried in the same way as such an error. So is
a failure to ask for a turn or to copy earlier work, up to 10 times, and an attempt that records
nothing, from the second in a row. A shutdown or an operator's pause backs off, and is not counted.
"""

import re
from collections.abc import Iterator

from temporalio.service import RPCError, RPCStatusCode

from strands_belay.contract.errors import UnavailableError

TRANSIENT_RPC_STATUS = frozenset(
    {
        RPCStatusCode.UNAVAILABLE,
        RPCStatusCode.DEADLINE_EXCEEDED,
        RPCStatusCode.CANCELLED,
        RPCStatusCode.RESOURCE_EXHAUSTED,
        RPCStatusCode.ABORTED,
        RPCStatusCode.UNKNOWN,
        RPCStatusCode.INTERNAL,
    }
)
_TRANSIENT_STATUS = {408, 409, 425, 429}
# Bedrock sends this status when the model behind it fails. The error's code says how.
_FAILED_DEPENDENCY = 424
_GATEWAY_TIMEOUT = 504
_TRANSIENT_TYPES = (
    ConnectionError,
    TimeoutError,
    UnavailableError,
)
# These are matched by class name, because their packages are optional or slow to import: Strands,
# Temporal's client, OpenAI and Anthropic, httpx, botocore and urllib3.
_TRANSIENT_NAMES = {
    "ModelThrottledException",
    "ModelNetworkException",
    "WorkflowUpdateRPCTimeoutOrCancelledError",
    "APIConnectionError",
    "NetworkError",
    "ProxyError",
    "RemoteProtocolError",
    "TimeoutException",
    "ConnectionError",
    "HTTPClientError",
    "ProtocolError",
    "ReadTimeoutError",
}
# An A2A server's report of its own fault. Other packages have a permanent error of this name.
_A2A_INTERNAL_ERROR = ("a2a.utils.errors", "InternalError")
# These decide when the status does not, as for an error inside a stream that began with a 200.
_TRANSIENT_CODES = {
    "api_error",
    "overloaded_error",
    "rate_limit_error",
    "server_error",
    "timeout_error",
    "vector_store_timeout",
    "internalserverexception",
    "modelerrorexception",
    "modelnotreadyexception",
    "modelstreamerrorexception",
    "modeltimeoutexception",
    "serviceunavailableexception",
    "throttlingexception",
    "internalstreamfailure",
    "modelstreamerror",
}
# OpenAI sends this with a 429, and no wait will cure it.
_PERMANENT_CODES = {"insufficient_quota"}
# With these a provider refuses what a request holds. Bedrock sends a 424 when its model does.
_CONTENT_STATUS = {400, 413, 415, 422, _FAILED_DEPENDENCY}
# Gemini reports a bad key with a 400, as Anthropic does an empty account and Bedrock a wrong model.
# A client that finds no key raises an error with no status.
_ABOUT_THE_ACCOUNT = re.compile(
    r"api[ _-]?key|credentials|credit balance|billing|quota|model identifier|inference profile"
    r"|(sso|security|bearer) token|token.?(has )?expired|expired.?token|specify a region",
    re.IGNORECASE,
)


def is_retryable(error: BaseException) -> bool:
    causes = list(_causes(error))
    if any(code in _PERMANENT_CODES for cause in causes for code in _codes(cause)):
        return False
    for cause in causes:
        if isinstance(cause, RPCError):
            return cause.status in TRANSIENT_RPC_STATUS
        if (status := _error_status(cause)) and status != _FAILED_DEPENDENCY:
            return status in _TRANSIENT_STATUS or (status >= 500 and status != 501)
        names = {kind.__name__ for kind in type(cause).__mro__}
        if isinstance(cause, _TRANSIENT_TYPES) or names & _TRANSIENT_NAMES:
            return True
        if (type(cause).__module__, type(cause).__name__) == _A2A_INTERNAL_ERROR:
            return True
        if _TRANSIENT_CODES.intersection(_codes(cause)):
            return True
    return False


def refuses_content(error: BaseException) -> bool:
    """Whether a model's error is about the request's messages, and not the key, bill or model."""
    causes = list(_causes(error))
    status = next(filter(None, map(_error_status, causes)), None)
    if is_retryable(error) or (status and status not in _CONTENT_STATUS):
        return False
    return not any(_ABOUT_THE_ACCOUNT.search(f"{it} {list(_codes(it))}") for it in causes)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__


def _error_status(error: BaseException) -> int | None:
    """The HTTP error status, from wherever the client's library keeps it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
        if response.get("Error", {}).get("Code") == "ModelError":
            # SageMaker sends a 424, and beside it the status with which the model's server replied.
            # That is 0 if it never did.
            original = response.get("OriginalStatusCode")
            found.insert(0, _GATEWAY_TIMEOUT if original == 0 else original)
    else:
        found = [getattr(each, "status_code", None) for each in (error, response)]
    # Gemini, and some servers that imitate OpenAI, give the status as the error's code. For an
    # error inside a stream, the response's own status is 200.
    found += [getattr(error, "code", None), _body(error).get("code")]
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), None)


def _codes(error: BaseException) -> Iterator[str]:
    response, body = getattr(error, "response", None), _body(error)
    if isinstance(response, dict):
        yield str(response.get("Error", {}).get("Code")).lower()
    yield from map(str, (getattr(error, "code", None), body.get("type"), body.get("code")))


def _body(error: BaseException) -> dict[str, object]:
    body = getattr(error, "body", None)
    if not isinstance(body, dict):
        return {}
    return body["error"] if isinstance(body.get("error"), dict) else body
