"""Calls the `identify` and `authorize` functions of the app that embeds the gateway."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from strands_belay.gateway.callers import Caller, Identify

Authorize = Callable[[HTTPConnection, str, str | None], bool | Awaitable[bool]]
"""Takes the connection, an action, and the run id or conversation that the action is on."""

_CALLER = "belay.caller"
_OPERATOR = Caller.operator()


class Access:
    """Who is calling on one connection, and what they may do."""

    def __init__(
        self, identify: Identify | None, authorize: Authorize | None, connection: HTTPConnection
    ) -> None:
        self._identify, self._authorize, self._connection = identify, authorize, connection

    async def identify(self) -> None:
        """Find who is calling, for `caller`. An open WebSocket cannot change its owner."""
        if self._identify is None:
            return
        scope = self._connection.scope
        caller, earlier = await _call(self._identify, self._connection), scope.get(_CALLER)
        if not isinstance(caller, Caller | None):
            raise TypeError(f"identify must return a Caller or None, not {type(caller).__name__}.")
        if caller is None or (earlier and earlier.owner != caller.owner):
            raise HTTPException(401, "The request does not show who you are. Sign in.")
        scope[_CALLER] = caller

    @property
    def caller(self) -> Caller:
        """On a route that skipped `identify`, this raises rather than give the operator."""
        caller: Caller = _OPERATOR if self._identify is None else self._connection.scope[_CALLER]
        return caller

    async def allows(self, action: str, subject: str | None) -> bool:
        if self._authorize is None:
            return True
        return bool(await _call(self._authorize, self._connection, action, subject))

    async def require(self, action: str, subject: str | None = None) -> None:
        if not await self.allows(action, subject):
            target = "" if subject is None else f" on {subject!r}"
            raise HTTPException(403, f"You are not allowed the action {action!r}{target}.")


async def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    ask = partial(function, *arguments)
    answer = ask() if inspect.iscoroutinefunction(function) else await run_in_threadpool(ask)
    # A coroutine is truthy, so one that a lambda returns must not be taken for a yes.
    return await answer if inspect.isawaitable(answer) else answer
