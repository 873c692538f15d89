"""Who is calling the gateway, and the tokens that they offer as proof."""

import base64
import hmac
import re
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from starlette.requests import HTTPConnection

from strands_belay.client.starting import checked_name
from strands_belay.contract.errors import InvalidRequestError


@dataclass(frozen=True)
class Caller:
    """What an app's `identify` function knows of whoever sent a request.

    Args:
        owner: Whose runs and conversations the caller has. All others are not found.
        context: Overrides the `context` of each run that the caller starts or resumes. If both are
            objects, the request's other keys are kept.
        agents: The agents that the caller may list and start. None allows all of them.
    """

    owner: str | None
    context: Any = None
    agents: Collection[str] | None = None
    name: str = field(init=False)
    """What the caller's answers, stops and steers are recorded as `by`."""

    def __post_init__(self) -> None:
        # A user id that is missing must not pass for the operator.
        if self.owner is None:
            raise InvalidRequestError(
                "A Caller needs an owner. Return None to refuse the request, or "
                "Caller.operator() for someone who may see every owner's work."
            )
        object.__setattr__(self, "name", checked_name(self.owner, "owner"))
        if isinstance(self.agents, str):
            raise InvalidRequestError("Give a Caller's agents as a list, not as one string.")

    @classmethod
    def operator(
        cls, name: str = "operator", *, context: Any = None, agents: Collection[str] | None = None
    ) -> Self:
        """A caller whose `owner` is None, and who sees the work of every owner."""
        caller = cls(checked_name(name, "operator's name"), context, agents)
        object.__setattr__(caller, "owner", None)
        return caller


Identify = Callable[[HTTPConnection], Caller | Awaitable[Caller | None] | None]
"""Takes the connection, and returns None if it does not show who is calling."""


def check_token(token: str | None) -> None:
    # An unset variable in `token=os.getenv(..., "")` must not pass for "no token wanted".
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise InvalidRequestError("The token must be visible ASCII with no spaces, and not empty.")


def bearer_tokens(connection: HTTPConnection) -> list[str]:
    scheme, _, given = connection.headers.get("authorization", "").partition(" ")
    tokens = [given.strip()] if scheme.lower() == "bearer" else []
    # A browser can set no header on a WebSocket, and a token in the URL would reach logs.
    for offer in connection.scope.get("subprotocols", []):
        if offer.startswith("bearer."):
            with suppress(ValueError):
                tokens.append(base64.urlsafe_b64decode(offer[len("bearer.") :] + "==").decode())
    return tokens


def offers_token(connection: HTTPConnection, token: str) -> bool:
    return any(
        hmac.compare_digest(given.encode(errors="replace"), token.encode())
        for given in bearer_tokens(connection)
    )
