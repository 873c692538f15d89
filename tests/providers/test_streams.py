"""Strands' real model classes complete a run, and a stop closes their connection."""

import asyncio
import json
from datetime import timedelta

import pytest
from strands import Agent, tool

from strands_belay import AgentSpec, ToolPolicy
from strands_belay.testing import ToolUse
from tests.providers.dialects import CLIENTS, DIALECTS
from tests.providers.server import MockServer, Reply
from tests.support import assert_valid, next_event, result_texts, scripted

each_provider = pytest.mark.parametrize("provider", CLIENTS)


async def hung_up(exchange):
    # Far short of any client's read timeout, which would close the connection too.
    await asyncio.wait_for(exchange.closed.wait(), 15)


@each_provider
async def test_a_run_with_a_tool_call_completes(start, provider):
    it = await start(provider, Reply(("Adding. ",), calls=("add",)), Reply(("It ", "is ", "3.")))
    result = await it.run.result()
    assert (result.status, result.text, result.steps) == ("completed", "It is 3.", 2)
    assert (result.usage.input_tokens, result.usage.output_tokens, it.sums) == (20, 10, [3])
    assert_valid(messages := await it.run.messages())
    assert result_texts(messages) == ["3"]
    body = it.server.exchanges[1].body
    sent = body.get("messages") or body.get("input") or body["contents"]
    assert '"3"' in json.dumps(sent[-1])


@each_provider
@pytest.mark.parametrize("then", ["babble", "stall", "mute"])
async def test_a_stop_closes_the_connection(start, provider, then):
    # botocore retries by default, and must not take the closed connection as a reason to.
    model = {"attempts": 5} if provider == "bedrock" else {}
    it = await start(provider, Reply(("So far ",), then=then), model=model)
    exchange = await it.server.request(1)
    if then != "mute":
        await next_event(it.run, "text")
    await it.run.stop()
    result = await it.run.result()
    await hung_up(exchange)
    assert (result.status, result.stop.still_running) == ("stopped", [])
    assert result.text[:7] == ("" if then == "mute" else "So far ")
    assert len(it.server.exchanges) == 1


@each_provider
async def test_a_stop_spares_another_run_on_the_same_model(start, provider):
    it = await start(
        provider,
        Reply(("Adding. ",), calls=("add",)),
        Reply(("Mine ",), then="stall"),
        Reply(("Theirs.",), then="stall"),
    )
    mine = await it.server.request(2)
    other = await it.belay.start("a", "And you?")
    theirs = await it.server.request(3)
    await it.run.stop()
    await hung_up(mine)
    await it.run.result()
    theirs.released.set()
    assert ((await other.result()).text, (await other.progress()).attempt) == ("Theirs.", 1)


@each_provider
@pytest.mark.parametrize("by", ["stop", "timeout"])
async def test_the_stream_of_an_agent_built_inside_a_tool_is_closed_too(env, provider, by):
    async with MockServer(DIALECTS[provider], Reply(("Hm ",), then="stall")) as server:
        model = DIALECTS[provider].model(server.url)

        @tool
        def consult() -> str:
            """Ask another agent."""
            return str(Agent(model=model)("Well?"))

        policy = ToolPolicy(timeout=timedelta(seconds=3) if by == "timeout" else None)
        factory = scripted(ToolUse("consult"), "Done.", tools=[consult])
        async with env.worker({"a": AgentSpec(factory, tools={"consult": policy})}) as belay:
            run = await belay.start("a", "go")
            exchange = await server.request(1)
            if by == "stop":
                await run.stop()
            result = await run.result()
            await hung_up(exchange)
    if by == "stop":
        assert (result.status, result.stop.still_running) == ("stopped", [])
    else:
        assert "was interrupted" in result_texts(await run.messages())[0]
