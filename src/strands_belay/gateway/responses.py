"""JSON responses, and the status and body of every error."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from strands_belay.contract import errors
from strands_belay.contract.views.models import View
from strands_belay.contract.wire import to_json

# Most specific first. A plain BelayError means that Temporal refused the call.
_STATUSES = (
    (errors.TooLargeError, 413),
    (errors.InvalidRequestError, 422),
    (errors.ForbiddenError, 403),
    (errors.NotFoundError, 404),
    (errors.ConflictError, 409),
    (errors.UnavailableError, 503),
    (errors.BelayError, 502),
)
_CODES = {
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "too_slow",
    409: "conflict",
    413: "too_large",
    429: "too_many",
    502: "refused",
    503: "unavailable",
}

Refusal = errors.BelayError | HTTPException
REFUSALS = (errors.BelayError, HTTPException)


class Problem(View):
    """Why a request was refused."""

    code: str
    message: str


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return to_json(content.wire() if isinstance(content, View) else content).encode()


def _explain(error: Refusal) -> tuple[int, Problem]:
    if isinstance(error, HTTPException):
        status, message = error.status_code, str(error.detail)
    else:
        status = next(status for kind, status in _STATUSES if isinstance(error, kind))
        message = str(error)
    return status, Problem(code=_CODES.get(status, "invalid_request"), message=message)


def error_event(error: Refusal) -> dict[str, Any]:
    """An error as an event, for a stream whose HTTP status has been sent already."""
    return {"type": "error", **_explain(error)[1].wire()}


def refuse(error: Refusal) -> JsonResponse:
    status, problem = _explain(error)
    headers: Mapping[str, str] | None = {"Retry-After": "1"} if status == 503 else None
    return JsonResponse(
        problem, status, error.headers if isinstance(error, HTTPException) else headers
    )


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(errors.BelayError)
    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: Refusal) -> JsonResponse:
        # FastAPI's answer to a body that fails to parse for a reason other than its syntax.
        if getattr(error, "status_code", None) == 400 and error.__cause__:
            error = errors.InvalidRequestError(f"The body is not JSON: {error.__cause__}.")
        return refuse(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JsonResponse:
        return refuse(_first_fault(error))


def _first_fault(error: RequestValidationError) -> errors.BelayError:
    # FastAPI's own answer would quote the input, which can be a secret or megabytes long.
    fault = error.errors()[0]
    cause, place = fault.get("ctx", {}).get("error"), fault["loc"][-1]
    if isinstance(cause, errors.BelayError):
        return cause
    if fault["type"] == "json_invalid":
        return errors.InvalidRequestError(f"The body is not JSON: {cause} at character {place}.")
    return errors.InvalidRequestError(f"Invalid {place}: {fault['msg']}.")
