"""What differs on a production cluster: archival reads, throttling and a slow codec."""

import asyncio
import itertools
from collections import Counter

import pytest
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, WithSerializationContext

from strands_belay import Belay, BelayPlugin
from strands_belay.contract import names
from strands_belay.engine.steps.scope import active_scope
from strands_belay.history.decoding import UNUSED, DecodingAhead
from strands_belay.history.source import Source
from strands_belay.testing import ScriptedModel, ToolUse
from strands_belay.workflows.conversation import workflow as conversation_workflow
from tests import production
from tests.conversations.support import pay, prompts_of, recalling, say
from tests.converters import Scrambler
from tests.support import (
    all_events,
    expire,
    needing_approval,
    next_event,
    own_worker,
    segments,
    stored_bytes,
    unique,
)

WRITES = 470


@pytest.fixture
def official_image():
    with production.imitating(codec=False):
        yield


async def test_a_conversation_whose_first_segments_have_expired_is_read_continued_and_deleted(
    env, official_image, monkeypatch
):
    monkeypatch.setattr(conversation_workflow, "_MAX_HISTORY_EVENTS", 40)
    async with env.worker(BelayPlugin({"a": recalling()}, rollover_after=5)) as belay:
        first = await say(belay, "one")
        own = names.conversation_workflow_id(belay.task_queue, "c")
        prompts = ["one"]
        while len(await segments(env, own)) < 2:
            prompts.append("more")
            await say(belay, "more")
        await expire(env, first.id)
        await expire(env, own, (await segments(env, own))[0].run_id)
        assert await prompts_of(belay) == prompts
        assert (await say(belay, "last")).text == " ".join([*prompts, "last"])
        assert await belay.conversation("c").delete()
        assert await Source(env.client, own, "conversation").describe() is None


async def test_a_turn_whose_first_segment_has_expired_is_read_and_recorded(env, official_image):
    def agent():
        model = ScriptedModel(*[ToolUse("pay")] * 8, "Done.")
        return Agent(model=model, tools=[pay], hooks=[ask_at_the_end])

    def ask_at_the_end(event: BeforeToolCallEvent):
        if len(event.agent.messages) == 16:
            event.interrupt("last")

    async with env.worker(BelayPlugin({"a": agent, "b": recalling()}, rollover_after=5)) as belay:
        run = await belay.start("a", "one", conversation="c")
        await next_event(run, "waiting")
        oldest, *_, _ = await segments(env, run.id)
        await expire(env, run.id, oldest.run_id)
        await run.respond({"q1": "yes"})
        assert (await all_events(run))[-1].result.text == "Done."
        assert (await say(belay, "two", agent="b")).text == "one two"


async def test_a_watcher_waits_out_throttling_from_its_first_request_on(
    env, official_image, monkeypatch
):
    monkeypatch.setattr(production, "is_throttled", itertools.cycle([True, True, False]).__next__)
    async with env.worker({"a": recalling()}) as belay:
        run = await belay.start("a", "one")
        assert (await all_events(run))[-1].result.text == "one"


class KeyService(Scrambler, WithSerializationContext):
    """Each workflow has a key of its own, and a call takes `seconds`."""

    def __init__(self, seconds=0, key=b""):
        self.seconds, self.key = seconds, key

    def with_context(self, context):
        return KeyService(self.seconds, context.workflow_id.encode())

    async def encode(self, payloads):
        await asyncio.sleep(self.seconds)
        encoded = await super().encode(payloads)
        for payload in encoded:
            payload.metadata["key"] = self.key
        return encoded

    async def decode(self, payloads):
        await asyncio.sleep(self.seconds)
        assert all(payload.metadata["key"] == self.key for payload in payloads)
        return await super().decode(payloads)


def with_codec(seconds):
    return {"data_converter": DataConverter(payload_codec=KeyService(seconds))}


@pytest.mark.slow
async def test_with_a_slow_codec_a_long_run_goes_on_and_can_be_stopped_on_a_new_worker(env):
    @tool
    async def work() -> str:
        """Write to the journal many times in one step, which cannot roll over."""
        journal = active_scope().tree.attempt.journal
        while journal.writes < WRITES:
            await asyncio.wrap_future(journal.write_now())
        return "Worked."

    def agent():
        model = ScriptedModel(ToolUse("work"), ToolUse("pay"), ToolUse("pay"), "Done.")
        return needing_approval(Agent(model=model, tools=[work, pay]), "pay")

    queue, slow = unique(), with_codec(production.CODEC_SECONDS)
    async with own_worker(env, BelayPlugin({"a": agent}), with_codec(0), queue) as belay:
        run = await belay.start("a", "secret")
        asked = await next_event(run, "waiting")
    async with own_worker(env, BelayPlugin({"a": agent}), slow, queue) as belay:
        await belay.get(run.id).respond({"q1": "yes"})
        await next_event(belay.get(run.id), "waiting", after=asked.cursor)
    async with own_worker(env, BelayPlugin({"a": agent}), slow, queue) as belay:
        assert await belay.get(run.id).stop()
        result = await belay.get(run.id).result()
    assert (result.status, result.steps) == ("stopped", 3)
    [history] = await segments(env, run.id)
    kinds = Counter(event.WhichOneof("attributes") for event in history.events)
    assert kinds["workflow_execution_update_accepted_event_attributes"] >= WRITES
    stored = await stored_bytes(env, run.id)
    assert b"secret" not in stored and UNUSED.metadata["encoding"] not in stored


async def test_with_a_slow_codec_one_task_takes_all_the_signals_that_have_piled_up(env):
    queue, options = unique(), with_codec(0)
    belay = Belay(await Client.connect(env.server.address, **options), task_queue=queue)
    run = await belay.start("a", "one")
    for _ in range(100):
        await belay.client.get_workflow_handle(run.id).signal(names.STOP, {})
    async with own_worker(env, BelayPlugin({"a": recalling()}), with_codec(0.05), queue):
        assert (await run.result()).status == "stopped"


async def test_a_replay_asks_the_codec_to_encode_nothing_again(env, monkeypatch):
    queue, encoded, encode = unique(), [], KeyService.encode

    async def note(codec, payloads):
        encoded.extend(payload.data for payload in payloads)
        return await encode(codec, payloads)

    async with own_worker(env, BelayPlugin({"a": recalling()}), with_codec(0), queue) as belay:
        first, *_ = [await say(belay, text) for text in ("one", "two", "three")]
    monkeypatch.setattr(KeyService, "encode", note)
    async with own_worker(env, BelayPlugin({"a": recalling()}), with_codec(0), queue) as belay:
        assert (await say(belay, "four")).text == "one two three four"
        assert await prompts_of(belay) == ["one", "two", "three", "four"]
    assert encoded and not [data for data in encoded if first.id.encode() in data]
    own = names.conversation_workflow_id(queue, "c")
    assert UNUSED.metadata["encoding"] not in await stored_bytes(env, own)


async def test_a_codec_that_packs_payloads_or_fails_is_left_to_decode_them_one_by_one():
    class Packing(Scrambler):
        async def decode(self, payloads):
            if payloads[0].data == b"bad":
                raise ValueError("No key.")
            return [Payload(data=payloads[0].data.upper())]

    codec, payloads = DecodingAhead(Packing()), [Payload(data=it) for it in (b"a", b"b", b"bad")]
    assert await codec.decode_ahead([(None, it) for it in payloads]) == []
    assert await codec.decode_ahead([(None, payloads[2])]) == []
    assert await codec.decode([payloads[1]]) == [Payload(data=b"B")]
    with pytest.raises(ValueError, match="No key"):
        await codec.decode([payloads[2]])
