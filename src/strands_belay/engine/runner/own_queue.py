"""A task queue that only one worker polls, by which a run comes back to the process that it left.

A workflow tries that queue first, for a moment, and then the queue that all workers share.

The queue has as many activity slots as the shared one. Under worker versioning a conversation's
next turn does not try it, so that the turn reaches the current version.
"""

import asyncio
import contextvars
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from temporalio.plugin import SimplePlugin
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker, WorkerConfig

from strands_belay.contract import names

_INHERITED = (
    "interceptors",
    "identity",
    "graceful_shutdown_timeout",
    "max_heartbeat_throttle_interval",
    "default_heartbeat_throttle_interval",
    "disable_payload_error_limit",
)


class OwnQueue:
    """Its Temporal worker starts when the name is first given out, since many never need it."""

    def __init__(self, worker: Worker, activities: Sequence[Callable[..., Any]], slots: int):
        config: Any = worker.config(active_config=True)
        deployment = config.get("deployment_config")
        self.is_versioned = bool(deployment and deployment.use_worker_versioning)
        self._name = f"{names.OWN_QUEUE_PREFIX}{uuid.uuid4().hex}"
        self._client = worker.client
        self._settings: Any = {name: config[name] for name in _INHERITED} | {
            "activities": list(activities),
            "workflows": [],
            "nexus_service_handlers": [],
            "tuner": None,
            "deployment_config": None,
            "max_concurrent_activities": slots,
            "activity_task_poller_behavior": PollerBehaviorSimpleMaximum(min(slots, 5)),
        }
        self._serving: asyncio.Task[None] | None = None
        self._is_to_end = asyncio.Event()

    def open(self, context: contextvars.Context) -> str:
        """Start to poll, and return the queue's name. Its activities inherit `context`."""
        if self._serving is None and not self._is_to_end.is_set():
            self._serving = asyncio.create_task(self._serve(), context=context.copy())
        return self._name

    async def close(self) -> None:
        """Poll no more, and wait for the activities that are running to drain."""
        self._is_to_end.set()
        if self._serving:
            await asyncio.shield(self._serving)

    async def _serve(self) -> None:
        plugins = [_LastWord(self._settings)]
        async with Worker(self._client, task_queue=self._name, plugins=plugins):
            await self._is_to_end.wait()


class _LastWord(SimplePlugin):
    """A client's plugins configure every worker, and this one must not get their workflows."""

    def __init__(self, settings: WorkerConfig) -> None:
        super().__init__("strands_belay.own_queue")
        self._settings = settings

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        config.update(self._settings)
        return config
