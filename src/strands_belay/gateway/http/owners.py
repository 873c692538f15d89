"""The routes about callers and owners. Their docstrings are in the OpenAPI document."""

from typing import Annotated

from fastapi import APIRouter, Query

from strands_belay.contract.allowances import Spending
from strands_belay.contract.views.models import View
from strands_belay.gateway.parameters import REFUSED, Gateway
from strands_belay.gateway.responses import JsonResponse

api = APIRouter(responses=REFUSED)


class Identity(View):
    """Who the gateway takes the caller for."""

    name: str
    owner: str | None
    operator: bool


@api.get("/me", response_model=Identity)
async def get_caller(gateway: Gateway) -> JsonResponse:
    """The caller. Their answers, stops and steers are recorded as `by` this name."""
    return JsonResponse(Identity(**gateway.who_is_calling()))


@api.get("/spend", response_model=Spending)
async def get_spending(
    gateway: Gateway,
    owner: Annotated[str | None, Query(description="An owner can leave this out.")] = None,
) -> JsonResponse:
    """What an owner has used of their allowance, and when it starts afresh. It needs a worker."""
    return JsonResponse(await gateway.spend(owner))
