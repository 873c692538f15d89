"""An attempt's calls are cancelled one by one, while the agents' loop runs on."""

import threading
from datetime import timedelta

from strands_belay import BelayPlugin
from strands_belay.engine.runtime.loop import agent_loop
from strands_belay.engine.steps.tool_call import ActiveToolCall, CallKind, ToolPhase
from tests.pauses.reasons import Timer
from tests.pauses.support import SHAPES, calling, paused


async def test_a_sub_agent_that_unwinds_before_its_call_is_cancelled_has_not_failed(
    env, monkeypatch
):
    cancel, advance, unwound = ActiveToolCall.cancel, ActiveToolCall.advance, threading.Event()

    def cancel_last(call):
        if call.kind is CallKind.SUB_AGENT and not agent_loop().is_current:
            for other in call.attempt.calls - {call, call.parent}:
                other.cancel()
            assert unwound.wait(30)
        cancel(call)

    def note_the_ending(call, event):
        accepted = advance(call, event)
        has_ended = call.phase in (ToolPhase.RECORDED, ToolPhase.CANCELLING)
        if call.kind is CallKind.SUB_AGENT and has_ended:
            unwound.set()
        return accepted

    monkeypatch.setattr(ActiveToolCall, "cancel", cancel_last)
    monkeypatch.setattr(ActiveToolCall, "advance", note_the_ending)
    timer = Timer()
    agent = SHAPES["sub-agent"](lambda: calling(timer.name, tools=list(timer.tools)))
    plugin = BelayPlugin({"a": agent}, keep_alive=timedelta(0))
    async with env.worker(plugin) as belay:
        run = await belay.start("a", "go")
        [pause] = (await paused(run)).pauses
        assert unwound.is_set()
        await timer.let_pass(env, run, pause)
        assert (await run.result()).text.strip() == timer.result
