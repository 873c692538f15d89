"""The side of `temporalio-strands-agents`, set up to be as fast as it can."""

import asyncio
import json
import os
import sys
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.contrib.workflow_streams import WorkflowStream
from temporalio.strands_agents import StrandsPlugin, TemporalAgent
from temporalio.strands_agents.workflow import activity_as_tool
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.work import BenchModel, Job, fetch
from strands_belay.worker import calm_collector

TOPIC = "events"
_HOUR = timedelta(hours=1)
_FETCH = activity.defn(fetch)


@workflow.defn(name="Peer")
class PeerRun:
    @workflow.init
    def __init__(self, prompt: str) -> None:
        job = Job(**json.loads(prompt))
        self.stream = WorkflowStream() if job.batch else None
        # Temporal notices that a tool's worker has died only when the tool's time is up.
        tool_timeout = timedelta(seconds=job.heartbeat) if job.effects else _HOUR
        self.agent = TemporalAgent(
            model="bench",
            start_to_close_timeout=_HOUR,
            heartbeat_timeout=timedelta(seconds=job.heartbeat),
            streaming_topic=TOPIC if job.batch else None,
            streaming_batch_interval=timedelta(seconds=job.batch or 1),
            tools=[activity_as_tool(_FETCH, start_to_close_timeout=tool_timeout)],
            callback_handler=None,
        )

    @workflow.run
    async def run(self, prompt: str) -> str:
        return str(await self.agent.invoke_async(prompt))


async def connect(address: str) -> Client:
    return await Client.connect(address, plugins=[StrandsPlugin(models={"bench": BenchModel})])


async def main(address: str, queue: str) -> None:
    calm_collector()  # As `belay worker` does.
    await Worker(
        await connect(address),
        task_queue=queue,
        workflows=[PeerRun],
        activities=[_FETCH],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=1000,
        debug_mode=True,  # Otherwise a busy machine trips the deadlock detector.
    ).run()


if __name__ == "__main__":
    asyncio.run(main(os.environ["TEMPORAL_ADDRESS"], sys.argv[1]))
