"""Sets a context variable for the length of a `with` block."""

from contextlib import ExitStack
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


def setting(variable: ContextVar[T], value: T) -> ExitStack:
    stack = ExitStack()
    stack.callback(variable.reset, variable.set(value))
    return stack
