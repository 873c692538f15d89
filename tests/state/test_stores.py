"""An archive, offloaded results and a memory buffer hold what they would in plain Strands."""

import asyncio
import base64
import json
import random
import re
from datetime import timedelta

import pytest
from strands import Agent, tool
from strands.memory import ExtractionConfig, IntervalTrigger, MemoryManager
from strands.session import SnapshotSessionManager
from strands.storage import InMemoryStorage, LocalFileStorage
from strands.vended_plugins import context_offloader
from strands.vended_plugins.context_offloader import ContextOffloader
from temporalio.converter import DataConverter

from strands_belay import BelayPlugin
from strands_belay.contract import names, sizes
from strands_belay.history import archives
from strands_belay.history.source import Source
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.converters import Scrambler
from tests.endings import result_of, stop_at
from tests.processes import Fleet
from tests.programs.support import serving, text
from tests.support import (
    blocks,
    eventually,
    needing_approval,
    next_event,
    own_worker,
    said,
    segments,
    sized,
    stored_bytes,
    unique,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
both_ways = pytest.mark.parametrize("moves", [False, True], ids=["alive", "moved"])

KINDS = {
    "archive": lambda folder: {"context_manager": "auto"},
    "archive in files": lambda folder: {
        "context_manager": "auto",
        "storage": LocalFileStorage(str(folder)),
    },
    "archive in a namespace": lambda folder: {
        "context_manager": {"archive": {"storage": InMemoryStorage().namespace("all")}}
    },
    "offloader": lambda folder: {"plugins": [ContextOffloader()]},
    "offloader with a storage": lambda folder: {"plugins": [ContextOffloader(InMemoryStorage())]},
}


def kinds(*names):
    return pytest.mark.parametrize("kind", names or KINDS)


def document(name, size):
    """Text that does not compress to much less, with one line in its middle that names it."""
    lines = base64.encodebytes(random.Random(name).randbytes(size * 3 // 4)).decode().split("\n")
    lines.insert(len(lines) // 2, f"NEEDLE-{name}")
    return "\n".join(lines)


def reference_in(result):
    shown = json.dumps(result)
    listed = re.search(r"Stored references:\]\\n +(\S+)", shown)
    return listed[1] if listed else result["toolUseId"]


def librarian(gate=None, **options):
    """It carries out the steps in a prompt, such as `read a 50000, find 0, wait`.

    `find` takes the number of an earlier `read`, or a reference. The answer lists what was found.
    """

    @tool
    def read(name: str, size: int) -> str:
        """Read a document."""
        return document(name, size)

    def reply(messages):
        start = max(n for n, it in enumerate(messages) if said([it]) and it["role"] == "user")
        steps, done = said(messages)[-1].split(", "), blocks(messages[start:], "toolResult")
        if len(done) == len(steps):
            found = re.findall(r"NEEDLE-\w+|not found", json.dumps(done))
            return [*([gate] if gate else []), " ".join(found) or "nothing"]
        verb, what, *size = steps[len(done)].split()
        if verb == "read":
            return ToolUse("read", name=what, size=int(size[0]))
        reads = {it["toolUseId"] for it in blocks(messages, "toolUse") if it["name"] == "read"}
        results = [it for it in blocks(messages, "toolResult") if it["toolUseId"] in reads]
        reference = reference_in(results[int(what)]) if what.isdigit() else what
        name = "retrieve_offloaded_content" if "plugins" in options else "retrieve_context"
        return ToolUse(name, reference=reference, pattern="NEEDLE", context_lines=0)

    return Agent(model=ScriptedModel(reply), tools=[read], callback_handler=None, **options)


async def answer(belay, prompt, **options):
    return (await result_of(await belay.start("a", prompt, **options))).text


async def pages_of(belay, holder):
    return await archives.pages_of(belay.client, names.archive_workflow_id(holder))


async def size_of(pages):
    return sum([(await it.describe()).raw_info.history_size_bytes for it, _ in pages])


@kinds()
@both_ways
async def test_what_was_offloaded_is_found_in_later_steps_and_turns(env, tmp_path, kind, moves):
    # The first stays in the journal for a while, and the second is more than one payload.
    prompts = ["read a 12000, find 0", "read b 900000, find 0", "find 1, find 0"]
    oracle, name = librarian(**KINDS[kind](tmp_path / "plain")), unique()
    agents = {"a": lambda: librarian(**KINDS[kind](tmp_path))}
    async with env.worker(agents, move_after_every_step=moves) as belay:
        got = [await answer(belay, it, conversation=name) for it in prompts]
    assert got == [text(await oracle.invoke_async(it)) for it in prompts]
    assert got[-1] == "NEEDLE-b NEEDLE-a"


@kinds()
async def test_runs_of_one_agent_object_keep_theirs_apart(env, tmp_path, kind):
    agent = librarian(**KINDS[kind](tmp_path))
    async with env.worker({"a": agent}) as belay:
        ann = await belay.as_owner("ann").start("a", "read a 50000, find 0", conversation="c")
        assert (await result_of(ann)).text == "NEEDLE-a"
        reference = reference_in(blocks(await ann.messages(), "toolResult")[0])
        assert await answer(belay.as_owner("bob"), f"find {reference}") == "not found"
        assert await answer(belay.as_owner("ann"), "find 0", conversation="c") == "NEEDLE-a"
    # Nothing has piled up in the original either.
    assert text(await agent.invoke_async(f"find {reference}")) == "not found"


async def test_an_offloader_that_factories_share_keeps_runs_apart(env):
    shared = ContextOffloader(InMemoryStorage().namespace("all"))
    async with env.worker({"a": lambda: librarian(plugins=[shared])}) as belay:
        first = await belay.start("a", "read a 50000, find 0")
        assert (await result_of(first)).text == "NEEDLE-a"
        reference = reference_in(blocks(await first.messages(), "toolResult")[0])
        assert await answer(belay, f"find {reference}") == "not found"


@pytest.mark.parametrize(
    "plugin",
    [
        lambda: ContextOffloader(context_offloader.InMemoryStorage(evict_after_turns=3)),
        lambda: ContextOffloader(InMemoryStorage(), evict_after_cycles=3),
    ],
)
async def test_an_offloader_evicts_when_it_would_have(env, plugin):
    prompts = ["read a 50000", "read b 50000", "find 0, find 1"]
    oracle, name = librarian(plugins=[plugin()]), unique()
    agents = {"a": lambda: librarian(plugins=[plugin()])}
    async with env.worker(agents, move_after_every_step=True) as belay:
        got = [await answer(belay, it, conversation=name) for it in prompts]
    assert got == [text(await oracle.invoke_async(it)) for it in prompts]
    assert got[-1] == "not found NEEDLE-b"


@kinds("archive", "offloader")
async def test_a_program_finds_what_its_earlier_calls_offloaded(env, kind):
    def program(prompt):
        agent = librarian(**KINDS[kind](None))
        return [text(agent(it)) for it in ("read a 12000", "read b 50000", "find 0, find 1")][-1]

    async with serving(env, program) as belay:
        result = await result_of(await belay.start("program", "go"))
    assert (result.error, result.text) == (None, "NEEDLE-a NEEDLE-b")


async def test_an_edit_takes_what_its_turn_archived_out_of_the_agent_and_its_session(env, tmp_path):
    def build():
        manager = SnapshotSessionManager("s", storage=LocalFileStorage(str(tmp_path)))
        return librarian(context_manager="auto", session_manager=manager)

    async with env.worker({"a": build}) as belay:
        await answer(belay, "read a 50000")
        old = await belay.start("a", "read b 50000", conversation=(name := unique()))
        await result_of(old)
        gone = reference_in(blocks(await old.messages(), "toolResult")[1])
        found = await answer(belay, f"find 0, find {gone}", conversation=name, replace=old.id)
    assert found == "NEEDLE-a not found"
    assert not [it for it in tmp_path.rglob("*.json") if "NEEDLE-b" in it.read_text()]


async def test_small_steps_store_nothing_twice(env):
    async with env.worker({"a": lambda: librarian(context_manager="auto")}) as belay:
        await result_of(run := await belay.start("a", ", ".join(["read a 2000"] * 12)))
        assert await pages_of(belay, run.id) == []
    assert (await stored_bytes(env, run.id)).count(document("a", 2000)[:40].encode()) == 12


@pytest.mark.timeout(600)
@kinds("archive", "offloader with a storage")
async def test_an_archive_is_stored_once_and_may_pass_the_conversations_limit(
    env, monkeypatch, kind
):
    each, count = sized((300_000, 12), (4_000_000, 50))
    monkeypatch.setattr(sizes, "CONVERSATION", sized(sizes.MIB, sizes.CONVERSATION))
    options = {"evict_after_cycles": None}

    def build():
        plugins = {"plugins": [ContextOffloader(InMemoryStorage(), **options)]}
        return librarian(**(KINDS[kind](None) if kind == "archive" else plugins))

    steps = [*(f"read d{n} {each}" for n in range(count)), "find 0"]
    async with env.worker(BelayPlugin({"a": build}, rollover_after=8)) as belay:
        run = await belay.start("a", ", ".join(steps))
        assert (await run.result()).text == "NEEDLE-d0"
        assert 0.7 < await size_of(await pages_of(belay, run.id)) / (each * count) < 1
    # No rollover has copied a value. A context manager's results are there once, as any result is.
    assert len(await segments(env, run.id)) > 1
    assert len(await stored_bytes(env, run.id)) / (each * count) < (kind == "archive") + 0.15


async def test_an_archive_lasts_as_long_as_any_run_that_refers_to_it(env):
    async def expire_and_sweep(run):
        await (source := Source(belay.client, run.id, "run")).delete()
        await eventually(lambda: is_gone(source))
        await archive.signal(names.SWEEP)

    async def is_gone(source):
        return await source.describe() is None

    async def has_swept():
        events = (await archive.fetch_history()).events
        return any(it.HasField("activity_task_completed_event_attributes") for it in events)

    gate = Gate()
    async with env.worker({"a": lambda: librarian(gate, context_manager="auto")}) as belay:
        await stop_at(first := await belay.start("a", "read a 50000"), gate)
        archive = belay.client.get_workflow_handle(names.archive_workflow_id(first.id))
        [(page, _)] = await pages_of(belay, first.id)
        gate.open()
        await result_of(second := await first.resume())
        await expire_and_sweep(first)
        await eventually(has_swept)
        fork = await second.resume("find 0", fork=True)
        assert (await result_of(fork)).text == "NEEDLE-a"
        assert await pages_of(belay, second.id) == await pages_of(belay, fork.id) == []
        await Source(belay.client, second.id, "run").delete()
        await eventually(lambda: is_gone(Source(belay.client, second.id, "run")))
        await expire_and_sweep(fork)
        await asyncio.wait_for(archive.result(), 20)
        await eventually(lambda: is_gone(page))


async def test_pages_go_through_the_codec(env):
    plugin = BelayPlugin({"a": lambda: librarian(context_manager="auto")})
    options = {"data_converter": DataConverter(payload_codec=Scrambler())}
    async with own_worker(env, plugin, options) as belay:
        run = await belay.start("a", "read a 50000, find 0")
        assert (await result_of(run)).text == "NEEDLE-a"
        [(page, _)] = await pages_of(belay, run.id)
    stored = await stored_bytes(env, page.workflow_id)
    assert b"scrambled" in stored and b"binary/plain" not in stored


async def test_a_delete_removes_the_archive(env):
    async with env.worker({"a": lambda: librarian(context_manager="auto")}) as belay:
        await answer(belay, "read a 50000", conversation=(name := unique()))
        holder = names.conversation_workflow_id(belay.task_queue, name)
        assert await pages_of(belay, holder)
        await belay.conversation(name).delete()
        assert await pages_of(belay, holder) == []
        assert not await Source(belay.client, names.archive_workflow_id(holder), "").describe()


async def test_a_page_that_was_terminated_is_still_read_and_another_is_begun(env):
    async with env.worker({"a": lambda: librarian(context_manager="auto")}) as belay:
        await answer(belay, "read a 50000", conversation=(name := unique()))
        [(page, _)] = await pages_of(belay, names.conversation_workflow_id(belay.task_queue, name))
        await page.terminate("A clean-up batch.")
        found = await answer(belay, "read b 50000, find 0, find 1", conversation=name)
    assert found == "NEEDLE-a NEEDLE-b"


class Notebook:
    """A memory store that is given messages every fifth invocation."""

    name, description, max_search_results, writable = "notes", "Notes.", 1, True
    extraction = ExtractionConfig(trigger=IntervalTrigger(5))

    def __init__(self):
        self.batches, self.gate = [], None

    async def search(self, query, options=None):
        return []

    async def add_messages(self, messages, context=None):
        if self.gate:
            await self.gate.wait()
        self.batches.append((said(messages), context.sequence_numbers))


def remembering(notebook, gate=None):
    return librarian(gate, memory_manager=MemoryManager([notebook], injection=False))


@both_ways
@pytest.mark.parametrize("as_object", [False, True], ids=["factory", "object"])
async def test_each_run_flushes_its_own_messages_to_memory_once(env, moves, as_object):
    notebook, plain = Notebook(), Notebook()
    oracle = remembering(plain)
    for prompt in ("read a 9", "read b 9"):
        await oracle.invoke_async(prompt)
        await oracle.shutdown_async()
    agent = remembering(notebook) if as_object else lambda: remembering(notebook)
    async with env.worker({"a": agent}, move_after_every_step=moves) as belay:
        for prompt in ("read a 9", "read b 9"):
            for owner in ("ann", "bob"):
                await answer(belay.as_owner(owner), prompt, conversation="c")
    assert notebook.batches == [batch for batch in plain.batches for _ in range(2)]
    assert [texts for texts, _ in plain.batches] == [["read a 9"], ["read b 9"]]


@pytest.mark.parametrize("keep_alive", [timedelta(hours=1), timedelta(0)], ids=["alive", "moved"])
async def test_an_approval_does_not_split_a_batch(env, keep_alive):
    notebook = Notebook()
    agents = {"a": lambda: needing_approval(remembering(notebook), "read")}
    async with env.worker(BelayPlugin(agents, keep_alive=keep_alive)) as belay:
        await answer(belay, "read a 9")
    assert notebook.batches == [(["read a 9"], [0, 3])]


async def test_a_stop_flushes_memory_and_a_resume_sends_only_the_rest(env):
    notebook, gate = Notebook(), Gate()
    async with env.worker({"a": lambda: remembering(notebook, gate)}) as belay:
        await stop_at(run := await belay.start("a", "read a 9"), gate)
        assert notebook.batches == [(["read a 9"], [0])]
        gate.open()
        await result_of(await run.resume())
    assert notebook.batches == [(["read a 9"], [0]), ([], [3])]


@pytest.mark.parametrize("keep_alive", [timedelta(hours=1), timedelta(0)], ids=["alive", "moved"])
async def test_a_run_that_is_stopped_while_it_waits_flushes_memory(env, keep_alive):
    notebook = Notebook()
    agents = {"a": lambda: needing_approval(remembering(notebook), "read")}
    async with env.worker(BelayPlugin(agents, keep_alive=keep_alive)) as belay:
        await next_event(run := await belay.start("a", "read a 9"), "waiting")
        await run.stop()
        assert (await run.result()).status == "stopped"
        assert notebook.batches == [(["read a 9"], [0])]
        await result_of(await run.resume())
    assert notebook.batches == [(["read a 9"], [0]), ([], [3])]


async def test_a_replayed_call_of_a_program_sends_memory_nothing_again(env):
    notebook = Notebook()

    def program(prompt):
        agent = remembering(notebook)
        return [text(agent(it)) for it in ("read a 9", "read b 9")]

    async with serving(env, program) as belay:
        await result_of(await belay.start("program", "go"))
    assert notebook.batches == [(["read a 9"], [0, 3]), (["read b 9"], [4, 7])]


async def test_a_kill_loses_neither_held_data_nor_what_was_archived(env):
    async with Fleet(env, "tests.state.library") as fleet:
        worker = await fleet.start(HOLD="1")
        run = await fleet.belay.start("a", "read a 12000, read b 90000, find 0, find 1")
        await worker.logged("<held>")
        await worker.kill()
        await fleet.start()
        result = await run.result()
    assert (result.text, result.not_restored) == ("NEEDLE-a NEEDLE-b after a b 0 1", [])
    assert fleet.count("<read>") == 2
