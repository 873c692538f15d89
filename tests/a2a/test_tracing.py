"""What an OpenTelemetry trace of a healthy run holds."""

import asyncio
import json
import sys

from strands_belay.contract import names
from tests.processes import ROOT


async def test_a_trace_shows_the_agents_work_and_reaches_a_remote_agent(env):
    # It needs a process of its own, because a tracer provider can be set only once.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.a2a.traced", env.server.address),
        cwd=ROOT,
        stdout=asyncio.subprocess.PIPE,
    )
    report = json.loads((await process.communicate())[0])
    assert (report["text"], report["errors"]) == ("Heard Go", [])
    assert {"RunWorkflow:BelayRun", "chat", "execute_tool remote"} <= set(report["names"])
    assert not [name for name in report["names"] if name.endswith((names.COMMIT, names.WAIT))]
    assert {parent.split("-")[1] for parent in report["parents"]} == {report["trace"]}
