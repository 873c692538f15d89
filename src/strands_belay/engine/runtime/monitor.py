"""The process monitor: a small program beside a worker, which ends the processes of its calls.

It is a process of its own so that it outlives a worker that is killed, and so that a busy worker
does not slow it down. It imports nothing of Belay's. `monitor_link.py` starts it, and sends lines:

    watch MARK               a call is about to start a process with MARK in its environment
    add MARK PID IDENTITY    it has started this process, whose `hash` in psutil is IDENTITY
    forget MARK              leave those processes alone from now on
    end MARK                 end them, and answer with MARK once none is left

When the connection closes, the worker has gone, and every mark that is still watched is ended.
"""

import os
import select
import signal
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

MARK_VARIABLE = "BELAY_CALL"
GRACE_SECONDS = 2.0
"""From SIGTERM to SIGKILL."""
_GIVE_UP_SECONDS = 5.0
"""A process that SIGKILL has not ended by then is another user's, or is stuck in the kernel."""
_POLL_SECONDS = 0.005


class ProcessTable:
    """The machine's processes at one moment."""

    def __init__(self) -> None:
        self._children: dict[int, list[psutil.Process]] = defaultdict(list)
        self._marked: dict[str | None, list[psutil.Process]] = defaultdict(list)
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                self._children[process.ppid()].append(process)
                self._marked[process.environ().get(MARK_VARIABLE)].append(process)

    def family(self, mark: str, known: Iterable[psutil.Process]) -> list[psutil.Process]:
        """The live processes that are known or marked, and their descendants, parents first.

        A shell whose child ended before it did would go on to its next command.
        """
        members = {it for it in (*known, *self._marked[mark]) if _is_alive(it)}
        below = {child for it in members for child in self._descendants(it)}
        tops = members - below
        return [it for top in tops for it in (top, *self._descendants(top)) if _is_alive(it)]

    def _descendants(self, process: psutil.Process) -> list[psutil.Process]:
        found, seen = [process], {process.pid}
        for parent in found:
            children = [it for it in self._children[parent.pid] if it.pid not in seen]
            found += children
            seen.update(it.pid for it in children)
        return found[1:]


class Family:
    """The processes that have one mark."""

    def __init__(self) -> None:
        self.started: list[psutil.Process] = []
        """A fork has no mark until it runs another program, so these are known by their ids."""
        self.signalled: list[psutil.Process] = []
        self.ending_since: float | None = None

    def end(self) -> None:
        self.ending_since = self.ending_since or time.monotonic()

    @property
    def age(self) -> float:
        return time.monotonic() - (self.ending_since or time.monotonic())

    @property
    def is_due(self) -> bool:
        """While a process handles its SIGTERM, the children that it starts to clean up may run."""
        if self.ending_since is None:
            return False
        return self.age > GRACE_SECONDS or not any(map(_is_alive, self.signalled))


class Monitor:
    def __init__(self, answer: Callable[[str], None]) -> None:
        self.families: dict[str, Family] = defaultdict(Family)
        self._answers_due: dict[str, int] = defaultdict(int)
        self._answer = answer

    def obey(self, verb: str, mark: str, pid: str = "", identity: str = "") -> None:
        family = self.families[mark]
        if verb == "add":
            family.started = list(filter(_is_alive, family.started))
            with suppress(psutil.Error):
                if hash(process := psutil.Process(int(pid))) == int(identity):
                    family.started.append(process)
        elif verb == "forget":
            del self.families[mark]
        elif verb == "end":
            self._answers_due[mark] += 1
            family.end()

    def send_signals(self) -> None:
        if not (due := {mark: it for mark, it in self.families.items() if it.is_due}):
            return
        table = ProcessTable()
        for mark, family in due.items():
            family.signalled = table.family(mark, [*family.started, *family.signalled])
            # A process that is suspended acts on SIGTERM only once it is continued.
            polite = (signal.SIGTERM, signal.SIGCONT)
            for process in family.signalled:
                _send(process, (signal.SIGKILL,) if family.age > GRACE_SECONDS else polite)
            if not family.signalled or family.age > _GIVE_UP_SECONDS:
                del self.families[mark]
                for _ in range(self._answers_due.pop(mark, 0)):
                    self._answer(f"{mark} survived" if family.signalled else mark)


def _is_alive(process: psutil.Process) -> bool:
    """False, too, if its id has gone to another process: psutil compares their starting times."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _send(process: psutil.Process, numbers: Iterable[int]) -> None:
    """A pidfd names one process for good, so its id cannot be reused after the check."""
    try:
        pidfd = os.pidfd_open(process.pid)
    except (AttributeError, OSError):  # Only Linux has them. psutil checks just before it signals.
        pidfd = None
    with suppress(psutil.Error, OSError):
        for number in numbers:
            if pidfd is None:
                process.send_signal(number)
            elif process.is_running():
                signal.pidfd_send_signal(pidfd, number)
    if pidfd is not None:
        os.close(pidfd)


def main() -> None:
    # A service manager sends SIGTERM to every process of the service, and the worker then drains.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    worker, unread = socket.socket(fileno=0), b""

    def answer(line: str) -> None:
        with suppress(OSError):
            worker.sendall(f"{line}\n".encode())

    monitor = Monitor(answer)
    answer("ready")
    with suppress(ConnectionError):
        while True:
            is_busy = any(it.ending_since for it in monitor.families.values())
            if select.select([worker], [], [], _POLL_SECONDS if is_busy else None)[0]:
                if not (data := worker.recv(2**16)):
                    break
                *lines, unread = (unread + data).split(b"\n")
                for line in lines:
                    monitor.obey(*line.decode().split())
            monitor.send_signals()
    for family in monitor.families.values():
        family.end()
    while monitor.families:
        monitor.send_signals()
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main()
