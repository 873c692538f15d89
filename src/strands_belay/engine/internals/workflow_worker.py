"""Reaches into the part of Temporal's worker that runs workflows."""

import dataclasses
from collections.abc import Callable
from typing import Any

from temporalio.converter import PayloadCodec
from temporalio.worker import Worker, WorkflowInstance

from strands_belay.engine.internals import manifest

FEATURE = "replays with a codec"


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
