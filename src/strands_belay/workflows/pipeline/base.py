"""The base class that makes a user's workflow a run."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from strands_belay.contract import budget, names
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.journal import signals
from strands_belay.contract.journal.entries import End, Enter, Exit
from strands_belay.contract.journal.state import Failure
from strands_belay.contract.protocol import ShareRequest, read_result
from strands_belay.contract.requests.request import Prompt
from strands_belay.contract.wire import decode, encode, for_callers
from strands_belay.workflows import patches
from strands_belay.workflows.activity_errors import MAX_STACK, describe
from strands_belay.workflows.core import PROGRESS_DESCRIPTION, STOP_DESCRIPTION, RunCore
from strands_belay.workflows.pipeline.budget import PipelineBudget
from strands_belay.workflows.pipeline.children import Parent
from strands_belay.workflows.pipeline.format2 import Shares


class Pipeline:
    """Gives a workflow the `stop` signal, `progress` query, deadline and result of a run.

    Write `async def run(self, prompt)` under `@workflow.run`, as for any workflow. Text that it
    returns is the result's `text`, and anything else its `output`. A stop cancels it, stops the
    agents that it started, and waits for them.

    `class Survey(Pipeline, max_children=10)` lets no more than that many be open at once.
    """

    _belay_max_children: int | None = None

    @cached_property
    def _belay(self) -> Parent:
        # This is not set in __init__, so that a subclass need not remember to call that.
        return Parent(RunCore(), self._belay_max_children)

    @property
    def context(self) -> Any:
        """The JSON that the caller passed as `context`."""
        return self._belay.core.state.context

    # Unlike a property, this lets a subclass keep an attribute of its own by the same name.
    @cached_property
    def owner(self) -> str | None:
        """Whose run it is. The runs that it starts are theirs too."""
        return self._belay.core.state.owner

    async def continue_as_new(self, prompt: Prompt) -> NoReturn:
        """Wait for the children, then call `run` with `prompt` in a fresh history.

        Unlike Temporal's own, it keeps the deadline, the usage and the watchers' cursors.
        """
        core = self._belay.core
        await workflow.wait_condition(self._belay.have_children_ended)
        await core.notices.have_started()
        checkpoint = core.state.checkpoint.model_copy(update={"prompt": encode(prompt)})
        core.continue_as_new(
            workflow.info().workflow_type, checkpoint=checkpoint, children={}, origin=None
        )

    @workflow.signal(name=names.STOP, description=STOP_DESCRIPTION)
    def _belay_stop(self, *args: Any) -> None:
        self._belay.core.stop(args)

    @workflow.query(name=names.PROGRESS, description=PROGRESS_DESCRIPTION)
    def _belay_progress(self, *args: Any) -> Any:
        return self._belay.core.progress()

    @workflow.signal(name=names.DELIVER)
    def _belay_deliver(self, *args: Any) -> None:
        self._belay.core.deliver(args)

    @workflow.signal(name=names.PART)
    def _belay_chunk(self, *args: Any) -> None:
        self._belay.core.take_chunk(args)

    @workflow.signal(name=names.SHARE)
    def _belay_share(self, *args: Any) -> None:
        if request := signals.read(ShareRequest, args):
            self._belay.budget.take_request(request)

    def __init_subclass__(cls, *, max_children: int | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if max_children is not None:
            if not isinstance(max_children, int) or max_children < 1:
                raise InvalidRequestError(f"max_children must be at least 1, not {max_children!r}.")
            cls._belay_max_children = max_children
        if (body := cls.__dict__.get("run")) is None:
            return

        async def run(self: Pipeline, *args: Any) -> Any:
            parent = self._belay
            return await parent.core.run(args, lambda _: _run_body(parent, partial(body, self)))

        # Temporal checks that the run method was written in this very class.
        run.__qualname__, run.__module__ = body.__qualname__, body.__module__
        setattr(cls, "run", workflow.run(run))  # noqa: B010


async def _run_body(parent: Parent, body: Callable[[Any], Awaitable[Any]]) -> End:
    state = parent.core.state
    has_a_prompt = state.loaded and state.checkpoint.prompt and not state.client_tools
    if (
        not has_a_prompt
        or state.conversation
        or (state.limits and not workflow.patched(patches.PIPELINE_BUDGET))
    ):
        message = "A pipeline takes a prompt, and no conversation or client tools."
        failure = Failure(type=InvalidRequestError.__name__, message=message)
        return End(status="failed", failure=failure)
    if state.stop:
        return End(status="stopped")
    has_a_budget = bool(budget.limits_of(state, None))
    is_in_format_2 = has_a_budget and not workflow.patched(patches.PIPELINE_LEDGER)
    kind = Shares if is_in_format_2 or state.share is not None else PipelineBudget
    parent.budget = kind(parent.core)
    state.begun = True
    parent.core.publish()
    if state.origin and (end := await _take_over_children(parent, state.origin)):
        return end
    sharing = asyncio.create_task(parent.budget.serve())
    running = asyncio.ensure_future(body(decode(state.checkpoint.prompt)))
    await workflow.wait_condition(lambda: running.done() or state.stop is not None)
    running.cancel()
    await parent.stop_children()
    await workflow.wait_condition(running.done)
    sharing.cancel()
    return _ending_of(running, parent.core)


async def _take_over_children(parent: Parent, origin: str) -> End | None:
    """Read what became of the children of the run that this one resumes. Returns any ending."""
    state = parent.core.state
    reading = workflow.start_activity(
        names.CHILDREN_ACTIVITY,
        origin,
        start_to_close_timeout=timedelta(minutes=10),
        retry_policy=RetryPolicy(maximum_attempts=8, non_retryable_error_types=["NotFoundError"]),
    )
    await workflow.wait_condition(lambda: reading.done() or state.stop is not None)
    if state.stop:
        return End(status="stopped")
    try:
        for entry in read_result(await reading)[1]:
            parent.core.apply(entry)
    except ActivityError as error:
        return End(status="failed", failure=describe(error))
    parent.take_over(state.earlier_children or [])
    return None


def _ending_of(body: asyncio.Future[Any], core: RunCore) -> End:
    if core.state.stop:
        if not body.cancelled():
            # Asking for the exception keeps asyncio from logging it as never retrieved.
            body.exception()
        return End(status="stopped")
    try:
        value = body.result()
    except Exception as error:
        # A bug fails the workflow task, as in any workflow, so a deploy can mend the run.
        if not workflow.is_failure_exception(error):
            raise
        named = error.type if isinstance(error, ApplicationError) else None
        failure = Failure(
            type=named or type(error).__name__,
            message=error.message if isinstance(error, ApplicationError) else str(error),
            stack="".join(traceback.format_exception(error))[-MAX_STACK:],
        )
        return End(status="failed", failure=failure)
    output = None if isinstance(value, str) else for_callers(value)
    text = value if isinstance(value, str) else ""
    core.apply(Enter(multi_agent=True))
    core.apply(Exit(message={"role": "assistant", "content": [{"text": text}]}, output=output))
    return End(status="completed")
