"""A stored run whose sub-agent or node waits for its own answer reads the same, and carries on."""

import asyncio
import json

import pytest
from temporalio.worker import Worker

from strands_belay import Belay
from strands_belay.devserver.process import HOST, free_port, start_server
from tests.histories.inner_questions import AGENTS, FOLDER, plugin
from tests.histories.record import reading
from tests.histories.test_histories import covers, unpacked


async def finish(run):
    """Deny the last question, which is asked under today's code, and approve those before it."""
    last = "q4" if run.id == "hook" else "q2"
    answered, sources = {"hook": {"q1"}, "answered": {"q1"}}.get(run.id, set()), []
    async for event in run.events():
        for asked in event.interrupts if event.type == "waiting" else ():
            if asked.id not in answered:
                sources.append(asked.source)
                await run.respond({asked.id: "no" if asked.id == last else "yes"})
    return (await run.result()).text, sources


@pytest.mark.slow
async def test_questions_under_inner_invocations_carry_on(tmp_path):
    (tmp_path / "temporal.db").write_bytes(unpacked(FOLDER, "temporal.db"))
    server = await start_server(tmp_path, port := free_port())
    try:
        belay = await Belay.connect(f"{HOST}:{port}")
        for id, then in json.loads(unpacked(FOLDER, "readings.json")).items():
            assert covers(await reading(belay, id), then), id
        async with Worker(belay.client, task_queue=belay.task_queue, plugins=[plugin]):
            endings = await asyncio.gather(*(finish(belay.get(id)) for id in AGENTS))
    finally:
        server.kill()
        server.wait()
    assert dict(zip(AGENTS, endings, strict=True)) == {
        "sub-agent": ("w Refused.", ["payer"] * 2),
        "node": ("w Refused.", ["payer"] * 2),
        "swarm": ("w Refused.", ["team/payer"] * 2),
        "hook": ("w Refused.", ["inner", "inner/payer", "inner/payer"]),
        "answered": ("w Refused.", ["boss/payer"]),
    }
