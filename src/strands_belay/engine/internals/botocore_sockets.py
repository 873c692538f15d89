"""Closes the connection under a model's thread, which no exception can reach while it reads.

Strands' Bedrock model looks at its cancel signal only when a chunk arrives, and botocore has no
way to abort a request. So this wraps botocore's connection classes. Outside a model call of a run
the wrappers call straight through.
"""

import asyncio
import functools
import socket
import threading
import weakref
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from strands_belay.engine.internals import manifest

_lock = threading.Lock()
_users: weakref.WeakKeyDictionary[Any, tuple["Sockets", socket.socket]]
_users = weakref.WeakKeyDictionary()


class Sockets:
    """The botocore connections that one model call is reading from."""

    def __init__(self) -> None:
        _patch_botocore()
        self.closed = False

    def close(self) -> None:
        """Wake whatever waits on them, and let this call send no further request."""
        with _lock:
            self.closed = True
            for user, connected in _users.values():
                if user is self:
                    # close() would not wake the reader, and a TLS socket's own shutdown() is not
                    # safe to call from another thread.
                    with suppress(OSError):
                        socket.socket.shutdown(connected, socket.SHUT_RDWR)


current_sockets: ContextVar[Sockets | None] = ContextVar("belay_sockets", default=None)


def _note_use(connection: Any, connected: socket.socket | None) -> None:
    user = current_sockets.get()
    with _lock:
        # Runs that share a model share its pool, so a connection is only its latest user's.
        _users.pop(connection, None)
        if user is not None and user.closed:
            # botocore would take any ordinary exception as a reason to send the request again.
            raise asyncio.CancelledError
        if user is not None and connected is not None:
            _users[connection] = (user, connected)


@functools.cache
def _patch_botocore() -> None:
    if not manifest.missing("Bedrock models"):
        from botocore.awsrequest import AWSHTTPConnection, AWSHTTPSConnection

        _wrap(AWSHTTPConnection)
        _wrap(AWSHTTPSConnection)


def _wrap(kind: Any) -> None:
    request, getresponse = kind.request, kind.getresponse

    @functools.wraps(request)
    def watched_request(connection: Any, *args: Any, **kwargs: Any) -> Any:
        _note_use(connection, None)
        return request(connection, *args, **kwargs)

    @functools.wraps(getresponse)
    def watched_response(connection: Any, *args: Any, **kwargs: Any) -> Any:
        connected = connection.sock
        _note_use(connection, connected)
        try:
            return getresponse(connection, *args, **kwargs)
        finally:
            _note_use(connection, connected)

    kind.request, kind.getresponse = watched_request, watched_response
