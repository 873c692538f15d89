"""Awkward ids, malformed signals and the order of keys."""

import json

import pytest
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DataConverter, ExternalStorage

from strands_belay import Belay, BelayPlugin, InvalidRequestError, NotFoundError, UnavailableError
from strands_belay.contract import names
from strands_belay.contract.errors import BelayError
from strands_belay.contract.journal import chunks
from strands_belay.contract.journal.entries import Chunk, End, Text, Unpack
from strands_belay.contract.protocol import AttemptInput, open_state
from strands_belay.testing import Environment, Gate, Server
from tests.converters import FolderStorage, scrambling
from tests.pipelines.workflows import Echo, Fan
from tests.support import next_event, own_worker, scripted, unique
from tests.workflows.test_failures import NOT_JSON

CJK = "会" * 80
UNSORTED = {"z": 1, "a": {"y": 2, "b": 3}}


def counting():
    return scripted(lambda messages: f"{len(messages)} messages")


async def test_long_names_work_or_are_refused_before_a_run_exists(env):
    gate, agent = Gate(), "话" * 200
    plugin = BelayPlugin({agent: counting(), "leaf": scripted([gate, "Hi."])}, pipelines=[Fan])
    async with env.worker(plugin) as belay:
        for name, expected in [(CJK, 1), (CJK + "b", 1), (CJK, 3)]:
            run = await belay.start(agent, "go", conversation=name)
            assert (await run.result()).text == f"{expected} messages"
        assert len(await belay.conversation(CJK).messages()) == 4
        await belay.conversation(CJK).close()

        first = await belay.start("leaf", "go", conversation="c")
        await gate.entered()
        id = CJK + unique("abcd")
        steer = await belay.start("leaf", "also", id=id, conversation="c", if_busy="steer")
        assert (len(id.encode()), steer.id) == (255, first.id)
        gate.open()
        fan = await belay.start("fan", "2", id=CJK + unique("abcd"))
        assert (await fan.result()).output == {"texts": ["Hi."] * 2}

        with pytest.raises(InvalidRequestError, match="run id: it is 258 bytes"):
            await belay.start("leaf", "go", id="会" * 86)
        with pytest.raises(InvalidRequestError, match="task queue: it is 258 bytes"):
            await Belay(env.client, task_queue="会" * 86).start("leaf", "go")


async def test_a_conversation_stored_under_a_long_id_is_still_found():
    server = Server(options=["--dynamic-config-value", "limit.maxIDLength=1000"])
    async with Environment(server) as env, env.worker({"a": counting()}) as belay:
        id = f"belay-conversation:{belay.task_queue}:{CJK}"
        stored = await env.client.start_workflow(
            names.CONVERSATION_WORKFLOW, {}, id=id, task_queue=belay.task_queue
        )
        for expected in (1, 3):
            run = await belay.start("a", "go", conversation=CJK)
            assert (await run.result()).text == f"{expected} messages"
        await belay.conversation(CJK).close()
        await stored.result()


async def test_a_missing_run_is_told_from_a_missing_namespace(env):
    with pytest.raises(NotFoundError):
        await Belay(env.client).get("Namespace x is not found.").progress()
    elsewhere = await Belay.connect(env.server.address, namespace="missing")
    with pytest.raises(UnavailableError, match="missing"):
        await elsewhere.get("run").progress()


def malformed():
    parts, [unpack], _ = chunks.pack([Text(text="x" * 300_000).wire()])
    values = [
        *(None, 7, "text", b"bytes", [], {}, NOT_JSON, {"t": "nonsense"}, {"t": "part"}),
        {"verdict": "maybe"},
        *({"conversation": "c", "run": run} for run in ("", "x" * 2000, "\ud800")),
        End(status="completed").wire(),
        Chunk(key="k", index=0, data="not base64").wire(),
        *(Unpack(key="k", count=count).wire() for count in (-1, 0, 1, 2)),
        *(part.wire() for part in parts),
        unpack,
    ]
    return [[], [1, 2], *([value] for value in values)]


async def test_no_malformed_signal_breaks_a_run_a_conversation_or_a_reader(env):
    gate = Gate()
    factory = scripted(lambda messages: ["Seen ", gate, str(len(messages))])
    async with env.worker({"a": factory}) as belay:
        run = await belay.start("a", "go", conversation="c")
        await next_event(run, "text")
        handle = env.client.get_workflow_handle(run.id)
        conversation = env.client.get_workflow_handle(f"belay-conversation:{belay.task_queue}:c")
        for args in malformed():
            for name in (names.PART, names.TURN):
                await handle.signal(name, args=args)
            for name in (names.PART, names.JOIN, names.LEAVE):
                await conversation.signal(name, args=args)
        # Temporal drops a signal that it cannot convert, so readers must not see a stop or a close.
        await handle.signal(names.STOP, NOT_JSON)
        await conversation.signal(names.CLOSE, NOT_JSON)
        queried, read = await handle.query(names.PROGRESS), await run.progress()
        assert (
            (queried["status"], queried["text"]) == (read.status, read.text) == ("running", "Seen ")
        )
        gate.open()
        assert (await run.result()).text == "Seen 1"
        assert (await (await run.resume("more")).result()).text == "Seen 3"
        assert len(await belay.conversation("c").messages()) == 4


@pytest.mark.parametrize("kind", ["default", "codec", "storage", "pydantic"])
async def test_keys_keep_their_order_through_every_converter(env, tmp_path, kind):
    storage = ExternalStorage([FolderStorage(tmp_path)], payload_size_threshold=100)
    converter = {
        "default": DataConverter.default,
        "codec": scrambling(),
        "storage": DataConverter(external_storage=storage),
        "pydantic": pydantic_data_converter,
    }[kind]
    seen, factory = [], counting()

    def recording(run):
        seen.append(run.context)
        return factory()

    plugin = BelayPlugin({"leaf": recording}, pipelines=[Echo])
    async with own_worker(env, plugin, {"data_converter": converter}) as belay:
        echo = await belay.start("echo", "go", context=UNSORTED)
        seen.append((await echo.result()).output)
        first = await belay.start("leaf", "go", context=UNSORTED)
        await first.result()
        await (await first.resume("more")).result()
    assert [json.dumps(value) for value in seen] == [json.dumps(UNSORTED)] * 4


@pytest.mark.parametrize(
    "stored",
    [
        pytest.param(lambda state: {"state": state}, id="format 1"),
        pytest.param(lambda state: {"snapshot": state, "state": {"id": "", "format": 1}}, id="2"),
        pytest.param(lambda state: {"snapshot": state}, id="today"),
    ],
)
def test_an_attempt_finds_its_snapshot_in_every_stored_shape_of_input(stored):
    for state in ({"id": "r", "format": 1}, None):
        input = AttemptInput.model_validate({"agent": "a", "claim": {"claim": 1}, **stored(state)})
        assert input.starting_state == state


def test_a_stored_resume_with_a_format_beside_it_opens_unless_that_format_is_newer():
    request = {"agent": "a", "resume": "r"}
    plain = open_state("id", "BelayRun", [request], 0)
    assert open_state("id", "BelayRun", [request | {"carried": {"format": 2}}], 0) == plain
    with pytest.raises(BelayError, match="Upgrade strands-belay"):
        open_state("id", "BelayRun", [request | {"carried": {"format": 99}}], 0)
