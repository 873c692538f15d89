"""Fails when Strands changes something private that `activities/internals.py` relies on."""

import inspect

from pydantic import BaseModel
from strands import Agent, tool
from strands.session import SnapshotSessionManager
from strands.storage import InMemoryStorage
from strands.tools import ToolProvider
from strands.types.tools import ToolContext

from strands_belay.activities.compat import internals
from strands_belay.testing import ScriptedModel, ToolUse
from tests.support import Counted, result_texts


def test_what_an_agent_was_built_with_can_be_read():
    class Answer(BaseModel):
        text: str

    class Provider(ToolProvider):
        async def load_tools(self, **options):
            return [Counted().tool]

        def add_consumer(self, *arguments, **options): ...
        def remove_consumer(self, *arguments, **options): ...

    readers = (
        internals.has_session_manager,
        internals.has_tool_providers,
        internals.structured_output_model,
    )
    bare = Agent(model=ScriptedModel(""))
    full = Agent(
        model=ScriptedModel(""),
        session_manager=SnapshotSessionManager("s", storage=InMemoryStorage()),
        tools=[Provider()],
        structured_output_model=Answer,
    )
    assert [read(bare) for read in readers] == [False, False, None]
    assert [read(full) for read in readers] == [True, True, Answer]


async def test_the_stack_stops_growing():
    depths = []

    def reply(messages):
        depths.append(len(inspect.stack(0)))
        return ToolUse("work") if len(depths) < 40 else "Done."

    agent = Agent(model=ScriptedModel(reply), tools=[Counted().tool], callback_handler=None)
    internals.flatten_recursion(agent)
    assert str(await agent.invoke_async("go")).strip() == "Done."
    assert len(depths) == 40 and max(depths[20:]) == max(depths[:20])


async def test_interrupt_state_can_be_rebuilt_so_that_only_unfinished_tools_run():
    @tool(context=True)
    def ask(tool_context: ToolContext) -> str:
        """Ask."""
        return tool_context.interrupt("name")

    work, model = Counted(), ScriptedModel([ToolUse("work"), ToolUse("ask")], "Done.")
    first, second = (
        Agent(model=model, tools=[work.tool, ask], callback_handler=None) for _ in "12"
    )
    [question] = (await first.invoke_async("go")).interrupts
    snapshot = first.take_snapshot(include=["messages", "interrupt_state"])
    reply = first.messages[-1]
    id = reply["content"][0]["toolUse"]["toolUseId"]
    kept = {"toolUseId": id, "status": "success", "content": [{"text": "kept"}]}
    interrupts = internals.interrupts_of(snapshot.data)
    snapshot.data["interrupt_state"] = internals.interrupt_state(interrupts, reply, [kept])
    second.load_snapshot(snapshot)
    await second.invoke_async(
        [{"interruptResponse": {"interruptId": question.id, "response": "Ann"}}]
    )
    assert (result_texts(second.messages), work.calls) == (["kept", "Ann"], 1)
