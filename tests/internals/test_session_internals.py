"""Fails when a session manager writes to its store by a way that Belay does not hold back."""

import pytest
from strands.session import FileSessionManager, SnapshotSessionManager
from strands.storage import LocalFileStorage

from strands_belay.engine.internals import session_internals as internals
from tests.internals.support import agent_of

MANAGERS = {
    "file": lambda folder: FileSessionManager("s", str(folder)),
    "snapshot": lambda folder: SnapshotSessionManager("s", storage=LocalFileStorage(str(folder))),
}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", MANAGERS)
async def test_nothing_is_stored_while_writes_are_held(kind, tmp_path):
    agent, held = agent_of(session_manager=MANAGERS[kind](tmp_path)), []
    internals.hold_writes(internals.manager_of(agent), lambda name, _: not held.append(name))
    before = files_in(tmp_path)
    await agent.invoke_async("go")
    assert held and files_in(tmp_path) == before


async def test_a_stored_message_can_be_read_and_rewritten(tmp_path):
    agent = agent_of(session_manager=MANAGERS["file"](tmp_path))
    await agent.invoke_async("go")
    assert internals.can_rewrite(internals.manager_of(agent))
    internals.rewrite(agent, 1, {"role": "assistant", "content": [{"text": "Other."}]})
    stored = [it.to_message()["content"] for it in internals.stored_messages(agent)]
    assert stored == [[{"text": "go"}], [{"text": "Other."}]]
    internals.restore_again(agent)
    assert [it["content"] for it in agent.messages] == stored
