"""Agents for the gateway's tests. A prompt names the gate that holds its run."""

from collections import defaultdict
from datetime import timedelta

from strands import Agent, tool
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from strands_belay import BelayPlugin, RunContext, report_progress
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from strands_belay.workflows import Pipeline, run_agent
from tests.support import Counted, needing_approval, said

gates = defaultdict(Gate)


def echo():
    """Repeats all that it has been told."""
    return Agent(model=ScriptedModel(lambda messages: " | ".join(said(messages))))


def held():
    def reply(messages):
        prompt = said(messages)[-1]
        return ["Before the gate. ", gates[prompt], "After it."]

    return Agent(model=ScriptedModel(reply))


def searcher():
    @tool
    async def search(query: str) -> str:
        """Search."""
        report_progress("Reading", done=1, total=4)
        await gates[query].wait()
        return "<b>3 hits</b>"

    def ask(messages):
        return ["Looking. ", ToolUse("search", query=said(messages)[0])]

    model = ScriptedModel(ask, lambda messages: f"Heard: {said(messages)[-1]}")
    return Agent(model=model, tools=[search])


def payer():
    model = ScriptedModel(ToolUse("pay"), "Settled.")
    return needing_approval(Agent(model=model, tools=[Counted("pay").tool]), "pay")


def boss():
    writer = Agent(model=ScriptedModel("A draft."), name="writer", description="Writes.")
    model = ScriptedModel(ToolUse("writer", input="Write."), "Approved.")
    return Agent(model=model, tools=[writer.as_tool()])


def broken():
    return Agent(model=ScriptedModel(PermissionError("The key is wrong.")))


def stumbler():
    def reply(messages):
        gate = gates[said(messages)[0]]
        return "Second try." if gate.calls else ["First try. ", gate, ConnectionError("Reset.")]

    return Agent(model=ScriptedModel(reply))


def reporter(run: RunContext):
    """Calls a tool with the context as its input, again and again."""

    @tool
    def note(value: object) -> str:
        """Note."""
        return "noted"

    use = ToolUse("note", value=run.context["value"])
    script = [[gates[run.context["gate"]], use]] * run.context["times"]
    return Agent(model=ScriptedModel(*script, "Done."), tools=[note])


@workflow.defn(sandboxed=False)
class Shout(Pipeline):
    @workflow.run
    async def run(self, prompt):
        if prompt == "wait":
            await workflow.sleep(timedelta(hours=1))
        return prompt.upper()


@workflow.defn(sandboxed=False)
class Relay(Pipeline):
    """Passes on all that it is told of a failed child, in the form that the prompt names."""

    @workflow.run
    async def run(self, prompt):
        result = await run_agent("broken", "go")
        if prompt == "error":
            raise ApplicationError(f"The child failed: {result!r}")
        return result.model_dump_json() if prompt == "text" else {"child": result}


def plugin():
    factories = (echo, held, searcher, payer, boss, broken, stumbler, reporter)
    agents = {factory.__name__: factory for factory in factories}
    return BelayPlugin(agents, pipelines=[Shout, Relay])
