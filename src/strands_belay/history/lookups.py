"""Finds things in a run's history that its state does not keep."""

import base64
from contextlib import aclosing

from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.views.cursors import Cursor
from strands_belay.contract.views.models import Event, File
from strands_belay.contract.wire import Json
from strands_belay.history.runs import RunReader


async def tool_result(reader: RunReader, key: str) -> Json:
    found = await reader.latest(lambda it: it.get("tool_result") and it["tool"].key == key)
    if found is None:
        raise NotFoundError(f"The run has no recorded result of a call {key[:40]!r}.")
    return dict(found["tool_result"])


async def file(reader: RunReader, id: str) -> tuple[File, bytes | None]:
    """A resume lists the files of the run before it, and leaves their bytes there."""
    if found := await reader.latest(lambda it: "file" in it and it["file"].id == id):
        return found["file"], None if found["data"] is None else base64.b64decode(found["data"])
    state = await reader.state(whole=False)
    if state.origin and (not state.loaded or any(it.id == id for it in state.files)):
        return await file(reader.of_run(state.origin), id)
    raise NotFoundError(f"The run has no file with the id {id[:40]!r}.")


async def asking(reader: RunReader, question: str) -> Event:
    """The event with which the run began to wait for that question."""
    opening = await reader.opening()
    while opening.previous and opening.state.checkpoint.asked >= int(question.removeprefix("q")):
        opening = await reader.opening(opening.previous)
    # A segment that had yet to load its checkpoint does not tell how many had been asked before it.
    after = str(Cursor(opening.state.segment, 0, 0)) if opening.state.loaded else None
    async with aclosing(reader.events(after, follow=False)) as events:
        async for event in events:
            if any(it.id == question for it in event.interrupts or ()):
                return event
    raise NotFoundError(f"The run has not asked {question!r}.")
