"""python -m benchmarks.instructions COMMIT ...: the worker's machine instructions for one step.

A count hardly moves with the machine's load, so it can bisect a slowdown that times cannot. It
needs Valgrind, and takes about a minute for each commit. "." is the working tree.
"""

import asyncio
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

from temporalio.client import Client

from benchmarks.work import Job
from strands_belay.testing import Server

STEPS = 50
APP = "benchmarks.instructions_app"
ROOT = Path(__file__).parent.parent


async def count(address: str, source: Path, folder: Path) -> float:
    client, queue = await Client.connect(address), uuid.uuid4().hex

    async def run(steps: int) -> None:
        request = {"agent": "plain", "prompt": Job(steps=steps, id="count").prompt}
        handle = await client.start_workflow(
            "BelayRun", request, id=uuid.uuid4().hex, task_queue=queue
        )
        result = await handle.result()
        assert (result["status"], result["steps"]) == ("completed", steps), result

    def control(option: str) -> None:
        subprocess.run(
            ["callgrind_control", option, str(worker.pid)], check=True, capture_output=True
        )

    variables = os.environ | {"PYTHONPATH": str(source), "PYTHONHASHSEED": "0"}
    # An old commit may not import with today's Strands, and its run would wait for ever.
    subprocess.run([sys.executable, "-c", f"import {APP}"], env=variables, check=True)
    worker = await asyncio.create_subprocess_exec(
        *("valgrind", "--tool=callgrind", "--instr-atstart=no", "--fair-sched=yes"),
        *(f"--callgrind-out-file={folder}/counts", f"--log-file={folder}/log"),
        *(sys.executable, "-m", APP, address, queue),
        env=variables,
    )
    try:
        await run(3)
        control("--instr=on")
        await run(STEPS)
        control("--dump")
    finally:
        worker.kill()
        await worker.wait()
    [total] = re.findall(r"^totals: (\d+)", (folder / "counts.1").read_text(), re.MULTILINE)
    return int(total) / STEPS


async def main(commits: list[str]) -> None:
    async with Server() as server:
        for commit in commits:
            with TemporaryDirectory() as name:
                folder, tree = Path(name), ROOT
                if commit != ".":
                    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
                    subprocess.run(["tar", "-x"], input=archive, cwd=(tree := folder), check=True)
                    subprocess.run([sys.executable, "-m", "compileall", "-q", name], check=True)
                millions = await count(server.address, tree / "src", folder) / 1e6
            print(f"{commit}: {millions:.2f} million instructions a step", flush=True)


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    asyncio.run(main(sys.argv[1:] or ["."]))
