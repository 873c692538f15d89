"""What Belay uses of Temporal's private interface."""

from temporalio import workflow


def workflow_type(kind: type) -> str | None:
    """The name that `@workflow.defn` gave a class. Temporal has no public way to ask for it."""
    definition = workflow._Definition.from_class(kind)
    return definition.name if definition else None
