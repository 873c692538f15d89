"""Commands that serve until they are told to stop."""

import asyncio
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Any

from cyclopts import Group, Parameter, validators
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig

from strands_belay import worker as workers
from strands_belay.cli import exits
from strands_belay.cli.interactive.inline_worker import claim_queue
from strands_belay.cli.runtime.lifetime import first_of
from strands_belay.cli.runtime.logs import core_log, log_to_stderr
from strands_belay.cli.runtime.options import (
    CLIENT,
    CONNECTION,
    AppName,
    ClientOptions,
    ConnectionOptions,
    LogLevel,
)
from strands_belay.cli.runtime.session import Session, client_options, in_session
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.devserver.process import HOST

logger = logging.getLogger("strands_belay")

_SERVER_EXTRA = ("fastapi", "uvicorn", "a2a")
_INSTALL = "Install Belay with its `server` extra"

Metrics = Annotated[
    str | None,
    Parameter(
        env_var="BELAY_METRICS",
        metavar="[IP:]PORT",
        help="Serve Prometheus metrics at `/metrics` here. A port alone is on loopback.",
    ),
]


@Parameter(name="*", group=Group("Log", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class LogOptions:
    log_level: Annotated[LogLevel, Parameter(env_var="BELAY_LOG_LEVEL")] = "info"
    """The least that is logged."""
    json: bool = False
    """Log a JSON object to a line."""

    def begin(self) -> None:
        log_to_stderr(self.log_level, as_json=self.json)


@Parameter(name="*", group=Group("Gateway", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class ListenOptions:
    host: str = HOST
    """The address to listen on. Beyond loopback it needs a token in `BELAY_TOKEN`."""
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 8000
    """The port to listen on."""
    allow_unauthenticated: bool = False
    """Listen beyond loopback with no token, behind something else that checks callers."""
    allow_host: tuple[str, ...] = ()
    """Another host name that the gateway is reached by. It can be repeated."""
    allow_origin: tuple[str, ...] = ()
    """A web origin whose pages may call the gateway. It can be repeated."""
    temporal_ui: str | None = None
    """The URL of Temporal's UI, for the console's links."""


LOG, LISTEN = LogOptions(), ListenOptions()


def worker(
    app: AppName,
    /,
    *,
    metrics: Metrics = None,
    log: LogOptions = LOG,
    connection: ConnectionOptions = CONNECTION,
) -> int:
    """Run an app's agents for as long as the process lives.

    On SIGTERM or Ctrl-C, each run finishes its step and moves to another worker.
    """
    loaded = workers.load_app(app)
    log.begin()

    async def work(session: Session) -> int:
        await claim_queue(session, loaded)
        logger.info("Connected to %s.", session.where)
        await workers.serve(loaded, session.belay)
        return exits.OK

    return in_session(connection, work, _with_metrics(loaded.client_options, metrics))


def dev(
    app: AppName,
    /,
    *,
    gateway: Annotated[bool, Parameter(negative="--no-gateway")] = True,
    metrics: Metrics = None,
    listen: ListenOptions = LISTEN,
    log: LogOptions = LOG,
    connection: ConnectionOptions = CONNECTION,
) -> int:
    """Serve an app on this machine: the embedded server and its UI, a worker and the gateway.

    Args:
        gateway: Include the gateway, if the `server` extra is installed.
    """
    loaded = workers.load_app(app)
    log.begin()

    async def work(session: Session) -> int:
        await claim_queue(session, loaded)
        logger.info("Connected to %s.", session.where)
        if session.server:
            logger.info(
                "Its UI is at %s, its data in %s.", session.server.ui, session.server.folder
            )
        parts = [workers.serve(loaded, session.belay)]
        if gateway and _has_gateway():
            parts.append(_gateway(session, listen))
        elif gateway:
            logger.info("%s for the HTTP gateway and the console.", _INSTALL)
        await first_of(*parts)
        return exits.OK

    return in_session(connection, work, _with_metrics(loaded.client_options, metrics), create=True)


def serve(
    *, listen: ListenOptions = LISTEN, log: LogOptions = LOG, connection: ClientOptions = CLIENT
) -> int:
    """Run the gateway: HTTP, server-sent events, WebSocket, A2A and the console."""
    if not _has_gateway():
        raise InvalidRequestError(f"The gateway's packages are missing. {_INSTALL}.")
    options = client_options(connection)
    log.begin()

    async def work(session: Session) -> int:
        logger.info("Connected to %s.", session.where)
        # A signal is how a server is meant to end.
        with suppress(asyncio.CancelledError):
            await _gateway(session, listen)
        return exits.OK

    return in_session(connection, work, options)


def _has_gateway() -> bool:
    return all(map(find_spec, _SERVER_EXTRA))


async def _gateway(session: Session, listen: ListenOptions) -> None:
    """Serve the gateway. When this is cancelled, open requests are given time to end."""
    from strands_belay import gateway

    until = asyncio.Event()
    serving = asyncio.create_task(
        gateway.serve(
            session.belay,
            host=listen.host,
            port=listen.port,
            token=os.environ.get("BELAY_TOKEN") or None,
            allow_unauthenticated=listen.allow_unauthenticated,
            allowed_hosts=listen.allow_host,
            allowed_origins=listen.allow_origin,
            temporal_ui=listen.temporal_ui or (session.server.ui if session.server else None),
            until=until,
        )
    )
    try:
        await asyncio.shield(serving)
    finally:
        until.set()
        await serving


def _with_metrics(options: Mapping[str, Any], metrics: str | None) -> Mapping[str, Any]:
    if not metrics:
        return options
    if "runtime" in options:
        raise InvalidRequestError("The app's client_options has a runtime. Set metrics on that.")
    address = f"{HOST}:{metrics}" if metrics.isdecimal() else metrics
    try:
        telemetry = TelemetryConfig(logging=core_log(), metrics=PrometheusConfig(address))
        runtime = Runtime(telemetry=telemetry)
    except (ValueError, RuntimeError) as error:
        raise InvalidRequestError(
            f"Cannot serve metrics at {address!r} ({error}). Give --metrics a free [IP:]PORT."
        ) from error
    logger.info("Metrics are at http://%s/metrics.", address)
    return {**options, "runtime": runtime}
