"""The routes that read one part of a run. Their docstrings are in the OpenAPI document."""

import asyncio
from urllib.parse import quote

from fastapi import APIRouter, Response
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse

from strands_belay.contract.views import readings
from strands_belay.contract.views.models import ModelInput, Timeline
from strands_belay.contract.wire import for_callers
from strands_belay.gateway import schemas
from strands_belay.gateway.middleware.paths import Segment
from strands_belay.gateway.parameters import REFUSED, Gateway
from strands_belay.gateway.responses import JsonResponse
from strands_belay.gateway.service import Service
from strands_belay.history import exporting, lookups, timeline
from strands_belay.history.events import as_json
from strands_belay.history.source import Source

api = APIRouter(responses=REFUSED)


@api.get("/runs/{id}/origin", response_model=schemas.RunOrigin)
async def get_origin(gateway: Gateway, id: Segment) -> JsonResponse:
    """The run's prompt and limits, and the runs before and after it."""
    return JsonResponse(await gateway.origin(id))


@api.get("/runs/{id}/forks", response_model=schemas.Forks)
async def get_forks(gateway: Gateway, id: Segment) -> JsonResponse:
    """The ids of the run's forks, oldest first. The list can trail a fork by a moment."""
    ids = await (await gateway.run("read", id)).forks()
    readable = [it for it in ids if await gateway.may_read(it)]
    return JsonResponse(schemas.Forks(forks=readable))


@api.get("/runs/{id}/questions", response_model=schemas.Questions)
async def get_questions(gateway: Gateway, id: Segment) -> JsonResponse:
    """The questions that are open, each with the tool call that it is about."""
    state = await gateway.reader(await gateway.run("read", id)).state(whole=False)
    questions = []
    for asked in readings.shown_questions(state):
        call = readings.call_of(state, asked)
        call = call and call.model_copy(update={"input": as_json(call.input)})
        questions.append(schemas.OpenQuestion(**dict(asked), tool=call))
    return JsonResponse(schemas.Questions(questions=questions))


@api.get("/runs/{id}/steps/{step}", response_model=ModelInput)
async def get_model_input(gateway: Gateway, id: Segment, step: int) -> JsonResponse:
    """What a model was told for a step. An owner gets only the messages of the agent's own."""
    source = await _source_of(gateway, id)
    is_operator = gateway.client.owner is None
    return JsonResponse(await timeline.model_input(source, step, in_full=is_operator))


@api.get("/runs/{id}/timeline", response_model=Timeline)
async def get_timeline(gateway: Gateway, id: Segment) -> JsonResponse:
    """The run's attempts, and each try of a model or a tool. An owner is not told the workers."""
    found = await timeline.timeline(await _source_of(gateway, id))
    if gateway.client.owner is not None:
        attempts = [it.model_copy(update={"worker": None}) for it in found.attempts]
        found = found.model_copy(update={"attempts": attempts})
    return JsonResponse(found)


@api.get(
    "/runs/{id}/export",
    response_class=Response,
    responses={200: {"content": {"application/json": {}}, "description": "As a download."}},
)
async def export_run(gateway: Gateway, id: Segment) -> Response:
    """The file that `belay export` writes. It holds system prompts, so it is the operator's."""
    source = await _source_of(gateway, id)
    if gateway.client.owner is not None:
        raise HTTPException(403, "Only the operator can export a run.")
    file = await exporting.export(source.client, source.workflow_id, gateway.may_read)
    text = await asyncio.to_thread(file.text)
    headers = {"Content-Disposition": _attachment(f"{file.run.id}.json")}
    return Response(text, media_type="application/json", headers=headers)


async def _source_of(gateway: Service, id: str) -> Source:
    await (reader := gateway.reader(await gateway.run("read", id))).check()
    return reader.source


def _attachment(name: str) -> str:
    return f"attachment; filename*=UTF-8''{quote(name, safe='')}"


@api.get("/runs/{id}/messages", response_model=schemas.Messages)
async def get_messages(gateway: Gateway, id: Segment, source: str = "") -> JsonResponse:
    """The run's conversation as Strands messages. `source` picks a sub-agent."""
    run = await gateway.run("read", id)
    return JsonResponse(schemas.Messages(messages=for_callers(await run.messages(source))))


@api.get("/runs/{id}/calls/{key}", response_model=schemas.ToolResult)
async def get_tool_result(gateway: Gateway, id: Segment, key: str) -> JsonResponse:
    """The whole result of a tool call. Events hold at most 16 KiB of it."""
    run = await gateway.run("read", id)
    return JsonResponse(schemas.ToolResult(result=for_callers(await run.tool_result(key))))


@api.get(
    "/runs/{id}/files/{file}",
    response_class=Response,
    responses={
        200: {"content": {"*/*": {}}, "description": "The file, as a download."},
        303: {"description": "It was attached by its address."},
    },
)
async def download_file(gateway: Gateway, id: Segment, file: str) -> Response:
    """One of the run's `files`, by its `id`."""
    found, data = await lookups.file(gateway.reader(await gateway.run("read", id)), file)
    if found.url:
        return RedirectResponse(found.url, 303)
    # As an attachment, a page that a tool made cannot run its script under the gateway's origin.
    headers = {"Content-Type": found.media_type, "Content-Disposition": _attachment(found.name)}
    return Response(data, headers=headers)


@api.get("/runs/{id}/children", response_model=schemas.ChildResults)
async def get_child_results(gateway: Gateway, id: Segment) -> JsonResponse:
    """The results of a pipeline's children that have ended, however the pipeline did."""
    results = await (await gateway.run("read", id)).child_results()
    readable = [schemas.PublicResult(**dict(it)) for it in results if await gateway.may_read(it.id)]
    return JsonResponse(schemas.ChildResults(results=readable))
