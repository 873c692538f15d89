"""Commands that serve until they are told to stop."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any

from cyclopts import Parameter
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig

from strands_belay import worker as workers
from strands_belay.cli import exits
from strands_belay.cli.commands.serve import (
    INSTALL_SERVER,
    LISTEN,
    LOG,
    ListenOptions,
    LogOptions,
    has_gateway,
    run_gateway,
)
from strands_belay.cli.interactive.claims import claim_queue
from strands_belay.cli.runtime.apps import load_app
from strands_belay.cli.runtime.health import answering_probes
from strands_belay.cli.runtime.lifetime import first_of
from strands_belay.cli.runtime.logs import core_log
from strands_belay.cli.runtime.options import (
    CONNECTION,
    AppName,
    ConnectionOptions,
)
from strands_belay.cli.runtime.session import CommandSession, in_session
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.devserver.process import HOST

logger = logging.getLogger("strands_belay")

Metrics = Annotated[
    str | None,
    Parameter(
        env_var="BELAY_METRICS",
        metavar="[IP:]PORT",
        help="Serve Prometheus metrics at `/metrics` here. A port alone is on loopback.",
    ),
]


def worker(
    app: AppName,
    /,
    *,
    metrics: Metrics = None,
    health: Annotated[str | None, Parameter(env_var="BELAY_HEALTH", metavar="[IP:]PORT")] = None,
    log: LogOptions = LOG,
    connection: ConnectionOptions = CONNECTION,
) -> int:
    """Run an app's agents for as long as the process lives.

    On SIGTERM or Ctrl-C, each run finishes its step and moves to another worker.

    Args:
        health: Answer liveness probes over HTTP here. A port alone is on loopback.
    """
    loaded = load_app(app)
    log.begin()

    async def work(session: CommandSession) -> int:
        await claim_queue(session, loaded)
        logger.info("Connected to %s.", session.where)
        async with answering_probes(health):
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
    loaded = load_app(app)
    log.begin()

    async def work(session: CommandSession) -> int:
        await claim_queue(session, loaded)
        logger.info("Connected to %s.", session.where)
        if session.server:
            logger.info(
                "Its UI is at %s, its data in %s.", session.server.ui, session.server.folder
            )
        parts = [workers.serve(loaded, session.belay, has_readers=gateway)]
        if gateway and has_gateway():
            parts.append(run_gateway(session, listen))
        elif gateway:
            logger.info("%s for the HTTP gateway and the console.", INSTALL_SERVER)
        await first_of(*parts)
        return exits.OK

    return in_session(connection, work, _with_metrics(loaded.client_options, metrics), create=True)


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
