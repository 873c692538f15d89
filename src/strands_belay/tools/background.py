"""Tools with which an agent starts other runs, and checks or stops them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from strands import tool
from strands.types.tools import AgentTool, ToolContext
from temporalio import activity

from strands_belay.app.toolcall import Journaled, current_call
from strands_belay.client import Belay, Run
from strands_belay.client.starting import launch
from strands_belay.contract import names, owners
from strands_belay.contract.errors import BelayError, InvalidRequestError, NotFoundError
from strands_belay.contract.requests.request import Author, Limits
from strands_belay.contract.views.models import ENDINGS
from strands_belay.contract.wire import Json
from strands_belay.engine.steps.budgets import inherited_by

_STARTED = "belay_background_runs"
"""The key in the agent's state, which its conversation and its resumes inherit."""
_MAX_WAIT_SECONDS = 600


def background_tools(
    agents: Sequence[str],
    *,
    task_queue: str | None = None,
    timeout: timedelta | None = None,
    limits: Limits | None = None,
) -> list[AgentTool]:
    """`start_run`, `list_runs`, `check_run` and `stop_run`, for an agent that Belay runs.

    It can start only `agents`, and sees only what it started, in this run or in its conversation.
    `timeout` and `limits` apply to each run that it starts. Those runs also spend the budget of
    the run that starts them.
    """
    if isinstance(agents, str) or not agents:
        raise InvalidRequestError(f"Give a list of the agents that may be started, not {agents!r}.")
    allowed = list(agents)

    def belay() -> Belay:
        call = current_call.get()
        if not isinstance(call, Journaled):
            raise BelayError("Background runs can be used only by an agent that Belay runs.")
        queue = task_queue or call.task_queue
        return Belay(activity.client(), task_queue=queue, owner=call.owner)

    def own(context: ToolContext, id: str) -> Run:
        if id not in _started(context):
            raise NotFoundError(f"You have started no run with the id {id!r}. See list_runs.")
        return belay().get(id)

    @tool(
        context=True,
        description="Start an agent on a task in the background. Returns the id of its run at "
        f"once. Agents: {', '.join(allowed)}.",
    )
    async def start_run(agent_name: str, prompt: str, tool_context: ToolContext) -> Json:
        if agent_name not in allowed:
            raise InvalidRequestError(f"You may start only: {', '.join(allowed)}.")
        client, call = belay(), current_call.get()
        assert isinstance(call, Journaled)
        # The id comes from the call, so a second attempt attaches to the first one's run.
        id = names.BACKGROUND_PREFIX + call.key
        fields = await inherited_by(call, owners.qualify(call.owner, id))
        # The app's code has chosen these limits, so they may be above the agent's.
        fields |= {"agent": agent_name, "prompt": prompt, "limits": limits, "limits_by": "operator"}
        run = await launch(client, id, timeout, context=None, **fields)
        tool_context.agent.state.set(_STARTED, _started(tool_context) | {run.id: agent_name})
        await call.add_child_run(run.workflow_id, agent_name)
        return {"id": run.id}

    @tool(context=True)
    async def list_runs(tool_context: ToolContext) -> Json:
        """List the background runs that you have started, with the status of each."""

        async def row(id: str, agent: str) -> Json:
            status: Any = "expired"
            with suppress(NotFoundError):
                status = (await belay().get(id).progress()).status
            return {"id": id, "agent": agent, "status": status}

        rows = (row(id, agent) for id, agent in _started(tool_context).items())
        return {"runs": await asyncio.gather(*rows)}

    @tool(context=True)
    async def check_run(id: str, tool_context: ToolContext, wait_seconds: float = 0) -> Json:
        """Get the progress of a background run, or its result if it has ended.

        Args:
            id: What start_run returned.
            wait_seconds: How long to wait for it to end, up to 600.
        """
        run = own(tool_context, id)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(wait_seconds, _MAX_WAIT_SECONDS)):
                await run.result()
        return await _report(run)

    @tool(context=True)
    async def stop_run(id: str, tool_context: ToolContext, reason: str = "") -> Json:
        """Ask a background run to stop. It keeps the work that it has done.

        Args:
            id: What start_run returned.
            reason: Why, for whoever reads its result.
        """
        run = own(tool_context, id)
        run._author = Author()  # A model has asked for this stop, and no person.
        await run.stop(reason or None)
        return await _report(run)

    tools: list[Any] = [start_run, list_runs, check_run, stop_run]
    for each in tools:
        each.tool_spec = {**each.tool_spec, "annotations": {"idempotentHint": True}}
    return tools


def _started(context: ToolContext) -> dict[str, str]:
    return dict(context.agent.state.get(_STARTED) or {})


async def _report(run: Run) -> Json:
    progress = await run.progress()
    view = await run.result() if progress.status in ENDINGS else progress
    # A failure's stack shows the app's source, so the model is not given it.
    fields = {
        "id",
        "status",
        "steps",
        "text",
        "output",
        "stop_reason",
        "error",
        "interrupts",
        "pauses",
    }
    return view.model_dump(include=fields, exclude_defaults=True)
