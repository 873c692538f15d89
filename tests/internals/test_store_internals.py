"""What Belay assumes of the stores that Strands keeps in memory."""

import pytest
from strands.storage import InMemoryStorage, LocalFileStorage

from strands_belay.engine.internals import store_internals
from tests.internals.support import agent_of


async def test_an_archive_keys_each_block_by_its_message_and_stores_it_as_json():
    agent = agent_of(context_manager="auto")
    await agent.invoke_async("Grüße")
    storage, prompt = store_internals.storage_of(agent.context_manager.archive), agent.messages[0]
    stored = await storage.read(f"{prompt['tracking_id']}_0")
    assert stored == store_internals.archived_form(prompt["content"][0])
    entries, prefix = store_internals.place_of(storage)
    assert entries[f"{prefix}{prompt['tracking_id']}_0"] == stored


@pytest.mark.parametrize("namespace", [None, "app"])
def test_storage_in_memory_is_told_from_storage_that_lasts(tmp_path, namespace):
    both = [InMemoryStorage(), LocalFileStorage(str(tmp_path))]
    both = [it.namespace(namespace) if namespace else it for it in both]
    assert [store_internals.is_in_memory(it) for it in both] == [True, False]
