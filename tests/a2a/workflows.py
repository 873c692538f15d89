"""The sandbox imports this module, so it holds nothing else."""

from temporalio import workflow

from strands_belay.workflows import Pipeline, run_agent


@workflow.defn(name="shout")
class Shout(Pipeline):
    @workflow.run
    async def run(self, prompt: str) -> str:
        return f"{prompt} {(await run_agent('talker', prompt)).text}".upper()
