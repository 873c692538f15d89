"""Each run of a story, exported and replayed under the same code, differs in nothing."""

from strands_belay.contract.views.run_file import parse_run_file
from strands_belay.history.exporting import export
from strands_belay.replay.running import replay

_EFFECTS = {"tool call", "model request", "summary request", "memory"}


async def faults_of_a_replay(client, run, world, build, *, is_program):
    """`world` has its counts as they were when the run began, and `build` makes agents in it."""
    file = parse_run_file((await export(client, run.workflow_id)).text().encode(), run.id)

    async def program(prompt):
        return await build()(prompt)

    report = await replay(file, program if is_program else lambda: build())
    faults = [f"The replay of {run.id} differs. {it}" for it in report.differences[:2]]
    effects = {kind for notes in world.notes.values() for kind, _ in notes} & _EFFECTS
    steps = [it for it in file.events if it.kind == "model" and it.reply and not it.inside]
    if not faults and report.steps < len(steps):
        faults.append(f"The replay of {run.id} took {report.steps} of {len(steps)} steps.")
    faults += [f"The replay of {run.id} made a {kind}." for kind in sorted(effects)]
    return [it.encode(errors="backslashreplace").decode() for it in faults]
