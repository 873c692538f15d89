"""What earlier versions stored still replays, reads the same, and carries on."""

import json
import lzma

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, Worker

from strands_belay import Belay
from strands_belay.devserver.process import HOST, free_port, start_server
from tests.histories.app import plugin
from tests.histories.record import HERE, reading
from tests.support import assert_valid

RECORDINGS = sorted(file.parent for file in HERE.glob("*/histories.json.xz"))
pytestmark = pytest.mark.parametrize("folder", RECORDINGS, ids=lambda folder: folder.name)


def unpacked(folder, name):
    return lzma.decompress((folder / f"{name}.xz").read_bytes())


def covers(now, then):
    """Later versions may add fields, and may change none."""
    if isinstance(then, dict):
        return all(key in now and covers(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(covers, now, then))
    return now == then


async def test_every_history_replays_with_no_model(folder):
    replayer, kinds = Replayer(workflows=[], plugins=[plugin]), set()
    for each in json.loads(unpacked(folder, "histories.json")):
        history = WorkflowHistory.from_json(each["id"], each["history"])
        kind = history.events[0].workflow_execution_started_event_attributes.workflow_type.name
        kinds.add(kind)
        # Pages and markers are started with a delay, and there is nothing to replay until it ends.
        if any(it.HasField("workflow_task_started_event_attributes") for it in history.events):
            await replayer.replay_workflow(history)
    assert kinds >= {"BelayRun", "BelayConversation", "BelayCatalog", "fan"}


@pytest.mark.slow
async def test_a_servers_file_reads_the_same_and_its_open_runs_carry_on(folder, tmp_path):
    (tmp_path / "temporal.db").write_bytes(unpacked(folder, "temporal.db"))
    server = await start_server(tmp_path, port := free_port())
    try:
        belay = await Belay.connect(f"{HOST}:{port}")
        for id, then in json.loads(unpacked(folder, "readings.json")).items():
            assert covers(await reading(belay, id), then), id
        # In an upgrade, an answer can come after the old workers have gone and before the new.
        await belay.get("open-waiting").respond({"q1": "yes"})
        async with Worker(belay.client, task_queue=belay.task_queue, plugins=[plugin]):
            await belay.get("stopped").resume(id="open-resume")
            await belay.start("writer", "again", id="open-idle", conversation="idle")
            expected = {
                "open-waiting": "Done.",
                "open-tool": "Done.",
                "open-team": "Two done.",
                "open-turn": "So far so good.",
                "open-queued": "go next",
                "open-long": "Done.",
                "open-resume": "So far so good.",
                "open-idle": "go more again",
            }
            if folder.name != "format-1":
                await belay.get("open-client-tool").respond({"q1": "Oslo"})
                await belay.get("open-budget").respond({"q1": {"steps": 1}})
                expected |= {"open-client-tool": "Done.", "open-sleep": "Done."}
                expected |= {"open-budget": "So far so good.", "open-program": "So far so good."}
                resumed = await belay.get("open-fan").result()
                assert resumed.output == {"texts": ["So far so good."] * 3}
            if folder.name >= "format-3":
                await belay.get("open-basket").respond({"q1": "yes"})
                await belay.start("archivist", "again", id="open-archive", conversation="archive")
                expected |= {"open-basket": "rope,chalk", "open-archive": "Found."}
                expected |= {"open-delegate": "So far so good."}
                assert await belay.get("completed").resumed_as() == "resumed"
            if folder.name >= "format-3b":
                bea = belay.as_owner("bea")
                texts = [
                    (await bea.get(f"open-{it}").result()).text for it in ("allowed", "behind")
                ]
                assert texts == ["So far so good.", "later"]
            assert {id: (await belay.get(id).result()).text for id in expected} == expected
            fan = await belay.get("open-pipeline").result()
        assert fan.output == {"texts": ["So far so good."] * 2}
        assert len((await belay.get("open-tool").result()).unknown_calls) == 1
        for id in expected:
            assert_valid(await belay.get(id).messages())
    finally:
        server.kill()
        server.wait()
