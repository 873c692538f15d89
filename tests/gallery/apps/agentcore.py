"""An entrypoint in the style of AgentCore, which takes a payload and yields events."""

import asyncio

from common import model, search
from strands import Agent

agent = Agent(model=model, system_prompt="You are a guide.", tools=[search], callback_handler=None)


async def invoke(payload):
    async for event in agent.stream_async(payload["prompt"]):
        yield event


program = lambda prompt: invoke({"prompt": prompt})  # noqa: E731


async def main():
    async for event in invoke({"prompt": "Which knot?"}):
        print(event.get("data", ""), end="")


if __name__ == "__main__":
    asyncio.run(main())
