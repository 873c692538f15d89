"""Generated programs, cut at a generated point, do what plain Python does and repeat no effect.

None of their calls is another in a new form, so the true answer to a question is "run_again".
"""

import asyncio
import json
import os
import random
import re
from datetime import timedelta

import pytest
from temporalio.worker import Worker

from strands_belay import Belay, BelayPlugin
from strands_belay.engine.state import call_records
from tests.cli.conftest import sh  # noqa: F401
from tests.processes import ROOT
from tests.programs.generator import GATES, World, loops_of, program_of
from tests.support import unique

COUNT = int(os.environ.get("BELAY_PROGRAM_SEEDS", "8"))
SCRIPT = """
import json, sys
from pathlib import Path, PosixPath
sys.path.append({root!r})
from tests.programs.generator import World, loops_of, program_of
print(json.dumps(program_of(loops_of({seed}), {world!r})("go")))
"""


class Case:
    def __init__(self, seed, folder, *, kills=False):
        self.loops, self.plain = loops_of(seed), World(folder / "plain")
        self.expected = program_of(self.loops, self.plain)("go")
        cut_at = random.Random(seed).randint(1, len(self.plain.read("points")))
        self.world = World(folder / "cut", cut_at, kills)

    def check(self, output):
        ledger, loops = self.world.read("ledger"), self.loops
        assert len(set(ledger)) == len(ledger), loops
        assert output.keys() == self.expected.keys()
        cut = [item for item, got in output.items() if re.search("unknown|interrupted", got)]
        assert len(cut) <= max(1 if it.runs == "in turn" else len(it.items) for it in loops)
        assert set(ledger) | set(cut) == set(self.plain.read("ledger"))
        for item, got in output.items():
            assert set(self.world.read(f"{item}.out")) == {got}, "It acted on two answers."
            if item not in cut:
                line = f"line {ledger.index(item) + 1}"
                assert got == re.sub(r"line \d+", line, self.expected[item]), loops


async def ending_of(run):
    async with asyncio.timeout(60):
        while (progress := await run.progress()).status in ("queued", "running", "waiting"):
            if questions := progress.interrupts:
                assert {it.kind for it in questions} == {"changed_course"}
                await run.respond({it.id: "run_again" for it in questions})
            await asyncio.sleep(0.05)
        return await run.result()


@pytest.mark.parametrize("seed", range(COUNT))
async def test_a_program_that_is_cut_ends_as_plain_python_does(env, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(call_records, "_LEAST_PATIENCE_SECONDS", 0.3)
    case, queue = await asyncio.to_thread(Case, seed, tmp_path), unique()
    is_stopped, keep_alive = seed % 2, timedelta(hours=seed // 2 % 2)
    program, gate = program_of(case.loops, case.world), GATES[case.world.folder]

    def worker(**options):
        plugin = BelayPlugin(programs={"p": program}, keep_alive=keep_alive, **options)
        return Worker(env.client, task_queue=queue, plugins=[plugin])

    async with worker(drain_timeout=timedelta(milliseconds=1)):
        run = await Belay(env.client, task_queue=queue).start("p", "go")
        await gate.entered()
        if is_stopped:
            await run.stop()
            await run.result()
    gate.open()
    async with worker(rollover_after=5):
        result = await ending_of(await run.resume() if is_stopped else run)
    assert result.status == "completed", (result.error, case.loops)
    case.check(result.output)


@pytest.mark.parametrize("seed", range(100, 100 + COUNT // 4))
async def test_a_script_that_is_killed_ends_as_plain_python_does(sh, seed):  # noqa: F811
    case, id = await asyncio.to_thread(Case, seed, sh.folder, kills=True), unique()
    (sh.folder / "job.py").write_text(SCRIPT.format(root=str(ROOT), seed=seed, world=case.world))
    assert (await sh("exec", "--id", id, "job.py")).code == -9
    done = await sh("exec", "--id", id, "job.py")
    while done.code == 5:
        question = re.search(r"--answer (q\d+)=", done.err)[1]
        done = await sh("exec", "--id", id, "--answer", f"{question}=run_again", "job.py")
    assert done.code == 0, done.err
    case.check(json.loads(done.out))
