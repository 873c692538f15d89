"""Serves the gateway on a port, inside an event loop and a process that belong to the caller."""

import asyncio
import ipaddress
import logging
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from strands_belay.client import Belay
from strands_belay.contract.errors import BelayError, InvalidRequestError, UnavailableError
from strands_belay.gateway.app import create_app
from strands_belay.gateway.callers import Identify
from strands_belay.gateway.middleware.limits import MAX_BODY
from strands_belay.gateway.quotas import Quotas
from strands_belay.gateway.responses import refuse

logger = logging.getLogger("strands_belay.gateway")

_GRACE_SECONDS = 1.0
HEADER_SECONDS = 10.0
"""How long a connection may take to send the headers of its next request."""


async def serve(
    belay: Belay,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    identify: Identify | None = None,
    allow_unauthenticated: bool = False,
    temporal_ui: str | None = None,
    allowed_hosts: Sequence[str] = (),
    allowed_origins: Sequence[str] = (),
    max_body: int = MAX_BODY,
    quotas: Quotas | None = None,
    listening: asyncio.Event | None = None,
    until: asyncio.Event,
) -> None:
    """Serve until `until` is set. Open requests then get a second, and no run is stopped.

    `listening` is set once the port takes connections. See `create_app` for the other options.
    """
    app = _Interruptible(
        create_app(
            belay,
            token=token,
            identify=identify,
            temporal_ui=temporal_ui,
            allowed_hosts=allowed_hosts,
            allowed_origins=allowed_origins,
            max_body=max_body,
            quotas=quotas,
        )
    )
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        ws_max_size=max_body,
    )
    server = _Server(config)
    with await _listen(host, port, bool(token or identify) or allow_unauthenticated) as listener:
        address = f"[{host}]" if ":" in host else host
        logger.info("Serving on http://%s:%d", address, listener.getsockname()[1])
        if listening:
            listening.set()
        serving = asyncio.create_task(server.serve([listener]))
        told = asyncio.create_task(until.wait())
        try:
            await asyncio.wait([serving, told], return_when=asyncio.FIRST_COMPLETED)
        finally:
            told.cancel()
            server.should_exit = True
            app.interrupt()
            await asyncio.wait([serving], timeout=_GRACE_SECONDS + 0.5)
            # A client that has stopped reading would hold its connection open for ever.
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await serving


async def _listen(host: str, port: int, may_be_public: bool) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InvalidRequestError(f"The port must be from 0 to 65535, not {port}.")
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # Judge the address that is bound, not its name. IPv4 first, as more clients reach it.
        family, _, _, _, address = min(found, key=lambda entry: entry[0])
        if not (may_be_public or ipaddress.ip_address(address[0]).is_loopback):
            raise InvalidRequestError(
                f"Refusing to serve on {host} with no token: anyone who can reach it could run "
                "your agents. Set a token (BELAY_TOKEN), verify JWTs, or allow unauthenticated "
                "access."
            )
        listener = socket.create_server(address, family=family)
        # Asyncio sets this only on sockets that name TCP as their protocol, and this one does not.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise BelayError(
            f"Cannot serve on {host}:{port}: {cause}. Choose another host or port."
        ) from error


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._idle_since: dict[tuple[object, object], float] = {}
        """By connection and its last request."""

    async def on_tick(self, counter: int) -> bool:
        """Uvicorn would wait for ever for headers that never come."""
        now, earlier, self._idle_since = time.monotonic(), self._idle_since, {}
        for connection in list(self.server_state.connections):
            last = getattr(connection, "cycle", False)  # A WebSocket has none.
            is_done = last is None or getattr(last, "response_complete", False)
            if is_done and not connection.transport.get_write_buffer_size():
                since = self._idle_since[connection, last] = earlier.get((connection, last), now)
                if now - since > HEADER_SECONDS:
                    connection.transport.close()
        return await super().on_tick(counter)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class _Interruptible:
    """Ends open requests at shutdown. Uvicorn would wait for streams, or log each as a crash."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._deadline: float | None = None
        self._open: set[asyncio.Timeout] = set()

    def interrupt(self) -> None:
        self._deadline = asyncio.get_running_loop().time() + _GRACE_SECONDS
        for timeout in self._open:
            timeout.reschedule(self._deadline)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        last: Message | None = None

        async def sending(message: Message) -> None:
            nonlocal last
            await send(message)
            last = {"type": message["type"], "more_body": message.get("more_body")}

        timeout = asyncio.timeout_at(self._deadline)
        try:
            async with timeout:
                self._open.add(timeout)
                await self._app(scope, receive, sending)
        except TimeoutError:
            if not timeout.expired():
                raise
            if last is None:
                error = UnavailableError("The gateway is shutting down. Try again.")
                await refuse(error)(scope, receive, send)
            elif last["more_body"] or last["type"] == "http.response.start":
                await send({"type": "http.response.body"})
        finally:
            self._open.discard(timeout)
