"""The HTTP routes of every agent."""

from collections.abc import Awaitable, Callable

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from strands_belay.a2a.card import card_of
from strands_belay.client import Belay
from strands_belay.contract.models import AgentInfo

_CARD = "/.well-known/agent-card.json"


def routes(
    belay: Belay,
    *,
    agents: Callable[[], Awaitable[list[AgentInfo]]],
    authorize: Callable[[HTTPConnection, str, str | None], Awaitable[bool]],
    bearer: bool,
) -> list[BaseRoute]:
    """Routes for `/a2a/{agent}` and everything under it."""

    async def card(request: Request) -> Response:
        for agent in await agents():
            if agent.name == request.path_params["agent"]:
                url = str(request.url.replace(query="")).removesuffix(_CARD)
                return JSONResponse(agent_card_to_dict(card_of(agent, url, bearer=bearer)))
        return Response(status_code=404)

    return [Route("/a2a/{agent}" + _CARD, card)]
