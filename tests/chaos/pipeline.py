"""The harness's pipeline, in a module that is cheap for the workflow sandbox to import."""

import asyncio

from temporalio import workflow

from strands_belay.workflows import Pipeline, run_agent


@workflow.defn(name="pipeline")
class FanOut(Pipeline):
    @workflow.run
    async def run(self, prompt):
        async def part(name):
            id = f"{workflow.info().workflow_id}.{name}"
            return await run_agent("clerk", f"<task {id} 2>", id=id)

        await part("plan")
        await asyncio.gather(part("left"), part("right"))
        return (await part("write")).text
