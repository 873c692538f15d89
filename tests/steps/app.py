"""Agents whose inner work a killed worker cuts short. `tests/apps/crashes.py` explains HOLD."""

from datetime import timedelta

from strands import Agent, tool

from strands_belay import BelayPlugin
from strands_belay.testing import ScriptedModel, ToolUse
from tests.apps.crashes import do, work
from tests.support import blocks, result_texts


@tool
def research() -> str:
    """Ask a specialist."""
    return str(Agent(model=ScriptedModel(do("first"), do("second"), "Gold."), tools=[work])("Dig."))


def by_hand():
    def reply(said):
        return "Done." if result_texts(said[-1:]) == ["Gold.\n"] else ToolUse("research")

    return Agent(model=ScriptedModel(reply), tools=[research])


def in_the_background():
    def reply(said):
        if len(said) == 1:
            return [do("first"), do("second"), do("third")]
        return "Done." if len(blocks(said, "toolResult")) == 6 else "Waiting."

    tasks = {"always": ["work"], "max_concurrency": 1}
    return Agent(model=ScriptedModel(reply), tools=[work], background_tasks=tasks)


plugin = BelayPlugin(
    {"by_hand": by_hand, "in_the_background": in_the_background},
    heartbeat_timeout=timedelta(seconds=3),
)
