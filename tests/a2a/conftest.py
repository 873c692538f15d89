import os
import subprocess
import sys

import pytest
from filelock import FileLock

from tests.a2a.support import PEERS
from tests.processes import ROOT


def peer_python(name):
    """The interpreter of a peer's own environment, which is built when its pins change."""
    folder, pins = ROOT / f".venv-{name}", PEERS / f"{name}.txt"
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "building.lock"):
        if not (python.exists() and stamp.exists() and stamp.read_text() == pins.read_text()):
            for arguments in (
                ["venv", "--allow-existing", "--python", sys.executable, folder],
                ["pip", "sync", "--compile-bytecode", "--python", python, pins],
            ):
                subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)
            stamp.write_text(pins.read_text())
    return os.fspath(python)


@pytest.fixture(scope="session")
def strands_python():
    return peer_python("strands")


@pytest.fixture(scope="session")
def agent_framework_python():
    return peer_python("agent-framework")
