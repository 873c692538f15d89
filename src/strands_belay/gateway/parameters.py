"""What the routes of several protocols declare."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, Query, Request

from strands_belay.gateway.middleware.limits import aside
from strands_belay.gateway.responses import Problem
from strands_belay.gateway.service import Service

T = TypeVar("T")


async def _service(request: Request) -> Service:
    return Service(request)


async def parsed(request: Request, parse: Callable[[Any], T], sent: Any) -> T:
    """Check a body that may be large. FastAPI's own check would hold up the event loop."""
    return await aside(len(await request.body()), partial(parse, sent))


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


Gateway = Annotated[Service, Depends(_service)]
PageSize = Annotated[int, Query(ge=1, le=1000)]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="The same key and request again give the same run.",
    ),
]
REFUSED = problems(401, 403, 404, 408, 409, 413, 422, 429, 502, 503)
