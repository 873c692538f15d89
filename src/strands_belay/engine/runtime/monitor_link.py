"""The worker's connection to its process monitor, which starts with the first process of a call."""

import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from pathlib import Path

import psutil

from strands_belay.engine.runtime import monitor

logger = logging.getLogger("strands_belay")

# The fork makes the monitor no child of the worker's, where an app's `os.wait()` would wait for it.
_DETACH = (
    "import os, sys\nif not os.fork(): import runpy; runpy.run_path(sys.argv[1], {}, '__main__')"
)


class MonitorLink:
    """Any thread may use it. `monitor.py` says what each line means."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._socket: socket.socket | None = None
        self._watched: set[str] = set()
        self._ending: dict[str, list[Callable[[], None]]] = {}

    def watch(self, mark: str) -> None:
        with self._lock:
            self._send(f"watch {mark}")
            self._watched.add(mark)

    def add(self, mark: str, pid: int) -> None:
        with suppress(psutil.Error):
            self._send(f"add {mark} {pid} {hash(psutil.Process(pid))}")

    def forget(self, mark: str) -> None:
        with self._lock:
            self._watched.discard(mark)
            self._send(f"forget {mark}")

    def end(self, mark: str, on_ended: Callable[[], None]) -> None:
        """`on_ended` is called from another thread, and never if a process survives."""
        with self._lock:
            self._watched.discard(mark)
            self._send(f"end {mark}")
            self._ending.setdefault(mark, []).append(on_ended)

    def close_in_forks(self) -> None:
        """A fork that kept the connection open would hide the worker's death from the monitor."""

        def in_child() -> None:
            if self._socket:
                os.close(self._socket.detach())
            self._socket, self._watched, self._ending = None, set(), {}
            self._lock = threading.RLock()

        os.register_at_fork(after_in_child=in_child)

    def _send(self, line: str) -> None:
        with self._lock:
            if self._socket is None:
                self._start()
            if self._socket:
                with suppress(OSError):  # The monitor has died, and `_read` starts another.
                    self._socket.sendall(f"{line}\n".encode())

    def _start(self) -> None:
        # No process of a call's can be started in an empty context, so the monitor is not one.
        try:
            Context().run(self._connect)
        except (OSError, subprocess.SubprocessError) as error:
            logger.error("The process monitor did not start, so stops end no processes: %s", error)

    def _connect(self) -> None:
        ours, theirs = socket.socketpair()
        self._socket = ours
        try:
            with theirs:
                subprocess.run(
                    [sys.executable, "-S", "-P", "-c", _DETACH, monitor.__file__],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env=os.environ | {"PYTHONPATH": str(Path(psutil.__file__).parent.parent)},
                    start_new_session=True,
                    check=True,
                )
        finally:
            ours.setblocking(True)  # The app may have set a default timeout for sockets.
            threading.Thread(target=self._read, args=[ours], name="belay", daemon=True).start()
        for mark in self._watched:
            self._send(f"watch {mark}")
        for mark in [mark for mark, callbacks in self._ending.items() for _ in callbacks]:
            self._send(f"end {mark}")

    def _read(self, connection: socket.socket) -> None:
        had_started = False
        with suppress(OSError), connection.makefile() as lines:
            had_started = bool(lines.readline())
            for line in lines:
                self._on_answer(*line.split())
        logger.warning("The process monitor has %s.", "died" if had_started else "failed to start")
        with self._lock:
            self._socket = None
            connection.close()
            if had_started:
                self._start()

    def _on_answer(self, mark: str, survived: str = "") -> None:
        with self._lock:
            callbacks = self._ending.pop(mark, [])
            if callbacks[1:]:
                self._ending[mark] = callbacks[1:]
        if survived:
            logger.warning("A process with %s=%s outlived SIGKILL.", monitor.MARK_VARIABLE, mark)
        elif callbacks:
            callbacks[0]()


monitor_link = MonitorLink()
