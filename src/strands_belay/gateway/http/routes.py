"""The HTTP routes of runs. Their docstrings are the descriptions in the OpenAPI document."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.sse import format_sse_event
from pydantic import AwareDatetime, BeforeValidator

from strands_belay.client import Run
from strands_belay.client.selection import BulkAction
from strands_belay.contract.errors import BelayError, UnavailableError
from strands_belay.contract.requests.labels import parse_labels
from strands_belay.contract.views.models import Status
from strands_belay.contract.wire import to_json
from strands_belay.gateway import schemas, sse
from strands_belay.gateway.frames import Frame
from strands_belay.gateway.middleware.paths import Segment, url_of_run
from strands_belay.gateway.parameters import REFUSED, Gateway, Key, PageSize, parsed, problems
from strands_belay.gateway.responses import JsonResponse, error_event
from strands_belay.gateway.schemas import RunState

MAX_WAIT_SECONDS = 300
_READY_SECONDS = 2


api = APIRouter(responses=REFUSED)
probes = APIRouter(responses=problems(403))


@api.get("/agents", response_model=schemas.Agents)
async def list_agents(gateway: Gateway) -> JsonResponse:
    """The agents and pipelines that the workers offer."""
    return JsonResponse(schemas.Agents(agents=await gateway.agents()))


@api.post("/runs", status_code=202, response_model=schemas.Accepted)
async def start_run(
    request: Request,
    gateway: Gateway,
    sent: Annotated[schemas.StartRun, schemas.UNPARSED],
    key: Key = None,
) -> JsonResponse:
    """Start a run, and answer without waiting for it."""
    body = await parsed(request, schemas.StartRun.from_http, sent)
    run = await gateway.start(
        body.agent,
        body.prompt,
        id=body.id or gateway.new_id(key),
        conversation=body.conversation,
        if_busy=body.if_busy,
        replace=body.replace,
        shared_state=body.shared_state,
        **body.arguments(),
    )
    return await _accepted(request, run)


async def _filters(
    status: Status | None = None,
    agent: str | None = None,
    conversation: str | None = None,
    owner: str | None = None,
    search: Annotated[
        str | None, Query(description="A part of the id, or of a label's value.")
    ] = None,
    label: Annotated[
        list[str] | None, Query(description="`KEY=VALUE`. Repeat it for more.")
    ] = None,
    version: str | None = None,
    started_after: AwareDatetime | None = None,
    started_before: AwareDatetime | None = None,
    needs_attention: bool = False,
    parent: str | None = None,
    resumes: str | None = None,
) -> dict[str, Any]:
    given = {name: it for name, it in locals().items() if name != "label"}
    return given | {"labels": parse_labels(label or ())}


Filters = Annotated[dict[str, Any], Depends(_filters)]


@api.get("/runs", response_model=schemas.RunPage)
async def list_runs(
    gateway: Gateway, filters: Filters, page_size: PageSize = 50, page_token: str | None = None
) -> JsonResponse:
    """Open runs first, then ended ones, newest first. The list can trail a run by a moment."""
    rows, token = await gateway.list_page(size=page_size, token=page_token, **filters)
    return JsonResponse(schemas.RunPage(runs=rows, next_page_token=token))


@api.get("/selection", response_model=schemas.SelectedRuns)
async def select_runs(
    gateway: Gateway, filters: Filters, action: BulkAction | None = None
) -> JsonResponse:
    """The ids of the matching runs that a bulk stop would take, and that a bulk resume would."""
    return JsonResponse(schemas.SelectedRuns(**await gateway.select(action=action, **filters)))


@api.get("/runs/{id}", response_model=RunState)
async def get_run(
    gateway: Gateway, id: Segment, wait: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS)] = 0
) -> JsonResponse:
    """Progress, or the result. Waits up to `wait` seconds for the run to end or ask a question."""
    return JsonResponse(await gateway.state(await gateway.run("read", id), wait))


@api.get(
    "/runs/{id}/events",
    response_class=Response,
    responses={
        200: {"content": {sse.MEDIA_TYPE: {}}, "description": "Events, up to `finished`."},
        204: {"description": "The run ended at that cursor."},
    },
)
async def watch_run(
    gateway: Gateway,
    id: Segment,
    after: str | None = None,
    last_event_id: Annotated[str | None, Header(alias="Last-Event-ID")] = None,
    follow: bool = True,
    on_disconnect: schemas.OnDisconnect = "continue",
) -> Response:
    """Server-sent events, from the first or from past a cursor. Each `id` is a cursor."""
    stops = on_disconnect == "stop"
    run = await gateway.run_to_watch(id, stop_on_disconnect=stops)
    # A browser reconnects to the same URL, so the header is the newer of the two.
    after = last_event_id or after or None
    if not await gateway.fanout.has_more(run, after):
        # After any other status, a browser's EventSource would reconnect for ever.
        return Response(status_code=204, media_type=sse.MEDIA_TYPE)
    frames = gateway.fanout.watch(run, after, follow=follow)
    return sse.EventStream(
        _as_sse(frames), partial(gateway.stop_after_disconnect, run) if stops else None
    )


@api.post(
    "/runs/{id}/stop",
    status_code=202,
    response_model=schemas.Stopping,
    responses={200: {"model": schemas.Stopping, "description": "It had already finished."}},
)
async def stop_run(
    gateway: Gateway,
    id: Segment,
    body: Annotated[schemas.StopRun | None, BeforeValidator(schemas.StopRun.from_http)] = None,
) -> JsonResponse:
    """Ask the run to stop, and answer once Temporal has recorded that."""
    run, body = await gateway.run("stop", id), body or schemas.StopRun()
    if await run.stop(body.reason, mode=body.mode):
        message = "The stop is recorded."
        return JsonResponse(
            schemas.Stopping(id=id, status="stopping", already_finished=False, message=message), 202
        )
    status, message = (await run.result()).status, "The run has already finished."
    return JsonResponse(
        schemas.Stopping(id=id, status=status, already_finished=True, message=message)
    )


@api.post("/runs/{id}/resume", status_code=202, response_model=schemas.Accepted)
async def resume_run(
    request: Request,
    gateway: Gateway,
    id: Segment,
    sent: Annotated[schemas.ResumeRun | None, schemas.UNPARSED] = None,
    key: Key = None,
) -> JsonResponse:
    """Start a new run from where this one ended. A completed run needs a prompt.

    A run is resumed once. A second request with no prompt gives the first one's run.
    """
    body = await parsed(request, schemas.ResumeRun.from_http, {} if sent is None else sent)
    run = await gateway.resume(id, body.prompt, new_id=body.id, key=key, **body.arguments())
    return await _accepted(request, run)


@api.post("/runs/{id}/respond", status_code=204)
async def respond_to_run(
    gateway: Gateway,
    id: Segment,
    body: Annotated[schemas.Respond, BeforeValidator(schemas.Respond.from_http)],
) -> None:
    """Answer the questions of a waiting run. It goes on when none is left."""
    await (await gateway.run("respond", id)).respond(body.answers)


@api.post("/runs/{id}/steer", status_code=204)
async def steer_run(
    gateway: Gateway,
    id: Segment,
    body: Annotated[schemas.SteerRun, BeforeValidator(schemas.SteerRun.from_http)],
    key: Key = None,
) -> None:
    """Give the run's next model call a line of text."""
    await (await gateway.run("steer", id)).steer(body.text, key=key)


@probes.get("/healthz", response_model=schemas.Health)
async def health() -> JsonResponse:
    """The gateway is up. Temporal may not be."""
    return JsonResponse(schemas.Health())


@probes.get("/readyz", response_model=schemas.Readiness, responses=problems(502, 503))
async def readiness(gateway: Gateway) -> JsonResponse:
    """Temporal answers. With no worker, runs are accepted and wait for one."""
    try:
        async with asyncio.timeout(_READY_SECONDS):
            return JsonResponse(schemas.Readiness(workers=await gateway.count_workers()))
    except TimeoutError:
        raise UnavailableError(f"Temporal did not answer in {_READY_SECONDS} s.") from None


async def _as_sse(frames: AsyncGenerator[Frame]) -> AsyncGenerator[bytes]:
    try:
        async with aclosing(frames):
            async for frame in frames:
                event = frame.event
                yield format_sse_event(event=event.type, id=event.cursor, data_str=frame.json)
    except BelayError as error:
        yield format_sse_event(event="error", data_str=to_json(error_event(error)))


async def _accepted(request: Request, run: Run) -> JsonResponse:
    # Give only the id and status: a repeated id returns a run that the caller may not read.
    accepted = schemas.Accepted(id=run.id, status=(await run.progress()).status)
    return JsonResponse(accepted, 202, {"Location": url_of_run(request.scope, run.id)})
