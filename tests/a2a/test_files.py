"""A task's files are artifacts."""

from strands import Agent, tool

from strands_belay import attach_file
from strands_belay.a2a.task import TaskView
from strands_belay.testing import ScriptedModel, ToolUse


async def test_a_task_whose_only_output_is_a_file_has_no_other_artifact(env):
    @tool
    def export() -> str:
        """Export."""
        attach_file("table.csv", b"a,b\n")
        return "Attached."

    def agent():
        return Agent(model=ScriptedModel(ToolUse("export"), ""), tools=[export])

    async with env.worker({"a": agent}) as belay:
        result = await (await belay.start("a", "go")).result()
        view = await TaskView.open(belay, "a", result.id, "http://localhost")
        await view.catch_up()
    assert result.status == "completed"
    assert [it.name for it in view.task().artifacts] == ["table.csv"]
