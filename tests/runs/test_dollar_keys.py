"""Keys such as those of a MongoDB filter reach callers as they were written."""

import json

from strands import Agent, tool
from strands.types.tools import ToolContext
from temporalio import workflow

from strands_belay import BelayPlugin
from strands_belay.testing import ScriptedModel, ToolUse
from strands_belay.workflows import Pipeline
from tests.gateway.support import serving
from tests.pauses.support import LOCATE
from tests.support import all_events, next_event, result_texts

FILTER = {"age": {"$gt": 5}, "schema": {"$ref": "#/a"}}


@tool(context=True)
def find(where: dict, tool_context: ToolContext) -> dict:
    """Find rows, once someone has said which."""
    answer = tool_context.interrupt("which", reason=where)
    return {"status": "success", "content": [{"json": answer}]}


def calling(name, *tools):
    return lambda: Agent(model=ScriptedModel(ToolUse(name, where=FILTER), "Done."), tools=[*tools])


@workflow.defn(sandboxed=False)
class Filtering(Pipeline):
    @workflow.run
    async def run(self, prompt):
        return FILTER


async def test_in_a_question_events_and_messages(env):
    async with env.worker({"a": calling("find", find)}) as belay, serving(belay) as http:
        run = await belay.start("a", "go", shared_state=FILTER)
        [question] = (await next_event(run, "waiting")).interrupts
        assert question.reason == FILTER
        asked = (await http.get(f"/runs/{run.id}/questions")).json()["questions"]
        assert [it["tool"]["input"] for it in asked] == [{"where": FILTER}]
        await run.respond({question.id: FILTER})
        events = {it.type: it for it in await all_events(run)}
        assert events["tool_started"].input == {"where": FILTER}
        assert events["answered"].input == {question.id: FILTER}
        assert events["tool_finished"].output == [{"json": FILTER}]
        assert not [it for it in events.values() if "$$" in it.model_dump_json()]
        said = (await http.get(f"/runs/{run.id}/messages")).json()["messages"]
        assert said[1]["content"][0]["toolUse"]["input"] == {"where": FILTER}
        assert said[2]["content"][0]["toolResult"]["content"] == [{"json": FILTER}]


async def test_in_a_client_tools_input_and_in_what_the_model_is_told(env):
    async with env.worker({"a": calling("locate")}) as belay:
        run = await belay.start("a", "go", client_tools=[LOCATE])
        [question] = (await next_event(run, "waiting")).interrupts
        assert question.reason == {"where": FILTER}
        await run.respond({question.id: FILTER})
        await run.result()
        assert result_texts(await run.messages()) == [json.dumps(FILTER)]


async def test_in_the_output_of_a_program_and_of_a_pipeline(env):
    plugin = BelayPlugin(programs={"p": lambda prompt: FILTER}, pipelines=[Filtering])
    async with env.worker(plugin) as belay:
        for name in ("p", "Filtering"):
            assert (await (await belay.start(name, "go")).result()).output == FILTER
