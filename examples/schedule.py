"""Start a run every weekday morning, with a Temporal Schedule.

python examples/schedule.py researcher "What changed in our field yesterday?"
"""

import asyncio
import sys

from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleHandle, ScheduleSpec

from strands_belay import Belay


async def every_morning(belay: Belay, agent: str, prompt: str) -> ScheduleHandle:
    action = ScheduleActionStartWorkflow(
        "BelayRun",
        {"agent": agent, "prompt": prompt, "timeout_seconds": 1800},
        # Temporal adds the time to this, which gives each run an id of its own.
        id=f"{agent}-morning",
        task_queue=belay.task_queue,
    )
    schedule = Schedule(action=action, spec=ScheduleSpec(cron_expressions=["0 7 * * MON-FRI"]))
    return await belay.client.create_schedule(f"{agent}-every-morning", schedule)


async def main(agent: str, prompt: str) -> None:
    schedule = await every_morning(await Belay.connect(), agent, prompt)
    print(f"Try it now: temporal schedule trigger --schedule-id {schedule.id}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
