"""The activities that need to know a worker's agents."""

import asyncio
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from temporalio import activity

from strands_belay.activities.budgets import BudgetActivities
from strands_belay.app.spec import AgentSpec, ProgramSpec
from strands_belay.app.webhooks import Webhooks
from strands_belay.contract import budget, names
from strands_belay.contract.errors import BelayError, NotFoundError
from strands_belay.contract.journal.state import MISSING_AGENT, Failure, State
from strands_belay.contract.protocol import AttemptInput, AttemptResult
from strands_belay.contract.requests.webhooks import check_allowed
from strands_belay.contract.views.models import AgentInfo
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.attempt import logger
from strands_belay.engine.attempt.link import heartbeating
from strands_belay.engine.runner.build import build
from strands_belay.engine.runner.driver import context_of
from strands_belay.engine.runner.exits import Settings
from strands_belay.engine.runner.kept_runs import current_kept_runs
from strands_belay.engine.runner.runner import run_attempt
from strands_belay.engine.runner.shutdown import abandon_all
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.engine.state.forwarding import Copies, current_copies
from strands_belay.engine.state.memory import flush_recorded
from strands_belay.engine.steps.instrument import members_of
from strands_belay.history.payloads import in_order
from strands_belay.history.runs import RunReader


class AgentActivities:
    def __init__(
        self,
        agents: Mapping[str, AgentSpec],
        pipelines: Mapping[str, type],
        settings: Settings,
        webhooks: Webhooks | None,
        budgets: BudgetActivities,
    ) -> None:
        self._budgets = budgets
        self._allowed_webhooks = list(webhooks.allowed if webhooks else ())
        self._webhook_key = webhooks.public_key if webhooks else ""
        self._agents, self._pipelines, self.settings = agents, pipelines, settings

    @activity.defn(name=names.AGENT_ACTIVITY)
    async def run(self, input: Any) -> Any:
        attempt = AttemptInput.model_validate(input)
        if (takes := self.settings.takes) and not await takes(activity.info().workflow_id or ""):
            message = "The only worker that took this run is there for one other run."
            failure = Failure(type=MISSING_AGENT, message=message, retryable=True)
            return in_order(AttemptResult(kind="error", failure=failure).wire())
        if attempt.agent not in self._agents and attempt.agent not in self._pipelines:
            return in_order(self._lacks_the_agent(attempt).wire())
        try:
            if attempt.notify:
                check_allowed(attempt.notify, self._allowed_webhooks)
            spec = self._agents.get(attempt.agent)
            if spec and attempt.spender:
                budget.check_within(attempt.spender.asks_for, spec.limits)
            work = partial(run_attempt, attempt, spec, self.settings) if spec else None
            async with heartbeating():
                result = await self._budgets.within_budgets(attempt, work)
        except BelayError as error:
            result = AttemptResult(kind="error", failure=failures.describe(error))
        if result.failure:
            private = activity.client().data_converter.payload_codec is not None
            _log(result.failure, private=private)
            failure = result.failure.model_copy(update={"private": private})
            result = result.model_copy(update={"failure": failure})
        return in_order(result.wire())

    def _lacks_the_agent(self, attempt: AttemptInput) -> AttemptResult:
        """In a rolling deploy, another worker may have it, or be about to start."""
        left = self.settings.missing_agent_timeout.total_seconds() - attempt.missing_for
        waits = f" The run waits up to {left:.0f} s more for one that has it." if left > 0 else ""
        message = f"{self._not_found(attempt.agent)}{waits}"
        kind = MISSING_AGENT if left > 0 else NotFoundError.__name__
        failure = Failure(type=kind, message=message, retryable=left > 0)
        if left <= 0 or not attempt.missing_for:
            _log(failure, private=False)
        return AttemptResult(kind="error", failure=failure)

    def _not_found(self, name: str) -> NotFoundError:
        known = ", ".join([*self._agents, *self._pipelines])
        return NotFoundError(f"No agent named {name!r}. This worker has: {known}.")

    @activity.defn(name=names.RELEASE_ACTIVITY)
    async def release(self) -> None:
        """Close the attempt that this worker keeps alive for a run that is ending."""
        if (kept_runs := current_kept_runs.get()) is not None:
            await kept_runs.release(activity.info().workflow_id or "")

    @activity.defn(name=names.ABANDON_ACTIVITY)
    async def abandon(self) -> Json:
        """Cancel a run's remote tasks. Only its agent's tools know where, and with what secret."""
        async with heartbeating():
            state = await RunReader(activity.client(), activity.info().workflow_id or "").state()
            work = asyncio.run_coroutine_threadsafe(self._abandon(state), agent_loop().loop)
            return AttemptResult(kind="done", entries=await asyncio.wrap_future(work)).wire()

    async def _abandon(self, state: State) -> list[Json]:
        if (spec := self._agents.get(state.agent)) is None:
            raise self._not_found(state.agent)
        if isinstance(spec, ProgramSpec):
            return []  # Its tools exist only while it runs, so the result names the tasks instead.
        current_copies.set(Copies(lambda original, copy: None))
        async with build(spec.factory, context_of(state)) as root:
            checkpoint, members = state.checkpoint, members_of(root)
            notes, flushed = await asyncio.gather(
                abandon_all(checkpoint, members), flush_recorded(checkpoint, members)
            )
            return [entry.wire() for entry in (*notes, *flushed)]

    @activity.defn(name=names.CATALOG_ACTIVITY)
    async def catalog(self) -> list[Json]:
        webhooks = {"webhooks": self._allowed_webhooks, "webhook_key": self._webhook_key}
        return [info.wire() | webhooks for info in self.offered()]

    def offered(self) -> list[AgentInfo]:
        agents = [
            AgentInfo(name=name, description=spec.description or _summary(spec.factory))
            for name, spec in self._agents.items()
        ]
        return agents + [
            AgentInfo(name=name, description=_summary(pipeline), kind="pipeline")
            for name, pipeline in self._pipelines.items()
        ]


def _log(failure: Failure, *, private: bool) -> None:
    """With a codec in use, only the frames are logged: an error's text can quote a prompt."""
    lines = (failure.stack or failure.message).splitlines()
    shown = [line for line in lines if not private or line.startswith('  File "')]
    run = activity.info().workflow_id
    logger.warning("An attempt of run %r failed with %s.\n%s", run, failure.type, "\n".join(shown))


def _summary(thing: object) -> str:
    documented = inspect.isroutine(thing) or inspect.isclass(thing)
    described = str(getattr(thing, "description", None) or "")
    text = inspect.cleandoc(thing.__doc__ or "") if documented else described
    return " ".join(text.split("\n\n")[0].split())
