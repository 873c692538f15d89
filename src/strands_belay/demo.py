"""The agent of `belay demo`: it reads the notes on an outage, and says what caused it.

Its model is scripted, so it needs no key and gives the same answer to any prompt. It is an app
like any other: `belay run strands_belay.demo researcher "Why was checkout down?"`.
"""

import logging
import time
from datetime import timedelta

from strands import Agent, tool

from strands_belay.app.spec import RunContext
from strands_belay.app.toolcall import report_progress
from strands_belay.plugin import BelayPlugin
from strands_belay.testing import Gate, ScriptedModel, ToolUse

logger = logging.getLogger(__name__)

SYSTEM_PROMPT = (
    "You look into outages. Read the notes that bear on the question, one at a time, and then "
    "give the cause and the fix in a few sentences."
)
_NOTES = {
    "alerts": "14:02 checkout errors at 40%. 14:31 back under 1%. No other service alerted.",
    "deploys": "13:58 checkout v212 takes its pool from 20 to 200 connections. 14:29 rolled back.",
    "database": "max_connections is 500. From 14:01 to 14:30, new connections were refused.",
}


@tool
def read_note(name: str) -> str:
    """Read one note on the checkout outage.

    Args:
        name: "alerts", "deploys" or "database".
    """
    logger.info("Reading the note %r.", name)
    for page in range(4):
        report_progress(f"reading {name}", done=page, total=4)
        time.sleep(0.2)
    return _NOTES.get(name, f"No such note. There are: {', '.join(_NOTES)}.")


def researcher(run: RunContext) -> Agent:
    """Finds the cause of an outage. Its model is scripted."""

    def stall(attempt: int) -> list[Gate]:
        # The pause puts the demo's kill and stop in the middle of a reply, on any machine.
        return [Gate()] if run.context == "stall" and run.attempt == attempt else []

    cause = "Release v212 let each checkout server open 200 connections, and the database allows"
    rest = "500 in all. Keep the pool at 20, and alert when the database nears its limit."
    model = ScriptedModel(
        ["First, when did it start?", ToolUse("read_note", name="alerts")],
        ["Errors began at 14:02. What changed before that?", ToolUse("read_note", name="deploys")],
        [
            "A release made the connection pool ten times larger,",
            *stall(1),
            " so the database is next.",
            ToolUse("read_note", name="database"),
        ],
        [cause, *stall(2), f" {rest}"],
        f"{cause} {rest}",
        delay=0.05,
    )
    return Agent(model=model, tools=[read_note], system_prompt=SYSTEM_PROMPT)


plugin = BelayPlugin(agents={"researcher": researcher}, heartbeat_timeout=timedelta(seconds=3))
