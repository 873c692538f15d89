"""The `serve` command, and the options that it shares with `dev` and `worker`."""

import asyncio
import logging
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter, validators

from strands_belay.cli import exits
from strands_belay.cli.runtime.logs import log_to_stderr
from strands_belay.cli.runtime.options import CLIENT, ClientOptions, LogLevel
from strands_belay.cli.runtime.session import CommandSession, client_options, in_session
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.devserver.process import HOST

if TYPE_CHECKING:
    from strands_belay.gateway import JwtVerifier, Quotas

logger = logging.getLogger("strands_belay")

_SERVER_EXTRA = ("fastapi", "uvicorn", "a2a", "ag_ui", "jwt")
INSTALL_SERVER = "Install Belay with its `server` extra"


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
    """The address to listen on. Beyond loopback it needs a token in `BELAY_TOKEN`, or JWTs."""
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
    jwks_url: Annotated[str | None, Parameter(env_var="BELAY_JWKS_URL")] = None
    """Verify callers' JWTs with the keys at this address, or else with `BELAY_JWT_SECRET`."""
    jwt_audience: Annotated[str | None, Parameter(env_var="BELAY_JWT_AUDIENCE")] = None
    """What a JWT's `aud` must hold."""
    jwt_issuer: Annotated[str | None, Parameter(env_var="BELAY_JWT_ISSUER")] = None
    """What a JWT's `iss` must be."""
    jwt_owner_claim: Annotated[str | None, Parameter(env_var="BELAY_JWT_OWNER_CLAIM")] = None
    """The claim that names the owner. Left out, it is `sub`."""
    jwt_operator_claim: Annotated[str | None, Parameter(env_var="BELAY_JWT_OPERATOR_CLAIM")] = None
    """`NAME=VALUE`. A JWT with this claim is an operator's."""
    jwt_context_claim: tuple[str, ...] = ()
    """A claim to put in each run's context, over the request's. It can be repeated."""
    max_streams: int | None = None
    """Streams and requests that one owner may have open here. For owners it is 200 by default."""
    max_rate: int | None = None
    """Requests a second that one owner may send here. For owners it is 200 by default."""
    max_active_runs: int | None = None
    """Runs that one owner may have at work, over all replicas. Further runs are queued."""
    max_queued_runs: int | None = None
    """Runs that one owner may have queued. For owners it is 500 by default."""

    def quotas(self) -> "Quotas | None":
        from strands_belay.gateway import Quotas

        caps = {
            "open_streams": self.max_streams,
            "requests_per_second": self.max_rate,
            "active_runs": self.max_active_runs,
            "queued_runs": self.max_queued_runs,
        }
        given = {name: cap for name, cap in caps.items() if cap is not None}
        return Quotas(**given) if given else None

    def jwt_verifier(self, operator_token: str | None) -> "JwtVerifier | None":
        from strands_belay.gateway import JwtVerifier

        # An empty variable is a mistake to report. It must not leave the gateway open.
        secret = os.environ.get("BELAY_JWT_SECRET")
        claims = (self.jwt_audience, self.jwt_issuer, self.jwt_owner_claim, self.jwt_operator_claim)
        given = (secret, self.jwks_url, *claims)
        if all(value is None for value in given) and not self.jwt_context_claim:
            return None
        if (secret is None) == (self.jwks_url is None) or not self.jwt_audience:
            raise InvalidRequestError(
                "To verify JWTs, give --jwt-audience, and one of BELAY_JWT_SECRET and --jwks-url."
            )
        return JwtVerifier(
            audience=self.jwt_audience,
            secret=secret,
            jwks_url=self.jwks_url,
            issuer=self.jwt_issuer,
            owner_claim=self.jwt_owner_claim or "sub",
            context_claims=self.jwt_context_claim,
            operator_claim=self.jwt_operator_claim,
            operator_token=operator_token,
        )


LOG, LISTEN = LogOptions(), ListenOptions()


def serve(
    *, listen: ListenOptions = LISTEN, log: LogOptions = LOG, connection: ClientOptions = CLIENT
) -> int:
    """Run the gateway: HTTP, server-sent events, WebSocket, A2A, chat protocols and the console."""
    if not has_gateway():
        raise InvalidRequestError(f"The gateway's packages are missing. {INSTALL_SERVER}.")
    options = client_options(connection)
    log.begin()
    # A thread that checks a large body then gives way to the event loop five times as soon.
    sys.setswitchinterval(0.001)

    async def work(session: CommandSession) -> int:
        logger.info("Connected to %s.", session.where)
        # A signal is how a server is meant to end.
        with suppress(asyncio.CancelledError):
            await run_gateway(session, listen)
        return exits.OK

    return in_session(connection, work, options)


def has_gateway() -> bool:
    return all(map(find_spec, _SERVER_EXTRA))


async def run_gateway(session: CommandSession, listen: ListenOptions) -> None:
    """Serve the gateway. When this is cancelled, open requests are given time to end."""
    from strands_belay import gateway

    until, token = asyncio.Event(), os.environ.get("BELAY_TOKEN") or None
    verifier = listen.jwt_verifier(operator_token=token)
    serving = asyncio.create_task(
        gateway.serve(
            session.belay,
            host=listen.host,
            port=listen.port,
            token=None if verifier else token,
            identify=verifier,
            allow_unauthenticated=listen.allow_unauthenticated,
            allowed_hosts=listen.allow_host,
            allowed_origins=listen.allow_origin,
            temporal_ui=listen.temporal_ui or (session.server.ui if session.server else None),
            quotas=listen.quotas(),
            until=until,
        )
    )
    try:
        await asyncio.shield(serving)
    finally:
        until.set()
        await serving
