"""The connection to a remote A2A agent: its card and its credentials."""

import asyncio
import functools
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Mapping
from contextlib import asynccontextmanager
from typing import TypeVar

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import AgentCard
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from strands_belay.contract.errors import BelayError, InvalidRequestError
from strands_belay.retries import retry

T = TypeVar("T")
Headers = Mapping[str, str] | Callable[[], Mapping[str, str]]

REQUEST_SECONDS = 30.0
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")
# Loading the certificates blocks the loop that every agent shares.
_tls = functools.cache(httpx.create_ssl_context)


class Connection(httpx.Auth):
    def __init__(self, url: str, headers: Headers) -> None:
        self._origin = _origin_of(_checked_url(url))
        self.url = url
        self._headers = headers if callable(headers) else _checked_headers(headers)
        self._secrets: set[str] = set()
        self.card: AgentCard | None = None

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        given = self._headers
        headers = _checked_headers(given()) if callable(given) else given
        # The card says where requests go, and it must not be able to send credentials elsewhere.
        if headers and _origin_of(request.url) != self._origin:
            raise InvalidRequestError(
                f"Its card sends requests to {_origin_of(request.url)}, and headers go only to "
                f"{self._origin}. Give remote_agent that address, or correct the card."
            )
        self._secrets.update(value.rpartition(" ")[2] for value in headers.values())
        # Only the trace context is sent. Baggage can hold data that is not meant for this agent.
        TraceContextTextMapPropagator().inject(request.headers)
        request.headers.update(headers)
        yield request

    def redact(self, text: str) -> str:
        """Some servers quote the credential that they turn down."""
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]") if len(secret) >= 8 else text
        return text

    @asynccontextmanager
    async def connect(self, give_up_after: float) -> AsyncIterator[Client]:
        # Reads have no limit here, as a server may hold a send open until its task ends.
        timeout = httpx.Timeout(REQUEST_SECONDS, read=None)
        async with httpx.AsyncClient(auth=self, timeout=timeout, verify=_tls()) as http:
            if self.card is None:
                self.card = await retry_request(
                    A2ACardResolver(http, self.url).get_agent_card, give_up_after
                )
            config = ClientConfig(
                httpx_client=http,
                polling=not self.card.capabilities.streaming,
                supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
            )
            try:
                client = ClientFactory(config).create(self.card)
            except ValueError:
                raise BelayError("Its card offers neither JSON-RPC nor HTTP+JSON.") from None
            yield client


async def retry_request(request: Callable[[], Awaitable[T]], give_up_after: float) -> T:
    """Retry a request that does no harm when it is made twice, with a time limit on each try."""
    return await retry(
        lambda: asyncio.wait_for(request(), REQUEST_SECONDS), give_up_after=give_up_after
    )


def never_arrived(error: BaseException) -> bool:
    return isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout)


def _origin_of(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _checked_url(url: str) -> httpx.URL:
    """Its errors do not quote the URL, which may hold a password."""
    try:
        parsed = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InvalidRequestError("A remote agent's URL must start with http:// or https://.")
    if parsed.userinfo or parsed.query or parsed.fragment:
        raise InvalidRequestError(
            "A remote agent's URL takes no password, query or fragment. Use headers= to sign in."
        )
    return parsed


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The HTTP library's own error would quote the value, and end up in the conversation."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise InvalidRequestError("A header's name must be one word, with no colon or value.")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
            raise InvalidRequestError(
                f"The header {name!r} must be ASCII text on one line, with no space at either end."
            )
    return dict(headers)
