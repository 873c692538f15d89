"""What the workers of the released version run, in a round with an upgrade."""

import os

import strands_belay
from strands_belay import AgentSpec, BelayPlugin
from tests.chaos import agents

assert strands_belay.__file__.startswith(os.environ["PYTHONPATH"]), "This is not the release."

plugin = BelayPlugin(
    {
        factory.__name__: AgentSpec(factory, tools=agents.POLICIES)
        for factory in (agents.clerk, agents.banker, agents.boss, agents.graph)
    },
    **agents.PLUGIN_OPTIONS,
)
worker_options = agents.WORKER_OPTIONS
