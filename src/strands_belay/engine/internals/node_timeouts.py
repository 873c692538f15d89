"""Replaces the timers with which Strands limits the nodes of a graph or a swarm.

Strands' own run on the wall clock. They would end a node that is waiting for a person, and would
start again after a move.
"""

import functools
import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, contextmanager
from types import SimpleNamespace
from typing import Any

from strands.multiagent import Swarm
from strands.multiagent.graph import Graph

from strands_belay.engine.internals import manifest

Limit = Callable[[str], AbstractAsyncContextManager[object]]
"""Given a node's id, it gives what acts as `asyncio.timeout` for one execution of that node."""

_limits: dict[int, Limit] = {}


@contextmanager
def replaced(multi_agent: Graph | Swarm, limit: Limit) -> Iterator[None]:
    manifest.require("node timeouts")
    _patch_once()
    _limits[id(multi_agent)] = limit
    try:
        yield
    finally:
        _limits.pop(id(multi_agent), None)


async def _limited(events: Any, limit: AbstractAsyncContextManager[object]) -> AsyncIterator[Any]:
    async with limit, aclosing(events):
        async for event in events:
            yield event


@functools.cache
def _patch_once() -> None:
    of_a_graph, of_a_swarm = Graph._stream_node_to_queue, Swarm._stream_with_timeout

    async def stream_node_to_queue(graph: Any, node: Any, *arguments: Any) -> None:
        if limit := _limits.get(id(graph)):
            execute = graph._execute_node
            # Strands' timer never fires, and Strands handles the other's error as its own.
            graph = SimpleNamespace(
                node_timeout=math.inf,
                _execute_node=lambda *given: _limited(execute(*given), limit(node.node_id)),
                _handle_node_timeout=graph._handle_node_timeout,
            )
        await of_a_graph(graph, node, *arguments)

    def stream_with_timeout(swarm: Any, events: Any, timeout: Any, message: str) -> Any:
        if limit := _limits.get(id(swarm)):
            events, timeout = _limited(events, limit(swarm.state.current_node.node_id)), math.inf
        return of_a_swarm(swarm, events, timeout, message)

    Graph._stream_node_to_queue = stream_node_to_queue  # type: ignore[method-assign, assignment]
    Swarm._stream_with_timeout = stream_with_timeout  # type: ignore[method-assign, assignment]
