"""What an archive of 200 MB stores, and how long it takes to read from."""

import asyncio
import base64
import os
import re
import time
import uuid
from collections import Counter
from typing import Any

from strands import Agent, tool
from strands.storage import InMemoryStorage
from strands.vended_plugins.context_offloader import ContextOffloader
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.measures import Arena, Row, Rows
from strands_belay import Belay, BelayPlugin, RunContext
from strands_belay.contract import names
from strands_belay.testing import ScriptedModel, ToolUse

_DOCUMENTS, _SIZE = 200, 1_000_000
_LISTING_SECONDS = 2
"""A listing trails the workflows that it shows."""


@tool
def fetch(number: int) -> str:
    """Fetch a document of random base64, which is about the worst text to compress."""
    return f"{base64.encodebytes(os.urandom(_SIZE))[: _SIZE - 20].decode()}\nneedle {number}"


def reader(run: RunContext) -> Agent:
    """Its first turn fetches every document, and each later one looks into the first of them."""
    is_offloader = run.context == "ContextOffloader"

    def reply(messages: Any) -> Any:
        blocks = [block for message in messages for block in message["content"]]
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        if len(uses) > _DOCUMENTS and "toolResult" in blocks[-1]:
            return re.findall(r"needle \d+", str(messages[-1]))[0]
        if len(uses) < _DOCUMENTS:
            return ToolUse("fetch", number=len(uses))
        if "toolResult" in blocks[-1]:
            return "Fetched."
        name = "retrieve_offloaded_content" if is_offloader else "retrieve_context"
        return ToolUse(name, reference=f"{uses[0]['toolUseId']}_0", pattern="needle")

    options: dict[str, Any] = {"context_manager": "auto"}
    if is_offloader:
        plugin = ContextOffloader(InMemoryStorage(), evict_after_cycles=None)
        options = {"context_manager": False, "plugins": [plugin]}
    return Agent(model=ScriptedModel(reply), tools=[fetch], callback_handler=None, **options)


async def _stored_by_type(client: Client, queue: str) -> Counter[str]:
    await asyncio.sleep(_LISTING_SECONDS)
    sizes = Counter[str]()
    async for it in client.list_workflows(f"TaskQueue = '{queue}'"):
        described = await client.get_workflow_handle(it.id, run_id=it.run_id).describe()
        sizes[it.workflow_type] += described.raw_info.history_size_bytes
    return sizes


async def archive(arena: Arena) -> Rows:
    client, said = arena.ours.client, _DOCUMENTS * _SIZE
    for kind in ("context_manager", "ContextOffloader"):
        belay = Belay(client, task_queue=(queue := uuid.uuid4().hex))
        async with Worker(client, task_queue=queue, plugins=[BelayPlugin({"reader": reader})]):
            # The second turn waits until the first is in the log, so the third is the one to time.
            for prompt, answer in (("Fetch.", "Fetched."), *[("Look.", "needle 0")] * 2):
                began = time.monotonic()
                run = await belay.start("reader", prompt, conversation="c", context=kind)
                assert (result := await run.result()).text == answer, result
            seconds = time.monotonic() - began
            sizes = await _stored_by_type(client, queue)
        in_runs, title = sizes[names.RUN_WORKFLOW], f"200 MB through `{kind}`"
        kept = sizes.total() - in_runs
        yield Row(f"{title}: kept for the conversation", "times", {"Belay": [kept / said]})
        yield Row(f"{title}: in its runs, until they expire", "times", {"Belay": [in_runs / said]})
        yield Row(f"{title}: a later turn that reads one document", "s", {"Belay": [seconds]})


MEASURES = {"archive": archive}
