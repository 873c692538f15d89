"""The `BelayCatalog` workflow: how a client learns which agents the workers offer."""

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
