"""Builds the gateway's ASGI app from its protocols, its middleware and its console."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote, urlsplit

from fastapi import Depends, FastAPI, WebSocket
from fastapi.security import HTTPBearer
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

from strands_belay.client import Belay
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.gateway.a2a import routing as a2a
from strands_belay.gateway.access import Authorize
from strands_belay.gateway.agui import routes as agui
from strands_belay.gateway.ai_sdk import routes as ai_sdk
from strands_belay.gateway.callers import Identify, check_token
from strands_belay.gateway.http import conversations, details, owners, routes
from strands_belay.gateway.jwts import JwtVerifier
from strands_belay.gateway.middleware.checks import RequestChecks
from strands_belay.gateway.middleware.limits import MAX_BODY
from strands_belay.gateway.middleware.paths import KeepSlashes
from strands_belay.gateway.quotas import Quotas
from strands_belay.gateway.responses import JsonResponse, handle_errors
from strands_belay.gateway.service import SharedState
from strands_belay.gateway.ui import routes as ui
from strands_belay.gateway.websocket.session import WebSocketSession

_CONSOLE = Path(__file__).parent / "console"


def create_app(
    belay: Belay,
    *,
    token: str | None = None,
    identify: Identify | None = None,
    authorize: Authorize | None = None,
    temporal_ui: str | None = None,
    allowed_hosts: Sequence[str] = (),
    allowed_origins: Sequence[str] = (),
    max_body: int = MAX_BODY,
    quotas: Quotas | None = None,
) -> FastAPI:
    """The gateway as an ASGI app, to serve or to mount under a prefix. It needs no lifespan.

    `authorize` returns whether to allow an action, or raises `HTTPException`. It is given ids and
    names as the owner knows them. A resume also needs `start` for the new id, a webhook `notify`
    and `read`, and `on_disconnect=stop` needs `stop`. An edit needs `conversation.replace`, and a
    close that stops turns `conversation.stop`. Without `agents`, an error names no agent.

    When it is mounted under uvicorn, `--ws-max-size` applies too, and `--timeout-graceful-shutdown`
    bounds how long open streams delay an exit.

    Args:
        token: The bearer token that every route which reads or changes runs asks for.
        identify: Says who is calling, after the token's check. Each owner has only their own work.
        authorize: Your own check of each action, made after those two.
        temporal_ui: The address of Temporal's UI, for the console's links.
        allowed_hosts: Host names to answer to, besides localhost and IP addresses. `*` is a
            wildcard. With a token or JWTs and none of these, any name is answered.
        allowed_origins: Other sites whose pages may call it, such as `https://app.example.com`.
        max_body: The most bytes in a request body or a WebSocket message.
        quotas: Caps on each owner. Left out, owners get the defaults, and nobody else is capped.
    """
    check_token(token)
    _check_addresses(temporal_ui, allowed_hosts, allowed_origins)
    if identify and belay.owner is not None:
        raise InvalidRequestError("A gateway that identifies callers needs a client with no owner.")
    bearer = bool(token) or isinstance(identify, JwtVerifier)
    app = FastAPI(
        title="Belay",
        summary="Start, watch, stop and resume agent runs.",
        version=version("strands-belay"),
        # Both of FastAPI's viewers load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    shared = app.state.shared = SharedState(belay, identify, authorize, quotas)
    handle_errors(app)
    # This only declares the scheme in the OpenAPI document. `RequestChecks` enforces it.
    declared = [Depends(HTTPBearer(auto_error=False))] if bearer else []
    for module in (routes, details, conversations, owners, agui, ai_sdk, ui):
        app.include_router(module.api, dependencies=declared)
    app.include_router(routes.probes)
    app.router.routes += a2a.routes(bearer=bearer)
    _add_console(app, belay, temporal_ui)

    @app.websocket("/ws")
    async def chat(socket: WebSocket) -> None:
        await WebSocketSession(socket, max_body).serve()

    # The last one added is the first to see a request.
    app.add_middleware(KeepSlashes)
    app.add_middleware(
        RequestChecks,
        token=token,
        access_for=shared.access_for,
        # A page that reaches us under its own name, by DNS rebinding, still lacks a token.
        hosts=allowed_hosts or (["*"] if bearer else []),
        origins=allowed_origins,
        max_body=max_body,
        tally_for=shared.tally_for,
    )
    if allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=["Location", "Retry-After"],
        )
    return app


def _add_console(app: FastAPI, belay: Belay, temporal_ui: str | None) -> None:
    namespace = belay.client.namespace
    workflows = temporal_ui and f"{temporal_ui.rstrip('/')}/namespaces/{quote(namespace)}/workflows"

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def console() -> FileResponse:
        return FileResponse(_CONSOLE / "index.html")

    @app.get("/settings", include_in_schema=False)
    async def settings() -> JsonResponse:
        return JsonResponse({"task_queue": belay.task_queue, "workflows_url": workflows})

    app.mount("/console", StaticFiles(directory=_CONSOLE))


def _check_addresses(temporal_ui: str | None, hosts: Sequence[str], origins: Sequence[str]) -> None:
    if temporal_ui and urlsplit(temporal_ui).scheme not in ("http", "https"):
        raise InvalidRequestError(
            f"The address of Temporal's UI must start with http:// or https://: {temporal_ui!r}."
        )
    if isinstance(hosts, str) or isinstance(origins, str):
        raise InvalidRequestError("Give allowed hosts and origins as lists, not as one string.")
    for host in hosts:
        if ":" in host or "/" in host:
            raise InvalidRequestError(
                f"{host!r} is not a host name. Give it with no scheme or port: belay.example.com."
            )
    for origin in origins:
        parts = urlsplit(origin)
        if not parts.netloc or origin != f"{parts.scheme}://{parts.netloc}" or "*" in origin:
            raise InvalidRequestError(
                f"{origin!r} is not an origin. Give a scheme, a host and any port, with no path "
                "or wildcard: https://app.example.com."
            )
