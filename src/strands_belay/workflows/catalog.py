"""Two workflows with no state: `BelayCatalog`, which lists a worker's agents, and a marker."""

from datetime import timedelta
from typing import Any

from temporalio import workflow

from strands_belay.contract import names


@workflow.defn(name=names.CATALOG_WORKFLOW, sandboxed=False)
class BelayCatalog:
    @workflow.run
    async def run(self) -> Any:
        return await workflow.execute_activity(
            names.CATALOG_ACTIVITY, start_to_close_timeout=timedelta(seconds=3)
        )


@workflow.defn(name=names.RESUMED_WORKFLOW, sandboxed=False)
class BelayResumed:
    """That it exists says that a run has been resumed. See `history/resumes.py`."""

    @workflow.run
    async def run(self) -> None:
        return None
