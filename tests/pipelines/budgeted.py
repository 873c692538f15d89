"""Pipelines for the tests of budgets, caps and resumes."""

import asyncio
from datetime import timedelta

from temporalio import workflow

from strands_belay.workflows import Pipeline, run_agent


async def fan_out(prompt):
    results = await asyncio.gather(*(run_agent("worker", topic) for topic in prompt.split()))
    return [result.text for result in results]


@workflow.defn(name="fan")
class Fan(Pipeline):
    @workflow.run
    async def run(self, prompt):
        return await fan_out(prompt)


@workflow.defn(name="narrow")
class Narrow(Pipeline, max_children=2):
    @workflow.run
    async def run(self, prompt):
        return await fan_out(prompt)


@workflow.defn(name="outer")
class Outer(Pipeline):
    @workflow.run
    async def run(self, prompt):
        results = await asyncio.gather(*(run_agent("fan", it) for it in prompt.split(",")))
        return [result.output for result in results]


@workflow.defn(name="fetching")
class Fetching(Pipeline):
    @workflow.run
    async def run(self, prompt):
        limit = timedelta(seconds=30)
        topics = await workflow.execute_activity("fetch", prompt, start_to_close_timeout=limit)
        return await fan_out(topics)
