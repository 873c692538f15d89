"""Takes the picture of the console: python docs/media/console.py"""

import asyncio
import shutil
from datetime import timedelta
from pathlib import Path

from playwright.async_api import async_playwright
from strands import Agent, tool
from strands.vended_interventions.hitl import HumanInTheLoop
from strands.vended_plugins.cost_estimator import ModelPrice

from strands_belay import AgentSpec, BelayPlugin
from strands_belay.devserver.process import HOST, free_port
from strands_belay.gateway import serve
from strands_belay.testing import Environment, ScriptedModel, ToolUse


@tool
async def find_order(number: int) -> str:
    """Find an order."""
    await asyncio.sleep(0.6)
    return "One rope, charged twice."


@tool
def refund(order: int, cents: int) -> str:
    """Refund a charge."""
    return "Refunded."


def support() -> Agent:
    verdict = "A double charge is refunded **in full**, with no return."
    policy = Agent(
        model=ScriptedModel(verdict, delay=0.08, tokens=(200, 20)),
        name="policy",
        description="Rules.",
    )
    model = ScriptedModel(
        ["I will look at the order.", ToolUse("find_order", number=1042)],
        ["It was charged twice. What does our policy say?", ToolUse("policy", input="A refund?")],
        [
            "Order `1042` was charged twice, so I will refund one charge.",
            ToolUse("refund", order=1042, cents=8900),
        ],
        delay=0.05,
        tokens=(900, 40),
    )
    asks = HumanInTheLoop(allowed_tools=["find_order", "policy"])
    return Agent(model=model, tools=[find_order, policy.as_tool(), refund], interventions=[asks])


async def main() -> None:
    prices = [ModelPrice(model_id="scripted", input_per_million=3, output_per_million=15)]
    agents = {"support": AgentSpec(support, answer_timeout=timedelta(days=1), prices=prices)}
    port, listening, until = free_port(), asyncio.Event(), asyncio.Event()
    async with (
        Environment() as env,
        env.worker(BelayPlugin(agents, version="2.4.0"), task_queue="belay") as belay,
        async_playwright() as driver,
    ):
        serving = asyncio.create_task(serve(belay, port=port, listening=listening, until=until))
        prompt = "I was charged twice for order 1042."
        run = await belay.start("support", prompt, id="ticket-88", labels={"order": "1042"})
        async for event in run.events():
            if event.type == "waiting":
                break
        browser = await driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1100, "height": 1080})
        await page.goto(f"http://{HOST}:{port}/#/runs/{run.id}")
        for selector in (".question", ".asked"):
            await page.locator(selector).wait_for()
        await page.screenshot(path=Path(__file__).parent.parent / "console.png", full_page=True)
        until.set()
        await serving


asyncio.run(main())
