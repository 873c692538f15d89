"""A stateless gateway over the client: HTTP, WebSocket, A2A, chat protocols and a console."""

from strands_belay.gateway.access import Authorize
from strands_belay.gateway.app import create_app
from strands_belay.gateway.callers import Caller, Identify
from strands_belay.gateway.jwts import JwtVerifier
from strands_belay.gateway.quotas import Quotas
from strands_belay.gateway.server import serve

__all__ = ["Authorize", "Caller", "Identify", "JwtVerifier", "Quotas", "create_app", "serve"]
