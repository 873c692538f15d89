"""The log that models and tools keep of what they really did. Belay never reads or writes it."""

import fcntl
import json
import os
import time
from types import SimpleNamespace


class Ledger:
    def __init__(self, path):
        self.path = path

    def write(self, kind, **fields):
        # A worker with a skewed clock has had `time.time` replaced.
        now = time.time_ns() / 1e9
        line = json.dumps({"kind": kind, "time": now, "pid": os.getpid(), **fields})
        # One unbuffered append, so that a kill loses nothing and processes do not mix their lines.
        with open(self.path, "ab", buffering=0) as file:
            file.write(f"{line}\n".encode())

    def read(self, offset=0):
        """The whole lines that begin at that byte or later. A reader can see half an append."""
        with open(self.path, "rb") as file:
            file.seek(max(offset - 1, 0))
            lines = file.read().split(b"\n")[bool(offset) : -1]
        return [SimpleNamespace(**json.loads(line)) for line in lines]

    def note_process(self, **fields):
        """Log this process, and hold a lock that the kernel releases when the process ends."""
        fcntl.flock(os.open(self._lock_of(os.getpid()), os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
        self.write("process", **fields)

    def living_processes(self):
        """Those that `note_process` logged, and that have not ended."""
        return [it for it in self.read() if it.kind == "process" and self._is_locked(it.pid)]

    def _is_locked(self, pid):
        with open(self._lock_of(pid)) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _lock_of(self, pid):
        return self.path.with_name(f"process-{pid}.lock")
