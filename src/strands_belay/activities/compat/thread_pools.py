"""Lets a job in any thread pool know which run submitted it.

`ThreadPoolExecutor` does not copy context variables, so an agent that a tool runs in a pool would
escape its run's stop and budget. Only Belay's own variables are carried over.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_variables: list[ContextVar[Any]] = []


def carry_into_pools(*variables: ContextVar[Any]) -> None:
    """Patch `ThreadPoolExecutor` for the process. With none of `variables` set it is unchanged."""
    _variables.extend(variables)
    submit: Any = ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def submit_in_run(pool: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, with_run_context(fn), *args, **kwargs)

    setattr(ThreadPoolExecutor, "submit", submit_in_run)  # noqa: B010


def with_run_context(function: Callable[..., T]) -> Callable[..., T]:
    values = [(each, value) for each in _variables if (value := each.get()) is not None]
    if not values:
        return function

    def run(*args: Any, **kwargs: Any) -> T:
        tokens = [each.set(value) for each, value in values]
        try:
            return function(*args, **kwargs)
        finally:
            for token in tokens:
                token.var.reset(token)

    return run
