"""LangGraph's side: a model node and a tool node, checkpointed to PostgreSQL before each goes on.

The nodes call the scripted work directly, so they pay nothing for Strands' loop or for LangChain's
model and tool classes, and they stream nothing to watchers. The usual `MessagesState` stores the
whole conversation in each checkpoint. With the argument `delta`, the messages are in a
`DeltaChannel`, which is in beta and stores what each node adds.
"""

import asyncio
import os
import sys
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.runtime import RunControl
from langsmith import tracing_context
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks import commands
from benchmarks.work import Job, fetch, reply

_CONNECTIONS = 20  # DBOS's pool has as many by default.


class DeltaState(TypedDict):
    # The reducer's name is private, but its docstring gives this as the way to use it.
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


async def call_model(state: dict[str, Any]) -> dict[str, Any]:
    step = len(state["messages"]) // 2 + 1
    text, arguments = await reply(state["messages"][0].content, step)
    calls = [{"id": f"use-{step}", "name": "fetch", "args": arguments}] if arguments else []
    return {"messages": [AIMessage(text, tool_calls=calls)]}


async def call_tool(state: dict[str, Any]) -> dict[str, Any]:
    [call] = state["messages"][-1].tool_calls
    return {"messages": [ToolMessage(await fetch(**call["args"]), tool_call_id=call["id"])]}


async def after_model(state: dict[str, Any]) -> str:
    return "call_tool" if state["messages"][-1].tool_calls else END


class Runs:
    """The library leaves it to the application to find a run, to stop it and to resume it."""

    def __init__(self, state: type, checkpointer: AsyncPostgresSaver) -> None:
        builder = StateGraph(state).add_node(call_model).add_node(call_tool)
        builder.add_edge(START, "call_model").add_edge("call_tool", "call_model")
        builder.add_conditional_edges("call_model", after_model, ["call_tool", END])
        self._graph = builder.compile(checkpointer=checkpointer)
        self._active: dict[str, tuple[asyncio.Task[Any], RunControl, bool]] = {}

    async def start(self, job: Job, interrupt: bool = True) -> int:
        return await self._invoke(job, {"messages": [HumanMessage(job.prompt)]}, interrupt)

    async def resume(self, job: Job) -> int:
        return await self._invoke(job, None, True)

    async def cancel(self, job: Job) -> None:
        task, control, interrupt = self._active[job.id]
        if interrupt:
            task.cancel()
        else:
            control.request_drain()

    async def _invoke(self, job: Job, input: dict[str, Any] | None, interrupt: bool) -> int:
        config, control = {"configurable": {"thread_id": job.id}}, RunControl()
        task = asyncio.create_task(
            self._graph.ainvoke(input, config, durability="sync", control=control)
        )
        self._active[job.id] = task, control, interrupt
        try:
            return len((await task)["messages"]) // 2
        finally:
            del self._active[job.id]


async def main(url: str, state: type) -> None:
    # These are the settings of the checkpointer's own `from_conn_string`. That has one connection,
    # for which all runs would queue.
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, min_size=_CONNECTIONS, kwargs=settings) as pool:
        await pool.wait()
        checkpointer = AsyncPostgresSaver(pool)
        await checkpointer.setup()
        runs = Runs(state, checkpointer)
        # No trace goes to LangSmith, whatever the environment says.
        with tracing_context(enabled=False):
            await commands.serve(start=runs.start, resume=runs.resume, cancel=runs.cancel)


if __name__ == "__main__":
    state = DeltaState if sys.argv[1:] == ["delta"] else MessagesState
    asyncio.run(main(os.environ["BENCH_DATABASE_URL"], state))
