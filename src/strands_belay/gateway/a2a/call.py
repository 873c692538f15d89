"""One HTTP request to one agent: its protocol version, and how errors are reported to it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from a2a.server.context import ServerCallContext
from a2a.server.routes import DefaultServerCallContextBuilder
from a2a.utils import errors as a2a
from a2a.utils.constants import VERSION_HEADER
from starlette.exceptions import HTTPException
from starlette.requests import Request

from strands_belay.contract import errors
from strands_belay.contract.views.models import AgentInfo
from strands_belay.gateway.a2a.card import PROTOCOLS
from strands_belay.gateway.middleware.paths import gateway_address
from strands_belay.gateway.service import Service

_KEY = "belay.a2a.call"


class A2aCall:
    def __init__(self, request: Request) -> None:
        self.request, self.service = request, Service(request)
        self.agent: str = request.path_params["agent"]
        self.http_status: int | None = None
        """For an error that has a status in HTTP but no type in A2A."""
        self.headers: Mapping[str, str] = {}
        self.gateway = gateway_address(request)
        request.scope[_KEY] = self

    @staticmethod
    @contextmanager
    def of(context: ServerCallContext) -> Iterator["A2aCall"]:
        """The SDK's call as one of ours. Errors that are raised inside become A2A's."""
        call: A2aCall = context.state[_KEY]
        with call.errors():
            yield call

    @property
    def version(self) -> str:
        headers, query = self.request.headers, self.request.query_params
        given = headers.get(VERSION_HEADER) or query.get(VERSION_HEADER) or "0.3"
        return ".".join(given.split(".")[:2])

    def agent_among(self, offered: list[AgentInfo]) -> AgentInfo:
        for agent in offered:
            if agent.name == self.agent:
                return agent
        raise self.refusal(404, f"No worker offers an agent named {self.agent[:200]!r}.")

    def refusal(self, http_status: int, message: str) -> a2a.A2AError:
        self.http_status = http_status
        return a2a.InvalidRequestError(message)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except HTTPException as error:
            # The SDK would turn a 403, or an app's own 401, into a 500.
            self.headers = error.headers or {}
            raise self.refusal(error.status_code, str(error.detail)) from None
        except errors.NotFoundError:
            # The message must equal that for a task which the caller may not read.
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
        context, call = super().build(request), request.scope[_KEY]
        # The SDK compares major versions only, and looks in the header only.
        if call.version not in PROTOCOLS:
            raise a2a.VersionNotSupportedError(
                f"A2A version {call.version[:20]!r} is not served. Use: {', '.join(PROTOCOLS)}."
            )
        context.state["headers"][VERSION_HEADER.lower()] = call.version
        context.state[_KEY] = call
        return context
