"""Tools that an isolated process imports by name."""

import os
import subprocess
from pathlib import Path

from strands import tool

from strands_belay import idempotency_key, report_progress


@tool
def shell(folder: str) -> str:
    """Wait on a subprocess, and leave word of both process ids."""
    script = f'echo $$ {os.getpid()} > "$0/.pids"; mv "$0/.pids" "$0/pids"; exec sleep 600'
    subprocess.run(["sh", "-c", script, folder])
    return "slept"


@tool
def identify() -> str:
    """Say who is running."""
    report_progress("halfway", done=1, total=2)
    return f"{os.getpid()} {idempotency_key()}"


@tool
def die() -> str:
    """End the process."""
    os._exit(7)


def pids_in(folder):
    file = Path(folder, "pids")
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []
