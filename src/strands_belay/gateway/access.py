"""Calls the `authorize` function of the app that embeds the gateway."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

Authorize = Callable[[HTTPConnection, str, str | None], bool | Awaitable[bool]]
"""Takes the connection, an action, and the run id or conversation that the action is on."""


class Access:
    def __init__(self, authorize: Authorize | None) -> None:
        self._authorize = authorize
        self._is_async = inspect.iscoroutinefunction(authorize)

    async def allows(self, connection: HTTPConnection, action: str, subject: str | None) -> bool:
        if self._authorize is None:
            return True
        ask = partial(self._authorize, connection, action, subject)
        answer = ask() if self._is_async else await run_in_threadpool(ask)
        # A coroutine is truthy, so one that a lambda returns must not be taken for a yes.
        return bool(await answer if inspect.isawaitable(answer) else answer)

    async def require(
        self, connection: HTTPConnection, action: str, subject: str | None = None
    ) -> None:
        if not await self.allows(connection, action, subject):
            target = "" if subject is None else f" on {subject!r}"
            raise HTTPException(403, f"You are not allowed the action {action!r}{target}.")
