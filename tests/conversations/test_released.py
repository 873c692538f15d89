"""Conversations that the released version stored, on its recorded server file."""

import lzma

import pytest
from temporalio.worker import Worker

from strands_belay import Belay, ConflictError
from strands_belay.devserver.process import HOST, free_port, start_server
from tests.conversations.support import listed, prompts_of, say, turns_of, workflows_of
from tests.histories.app import plugin
from tests.histories.record import HERE

pytestmark = pytest.mark.slow
TURNS = {
    "idle": ["completed", "resumed"],
    "closed": ["superseded", "successor"],
    "busy": ["open-turn", "open-queued"],
}


@pytest.fixture
async def belay(tmp_path):
    recorded = (HERE / "format-1" / "temporal.db.xz").read_bytes()
    (tmp_path / "temporal.db").write_bytes(lzma.decompress(recorded))
    server = await start_server(tmp_path, port := free_port())
    try:
        yield await Belay.connect(f"{HOST}:{port}")
    finally:
        server.kill()
        server.wait()


async def assert_deletes_remove_just_their_own(belay):
    others = {row.id async for row in belay.list() if row.conversation is None}
    assert others >= {"failed", "open-waiting"}
    for name in TURNS:
        assert await belay.conversation(name).delete()
    left = await workflows_of(belay)
    assert {each.id for each in left if each.workflow_type != "BelayCatalog"} >= others
    assert not [each.id for each in left if each.workflow_type.startswith("BelayConversation")]
    assert {each.id for each in left}.isdisjoint(id for ids in TURNS.values() for id in ids)


async def test_they_list_read_and_delete_with_no_worker(belay, monkeypatch):
    monkeypatch.setattr("strands_belay.client.deleting.STOP_SECONDS", 0.1)
    rows = await listed(belay, 3)
    assert {name: (row.agent, row.status) for name, row in rows.items()} == {
        "idle": ("writer", "open"),
        "closed": ("writer", "closed"),
        "busy": ("writer", "open"),
    }
    assert await prompts_of(belay, "idle") == ["go", "more"]
    for name in ("idle", "closed"):
        assert [turn.run_id for turn in await turns_of(belay, name)] == TURNS[name]
    [last], token = await belay.conversation("idle").turns_page(size=1)
    [first], end = await belay.conversation("idle").turns_page(size=1, token=token)
    assert (first.answer, last.answer, end) == ("go", "go more", None)
    assert [(it.run_id, it.status) for it in await turns_of(belay, "busy")] == [
        ("open-turn", "running")
    ]
    await listed(belay.as_owner("ann"), 0)
    await assert_deletes_remove_just_their_own(belay)


async def test_they_take_turns_and_edits_and_then_delete(belay):
    async with Worker(belay.client, task_queue=belay.task_queue, plugins=[plugin]):
        assert (await say(belay, "again", "idle", "writer")).text == "go more again"
        assert (await say(belay, "edit", "idle", "writer", replace="resumed")).text == "go edit"
        assert await prompts_of(belay, "idle") == ["go", "edit"]
        await belay.get("open-queued").result()
        await listed(belay, 3, agent="writer")
        third = await say(belay, "third", "busy", "writer")
        assert [it.run_id for it in await turns_of(belay, "busy")] == [*TURNS["busy"], third.id]
        assert await prompts_of(belay, "busy") == ["go", "next", "third"]
        with pytest.raises(ConflictError, match="is closed"):
            await belay.start("writer", "no", conversation="closed")
        await assert_deletes_remove_just_their_own(belay)
