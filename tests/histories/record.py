"""Records what this version stores: python -m tests.histories.record NAME

The new folder holds a server's file, its histories, and what a client read from them.
"""

import asyncio
import json
import lzma
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest

from strands_belay import Belay, Limits
from strands_belay.devserver.process import HOST, free_port, start_server
from tests.processes import Fleet
from tests.support import all_events, next_event, segments

HERE = Path(__file__).parent
HOOK = "http://127.0.0.1:1/hook"
"""Nothing listens there, so the posts are still being retried."""
LOCATE = {"name": "locate", "description": "Locate."}


async def reading(belay, id):
    run = belay.get(id)
    return {
        "events": [event.wire() for event in await all_events(run, follow=False)],
        "messages": await run.messages(),
    }


async def play(fleet):
    belay = fleet.belay

    async def start(id, agent, until, prompt="go", **options):
        run = await belay.start(agent, prompt, id=id, **options)
        await next_event(run, until)
        return run

    await belay.agents()
    await start("completed", "writer", "finished", conversation="idle")
    await start("failed", "failer", "finished")
    await start("retried", "flaky", "finished")
    await start("uploaded", "asker", "waiting", prompt="p" * 300_000, timeout=timedelta(seconds=3))
    await start("budget", "talker", "finished", limits=Limits(steps=1))
    await start("deadline", "talker", "finished", timeout=timedelta(seconds=2))
    await start("pipeline", "countdown", "finished", prompt="2")
    await (await start("stopped", "talker", "text")).stop("enough")
    await (await start("pipeline-stopped", "fan", "child_started", prompt="1")).stop()
    for how in ("cancel", "terminate"):
        await start(how, "talker", "text")
        await getattr(belay.client.get_workflow_handle(how), how)()
    await belay.get("stopped").result()
    await (await belay.get("completed").resume("more", id="resumed")).result()
    answered = await start("answered", "asker", "waiting")
    await answered.steer("quickly")
    await answered.respond({"q1": "yes"})
    await start("superseded", "talker", "text", conversation="closed")
    await start("successor", "writer", "finished", conversation="closed", if_busy="interrupt")
    await belay.conversation("closed").close()
    for id in ("uploaded", "pipeline-stopped", "cancel", "answered"):
        await belay.get(id).result()

    await start("activity", "renderer", "finished")
    await start("expired", "ignored", "finished")
    await start("shared-budget", "fan", "finished", prompt="3", limits=Limits(steps=2))
    await start("edited", "writer", "finished", conversation="edits")
    await start("edit", "writer", "finished", conversation="edits", replace="edited")
    await (await belay.as_owner("ann").start("writer", "go", id="owned")).result()
    await (await belay.get("completed").resume(id="fork", from_step=0)).result()

    await start("attached", "attacher", "finished", shared_state={"page": 1}, notify=HOOK)
    await (await start("released", "asker", "waiting")).stop()
    await belay.get("released").result()
    await start("archived", "archivist", "finished", conversation="archive")
    bea = belay.as_owner("bea")
    await (await bea.start("writer", "go", id="allowed", labels={"order": "1"})).result()
    await next_event(await bea.start("talker", "go", id="open-allowed"), "text")
    await bea.start("writer", "later", id="open-behind", priority=4)
    await belay.spend("bea")
    await start("open-basket", "shopper", "waiting")
    await start("open-delegate", "delegator", "text")
    await start("open-notifying", "asker", "waiting", notify=HOOK)
    await start("open-program", "program", "tool_finished")
    await start("open-client-tool", "finder", "waiting", client_tools=[LOCATE])
    await start("open-budget", "talker", "waiting", limits=Limits(steps=1, on_limit="ask"))
    await next_event(
        await belay.get("shared-budget").resume(id="open-fan", limits=Limits(steps=99)),
        "child_started",
    )
    await start("open-sleep", "sleeper", "paused")
    await start("open-waiting", "asker", "waiting")
    await start("open-tool", "worker", "tool_finished")
    await start("open-team", "team", "tool_finished")
    await start("open-pipeline", "fan", "child_started", prompt="2")
    await start("open-turn", "talker", "text", conversation="busy")
    await start("open-queued", "writer", "started", prompt="next", conversation="busy")
    long = await start("open-long", "long", "started")
    await next_event(long, "step", where=lambda event: event.step == 8)
    await asyncio.sleep(2)  # For the open runs to fall quiet. The recording is whatever they reach.


async def record(folder, scratch, play=play, app="tests.histories.app"):
    server = await start_server(scratch, port := free_port())
    try:
        belay = await Belay.connect(f"{HOST}:{port}", identity="recorder")
        keep = UpdateNamespaceRequest(namespace="default")
        keep.config.workflow_execution_retention_ttl.FromTimedelta(timedelta(days=36_500))
        await belay.client.workflow_service.update_namespace(keep)
        await asyncio.sleep(11)  # The server reloads its namespaces every ten seconds.
        env = SimpleNamespace(client=belay.client, server=SimpleNamespace(address=f"{HOST}:{port}"))
        async with Fleet(env, app, task_queue="belay", RECORDING=1) as fleet:
            await fleet.start()
            await play(fleet)
        folder.mkdir(parents=True)
        ids = sorted({each.id async for each in belay.client.list_workflows()})
        histories = [
            {"id": id, "history": history.to_json_dict()}
            for id in ids
            for history in await segments(env, id)
        ]
        runs = sorted([row.id async for row in belay.list()])
        readings = {id: await reading(belay, id) for id in runs}
    finally:
        server.terminate()
        server.wait()
    with closing(sqlite3.connect(scratch / "temporal.db")) as database:
        database.execute("VACUUM INTO ?", [str(scratch / "whole.db")])
    (folder / "temporal.db.xz").write_bytes(lzma.compress((scratch / "whole.db").read_bytes()))
    for name, value in [("histories", histories), ("readings", readings)]:
        (folder / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(value).encode()))


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(record(HERE / sys.argv[1], Path(scratch)))
