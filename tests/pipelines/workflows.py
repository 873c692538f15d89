"""Workflows of a user's own. The sandbox imports this module, so it holds nothing else."""

import asyncio

from pydantic import BaseModel
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from strands_belay.workflows import Pipeline, run_agent, start_agent


class Plan(BaseModel):
    topics: list[str]


@workflow.defn(name="report")
class Report(Pipeline):
    """Plans, then fans out."""

    @workflow.run
    async def run(self, prompt: str) -> str:
        plan = await run_agent("planner", prompt, output=Plan)
        if plan.status != "completed":
            raise ApplicationError(f"No plan: {plan.error}", type="NoPlan")
        queue = (self.context or {}).get("queue")
        notes = await asyncio.gather(
            *(run_agent("writer", topic, task_queue=queue) for topic in plan.output.topics)
        )
        return " | ".join(f"{note.status}: {note.text}" for note in notes)


@workflow.defn(name="fan")
class Fan(Pipeline):
    @workflow.run
    async def run(self, prompt: str) -> dict:
        runs = (run_agent("leaf", str(n)) for n in range(int(prompt)))
        return {"texts": [result.text for result in await asyncio.gather(*runs)]}


@workflow.defn(name="nested")
class Nested(Pipeline):
    @workflow.run
    async def run(self, prompt: str) -> str:
        return (await run_agent("report", prompt)).text


@workflow.defn(name="countdown")
class Countdown(Pipeline):
    @workflow.run
    async def run(self, prompt: str) -> str:
        await run_agent("writer", prompt)
        if prompt != "1":
            await self.continue_as_new(str(int(prompt) - 1))
        return "Lift-off."


@workflow.defn
class Plain:
    """Not a Pipeline: ordinary Temporal code."""

    @workflow.run
    async def run(self, id: str) -> list[str]:
        slow = await start_agent("writer", "hold", id=id)
        missing = await run_agent("nobody", "hello")
        await workflow.wait_condition(lambda: self.told)
        await slow.stop("enough")
        return [missing.status, (await slow.result()).stop.reason]

    told = False

    @workflow.signal
    def go(self) -> None:
        self.told = True


@workflow.defn(name="echo")
class Echo(Pipeline):
    @workflow.run
    async def run(self, prompt: str) -> dict:
        await run_agent("leaf", prompt, context=self.context)
        return self.context
