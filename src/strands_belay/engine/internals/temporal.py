"""What Belay uses of Temporal's private interface."""

from collections.abc import Callable
from typing import Any

from temporalio import activity, workflow

from strands_belay.engine.internals import manifest


def workflow_type(kind: type) -> str | None:
    """The name that `@workflow.defn` gave a class. Temporal has no public way to ask for it."""
    manifest.require("pipelines")
    definition = workflow._Definition.from_class(kind)
    return definition.name if definition else None


def activity_type(function: Callable[..., Any]) -> str | None:
    """The name under which `@activity.defn` registered the function, if it did."""
    manifest.require("an app's own activities")
    definition = activity._Definition.from_callable(function)
    return definition.name if definition else None
