"""Each test changes Strands as a release might, and sees what Belay then refuses."""

import pytest
from strands.middleware import ExecuteToolStage
from strands.middleware._registry import MiddlewareRegistry

from strands_belay import InvalidRequestError
from strands_belay.engine.internals.check import check_strands


async def skips_middleware(invoke, registry, stage, context, tool):
    async for event in tool(context):
        yield event


async def runs_the_tool_first(invoke, registry, stage, context, tool):
    events = [event async for event in tool(context)]

    async def replay(context):
        for event in events:
            yield event

    async for event in invoke(registry, stage, context, replay):
        yield event


async def runs_a_withheld_tool(invoke, registry, stage, context, tool):
    async for event in invoke(registry, stage, context, tool):
        yield event
    if context.tool_use["toolUseId"] == "withheld":
        async for event in tool(context):
            yield event


@pytest.mark.parametrize("change", [skips_middleware, runs_the_tool_first, runs_a_withheld_tool])
def test_a_strands_whose_middleware_does_not_hold_a_tool_back_is_refused(monkeypatch, change):
    check_strands()
    invoke = MiddlewareRegistry.invoke

    def changed(registry, stage, *arguments):
        if stage is ExecuteToolStage:
            return change(invoke, registry, stage, *arguments)
        return invoke(registry, stage, *arguments)

    monkeypatch.setattr(MiddlewareRegistry, "invoke", changed)
    with pytest.raises(InvalidRequestError, match="does not decide whether a tool runs"):
        check_strands()
