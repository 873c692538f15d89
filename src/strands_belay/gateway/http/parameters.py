"""What the routes of runs and of conversations both declare."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request

from strands_belay.gateway.responses import Problem
from strands_belay.gateway.service import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


Gateway = Annotated[Service, Depends(_service)]
PageSize = Annotated[int, Query(ge=1, le=1000)]
REFUSED = problems(401, 403, 404, 409, 413, 422, 502, 503)
