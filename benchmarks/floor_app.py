"""The floor of a step: plain Strands in an activity, with one bare update before each tool.

It is the least that anything on Temporal can do which must store a call before making it. The
update carries the last tool's result, and the workflow does nothing with it.
"""

import asyncio
import os
import sys
from datetime import timedelta

from strands import Agent, tool
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks import work
from strands_belay.worker import calm_collector


@activity.defn
async def run_agent(prompt: str) -> None:
    handle, last = activity.client().get_workflow_handle(activity.info().workflow_id or ""), ""

    @tool
    async def fetch(job: str, step: int) -> str:
        """Fetch a page."""
        nonlocal last
        await handle.execute_update("write", last)
        last = await work.fetch(job, step)
        return last

    await Agent(model=work.BenchModel(), tools=[fetch], callback_handler=None).invoke_async(prompt)


@workflow.defn
class FloorRun:
    @workflow.run
    async def run(self, prompt: str) -> None:
        await workflow.execute_activity(
            run_agent, prompt, start_to_close_timeout=timedelta(hours=1)
        )

    @workflow.update
    def write(self, data: str) -> None:
        """History keeps the input."""


async def main(address: str, queue: str) -> None:
    calm_collector()  # As `belay worker` does.
    await Worker(
        await Client.connect(address),
        task_queue=queue,
        workflows=[FloorRun],
        activities=[run_agent],
        workflow_runner=UnsandboxedWorkflowRunner(),
        debug_mode=True,  # Otherwise a busy machine trips the deadlock detector.
    ).run()


if __name__ == "__main__":
    asyncio.run(main(os.environ["TEMPORAL_ADDRESS"], sys.argv[1]))
