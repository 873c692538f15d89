"""Says why the embedded server cannot write. Temporal itself only stops answering."""

import errno
import os
import tempfile
from pathlib import Path

from strands_belay.devserver.process import DATABASE

_PROBE_BYTES = 2**18
_ELSEWHERE = "set BELAY_DATA_DIR to another folder"


def describe(folder: Path, error: OSError) -> str:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return (
        f"Cannot keep the embedded server's data in {folder}: {error.strerror}. "
        f"{'Free some space' if is_full else 'Make it writable'}, or {_ELSEWHERE}."
    )


def disk_problem(folder: Path) -> str | None:
    """It tries a write, since the free space that a disk reports leaves out quotas."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
    except OSError as error:
        return describe(folder, error)
    return None


def file_problem(folder: Path) -> str | None:
    """SQLite keeps two more files beside the database, whose names begin with its name."""
    for file in sorted(folder.glob(f"{DATABASE}*")):
        if not os.access(file, os.W_OK):
            fix = f"Make it writable, or {_ELSEWHERE}."
            return f"The embedded server's file {file} is read-only. {fix}"
    return None
