"""Finds the `temporal` program, and installs conda-forge's build if there is none."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from filelock import AsyncFileLock
from platformdirs import user_cache_path

from strands_belay.contract.errors import UnavailableError

_PACKAGE = "temporalio-cli"


async def temporal_binary() -> Path:
    if found := shutil.which("temporal"):
        return Path(found)
    cache = user_cache_path("belay", ensure_exists=True)
    prefix = cache / _PACKAGE
    binary = prefix / ("Library/bin/temporal.exe" if os.name == "nt" else "bin/temporal")
    done = prefix / ".installed"
    if not (done.exists() and binary.exists()):
        async with AsyncFileLock(cache / f"{_PACKAGE}.lock"):
            if not (done.exists() and binary.exists()):
                await _install(prefix)
                done.touch()
    return binary


async def _install(prefix: Path) -> None:
    print(f"Installing Temporal's CLI from conda-forge into {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    # In a process of its own, because rattler's threads can crash the interpreter as it exits.
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, str(prefix), stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    if process.returncode:
        cause = " ".join(output.decode(errors="replace").split())
        raise UnavailableError(
            f"Could not install {_PACKAGE} from conda-forge ({cause}). "
            "Put Temporal's `temporal` program on PATH instead."
        )


async def _solve_and_install(prefix: str) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [_PACKAGE], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=True)


if __name__ == "__main__":
    try:
        asyncio.run(_solve_and_install(sys.argv[1]))
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
