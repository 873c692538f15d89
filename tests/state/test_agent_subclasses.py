"""A subclass of `Agent` gives the answer that it gives in plain Strands."""

import pytest
from strands import Agent
from strands.agent import AgentResult
from strands.telemetry.metrics import EventLoopMetrics

from strands_belay.testing import ToolUse
from tests.endings import Provider, chain, in_plain_strands, result_of
from tests.support import Counted


def answer(text):
    message = {"role": "assistant", "content": [{"text": text}]}
    return {"result": AgentResult("end_turn", message, EventLoopMetrics(), {})}


class Cached(Agent):
    async def stream_async(self, prompt=None, **options):
        yield answer("From the cache.")


class Revising(Agent):
    async def stream_async(self, prompt=None, **options):
        async for _ in super().stream_async(prompt, **options):
            pass
        async for event in super().stream_async("Revise it.", **options):
            yield event


class Signing(Agent):
    async def stream_async(self, prompt=None, **options):
        async for event in super().stream_async(prompt, **options):
            yield answer(f"{event['result']}".strip() + " Ann") if "result" in event else event


@pytest.mark.parametrize("moves", [False, True], ids=["in place", "moved"])
@pytest.mark.parametrize("kind", [Cached, Revising, Signing])
async def test_a_subclass_that_overrides_stream_async_gives_its_own_answer(env, kind, moves):
    script = (ToolUse("work"), "draft", ToolUse("work"), "final")
    plain_model, plain_work, model, work = (
        Provider(*script),
        Counted(),
        Provider(*script),
        Counted(),
    )
    expected = await in_plain_strands(kind(model=plain_model, tools=[plain_work.tool]))
    agents = {"a": lambda: kind(model=model, tools=[work.tool])}
    async with env.worker(agents, move_after_every_step=moves) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert (result.status, result.text) == ("completed", str(expected).strip())
    assert (model.requests, work.calls) == (plain_model.requests, plain_work.calls)


@pytest.mark.parametrize("kind", [Cached, Revising])
async def test_such_a_subclass_as_a_node_passes_its_answer_on(env, kind):
    def build(reader):
        return chain(a=kind(model=Provider("draft", "final")), b=Agent(model=reader))

    plain, reader = Provider("Read."), Provider("Read.")
    await in_plain_strands(build(plain))
    async with env.worker({"g": lambda: build(reader)}, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("g", "go"))
    assert (result.text, reader.requests) == ("Read.", plain.requests)
