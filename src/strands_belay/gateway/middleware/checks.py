"""Checks every request before any route sees it: its host, origin, caller, quota and body."""

import asyncio
import ipaddress
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from strands_belay.gateway.access import Access
from strands_belay.gateway.callers import offers_token
from strands_belay.gateway.middleware import limits
from strands_belay.gateway.middleware.paths import route_path
from strands_belay.gateway.quotas import Tally
from strands_belay.gateway.responses import REFUSALS, refuse

# Whatever is not listed needs a known caller, so a new route is closed until someone opens it.
_PUBLIC = re.compile(
    r"/|/console/(vendor/)?[\w.-]+|/openapi\.json|/healthz|/readyz"
    r"|(/a2a/[^/]+)?/\.well-known/agent(-card)?\.json"
)
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]*)?")
_STOP_PATH = re.compile(r".*(/stop|:cancel)")
_STOP_METHOD = re.compile(rb'"method"\s*:\s*"(CancelTask|tasks\\?/cancel)"')
_RPC_PATH = re.compile(r"/a2a/[^/]+/?")
_SMALL_BODY = 2048
BODY_SECONDS = 10.0
"""How long a sender may be silent. A body also gets this long, and more at `_SLOWEST`."""
_SLOWEST = 8192
"""In bytes a second."""
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class RequestChecks:
    def __init__(
        self,
        app: ASGIApp,
        *,
        token: str | None,
        access_for: Callable[[HTTPConnection], Access],
        hosts: Sequence[str],
        origins: Sequence[str],
        max_body: int,
        tally_for: Callable[[str | None], Tally],
    ) -> None:
        self._app = app
        self._token = token
        self._access_for = access_for
        self._hosts = [host.lower() for host in hosts]
        self._origins = origins
        self._max_body = max_body
        self._tally_for = tally_for

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        public = scope.get("method") in ("GET", "HEAD") and _PUBLIC.fullmatch(route_path(scope))
        send = _with_headers(send, "no-cache" if public else "no-store")
        with ExitStack() as counted:
            try:
                self._check_host(scope, headers.get("host", ""))
                # A link on another site may lead to the console.
                if not public or "origin" in headers:
                    self._check_origin(headers)
                if not public:
                    await self._check_caller(HTTPConnection(scope))
                    receive = await self._admit(scope, receive, counted)
            except REFUSALS as error:
                return await refuse(error)(scope, receive, send)
            except ClientDisconnect:
                return
            await self._app(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, counted: ExitStack) -> Receive:
        """Count the request against its caller, and read its body."""
        connection, path, body = HTTPConnection(scope), route_path(scope), None
        is_stop = scope.get("method") == "POST" and bool(_STOP_PATH.fullmatch(path))
        declared = connection.headers.get("content-length", "")
        size = int(declared[:20]) if declared.isdecimal() else 0
        limits.check_size(size, self._max_body)
        if scope["type"] == "http" and _RPC_PATH.fullmatch(path) and 0 < size <= _SMALL_BODY:
            # Only its body tells whether a JSON-RPC request is a cancel.
            body = await self._read_body(Request(scope, receive))
            is_stop = bool(_STOP_METHOD.search(body))
        owner = self._access_for(connection).caller.owner
        counted.enter_context(self._tally_for(owner).open_request((owner, is_stop)))
        if scope["type"] != "http":
            return receive
        body = await self._read_body(Request(scope, receive)) if body is None else body
        await limits.aside(len(body), partial(limits.check_shape, body))
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay

    def _check_host(self, scope: Scope, host: str) -> None:
        match = _HOST.fullmatch(host.lower())
        name = (match[1] or match[2]) if match else ""
        own_name = (scope.get("server") or [None])[0]
        patterns = ["localhost", "*.localhost", *self._hosts]
        is_listed = any(fnmatchcase(name, pattern) for pattern in patterns)
        if not (_is_address(name) or name == own_name or is_listed):
            raise HTTPException(
                403,
                f"The gateway does not answer to the host {host[:100]!r}. "
                "Add it to the gateway's allowed hosts.",
            )

    def _check_origin(self, headers: Headers) -> None:
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        if origin is None:
            # An image or a link sends no Origin, and a GET can ask for a stop on disconnect.
            ours = site in (None, "none", "same-origin")
        else:
            same = origin.lower().partition("://")[2] == headers.get("host", "").lower()
            # Sec-Fetch-Site is still right behind a proxy that rewrites Host.
            ours = origin in self._origins or same or site == "same-origin"
        if not ours:
            page = repr(origin[:100]) if origin else "another site"
            raise HTTPException(
                403,
                f"A page from {page} may not use this gateway. "
                "Add its origin to the gateway's allowed origins.",
            )

    async def _check_caller(self, connection: HTTPConnection) -> None:
        if self._token is not None and not offers_token(connection, self._token):
            raise HTTPException(
                401,
                "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`.",
                {"WWW-Authenticate": "Bearer"},
            )
        await self._access_for(connection).identify()

    async def _read_body(self, request: Request) -> bytes:
        clock, body = asyncio.get_running_loop().time, bytearray()
        began = clock()
        try:
            async with asyncio.timeout(BODY_SECONDS) as timeout:
                async for chunk in request.stream():
                    body += chunk
                    limits.check_size(len(body), self._max_body)
                    timeout.reschedule(min(clock(), began + len(body) / _SLOWEST) + BODY_SECONDS)
        except TimeoutError:
            message = "The request's body came too slowly. Send it again."
            raise HTTPException(408, message, {"Connection": "close"}) from None
        return bytes(body)


def _with_headers(send: Send, caching: str) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers.update(_HEADERS)
            headers.setdefault("Cache-Control", caching)
        await send(message)

    return sending


def _is_address(name: str) -> bool:
    """An IP address is always allowed as the host, because DNS rebinding needs a name."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
