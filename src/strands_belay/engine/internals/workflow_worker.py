"""Reaches into the part of Temporal's worker that runs workflows."""

import dataclasses
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import temporalio.bridge.worker
from temporalio.converter import PayloadCodec
from temporalio.worker import Worker, WorkflowInstance

from strands_belay.engine.internals import manifest

FEATURE = "replays with a codec"

_calls_at_once = ContextVar("belay_codec_calls", default=1)


def intercept_workflows(
    worker: Worker, codec: PayloadCodec, on_instance: Callable[[WorkflowInstance], None]
) -> None:
    """Give the worker's workflows this codec, and call `on_instance` before each is activated.

    Temporal takes a worker's codec from its client, which belongs to the app and stays as it is.
    """
    manifest.require(FEATURE)
    workflows: Any = worker._workflow_worker
    workflows._data_converter = dataclasses.replace(workflows._data_converter, payload_codec=codec)
    create = workflows._create_workflow_instance

    def create_and_tell(*arguments: Any, **options: Any) -> Any:
        on_instance(instance := create(*arguments, **options))
        return instance

    workflows._create_workflow_instance = create_and_tell


def call_codec_concurrently(calls: int) -> None:
    """For the worker that this task goes on to run. Temporal would make one call at a time."""
    manifest.require(FEATURE)
    _patch_visitor()
    _calls_at_once.set(calls)


@functools.cache
def _patch_visitor() -> None:
    bridge: Any = temporalio.bridge.worker
    original = bridge.CommandAwarePayloadVisitor

    def visitor(**options: Any) -> Any:
        return original(**{"concurrency_limit": _calls_at_once.get()} | options)

    bridge.CommandAwarePayloadVisitor = visitor
