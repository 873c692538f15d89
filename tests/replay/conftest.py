from pathlib import Path

import pytest

from strands_belay.contract.views.run_file import parse_run_file
from strands_belay.history.exporting import export
from strands_belay.pytest_plugin import replay
from tests.replay import app

__all__ = ["replay"]

SAMPLE = Path(__file__).with_name("samples") / "version-1.json"
"""A run of `app.support`, as the first version of the file has it. Never change it."""


@pytest.fixture(autouse=True)
def effects():
    app.EFFECTS.clear()
    return app.EFFECTS


async def exported(env, run):
    """It goes through text, as every real one does."""
    return parse_run_file((await export(env.client, run.workflow_id)).text().encode(), run.id)


async def recorded(env, agents, prompt="go", *, answer="yes", **options):
    """Take the plugin's first agent to its end, and give that run's file."""
    async with env.worker(agents) as belay:
        name = next(iter(agents)) if isinstance(agents, dict) else agents.agents[0].name
        run = await belay.start(name, prompt, **options)
        async for event in run.events():
            if event.type == "waiting":
                await run.respond({it.id: answer for it in event.interrupts})
        app.EFFECTS.clear()
        return await exported(env, run)
