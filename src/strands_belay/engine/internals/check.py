"""Refuses a release of Strands on which Belay could not keep its guarantees."""

import asyncio
from collections.abc import AsyncGenerator
from contextvars import Context
from typing import Any, Self

from opentelemetry import trace
from strands import Agent
from strands.middleware import ExecuteToolStage, ToolResultEvent
from strands.models import Model
from strands.telemetry.metrics import EventLoopMetrics
from strands.tools.tools import PythonAgentTool

from strands_belay.engine.internals import manifest

_TOOL = "belay_check"
_EXPECTED = {"permitted": ["app", "permit", "tool"], "withheld": ["app", "permit"]}
"""What must run for each of two tool calls, in order. "app" is middleware that was added first."""


def check_strands() -> None:
    """Call this before Strands is patched."""
    manifest.require(manifest.CORE)
    try:
        seen: object = Context().run(_call_two_tools)
    except Exception as error:
        raise manifest.refusal(manifest.CORE, f"a trial tool call raised {error!r}") from error
    if seen != _EXPECTED:
        reason = (
            f"the last ExecuteToolStage middleware does not decide whether a tool runs ({seen})"
        )
        raise manifest.refusal(manifest.CORE, reason)


def _call_two_tools() -> dict[str, list[str]]:
    seen: dict[str, list[str]] = {id: [] for id in _EXPECTED}

    def result(use: Any) -> Any:
        return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": "Done."}]}

    async def body(use: Any, **_: Any) -> Any:
        seen[use["toolUseId"]].append("tool")
        return result(use)

    def middleware(name: str) -> Any:
        async def handle(context: Any, call_next: Any) -> AsyncGenerator[Any, None]:
            await asyncio.sleep(0)  # A tool that was started beside its middleware now gets ahead.
            seen[id := context.tool_use["toolUseId"]].append(name)
            if (id, name) == ("withheld", "permit"):
                yield ToolResultEvent(result(context.tool_use))
            else:
                async for event in call_next(context):
                    yield event

        return handle

    spec: Any = {"name": _TOOL, "description": _TOOL, "inputSchema": {"json": {"type": "object"}}}
    agent = Agent(_TrialModel(), tools=[PythonAgentTool(_TOOL, spec, body)], callback_handler=None)
    agent.add_middleware(ExecuteToolStage, middleware("app"))
    agent.add_middleware(ExecuteToolStage, middleware("permit"))
    # The trial must stay out of the app's metrics and traces. A child of this span is not sampled.
    agent.event_loop_metrics = _UnreportedMetrics()
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=False))):
        agent("Go.")  # Strands gives this a thread and a loop, so the caller may be in a loop.
    return seen


class _TrialModel(Model):
    def get_config(self, *args: Any, **kwargs: Any) -> Any:
        return {"context_window_limit": 10**9}

    update_config = structured_output = get_config

    async def stream(self, messages: Any, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        ids = list(_EXPECTED) if len(messages) == 1 else []
        yield {"messageStart": {"role": "assistant"}}
        for id in ids:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": id, "name": _TOOL}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": "{}"}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if ids else "end_turn"}}


class _IgnoresEveryCall:
    def __call__(self, *args: Any, **kwargs: Any) -> Self:
        return self

    __getattr__ = __call__


class _UnreportedMetrics(EventLoopMetrics):
    _metrics_client: Any = _IgnoresEveryCall()
