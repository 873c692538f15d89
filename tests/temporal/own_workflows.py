"""A workflow that knows nothing of Belay, and runs in the sandbox."""

from datetime import timedelta

from temporalio import workflow


@workflow.defn
class Greet:
    @workflow.run
    async def run(self, name: str) -> list:
        greeting = await workflow.execute_activity(
            "greet", name, start_to_close_timeout=timedelta(seconds=30)
        )
        return [greeting, workflow.unsafe.in_sandbox()]
