"""A worker of the released version, in a round with an upgrade. It imports only that version."""

import asyncio
import logging
import os
import sys

import strands_belay
from strands_belay import AgentSpec, Belay, BelayPlugin
from strands_belay.worker import App, serve
from tests.chaos import agents

assert strands_belay.__file__.startswith(os.environ["PYTHONPATH"]), "This is not the release."

plugin = BelayPlugin(
    {
        factory.__name__: AgentSpec(factory, tools=agents.POLICIES)
        for factory in (agents.clerk, agents.banker, agents.boss, agents.graph)
    },
    **agents.PLUGIN_OPTIONS,
)


async def work(address, task_queue):
    app = App(plugin, {}, agents.WORKER_OPTIONS, __name__, __file__)
    await serve(app, await Belay.connect(address, task_queue=task_queue))


if __name__ == "__main__":
    logging.basicConfig()
    logging.getLogger("strands_belay").setLevel(logging.INFO)
    asyncio.run(work(*sys.argv[1:]))
