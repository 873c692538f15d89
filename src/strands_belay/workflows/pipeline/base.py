"""The base class that makes a user's workflow a run."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from strands_belay.contract import names
from strands_belay.contract.entries import End, Enter, Exit
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.request import Prompt
from strands_belay.contract.state import Failure
from strands_belay.contract.wire import decode, encode
from strands_belay.workflows.activity_errors import MAX_STACK
from strands_belay.workflows.core import PROGRESS_DESCRIPTION, STOP_DESCRIPTION, RunCore
from strands_belay.workflows.pipeline.children import Parent


class Pipeline:
    """Gives a workflow the `stop` signal, `progress` query, deadline and result of a run.

    Write `async def run(self, prompt)` under `@workflow.run`, as for any workflow. Text that it
    returns is the result's `text`, and anything else its `output`. A stop cancels it, stops the
    agents that it started, and waits for them.
    """

    @cached_property
    def _belay(self) -> Parent:
        # This is not set in __init__, so that a subclass need not remember to call that.
        return Parent(RunCore())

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
        checkpoint = core.state.checkpoint.model_copy(update={"prompt": encode(prompt)})
        core.continue_as_new(workflow.info().workflow_type, checkpoint=checkpoint, children={})

    @workflow.signal(name=names.STOP, description=STOP_DESCRIPTION)
    def _belay_stop(self, *args: Any) -> None:
        self._belay.core.stop(args)

    @workflow.query(name=names.PROGRESS, description=PROGRESS_DESCRIPTION)
    def _belay_progress(self, *args: Any) -> Any:
        return self._belay.core.progress()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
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
    if state.limits or state.conversation or not state.loaded or not state.checkpoint.prompt:
        message = "A pipeline takes a prompt, and no limits, conversation or resume."
        failure = Failure(type=InvalidRequestError.__name__, message=message)
        return End(status="failed", failure=failure)
    if state.stop:
        return End(status="stopped")
    state.begun = True
    parent.core.publish()
    running = asyncio.ensure_future(body(decode(state.checkpoint.prompt)))
    await workflow.wait_condition(lambda: running.done() or state.stop is not None)
    running.cancel()
    await parent.stop_children()
    await workflow.wait_condition(running.done)
    return _ending_of(running, parent.core)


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
    output = None if isinstance(value, str) else encode(value)
    text = value if isinstance(value, str) else ""
    core.apply(Enter(multi_agent=True))
    core.apply(Exit(message={"role": "assistant", "content": [{"text": text}]}, output=output))
    return End(status="completed")
