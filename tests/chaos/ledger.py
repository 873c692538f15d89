"""The log that models and tools keep of what they really did. Belay never reads or writes it."""

import json
import os
import time
from types import SimpleNamespace


class Ledger:
    def __init__(self, path):
        self.path = path

    def write(self, kind, **fields):
        line = json.dumps({"kind": kind, "time": time.time(), "pid": os.getpid(), **fields})
        # One unbuffered append, so that a kill loses nothing and processes do not mix their lines.
        with open(self.path, "ab", buffering=0) as file:
            file.write(f"{line}\n".encode())

    def read(self, last_bytes=None):
        with open(self.path, "rb") as file:
            if last_bytes and os.path.getsize(self.path) > last_bytes:
                file.seek(-last_bytes, os.SEEK_END)
                file.readline()
            return [SimpleNamespace(**json.loads(line)) for line in file if line.endswith(b"\n")]
