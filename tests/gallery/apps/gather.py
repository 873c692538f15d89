"""Three agents side by side under `asyncio.gather`, and one that sums them up."""

import asyncio

from common import model, search
from strands import Agent


async def ask(role: str, prompt: str) -> str:
    agent = Agent(
        model=model, system_prompt=f"You are a {role}.", tools=[search], callback_handler=None
    )
    return str(await agent.invoke_async(prompt)).strip()


async def main() -> None:
    notes = await asyncio.gather(*(ask("scout", it) for it in ("North", "East", "West")))
    print(notes)
    print(await ask("writer", " ".join(notes)))


asyncio.run(main())
