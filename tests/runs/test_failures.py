"""An error in a codec, a hook or a model ends the run or is counted, and can be traced."""

import logging

import pytest
from strands import Agent, tool
from strands.hooks import (
    AfterInvocationEvent,
    AfterToolCallEvent,
    AfterToolsEvent,
    BeforeModelCallEvent,
    MessageAddedEvent,
)
from strands.types.exceptions import EventLoopException, ModelThrottledException
from temporalio.converter import DataConverter, PayloadCodec

from strands_belay import BelayPlugin
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import in_plain_strands, result_of
from tests.support import Counted, blocks, own_worker, scripted


class FussyCodec(PayloadCodec):
    async def encode(self, payloads):
        if any(b"indigestible" in payload.data for payload in payloads):
            raise ValueError("the key service refused")
        return list(payloads)

    async def decode(self, payloads):
        return list(payloads)


FUSSY = {"data_converter": DataConverter(payload_codec=FussyCodec())}


async def test_a_reply_that_the_codec_refuses_fails_the_run_within_its_attempts(env):
    factory = scripted("indigestible")
    async with own_worker(env, BelayPlugin({"a": factory}, max_attempts=2), FUSSY) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert (result.status, "the key service refused" in result.error) == ("failed", True)
    assert factory.model.calls <= 2


async def test_a_tool_result_that_the_codec_refuses_does_not_run_the_tool_again(env):
    calls = []

    @tool
    def fetch() -> str:
        """Fetch."""
        calls.append("fetch")
        return "indigestible"

    factory = scripted(ToolUse("fetch"), "Done.", tools=[fetch])
    async with own_worker(env, BelayPlugin({"a": factory}, max_attempts=2), FUSSY) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert calls == ["fetch"]
    if result.status == "completed":
        assert [call.name for call in result.unknown_calls] == ["fetch"]
    else:
        assert (result.status, "the key service refused" in result.error) == ("failed", True)


@pytest.mark.parametrize(
    "event_type", [AfterToolCallEvent, AfterToolsEvent, MessageAddedEvent, AfterInvocationEvent]
)
async def test_a_hook_that_keeps_losing_its_connection_fails_the_run(env, event_type):
    def build(work):
        def audit(event):
            if work.calls:
                raise ConnectionError("the audit log is down")

        agent = Agent(model=ScriptedModel(ToolUse("work"), "Done."), tools=[work.tool])
        agent.add_hook(audit, event_type)
        return agent

    plain, work = Counted(), Counted()
    with pytest.raises((ConnectionError, EventLoopException), match="audit log"):
        await in_plain_strands(build(plain))
    async with env.worker(BelayPlugin({"a": lambda: build(work)}, max_attempts=2)) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert (result.status, work.calls) == ("failed", plain.calls)
    assert "the audit log is down" in result.error


@pytest.mark.parametrize("place", ["factory", "hook", "model"])
async def test_a_failure_has_its_stack_in_the_log_and_in_the_result(env, caplog, place):
    def look_up_the_tenant(*unused):
        return {}["tenant"]

    def factory():
        if place == "factory":
            look_up_the_tenant()
        agent = Agent(model=ScriptedModel(look_up_the_tenant))
        if place == "hook":
            agent.add_hook(look_up_the_tenant, BeforeModelCallEvent)
        return agent

    async with env.worker(BelayPlugin({"a": factory}, max_attempts=1)) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert (result.status, result.error_type) == ("failed", "KeyError")
    ours = [record for record in caplog.records if record.name.startswith("strands_belay")]
    assert "in look_up_the_tenant" in "\n".join(map(logging.Formatter().format, ours))
    assert "in look_up_the_tenant" in result.error_stack


@pytest.mark.parametrize("error", [ModelThrottledException, ConnectionError])
async def test_with_no_retry_strategy_a_models_error_is_not_retried(env, error):
    plain, factory = (scripted(error("slow down"), retry_strategy=None) for _ in range(2))
    with pytest.raises(error):
        await in_plain_strands(plain())
    async with env.worker(BelayPlugin({"a": factory}, max_attempts=2)) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert (result.status, result.error_type) == ("failed", error.__name__)
    assert factory.model.calls == plain.model.calls == 1


@pytest.mark.parametrize("refused", ["image", "text"])
async def test_a_prompt_that_the_provider_refuses_does_not_spoil_later_turns(env, refused):
    image = {"image": {"format": "png", "source": {"bytes": b"not a picture"}}}
    bad = [{"text": "What is this?"}, image] if refused == "image" else "forbidden"

    def reply(messages):
        if blocks(messages, "image") or "forbidden" in blocks(messages, "text"):
            return ValueError("400: could not process the request")
        return "Hello."

    factory, results = scripted(reply), []
    async with env.worker({"a": factory}) as belay:
        for prompt in ("one", bad, "three"):
            results.append(await result_of(await belay.start("a", prompt, conversation="c")))
    assert [result.status for result in results] == ["completed", "failed", "completed"]
    said = blocks(factory.model.last_messages, "text")
    assert (said[:2], said[-1]) == (["one", "Hello."], "three")
