"""Starts a task in the background through Microsoft's Agent Framework, and polls it to its end."""

import asyncio
import json
import sys

from a2a.client import A2AClientError
from a2a.utils.errors import InternalError
from agent_framework_a2a import A2AAgent


async def main(url):
    async with A2AAgent(url=url) as agent:
        response = await agent.run("Write it", background=True)
        print(f"Task {response.continuation_token['task_id']}", flush=True)
        while token := response.continuation_token:
            await asyncio.sleep(0.1)
            try:
                response = await agent.poll_task(token)
            except (A2AClientError, InternalError):
                print("Unreachable.", flush=True)
        print(f"Answer {json.dumps(response.text)}")


asyncio.run(main(sys.argv[1]))
