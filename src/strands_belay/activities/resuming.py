"""The part of the load activity that lets a resume or a fork have another run's work."""

from temporalio import activity

from strands_belay.contract import owners
from strands_belay.contract.errors import ConflictError
from strands_belay.contract.journal.state import State
from strands_belay.contract.protocol import Load
from strands_belay.contract.requests.request import Request
from strands_belay.contract.wire import Json
from strands_belay.history import lineage
from strands_belay.history.log import Context
from strands_belay.history.resumes import Origin, Resumes, resumed_already
from strands_belay.history.runs import RunReader


async def take_over(load: Load, context: Context) -> tuple[State | None, Json]:
    """The state to copy, and this run's memos. There is no state for a turn that never began.

    `context` is that of the conversation which has given this run its turn, if any has.
    """
    assert load.resume
    client, info = activity.client(), activity.info()
    resumes, own = Resumes(client, info.task_queue), info.workflow_id or ""
    request = await resumes.request_of(own, info.workflow_run_id or "")
    reader = RunReader(client, load.resume, info.task_queue)
    run = await reader.state(whole=False)
    memos = await lineage.memos_for(client, run, fork=request.is_fork)
    if request.is_fork:
        return await reader.state_to_resume(load.from_step, has_prompt=load.has_prompt), memos
    if (first := await resumes.resumed_as(run)) not in (None, own):
        raise resumed_already(run, first)
    origin = await resumes.trace(run, has_prompt=load.has_prompt)
    _check_nothing_is_dropped(origin, request)
    await resumes.check_links(origin)
    await _check_conversation(resumes, origin, load.conversation, context)
    work = None
    if origin.source.loaded:
        from_step = origin.last_request.from_step if origin.last_request else None
        source = RunReader(client, origin.source.id)
        work = await source.state_to_resume(from_step, has_prompt=True)
        work.is_fork |= origin.is_fork
    # The markers come last, so that a request which is refused does not use up the one resume.
    for earlier, resume in [*reversed(origin.links), (run, own)]:
        if (first := await resumes.mark(earlier, resume)) != resume:
            raise resumed_already(earlier, first)
    return work, memos


def _check_nothing_is_dropped(origin: Origin, request: Request) -> None:
    """A Belay client sends these again by itself. Temporal's CLI does not."""
    needed = [*origin.unsent, *([] if origin.source.loaded else ["agent"])]
    given = {*request.wire(), *(["prompt"] if request.upload else [])}
    if missing := [name for name in needed if name not in given]:
        raise ConflictError(
            f"The run {owners.unqualified(origin.run.id)!r} ended before it began, so a resume "
            f"must give these again: {', '.join(missing)}. `belay resume` does that."
        )


async def _check_conversation(
    resumes: Resumes, origin: Origin, joined: str | None, context: Context
) -> None:
    is_its_own = joined is not None and joined == origin.source.conversation
    run = owners.unqualified(origin.run.id)
    stays_in = await resumes.conversation_of(origin, has_the_turn=is_its_own)
    if stays_in not in (None, joined):
        # The conversation would not know of this work, and its next turn could do it again.
        raise ConflictError(
            f"The run {run!r} is a turn of the open conversation {stays_in!r}. "
            'Give that as "conversation" too, or give "fork": true.'
        )
    if stays_in is None and context.origin:
        raise ConflictError(f"The conversation {joined!r} has turns that {run!r} does not follow.")
