"""Tells a model call of each 429 that its provider's client gets.

The clients of OpenAI, Anthropic and AWS retry a 429 by themselves, for seconds, and say nothing
if a retry works. Meanwhile a worker's other runs would go on at full speed. So this wraps the
public `send` of their HTTP libraries. Outside a model call of a run the wrappers only call through.
"""

import functools
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any

on_429: ContextVar[Callable[[], None] | None] = ContextVar("belay_on_429", default=None)

_lock = threading.Lock()
_unwrapped = {
    "httpx": "AsyncClient",
    "httpx2": "AsyncClient",
    "botocore.httpsession": "URLLib3Session",
}


def watch_http_clients() -> None:
    """Wrap the libraries that the app has imported by now. None is imported for this."""
    with _lock:
        for module, name in list(_unwrapped.items()):
            if kind := getattr(sys.modules.get(module), name, None):
                kind.send = (_awaited if name == "AsyncClient" else _blocking)(kind.send)
                del _unwrapped[module]


def _awaited(send: Any) -> Any:
    @functools.wraps(send)
    async def watched(*args: Any, **kwargs: Any) -> Any:
        return _noted(await send(*args, **kwargs))

    return watched


def _blocking(send: Any) -> Any:
    @functools.wraps(send)
    def watched(*args: Any, **kwargs: Any) -> Any:
        return _noted(send(*args, **kwargs))

    return watched


def _noted(response: Any) -> Any:
    if (tell := on_429.get()) and response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
        tell()
    return response
