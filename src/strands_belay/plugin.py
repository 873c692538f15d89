"""The Temporal plugin that adds Belay's workflows and activities to a worker."""

import asyncio
import dataclasses
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from temporalio import worker, workflow
from temporalio.common import VersioningBehavior
from temporalio.plugin import SimplePlugin
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from strands_belay.activities import conversation, pipeline, stores
from strands_belay.activities.agents import AgentActivities
from strands_belay.activities.budgets import BudgetActivities, LimitsOfOwner
from strands_belay.activities.webhooks import PostActivity
from strands_belay.app.rate_limits import RateLimit, check_rate_limits
from strands_belay.app.spec import AgentSpec, check_duration
from strands_belay.app.webhooks import Webhooks
from strands_belay.client.starting import checked_name
from strands_belay.contract import names
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests.request import check_name
from strands_belay.contract.views.models import AgentInfo
from strands_belay.engine.attempt.overload import ActivitySlots
from strands_belay.engine.internals.temporal import activity_type, workflow_type
from strands_belay.engine.queues.model_queue import queueing
from strands_belay.engine.runner.exits import Settings
from strands_belay.engine.runner.gauges import measuring
from strands_belay.engine.runner.kept_runs import KeptRuns
from strands_belay.engine.runner.own_queue import OwnQueue
from strands_belay.engine.runner.registration import register
from strands_belay.engine.runner.replays import speed_up_replays
from strands_belay.workflows.catalog import BelayCatalog, BelayResumed
from strands_belay.workflows.conversation.pages import (
    BelayConversationPage,
    BelayConversationWatcher,
)
from strands_belay.workflows.conversation.workflow import BelayConversation
from strands_belay.workflows.ledger import BelayLedger, BelaySpend
from strands_belay.workflows.notices import BelayNotice
from strands_belay.workflows.pipeline.base import Pipeline
from strands_belay.workflows.run import BelayRun
from strands_belay.workflows.stores import BelayArchive, BelaySessionRemoval
from strands_belay.workflows.versioned import following_the_current_version

_WORKFLOWS: list[type] = [
    BelayRun,
    BelayConversation,
    BelayConversationPage,
    BelayConversationWatcher,
    BelayCatalog,
    BelayLedger,
    BelaySpend,
    BelayNotice,
    BelayResumed,
    BelayArchive,
    BelaySessionRemoval,
]
_PASSTHROUGH = ("strands_belay", "strands", "mcp", "pydantic", "pydantic_core", "annotated_types")
_SDK_STICKY_TIMEOUT = timedelta(seconds=10)
_STICKY_TIMEOUT = timedelta(seconds=1)
_SDK_SLOTS = 100
_ACTIVITY_SLOTS = 1000
_HEARTBEATING = (
    names.AGENT_ACTIVITY,
    names.ABANDON_ACTIVITY,
    names.CHILDREN_ACTIVITY,
    names.COLLECT_ACTIVITY,
    names.LOAD_ACTIVITY,
    names.LOG_ACTIVITY,
)


class BelayPlugin(SimplePlugin):
    """Pass it to a `Worker`, or to a `Replayer`. It leaves the data converter alone.

    Args:
        agents: Agents, graphs, swarms, their factories or `AgentSpec`s, by the name that runs ask
            for. Each run has its own copy of an object, as it is now.
        programs: Plain functions of the prompt that call agents, or `AgentSpec`s of them, by name.
        pipelines: `Pipeline` workflows. Runs ask for each by its workflow type.
        activities: Further Temporal activities for this worker, for pipelines or activity tools.
        heartbeat_timeout: How soon a dead worker is noticed. It has no bearing on stops.
        drain_timeout: How long a step may take to finish when its worker shuts down. Left out, a
            call that cannot be repeated takes as long as it needs, and all else gets 25 s.
        keep_alive: How long a paused run keeps its live objects on its worker. With zero, every
            pause and rollover is a move.
        max_kept_alive: How many runs a worker keeps alive. Past that, it closes the oldest.
        max_attempts: A run fails after this many attempts in a row with no progress.
        rollover_after: Journal writes after which a run continues in a fresh history.
        conversation_idle_timeout: A conversation that has had no turn for this long is closed.
        missing_agent_timeout: How long a run whose agent this worker lacks waits for a worker
            that has it, as in a rolling deploy. With zero, it fails at once.
        version: The app's version, such as a commit. Each attempt records it, and listings show it.
        owner_limits: A function, sync or async, from an owner's name to their `OwnerLimits`, or to
            None for no allowance. It is called each time that one of their runs gets to work.
        rate_limits: By a pattern of model ids. The first that matches applies, over all workers.
        webhooks: The addresses that runs may post to, and the key that signs. Without it, none.
    """

    def __init__(
        self,
        agents: Mapping[str, Callable[..., Any] | AgentSpec] | None = None,
        *,
        programs: Mapping[str, Callable[..., Any] | AgentSpec] | None = None,
        pipelines: Sequence[type[Pipeline]] = (),
        activities: Sequence[Callable[..., Any]] = (),
        heartbeat_timeout: timedelta = timedelta(seconds=10),
        drain_timeout: timedelta | None = None,
        keep_alive: timedelta = timedelta(hours=1),
        max_kept_alive: int = 1000,
        max_attempts: int = 10,
        rollover_after: int = 500,
        conversation_idle_timeout: timedelta | None = None,
        missing_agent_timeout: timedelta = timedelta(minutes=2),
        version: str | None = None,
        owner_limits: LimitsOfOwner | None = None,
        rate_limits: Mapping[str, RateLimit] | None = None,
        webhooks: Webhooks | None = None,
    ) -> None:
        if version is not None:
            checked_name(version, "version")
        if missing_agent_timeout != timedelta(0):
            check_duration("missing_agent_timeout", missing_agent_timeout)
        for function in activities:
            if not (callable(function) and activity_type(function)):
                raise InvalidRequestError(f"{function!r} is not under @activity.defn.")
        if conversation_idle_timeout is not None:
            check_duration("conversation_idle_timeout", conversation_idle_timeout)
        check_duration("heartbeat_timeout", heartbeat_timeout)
        if drain_timeout is not None:
            check_duration("drain_timeout", drain_timeout)
        if keep_alive != timedelta(0):
            check_duration("keep_alive", keep_alive)
        if not isinstance(max_kept_alive, int) or max_kept_alive < 1:
            raise InvalidRequestError(
                f"max_kept_alive must be at least 1, not {max_kept_alive!r}. "
                "To keep no run alive, give keep_alive=timedelta(0)."
            )
        self._keep_alive, self._max_kept_alive = keep_alive, max_kept_alive
        if max_attempts < 1:
            raise InvalidRequestError(f"max_attempts must be at least 1, not {max_attempts}.")
        if not 5 <= rollover_after <= 1000:
            raise InvalidRequestError(f"rollover_after must be 5 to 1000, not {rollover_after}.")
        self.heartbeat_timeout = heartbeat_timeout
        self._rate_limits = {} if rate_limits is None else check_rate_limits(rate_limits)
        specs = register(agents or {}, programs or {})
        named = {_workflow_type(it): it for it in pipelines}
        self._long_workflows = {names.RUN_WORKFLOW, names.CONVERSATION_WORKFLOW, *named}
        for name in [*specs, *named]:
            try:
                check_name(name)
            except InvalidRequestError as error:
                raise InvalidRequestError(f"The agent name {name!r} {error}.") from None
            if name in specs and name in named:
                raise InvalidRequestError(f"{name!r} names both an agent and a pipeline.")
        settings = Settings(
            heartbeat_timeout, drain_timeout, max_attempts, rollover_after, missing_agent_timeout
        )
        self._specs, settings = specs, dataclasses.replace(settings, version=version)
        budgets = BudgetActivities(owner_limits)
        self._activities = own = AgentActivities(specs, named, settings, webhooks, budgets)
        super().__init__(
            "strands_belay",
            activities=[
                *activities,
                own.run,
                own.abandon,
                own.catalog,
                budgets.audit,
                budgets.spend,
                PostActivity(webhooks).run,
                pipeline.earlier_children,
                conversation.load,
                conversation.LogActivity(conversation_idle_timeout).run,
                conversation.collect,
                conversation.join,
                conversation.check,
                conversation.forward,
                stores.sweep,
                stores.SessionActivity(specs).run,
            ],
            workflows=[*_WORKFLOWS, *pipelines],
            interceptors=[_HeartbeatTimeout(heartbeat_timeout)],
            workflow_runner=_let_through,
        )

    @property
    def agents(self) -> list[AgentInfo]:
        """The agents, programs and pipelines that this plugin offers."""
        return self._activities.offered()

    def _move_after_every_step(self, enabled: bool) -> None:
        """The switch behind the option of the same name in `strands_belay.testing`."""
        settings = self._activities.settings
        self._activities.settings = dataclasses.replace(settings, move_after_every_step=enabled)

    def _take_only(self, takes: Callable[[str], Awaitable[bool]]) -> None:
        """The switch behind the CLI's `--worker`. Any other run waits for another worker."""
        self._activities.settings = dataclasses.replace(self._activities.settings, takes=takes)

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        config = super().configure_worker(config)
        # At Temporal's defaults a dead worker's runs wait 10 s more, and a worker holds 100 runs.
        if config.get("sticky_queue_schedule_to_start_timeout") == _SDK_STICKY_TIMEOUT:
            config["sticky_queue_schedule_to_start_timeout"] = _STICKY_TIMEOUT
        if config.get("tuner") is None:
            config["tuner"] = _tuner_for(config)
        deployment = config.get("deployment_config")
        if (
            deployment
            and deployment.use_worker_versioning
            and deployment.default_versioning_behavior == VersioningBehavior.UNSPECIFIED
        ):
            config["workflows"] = [
                following_the_current_version(it, workflow_type(it)) if it in _WORKFLOWS else it
                for it in config.get("workflows", [])
            ]
        return config

    async def run_worker(
        self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]
    ) -> None:
        if worker.task_queue.startswith(names.OWN_QUEUE_PREFIX):
            return await super().run_worker(worker, next)
        speed_up_replays(worker, self._long_workflows)
        if not self._keep_alive:
            async with queueing(worker, self._rate_limits), measuring(worker):
                return await super().run_worker(worker, next)
        slots = worker.config().get("max_concurrent_activities") or _ACTIVITY_SLOTS
        queue = OwnQueue(worker, [self._activities.run, self._activities.release], slots)
        kept_runs = KeptRuns(worker.client, queue, self._keep_alive, self._max_kept_alive)
        shut_down = worker.shutdown

        async def shut_down_both() -> None:
            await asyncio.gather(shut_down(), queue.close())
            await kept_runs.release_all()

        # Temporal tells a plugin nothing when a shutdown begins, and both queues drain together.
        setattr(worker, "shutdown", shut_down_both)  # noqa: B010
        queues = queueing(worker, self._rate_limits)
        async with queues, measuring(worker, kept_runs), kept_runs.serving():
            await super().run_worker(worker, next)


def _tuner_for(config: worker.WorkerConfig) -> worker.WorkerTuner:
    """It takes over the limits in `config`, because Temporal refuses them beside a tuner."""

    def fixed(slots: int | None) -> worker.FixedSizeSlotSupplier:
        return worker.FixedSizeSlotSupplier(slots or _SDK_SLOTS)

    activities = config.pop("max_concurrent_activities", None) or _ACTIVITY_SLOTS
    return worker.WorkerTuner.create_composite(
        activity_supplier=ActivitySlots(activities),
        workflow_supplier=fixed(config.pop("max_concurrent_workflow_tasks", None)),
        local_activity_supplier=fixed(config.pop("max_concurrent_local_activities", None)),
        nexus_supplier=fixed(config.pop("max_concurrent_nexus_tasks", None)),
    )


class _HeartbeatTimeout(worker.Interceptor):
    """Workflow code cannot read a worker's settings, and replay does not compare this one."""

    def __init__(self, timeout: timedelta) -> None:
        class Outbound(worker.WorkflowOutboundInterceptor):
            def start_activity(
                self, input: worker.StartActivityInput
            ) -> workflow.ActivityHandle[Any]:
                if input.activity in _HEARTBEATING:
                    input.heartbeat_timeout = timeout
                if input.activity == names.AGENT_ACTIVITY and _was_missing(input):
                    # Temporal would hand the activity straight back to this worker.
                    input.disable_eager_execution = True
                return super().start_activity(input)

        class Inbound(worker.WorkflowInboundInterceptor):
            def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        self._inbound = Inbound

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return self._inbound


def _was_missing(input: worker.StartActivityInput) -> bool:
    return "missing_for" in json.loads(input.args[0].payload.data)


def _let_through(runner: worker.WorkflowRunner | None) -> worker.WorkflowRunner:
    """The sandbox imports a pipeline's module anew for each run. These are too slow for that."""
    runner = runner or SandboxedWorkflowRunner()
    if isinstance(runner, SandboxedWorkflowRunner):
        restrictions = runner.restrictions.with_passthrough_modules(*_PASSTHROUGH)
        return dataclasses.replace(runner, restrictions=restrictions)
    return runner


def _workflow_type(pipeline: type) -> str:
    name = workflow_type(pipeline) if isinstance(pipeline, type) else None
    if name is None or not issubclass(pipeline, Pipeline):
        raise InvalidRequestError(
            f"{pipeline!r} is not a pipeline. Subclass Pipeline, under @workflow.defn."
        )
    return name
