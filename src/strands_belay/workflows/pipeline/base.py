"""The base class that makes a user's workflow a run."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from strands_belay.contract.entries import End, Enter, Exit
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.request import Prompt
from strands_belay.contract.state import Failure
from strands_belay.contract.wire import decode, encode
from strands_belay.workflows.pipeline.children import Parent


class Pipeline(Parent):
    """Gives a workflow the `stop` signal, `progress` query, deadline and result of a run.

    Write `async def run(self, prompt)` under `@workflow.run`, as for any workflow. Text that it
    returns is the result's `text`, and anything else its `output`. A stop cancels it, stops the
    agents that it started, and waits for them.
    """

    @property
    def context(self) -> Any:
        """The JSON that the caller passed as `context`."""
        return self._state.context

    async def continue_as_new(self, prompt: Prompt) -> NoReturn:
        """Wait for the children, then call `run` with `prompt` in a fresh history.

        Unlike Temporal's own, it keeps the deadline, the usage and the watchers' cursors.
        """
        await workflow.wait_condition(self._is_quiet)
        checkpoint = self._state.checkpoint.model_copy(update={"prompt": encode(prompt)})
        self._next_segment(workflow.info().workflow_type, checkpoint=checkpoint, children={})

    def _is_quiet(self) -> bool:
        return all(handle._ending.done() for handle in self._handles)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if (body := cls.__dict__.get("run")) is None:
            return

        async def run(self: Pipeline, *args: Any) -> Any:
            return await self._supervise(args, lambda _: self._work(body))

        # Temporal checks that the run method was written in this very class.
        run.__qualname__, run.__module__ = body.__qualname__, body.__module__
        setattr(cls, "run", workflow.run(run))  # noqa: B010

    async def _work(self, body: Callable[..., Awaitable[Any]]) -> End:
        state, self._handles = self._state, []
        if state.limits or state.conversation or not state.loaded or not state.checkpoint.prompt:
            message = "A pipeline takes a prompt, and no limits, conversation or resume."
            failure = Failure(type=InvalidRequestError.__name__, message=message)
            return End(status="failed", failure=failure)
        if state.stop:
            return End(status="stopped")
        state.begun = True
        self._publish()
        running = asyncio.ensure_future(body(self, decode(state.checkpoint.prompt)))
        await workflow.wait_condition(lambda: running.done() or state.stop is not None)
        running.cancel()
        await self._stop_children()
        await workflow.wait_condition(running.done)
        return self._ending(running)

    async def _stop_children(self) -> None:
        state, quiet = self._state, self._is_quiet
        while not quiet():
            mode = state.stop_mode or "now"
            fate = f"was stopped ({state.stop.cause})" if state.stop else "ended"
            reason = f"Its pipeline {fate}."
            # Never a cancel, after which Temporal would not give us the child's text and usage.
            await asyncio.gather(*(handle.stop(reason, mode=mode) for handle in self._handles))
            await workflow.wait_condition(lambda: quiet() or (state.stop_mode or "now") != mode)  # noqa: B023

    def _ending(self, running: asyncio.Future[Any]) -> End:
        if self._state.stop:
            if not running.cancelled():
                running.exception()
            return End(status="stopped")
        try:
            value = running.result()
        except Exception as error:
            # A bug fails the workflow task, as in any workflow, so a deploy can mend the run.
            if not workflow.is_failure_exception(error):
                raise
            named = error.type if isinstance(error, ApplicationError) else None
            message = error.message if isinstance(error, ApplicationError) else str(error)
            failure = Failure(type=named or type(error).__name__, message=message)
            return End(status="failed", failure=failure)
        output = None if isinstance(value, str) else encode(value)
        text = value if isinstance(value, str) else ""
        self._apply(Enter(multi_agent=True))
        self._apply(Exit(message={"role": "assistant", "content": [{"text": text}]}, output=output))
        return End(status="completed")
