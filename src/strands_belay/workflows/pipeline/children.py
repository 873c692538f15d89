"""Agent runs as child workflows."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from temporalio import workflow
from temporalio.exceptions import (
    ApplicationError,
    ChildWorkflowError,
    FailureError,
    TerminatedError,
)
from temporalio.exceptions import CancelledError as ChildCancelled

from strands_belay.contract import names, owners, protocol
from strands_belay.contract.errors import BelayError
from strands_belay.contract.journal.entries import ChildRun
from strands_belay.contract.journal.state import EarlierChild
from strands_belay.contract.requests.request import (
    Limits,
    Prompt,
    Request,
    StopMode,
    StopRequest,
    check_id,
)
from strands_belay.contract.views.models import Child, RunResult, Stop
from strands_belay.contract.wire import encode
from strands_belay.history.payloads import in_order
from strands_belay.workflows import patches
from strands_belay.workflows.core import RunCore
from strands_belay.workflows.pipeline.budget import PipelineBudget


class Parent:
    """All that a `Pipeline` holds of Belay's: its core, and the runs that it has started."""

    def __init__(self, core: RunCore, max_children: int | None) -> None:
        self.core = core
        self.budget = PipelineBudget(core)
        self.slots = asyncio.Semaphore(max_children) if max_children else None
        self._earlier: dict[str, list[EarlierChild]] = {}
        self._children: list[tuple[AgentHandle, asyncio.Future[RunResult]]] = []

    @staticmethod
    def current() -> "Parent | None":
        """That of the running workflow, or None if the workflow is not a pipeline."""
        held = getattr(workflow.instance(), "__dict__", {}).values()
        return next((value for value in held if isinstance(value, Parent)), None)

    def add_child(self, handle: "AgentHandle", ending: asyncio.Future[RunResult]) -> None:
        self._children.append((handle, ending))
        if slots := self.slots:
            ending.add_done_callback(lambda _: slots.release())

    def take_over(self, children: Sequence[EarlierChild]) -> None:
        """Of several that were asked the same thing, those that completed are used first."""
        for child in sorted(children, key=lambda child: child.result is None):
            self._earlier.setdefault(child.asked, []).append(child)

    def earlier_child(self, request: Request) -> EarlierChild | None:
        alike = self._earlier.get(request.digest_as_child()) if self._earlier else None
        return alike.pop(0) if alike else None

    def have_children_ended(self) -> bool:
        return all(ending.done() for _, ending in self._children)

    async def stop_children(self) -> None:
        """Stop them and wait. If a stop for now overtakes one for after the step, say so too."""
        while not self.have_children_ended():
            await self._stop_children_in(self._stop_mode())

    async def _stop_children_in(self, mode: StopMode) -> None:
        stop = self.core.state.stop
        reason = f"Its pipeline was stopped ({stop.cause})." if stop else "Its pipeline ended."
        # This is not a cancellation, after which Temporal would not give us the child's result.
        await asyncio.gather(*(handle.stop(reason, mode=mode) for handle, _ in self._children))
        await workflow.wait_condition(
            lambda: self.have_children_ended() or self._stop_mode() != mode
        )

    def _stop_mode(self) -> StopMode:
        return self.core.state.stop_mode or "now"


class AgentHandle:
    """A run that this workflow started."""

    def __init__(
        self,
        request: Request,
        id: str,
        task_queue: str | None,
        output: type[BaseModel] | None,
        completed: RunResult | None = None,
    ) -> None:
        """With `completed`, it stands for a child of the pipeline that this one resumes."""
        self.id = id if request.owner is None else owners.unqualified(id)
        self._workflow_id, self._owner = id, request.owner
        self._output = output
        self._child = Child(id=id, source=id, agent=request.agent or "", status="running")
        self._parent = Parent.current()
        if completed:
            self._ending: asyncio.Future[RunResult] = asyncio.Future()
            self._ending.set_result(self._with_output(completed))
            return
        if self._parent:
            self._parent.budget.open(id)
        # These are tasks, so that the run is followed to its end even if nobody waits for it.
        self._starting = asyncio.create_task(self._start(request, task_queue))
        self._ending = asyncio.create_task(self._follow())
        if self._parent:
            self._parent.add_child(self, self._ending)

    @classmethod
    async def _started(
        cls, request: Request, id: str, task_queue: str | None, output: type[BaseModel] | None
    ) -> "AgentHandle":
        handle = cls(request, id, task_queue, output)
        # A run that could not start says so in its result.
        with suppress(FailureError):
            await asyncio.shield(handle._starting)
        return handle

    async def result(self) -> RunResult:
        """The run's result, without `error_stack`. If the caller is cancelled, so is the run."""
        try:
            return owners.seen_by(self._owner, await asyncio.shield(self._ending))
        except asyncio.CancelledError:
            if not (self._ending.done() or (self._parent and self._parent.core.state.stop)):
                await self._cancel()
                await asyncio.shield(self._ending)
            raise

    async def stop(self, reason: str | None = None, *, mode: StopMode = "now") -> None:
        """Stop the run, which keeps its work. It does nothing to a run that has ended."""
        if self._ending.done():
            return
        with suppress(FailureError):
            child = await asyncio.shield(self._starting)
            if not child.done():
                await child.signal(names.STOP, StopRequest(reason=reason, mode=mode).wire())

    async def _cancel(self) -> None:
        with suppress(FailureError):
            (await asyncio.shield(self._starting)).cancel()

    async def _start(
        self, request: Request, task_queue: str | None
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        budgets = self._parent.budget.for_a_child(self._workflow_id) if self._parent else {}
        child = await workflow.start_child_workflow(
            names.RUN_WORKFLOW,
            in_order(request.model_copy(update=budgets).wire()),
            id=self._workflow_id,
            task_queue=task_queue,
            task_timeout=timedelta(seconds=protocol.TASK_TIMEOUT_SECONDS),
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            static_summary=names.summary(request.agent),
        )
        if self._parent:
            self._parent.core.apply(ChildRun(child=self._child))
        return child

    async def _follow(self) -> RunResult:
        try:
            return self._with_output(await self._result())
        finally:
            if self._parent:
                self._parent.budget.close(self._workflow_id)

    async def _result(self) -> RunResult:
        try:
            child = await self._starting
        except FailureError as error:
            return self._failed(error)
        try:
            result = RunResult.model_validate(await child)
        except ChildWorkflowError as error:
            result = self._result_of(error)
        # A pipeline can put this result in its own, in any form, and that reaches the gateway.
        result = result.model_copy(update={"error_stack": None})
        if self._parent:
            self._parent.core.apply(ChildRun.ended(self._child, result))
        return result

    def _with_output(self, result: RunResult) -> RunResult:
        if self._output and result.status == "completed":
            try:
                return result.model_copy(
                    update={"output": self._output.model_validate(result.output)}
                )
            except ValueError:
                wrong = BelayError(f"The agent's output is not a {self._output.__name__}.")
                fields = self._failed(wrong).model_dump(include={"status", "error", "error_type"})
                return result.model_copy(update=fields)
        return result

    def _result_of(self, error: ChildWorkflowError) -> RunResult:
        cause = error.cause
        if isinstance(cause, ApplicationError) and cause.details:
            return RunResult.model_validate(cause.details[0])
        if isinstance(cause, ChildCancelled):
            return RunResult(id=self.id, status="stopped", stop=Stop(cause="cancel"))
        if isinstance(cause, TerminatedError):
            return RunResult(id=self.id, status="stopped", stop=Stop(cause="terminate"))
        return self._failed(cause or error)

    def _failed(self, error: BaseException) -> RunResult:
        kind = type(error).__name__
        return RunResult(id=self.id, status="failed", error=str(error), error_type=kind)


async def start_agent(
    agent: str,
    prompt: Prompt,
    *,
    id: str | None = None,
    task_queue: str | None = None,
    timeout: timedelta | None = None,
    limits: Limits | None = None,
    context: Any = None,
    conversation: str | None = None,
    output: type[BaseModel] | None = None,
) -> AgentHandle:
    """Start a run as a child of this workflow. It is cancelled if this workflow ends first.

    With `output`, the result's structured output is an instance of that model. In a pipeline with
    `max_children`, it first waits until fewer than that many are open.
    """
    parent = Parent.current()
    owner = parent.core.state.owner if parent else None
    id = id and owners.qualify(owner, id)
    fields: dict[str, Any] = {
        "owner": owner,
        "agent": agent,
        "prompt": encode(prompt),
        "timeout_seconds": None if timeout is None else timeout.total_seconds(),
        "limits": limits,
        "limits_by": "operator" if limits and owner else None,
        "context": encode(context),
        "conversation": conversation and owners.qualify(owner, conversation),
    }
    if parent:
        fields |= {"priority": parent.core.state.priority, "running": parent.core.state.running}
    try:
        request = Request.parse(fields, f"request for {agent!r}")
        for what, given in (("run id", id), ("task queue", task_queue)):
            if given and _is_too_long(given):
                check_id(given, what)
    except BelayError as error:
        # Any other exception would make Temporal retry this workflow task for ever.
        raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from None
    if earlier := parent and parent.earlier_child(request):
        if earlier.result:
            return AgentHandle(request, earlier.id, task_queue, output, earlier.result)
        carry_on = {"prompt": None, "resume": earlier.id, "asked": earlier.asked}
        request, id = request.model_copy(update=carry_on), None
    if parent and parent.slots:
        await parent.slots.acquire()
    if parent and parent.core.state.stop:
        raise asyncio.CancelledError
    return await AgentHandle._started(request, id or _new_id(agent), task_queue, output)


def _new_id(agent: str) -> str:
    id = f"{workflow.info().workflow_id[:120]}.{agent[:60]}-{workflow.uuid4().hex[:8]}"
    return names.within_limit(id) if _is_too_long(id) else id


def _is_too_long(id: str) -> bool:
    """Temporal answers a command with such an id by failing the workflow task, every time."""
    return not names.fits(id) and workflow.patched(patches.LIMIT_ID_BYTES)


async def run_agent(agent: str, prompt: Prompt, **options: Any) -> RunResult:
    """Start a run, with the options of `start_agent`, and wait for its result."""
    return await (await start_agent(agent, prompt, **options)).result()
