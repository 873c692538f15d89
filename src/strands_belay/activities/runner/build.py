"""Calls a factory of any kind, and closes what it opened."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from typing import Any

from strands import Agent
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph

from strands_belay.activities.compat import agent_internals
from strands_belay.activities.recording.instrument import members_of
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.spec import RunContext

Root = Agent | Graph | Swarm


@asynccontextmanager
async def build(factory: Callable[..., Any], context: RunContext) -> AsyncIterator[Root]:
    async with AsyncExitStack() as stack:
        arguments = [context] if _takes_context(factory) else []
        if inspect.iscoroutinefunction(factory):
            made = factory(*arguments)
        else:
            made = await _in_thread(lambda: factory(*arguments))
        if inspect.isawaitable(made):
            made = await made
        # An Agent is a context manager itself, but not one that a factory opened.
        if not isinstance(made, Root):
            if isinstance(made, AbstractAsyncContextManager):
                made = await stack.enter_async_context(made)
            elif isinstance(made, AbstractContextManager):
                made = await _enter(made, stack)
        if not isinstance(made, Root):
            raise InvalidRequestError(
                f"The factory returned {type(made).__name__!r}, not an Agent, a Graph or a Swarm."
            )
        for member in members_of(made).values():
            if isinstance(member, Agent):
                if agent_internals.has_tool_providers(member):
                    stack.push_async_callback(asyncio.to_thread, member.cleanup)
                stack.push_async_callback(member.shutdown_async)
        yield made


def _takes_context(factory: Callable[..., Any]) -> bool:
    first = next(iter(inspect.signature(factory).parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    return first.default is first.empty or RunContext.__name__ in str(first.annotation)


async def _enter(manager: AbstractContextManager[Any], stack: AsyncExitStack) -> Any:
    # One context for both ends, or a ContextVar that the manager sets could not be reset.
    context = contextvars.copy_context()
    made = await _in_thread(lambda: context.run(manager.__enter__))
    stack.push_async_callback(_in_thread, lambda: context.run(manager.__exit__, None, None, None))
    return made


async def _in_thread(call: Callable[[], Any]) -> Any:
    """A thread cannot be cancelled, and what it opens must be closed. So this waits for it."""
    running = asyncio.ensure_future(asyncio.to_thread(call))
    while True:
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            if running.done():
                return running.result()
