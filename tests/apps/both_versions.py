"""An app that the released version can run too. With ACTIVITIES_ONLY, it takes no workflow task."""

import os

from strands import Agent

from strands_belay import BelayPlugin
from strands_belay.testing import ScriptedModel


def echo():
    def prompts(messages):
        return " ".join(it["content"][0]["text"] for it in messages if it["role"] == "user")

    return Agent(model=ScriptedModel(prompts), callback_handler=None)


class ActivitiesOnly(BelayPlugin):
    def configure_worker(self, config):
        return super().configure_worker(config) | {"workflows": []}


plugin = (ActivitiesOnly if os.environ.get("ACTIVITIES_ONLY") else BelayPlugin)({"echo": echo})
