"""`once`, which records the result of a plain function that a program calls."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, Literal, Protocol, TypeVar, cast, overload

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.spec import ToolPolicy

F = TypeVar("F", bound=Callable[..., Any])


class Recorder(Protocol):
    def call(self, function: Any, policy: ToolPolicy, args: Any, kwargs: Any) -> Any:
        """Call the function, or give its recorded result. For an async one, give an awaitable."""


current_recorder: ContextVar[Recorder | None] = ContextVar("belay_recorder", default=None)


@overload
def once(function: F, /) -> F: ...


@overload
def once(
    *,
    on_crash: Literal["report", "retry"] | None = None,
    on_stop: Literal["interrupt", "finish"] = "interrupt",
    timeout: timedelta | None = None,
    isolate: bool = False,
) -> Callable[[F], F]: ...


def once(function: Any = None, /, **fields: Any) -> Any:
    """Record a function's result, so that a program which runs again gets the same one.

    It is for a clock, a query or a payment. The call is permitted, stopped and recovered as a tool
    call is, and the keywords are those of `ToolPolicy`. Outside a program it only calls.
    """
    policy = ToolPolicy(**fields)
    if function is None:
        return lambda function: _wrap(function, policy)
    return _wrap(function, policy)


def _wrap(function: F, policy: ToolPolicy) -> F:
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if yields or not callable(function):
        raise InvalidRequestError(f"once takes a function that returns a value, not {function!r}.")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if recorder := current_recorder.get():
            return recorder.call(function, policy, args, kwargs)
        return function(*args, **kwargs)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return cast(F, call_async if inspect.iscoroutinefunction(function) else call)
