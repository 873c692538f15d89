"""The activity that tells a resumed pipeline what became of its earlier children."""

from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue

from strands_belay.contract import names
from strands_belay.contract.errors import ConflictError, NotFoundError, UnavailableError
from strands_belay.contract.journal.entries import EarlierChildren
from strands_belay.contract.journal.state import EarlierChild
from strands_belay.contract.protocol import AttemptResult
from strands_belay.contract.views import readings
from strands_belay.engine.attempt.link import heartbeating, own_workflow, send_entries
from strands_belay.history.payloads import in_order
from strands_belay.history.resumes import Resumes
from strands_belay.history.runs import RunReader


@activity.defn(name=names.CHILDREN_ACTIVITY)
async def earlier_children(origin: str) -> RawValue:
    """Each child that it lists has a completed result, or has none and can be resumed."""
    client = activity.client()
    async with heartbeating():
        usable = [await _usable(client, it) for it in await RunReader(client, origin).children()]
        entry = EarlierChildren(children=[child for child in usable if child])
        entries, _ = await send_entries(own_workflow(), [entry.wire()])
        return in_order(AttemptResult(kind="done", entries=entries).wire())


async def _usable(client: Client, child: EarlierChild) -> EarlierChild | None:
    if child.result and child.result.status == "completed":
        return child
    resumes = Resumes(client, activity.info().task_queue)
    try:
        state = await RunReader(client, child.id).state(whole=False)
        # Somebody may have resumed the child by hand, and that run has its work now.
        while later := await resumes.resumed_as(state):
            state = await RunReader(client, later).state(whole=False)
        if not state.ending:
            raise UnavailableError(f"The earlier child {state.id!r} is still {state.status}.")
        if state.ending == "completed":
            # Its pipeline never heard, because it was terminated first or the run was not its own.
            return child.model_copy(update={"id": state.id, "result": readings.result(state)})
        if not state.loaded and state.checkpoint.prompt is not None:
            return None  # It never began, so the pipeline asks it afresh.
        await resumes.trace(state, has_prompt=False)
    except (ConflictError, NotFoundError):
        return None
    return child.model_copy(update={"id": state.id, "result": None})
