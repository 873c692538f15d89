"""The HTTP routes: the SDK's own, for every agent at once."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from a2a.server.request_handlers import build_error_response
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE, AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
from a2a.utils.error_handlers import build_rest_error_payload
from a2a.utils.errors import A2AError, ContentTypeNotSupportedError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import Message

from strands_belay.gateway.a2a import packing
from strands_belay.gateway.a2a.call import A2aCall, ContextBuilder
from strands_belay.gateway.a2a.card import card_of
from strands_belay.gateway.a2a.handler import Handler
from strands_belay.gateway.middleware.limits import aside
from strands_belay.gateway.middleware.paths import route_path

Endpoint = Callable[[Request], Awaitable[Response]]

_BASE = "/a2a/{agent}"
_CLIENT_LEFT = 499
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def routes(*, bearer: bool) -> list[BaseRoute]:
    """Routes for `/a2a/{agent}` and everything under it. They check no token themselves.

    Args:
        bearer: Whether the card tells clients to send a bearer token.
    """
    handler, contexts = Handler(), ContextBuilder()

    async def card(request: Request) -> Response:
        call = A2aCall(request)
        try:
            with call.errors():
                agent = call.agent_among(await call.service.catalog.agents())
        except A2AError as error:
            return _rest_error(error, call.http_status)
        url = call.gateway + quote(_BASE.format(agent=agent.name))
        [route] = create_agent_card_routes(
            card_of(agent, url, bearer=bearer, protocol=call.version), cache_control="max-age=60"
        )
        response: Response = await route.endpoint(request)
        response.headers.add_vary_header(VERSION_HEADER)
        return response

    def serving(endpoint: Endpoint, *, rest: bool) -> Endpoint:
        async def a2a(request: Request) -> Response:
            return await _serve(A2aCall(request), endpoint, rest=rest)

        return a2a

    [rpc] = create_jsonrpc_routes(handler, _BASE, contexts, enable_v0_3_compat=True)
    rest = create_rest_routes(handler, contexts, enable_v0_3_compat=True, path_prefix=_BASE)
    return [
        Route(_BASE + AGENT_CARD_WELL_KNOWN_PATH, card),
        # Clients differ on the closing slash, and few follow a redirect for a POST.
        *(
            Route(path, serving(rpc.endpoint, rest=False), methods=["POST"])
            for path in (_BASE, f"{_BASE}/")
        ),
        # The SDK also returns a mount for tenants, which would match any path. It is left out.
        *(
            Route(route.path, serving(route.endpoint, rest=True), methods=route.methods)
            for route in rest
            if isinstance(route, Route)
        ),
    ]


async def _serve(call: A2aCall, endpoint: Endpoint, *, rest: bool) -> Response:
    request = call.request
    try:
        await request.body()
    except ClientDisconnect:
        return Response(status_code=_CLIENT_LEFT)
    if not await _is_json(request):
        error = ContentTypeNotSupportedError("The body must be JSON, sent as application/json.")
        return _rest_error(error, 415) if rest else JSONResponse(build_error_response(None, error))
    try:
        packed = await _packed(request)
    except A2AError as error:
        sent = await request.json()
        id = sent.get("id") if isinstance(sent, dict) else None
        id = id if isinstance(id, str | int) else None
        return _rest_error(error, None) if rest else JSONResponse(build_error_response(id, error))
    response = await _unless_the_client_leaves(request, endpoint(packed))
    if call.http_status and isinstance(response, JSONResponse):
        if rest:
            response = _with_status(json.loads(bytes(response.body)), call.http_status)
        response.status_code = call.http_status
        response.headers.update(call.headers)
    # Version 1.0.0 of the protocol insists on plain JSON, and 1.0.1 prefers its own type.
    asked = request.headers.get("accept", "") + request.headers.get("content-type", "")
    if response.media_type == A2A_JSON_MEDIA_TYPE and A2A_JSON_MEDIA_TYPE not in asked:
        response.headers["content-type"] = "application/json"
    return response


async def _is_json(request: Request) -> bool:
    """Judged by the content type, or else by the body, because `curl -d` sends JSON as a form."""
    if "json" in request.headers.get("content-type", "json").lower() or not await request.body():
        return True
    try:
        await request.json()
    except (ValueError, RecursionError):
        return False
    return True


async def _packed(request: Request) -> Request:
    body = await request.body()
    if len(body) <= packing.SMALL and b'"bytes"' not in body:
        return request
    nests_data = "/v1/" in route_path(request.scope).removeprefix("/a2a/")

    def pack() -> bytes:
        try:
            sent = json.loads(body)
        except ValueError:
            return body  # The SDK has the protocol's error for this.
        return json.dumps(packing.Packer(nests_data=nests_data).pack(sent)).encode()

    unread: list[Message] = [{"type": "http.request", "body": await aside(len(body), pack)}]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return Request(request.scope, receive)


async def _unless_the_client_leaves(request: Request, answer: Awaitable[Response]) -> Response:
    """A blocking send would otherwise follow its run to the end after the client has gone."""
    answering = asyncio.ensure_future(answer)
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        return answering.result() if answering.done() else Response(status_code=_CLIENT_LEFT)
    finally:
        answering.cancel()
        leaving.cancel()
        await asyncio.wait([answering, leaving])


def _rest_error(error: A2AError, status: int | None) -> Response:
    payload = build_rest_error_payload(error)
    return _with_status(payload, status or payload["error"]["code"])


def _with_status(payload: dict[str, dict[str, object]], status: int) -> Response:
    error = payload["error"]
    error.update(code=status, status=_STATUS_NAMES.get(status, error["status"]))
    return JSONResponse(payload, status_code=status)
