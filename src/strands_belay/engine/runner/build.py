"""Copies an agent or calls a factory of any kind, and closes what that opened."""

import asyncio
import contextvars
import inspect
import weakref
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

from strands_belay.app.spec import RunContext
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.engine.internals import agent_internals
from strands_belay.engine.state.forwarding import own
from strands_belay.engine.steps.instrument import members_of

Root = Agent | Graph | Swarm

_turns: weakref.WeakKeyDictionary[Any, asyncio.Lock] = weakref.WeakKeyDictionary()


def take_turns(root: Root) -> None:
    """Let only one attempt at a time in this process have a copy of `root`."""
    _turns.setdefault(root, asyncio.Lock())


def takes_turns(factory: Any) -> bool:
    return isinstance(factory, Root) and factory in _turns


@asynccontextmanager
async def build(factory: Callable[..., Any], context: RunContext) -> AsyncIterator[Root]:
    async with AsyncExitStack() as stack:
        made: Any = factory
        if not isinstance(factory, Root):
            made = await call_app(factory, *[context] * takes_context(factory, position=0))
        elif factory in _turns:
            await stack.enter_async_context(_turns[factory])
            await _in_thread(lambda: members_of(factory))  # A copy reads its session's store.
        # An Agent is a context manager itself, but not one that a factory opened.
        if not isinstance(made, Root):
            if isinstance(made, AbstractAsyncContextManager):
                made = await stack.enter_async_context(made)
            elif isinstance(made, AbstractContextManager):
                made = await _enter(made, stack)
        if not isinstance(made, Root):
            raise InvalidRequestError(
                f"The factory returned {type(made).__name__!r}, not an Agent, a Graph or a Swarm. "
                "A function that calls agents itself goes in programs=."
            )
        for member in members_of(made).values():
            if isinstance(member, Agent):
                if agent_internals.has_tool_providers(member):
                    stack.push_async_callback(asyncio.to_thread, member.cleanup)
                stack.push_async_callback(member.shutdown_async)
        yield own(made)


async def call_app(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of the app's, sync or async, without blocking the agents' loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    made = await _in_thread(lambda: function(*arguments))
    return await made if inspect.isawaitable(made) else made


def takes_context(function: Callable[..., Any], position: int) -> bool:
    parameters = list(inspect.signature(function).parameters.values())
    it = parameters[position] if position < len(parameters) else None
    if it is None or it.kind not in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD):
        return False
    return it.default is it.empty or RunContext.__name__ in str(it.annotation)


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
