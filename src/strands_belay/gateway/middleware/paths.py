"""Paths under a mount prefix, and paths that hold a run id or a conversation name.

Such a name may contain a slash. ASGI servers decode `%2F` before routing, which would make
`/runs/a%2Fevents` the events of the run `a`.
"""

from typing import Annotated
from urllib.parse import quote, unquote

from pydantic import AfterValidator
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

_NAMED = ("/runs/", "/conversations/", "/agui/", "/ai-sdk/")

Segment = Annotated[str, AfterValidator(lambda segment: unquote(segment))]
"""A path parameter of a route that `KeepSlashes` covers."""


def route_path(scope: Scope) -> str:
    path: str = scope["path"]
    prefix = scope.get("root_path", "")
    return path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path


def gateway_address(connection: HTTPConnection) -> str:
    """The gateway's address as this caller reached it, with no closing slash."""
    # A proxy that takes a prefix off names it in this header, which affects only its own caller.
    prefix = connection.headers.get("x-forwarded-prefix", "").strip("/")
    path = (prefix and f"/{prefix}") + connection.scope.get("root_path", "")
    return f"{connection.url.scheme}://{connection.url.netloc}{quote(path)}"


def url_of_run(scope: Scope, id: str) -> str:
    return f"{quote(scope.get('root_path', ''))}/runs/{quote(id, safe='')}"


class KeepSlashes:
    """Leaves names escaped until they have been routed."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and route_path(scope).startswith(_NAMED):
            raw = (scope.get("raw_path") or b"").decode("latin-1")
            # Middleware in an embedding app may have rewritten the path and not the raw path.
            raw = raw if unquote(raw) == scope["path"] else quote(scope["path"])
            names = (unquote(segment) for segment in raw.split("/"))
            escaped = (name.replace("%", "%25").replace("/", "%2F") for name in names)
            scope = {**scope, "path": "/".join(escaped)}
        await self._app(scope, receive, send)
