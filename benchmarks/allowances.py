"""How far 200 runs pass their owner's allowance while workers are killed. It times nothing.

The workers are this module, run by `belay worker`. Their model notes each reply in a file before
it gives it, so the file has all that a provider would have billed.
"""

import asyncio
import os
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

from strands import Agent, tool
from strands.vended_plugins.cost_estimator import ModelPrice

from benchmarks.measures import Arena, Row, Rows
from strands_belay import AgentSpec, Belay, BelayPlugin, OwnerLimits, RunContext
from strands_belay.contract import names
from strands_belay.testing import ScriptedModel, ToolUse

_RUNS, _ALLOWED_REPLIES, _KILLS_AFTER = 200, 400, (100, 250)
_DOLLARS_A_REPLY = 0.05


@tool
async def work() -> str:
    """Work."""
    return "Done."


def spender(run: RunContext) -> Agent:
    def reply(messages: list[Any]) -> ToolUse:
        with open(run.context, "a") as file:
            file.write(f"{os.getpid()} {run.run_id} {len(messages) // 2}\n")
        return ToolUse("work")

    model = ScriptedModel(reply, delay=0.05, tokens=(4000, 1000))
    return Agent(model=model, tools=[work], callback_handler=None)


_PRICES = [ModelPrice(model_id="scripted", input_per_million=10, output_per_million=10)]
plugin = BelayPlugin(
    {"spender": AgentSpec(spender, prices=_PRICES)},
    owner_limits=lambda owner: OwnerLimits(cost=_ALLOWED_REPLIES * _DOLLARS_A_REPLY),
)


async def _ledger_updates(belay: Belay) -> int:
    id, run_id, count = names.owners_ledger_id(belay.task_queue, belay.owner), None, 0
    while run_id != "":
        events = (await belay.client.get_workflow_handle(id, run_id=run_id).fetch_history()).events
        count += sum(
            it.HasField("workflow_execution_update_accepted_event_attributes") for it in events
        )
        run_id = events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return count


async def _spend_it_all(arena: Arena, kills_after: tuple[int, ...]) -> dict[str, int]:
    belay = Belay(arena.ours.client, task_queue=uuid.uuid4().hex, owner="ann")

    async def start_worker() -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "strands_belay", "worker", __name__, "--log-level", "error"),
            *("--address", arena.ours.address, "--task-queue", belay.task_queue),
        )

    workers = [await start_worker() for _ in range(2)]
    try:
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "replies")).touch()
            runs = [await belay.start("spender", "go", context=str(file)) for _ in range(_RUNS)]
            killed = set()
            for replies in kills_after:
                while len(file.read_text().splitlines()) < replies:
                    await asyncio.sleep(0.01)
                (victim := workers.pop(0)).kill()
                killed.add(str(victim.pid))
                await victim.wait()
                workers.append(await start_worker())
            results = [await run.result() for run in runs]
            assert all(it.stop and it.stop.cause == "budget" for it in results), results
            billed = [line.split() for line in file.read_text().splitlines()]
        # Of the replies at one place in a run, only the last can be the one in its journal.
        steps = {run.id: it.steps for run, it in zip(runs, results, strict=True)}
        kept = {(id, n): line for line, (_, id, n) in enumerate(billed) if int(n) < steps[id]}
        lost = [pid for line, (pid, id, n) in enumerate(billed) if kept.get((id, n)) != line]
        used, recorded = (await belay.spend()).used, sum(it.steps for it in results)
        assert used and used.steps == recorded, (used, recorded)
        return {
            "Replies past an allowance of 400": len(billed) - _ALLOWED_REPLIES,
            "Replies in flight at a kill": sum(pid in killed for pid in lost),
            "Replies that a living worker lost": sum(pid not in killed for pid in lost),
            "Replies past it by the ledger": round(used.cost / _DOLLARS_A_REPLY) - _ALLOWED_REPLIES,
            "Updates to the ledger": await _ledger_updates(belay),
        }
    finally:
        for worker in workers:
            worker.kill()
            await worker.wait()


async def allowances(arena: Arena) -> Rows:
    rounds = [await _spend_it_all(arena, _KILLS_AFTER) for _ in range(arena.slow_rounds)]
    for title in rounds[0]:
        yield Row(title, "", {"Belay": [counts[title] for counts in rounds]})


MEASURES = {allowances.__name__: allowances}
