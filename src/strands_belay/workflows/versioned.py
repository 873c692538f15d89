"""Belay's workflows for a versioned worker that sets no default behaviour.

Temporal wants a behaviour on such a worker and refuses one on any other, hence these twins. They
follow the current version, since a conversation may stay open for years.
"""

import functools
import inspect
from typing import Any

from temporalio import workflow
from temporalio.common import VersioningBehavior


@functools.cache
def following_the_current_version(kind: Any, name: str) -> Any:
    async def run(self: Any, *args: Any) -> Any:
        return await kind.run(self, *args)

    # Temporal takes a run method only if its name says that a class in a module defines it.
    twin = f"Versioned{kind.__name__}"
    run.__qualname__, run.__annotations__ = f"{twin}.run", kind.run.__annotations__
    vars(run)["__signature__"] = inspect.signature(kind.run)
    define = workflow.defn(
        name=name, sandboxed=False, versioning_behavior=VersioningBehavior.AUTO_UPGRADE
    )
    return define(type(twin, (kind,), {"run": workflow.run(run)}))
