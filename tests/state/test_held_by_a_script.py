"""Under `belay exec`, a script's globals that its tools and hooks name come back on a carry-on."""

import os
import sys

from tests.processes import Process
from tests.support import unique

SCRIPT = '''
from strands import Agent, tool
from strands_belay.testing import ScriptedModel, ToolUse

rows, total = [], 0

def add(item):
    global total
    total += len(item)
    rows.append(item)

@tool
def note(item: str) -> str:
    """Add a row to the table."""
    add(item)
    return "noted"

for item in ("rope", "chalk", "helmet"):
    model = ScriptedModel(ToolUse("note", item=item), "ok")
    Agent(model=model, tools=[note], callback_handler=None)(item)
    rows.append("-")
print("table:", *rows, total)
'''


async def test_a_carry_on_has_what_the_tools_of_finished_calls_put_in_globals(env, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "strands_belay", "exec", "--id", unique()]
    options = {"cwd": tmp_path, "env": os.environ | {"TEMPORAL_ADDRESS": env.server.address}}
    stopped = await Process.start(*command, "--max-steps", "4", "job.py", **options)
    assert await stopped.exited() != 0 and "table:" not in stopped.log
    carried_on = await Process.start(*command, "job.py", **options)
    assert await carried_on.exited() == 0, carried_on.log
    assert "table: rope - chalk - helmet - 15" in carried_on.log
