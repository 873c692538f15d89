"""One HTTP request to one agent: what it may do, and how Belay's errors reach it."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from a2a.server.context import ServerCallContext
from a2a.server.routes import DefaultServerCallContextBuilder
from a2a.utils import errors as a2a
from a2a.utils.constants import VERSION_HEADER
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request

from strands_belay.contract import errors
from strands_belay.gateway.a2a.card import PROTOCOLS

Authorize = Callable[[HTTPConnection, str, str | None], Awaitable[bool]]

_KEY = "belay.a2a.caller"


class Caller:
    def __init__(self, request: Request, authorize: Authorize) -> None:
        self.request = request
        self.agent: str = request.path_params["agent"]
        self.http_status: int | None = None
        """For an error that has a status in HTTP but no type in A2A."""
        self._authorize = authorize
        request.scope[_KEY] = self

    @staticmethod
    def of(context: ServerCallContext) -> "Caller":
        caller: Caller = context.state[_KEY]
        return caller

    @property
    def version(self) -> str:
        headers, query = self.request.headers, self.request.query_params
        given = headers.get(VERSION_HEADER) or query.get(VERSION_HEADER) or "0.3"
        return ".".join(given.split(".")[:2])

    async def may(self, action: str, subject: str | None) -> bool:
        try:
            return await self._authorize(self.request, action, subject)
        except HTTPException as error:
            # The SDK would make a 500 of an app's own 401.
            raise self.refusal(error.status_code, str(error.detail)) from None

    async def must(self, action: str, subject: str | None) -> None:
        if not await self.may(action, subject):
            raise self.refusal(403, f"You are not allowed the action {action!r}.")

    def refusal(self, http_status: int, message: str) -> a2a.A2AError:
        self.http_status = http_status
        return a2a.InvalidRequestError(message)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except errors.NotFoundError:
            # The same words as for a task that the caller may not read.
            raise a2a.TaskNotFoundError from None
        except errors.InvalidRequestError as error:
            self.http_status = 413 if isinstance(error, errors.TooLargeError) else None
            raise a2a.InvalidParamsError(str(error)) from None
        except errors.ConflictError as error:
            raise a2a.UnsupportedOperationError(str(error)) from None
        except errors.BelayError as error:
            self.http_status = 503 if isinstance(error, errors.UnavailableError) else None
            raise a2a.InternalError(str(error)) from None


class ContextBuilder(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context, caller = super().build(request), request.scope[_KEY]
        # The SDK compares major versions only, and looks in the header only.
        if caller.version not in PROTOCOLS:
            raise a2a.VersionNotSupportedError(
                f"A2A version {caller.version[:20]!r} is not served. Use: {', '.join(PROTOCOLS)}."
            )
        context.state["headers"][VERSION_HEADER.lower()] = caller.version
        context.state[_KEY] = caller
        return context
