"""Other frameworks' clients, each in its own environment, against the gateway."""

import json
import re
import sys

from strands_belay.devserver.process import free_port
from strands_belay.testing import Gate, ToolUse
from tests.a2a.support import PEERS, confirm, peer, running, served
from tests.processes import Fleet
from tests.support import Counted, next_event, scripted


async def task_of(client):
    await client.logged("Task a2a-")
    return re.search(r"Task (\S+)", client.log)[1]


async def test_agent_framework_polls_to_the_end_across_the_loss_of_gateway_and_worker(
    env, agent_framework_python
):
    port = free_port()
    url = f"http://127.0.0.1:{port}/a2a/writer"
    async with Fleet(env, "tests.a2a.app") as fleet:
        gateway = [sys.executable, "-m", "strands_belay", "serve", "--port", port]
        gateway += ["--address", env.server.address, "--task-queue", fleet.belay.task_queue]
        worker = await fleet.start()
        async with (
            running(*gateway, until="Serving on") as first,
            running(agent_framework_python, PEERS / "agent_framework_client.py", url) as client,
        ):
            run = fleet.belay.get(await task_of(client))
            await next_event(run, "text")
            await first.kill()
            await worker.kill()
            await client.logged("Unreachable.")
            async with running(*gateway, until="Serving on"):
                await fleet.start()
                await client.logged('Answer "The essay."')
    assert (await run.progress()).attempt == 2


async def test_agent_framework_shows_why_a_task_ended_and_not_the_prompt(
    env, agent_framework_python
):
    script = PEERS / "agent_framework_client.py"
    async with (
        served(env, {"silent": scripted(Gate())}) as (_, url),
        running(agent_framework_python, script, f"{url}/silent") as client,
        peer(f"{url}/silent") as silent,
    ):
        await silent.cancel(await task_of(client))
        await client.logged('Answer "The task was stopped. An A2A client cancelled it."')


async def test_strands_a2a_agent_gets_an_answer_a_question_and_a_failure(env, strands_python):
    agents = {
        "talker": scripted(
            ["Wait. ", ToolUse("work")], "It is 3.", tools=[Counted().tool], delay=0.05
        ),
        "asker": scripted(ToolUse("confirm"), tools=[confirm]),
        "broken": scripted(ValueError("bad model")),
    }
    async with served(env, agents) as (_, url):
        urls = [f"{url}/{name}" for name in agents]
        async with running(strands_python, PEERS / "strands_client.py", *urls) as client:
            await client.logged('["broken"')
    talker, asker, broken = (json.loads(line) for line in client.log.splitlines() if line[0] == "[")
    assert talker == ["talker", "end_turn", "completed", ["It is 3."]]
    assert asker == ["asker", "interrupt", "input-required", ["pay: May I pay?"]]
    assert broken[:3] == ["broken", "end_turn", "failed"]
    assert "bad model" in broken[3][0]
