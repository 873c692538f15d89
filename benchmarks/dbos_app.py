"""DBOS's side: an async workflow on PostgreSQL, which its docs recommend for production.

Each model call and each tool call is a step. The loop is written by hand, so it pays nothing for
Strands' loop, and it streams nothing to watchers. A run starts in this process and not through a
queue, whose polling would add a delay. DBOS exports nothing unless it is configured to.
"""

import asyncio
import os
from typing import Any

from dbos import DBOS, SetWorkflowID

from benchmarks import commands
from benchmarks.work import Job, fetch, reply

Message = dict[str, Any]


async def _answer(messages: list[Message]) -> Message:
    text, arguments = await reply(messages[0]["content"], len(messages) // 2 + 1)
    return {"role": "assistant", "content": text, "arguments": arguments}


@DBOS.step(preemptible=True)
async def call_model(messages: list[Message]) -> Message:
    """A cancel interrupts only a step that is marked as this one is."""
    return await _answer(messages)


@DBOS.step()
async def call_model_to_the_end(messages: list[Message]) -> Message:
    return await _answer(messages)


@DBOS.step()
async def call_tool(arguments: dict[str, Any]) -> Message:
    return {"role": "tool", "content": await fetch(**arguments)}


@DBOS.workflow()
async def agent(prompt: str, interrupt: bool) -> int:
    messages = [{"role": "user", "content": prompt}]
    while True:
        answer = await (call_model if interrupt else call_model_to_the_end)(messages)
        messages.append(answer)
        if not answer["arguments"]:
            return len(messages) // 2
        messages.append(await call_tool(answer["arguments"]))


async def start(job: Job, interrupt: bool = True) -> int:
    with SetWorkflowID(job.id):
        return await agent(job.prompt, interrupt)


async def resume(job: Job) -> int:
    """DBOS recovers this executor's workflows when it launches, so this only waits."""
    return await (await DBOS.retrieve_workflow_async(job.id)).get_result()


async def main(url: str) -> None:
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False})
    DBOS.launch()
    await commands.serve(start=start, resume=resume)


if __name__ == "__main__":
    asyncio.run(main(os.environ["BENCH_DATABASE_URL"]))
