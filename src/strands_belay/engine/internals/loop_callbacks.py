"""Wraps each callback that an asyncio event loop runs, such as one step of a task."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Any

from strands_belay.engine.internals import manifest


def wrap_callbacks(wrapper: Callable[[Callable[[Any], None], Any, Context], None]) -> None:
    """For the whole process. `wrapper` is given a function, its argument and their context."""
    manifest.require("loop callbacks")
    handle: Any = asyncio.Handle
    run = handle._run
    handle._run = lambda it: wrapper(run, it, it._context)
