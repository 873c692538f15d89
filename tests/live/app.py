"""An agent whose reply stalls half way on a worker that has STALL set."""

import os
from datetime import timedelta

from strands import Agent

from strands_belay import BelayPlugin
from strands_belay.testing import Gate, ScriptedModel

STALL = [Gate()] if os.environ.get("STALL") else []

plugin = BelayPlugin(
    {"a": lambda: Agent(model=ScriptedModel(["one two ", *STALL, "three four"]))},
    heartbeat_timeout=timedelta(seconds=4),
)
