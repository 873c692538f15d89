"""Closes the connection under a model's thread, which no exception can reach while it reads.

Strands' Bedrock model looks at its cancel signal only when a chunk arrives, and botocore has no
way to abort a request. So this wraps botocore's connection class, which outside a run it leaves be.
"""

import functools
import socket
import threading
import weakref
from contextlib import suppress
from typing import Any

from botocore.awsrequest import AWSConnection, AWSHTTPConnection, AWSHTTPSConnection

from strands_belay.activities.runtime.threads import Interrupted, Threads, current_threads

_lock = threading.Lock()
_users: weakref.WeakKeyDictionary[AWSConnection, tuple[Threads, socket.socket]]
_users = weakref.WeakKeyDictionary()
_hung_up: weakref.WeakSet[Threads] = weakref.WeakSet()


def close_sockets(threads: Threads) -> None:
    """Close what these threads are waiting on, and let them send no further request."""
    with _lock:
        _hung_up.add(threads)
        for user, line in _users.values():
            if user is threads:
                # Closing would not wake the reader, and a TLS socket's own method is not safe here.
                with suppress(OSError):
                    socket.socket.shutdown(line, socket.SHUT_RDWR)


def _go_on(connection: AWSConnection, line: socket.socket | None) -> None:
    user = current_threads.get()
    with _lock:
        # Runs that share a model share its pool, so a connection is only its latest user's.
        _users.pop(connection, None)
        if user is not None and user in _hung_up:
            # botocore would take any ordinary exception as a reason to send the request again.
            raise Interrupted
        if user is not None and line is not None:
            _users[connection] = (user, line)


def _watch(kind: Any) -> None:
    request, getresponse = kind.request, kind.getresponse

    @functools.wraps(request)
    def watched_request(connection: Any, *args: Any, **kwargs: Any) -> Any:
        _go_on(connection, None)
        return request(connection, *args, **kwargs)

    @functools.wraps(getresponse)
    def watched_response(connection: Any, *args: Any, **kwargs: Any) -> Any:
        line = connection.sock
        _go_on(connection, line)
        try:
            return getresponse(connection, *args, **kwargs)
        finally:
            _go_on(connection, line)

    kind.request, kind.getresponse = watched_request, watched_response


_watch(AWSHTTPConnection)
_watch(AWSHTTPSConnection)
