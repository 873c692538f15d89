"""`once` and `sleep`: what a program or a tool calls so that a move repeats no work and no wait."""

import asyncio
import functools
import inspect
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Protocol, TypeVar, cast, overload

from strands_belay.app.spec import OnCrash, ToolPolicy, check_duration
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.journal.entries import Attach

F = TypeVar("F", bound=Callable[..., Any])


class Recorder(Protocol):
    def call(self, function: Any, policy: ToolPolicy, key: Any, args: Any, kwargs: Any) -> Any:
        """Call the function, or give its recorded result. For an async one, give an awaitable."""

    async def sleep(self, wakes_at: Callable[[float], float]) -> None:
        """`wakes_at` takes the time now, and may raise. A recorded sleep does not call it."""

    def attach(self, entry: Attach) -> None: ...


current_recorder: ContextVar[Recorder | None] = ContextVar("belay_recorder", default=None)


async def sleep(duration: timedelta) -> None:
    """Wait, in a program or a tool, until a time that survives moves.

    A tool's sleep is part of an ordinary long call, unless the tool's policy lets it run again.
    Outside Belay it only sleeps.
    """

    def seconds() -> float:
        if duration != timedelta(0):
            check_duration("A sleep's duration", duration)
        return duration.total_seconds()

    await _sleep(lambda now: now + seconds())


async def sleep_until(when: datetime) -> None:
    """Like `sleep`. It returns at once if the time has passed. A time with no zone is local."""

    def wakes_at(now: float) -> float:
        if not isinstance(when, datetime):
            raise InvalidRequestError(f"sleep_until takes a datetime, not {when!r}.")
        if (left := when.astimezone(UTC) - datetime.fromtimestamp(now, UTC)) > timedelta(0):
            check_duration("A sleep's duration", left)
        return max(when.timestamp(), now)

    await _sleep(wakes_at)


async def _sleep(wakes_at: Callable[[float], float]) -> None:
    if recorder := current_recorder.get():
        await recorder.sleep(wakes_at)
    else:
        await asyncio.sleep(wakes_at(now := time.time()) - now)


@overload
def once(function: F, /) -> F: ...


@overload
def once(
    *,
    key: Callable[..., Any] | None = None,
    on_crash: OnCrash | None = None,
    on_stop: Literal["interrupt", "finish"] = "interrupt",
    timeout: timedelta | None = None,
    isolate: bool = False,
    read_only: bool = False,
) -> Callable[[F], F]: ...


def once(function: Any = None, /, *, key: Any = None, **fields: Any) -> Any:
    """Record a function's result, so that a program which runs again gets the same one.

    It is for a clock, a query or a payment. The call is permitted, stopped and recovered as a tool
    call is, and the other keywords are those of `ToolPolicy`. Outside a program it only calls.

    Args:
        key: It takes the function's arguments. What it returns is compared in place of them, and
            of all that the function holds.
    """
    if key is not None and not callable(key):
        raise InvalidRequestError(f"key must be a function of the call's arguments, not {key!r}.")
    policy = ToolPolicy(**fields)
    if function is None:
        return lambda function: _wrap(function, policy, key)
    return _wrap(function, policy, key)


def _wrap(function: F, policy: ToolPolicy, key: Any) -> F:
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if yields or not callable(function):
        raise InvalidRequestError(f"once takes a function that returns a value, not {function!r}.")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if recorder := current_recorder.get():
            return recorder.call(function, policy, key, args, kwargs)
        return function(*args, **kwargs)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return cast(F, call_async if inspect.iscoroutinefunction(function) else call)
