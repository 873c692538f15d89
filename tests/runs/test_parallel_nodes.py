"""The branches of a graph share one `invocation_state`, which Strands fills before each tool."""

from strands import Agent, ToolContext, tool
from strands.multiagent import GraphBuilder

from strands_belay.testing import ScriptedModel, ToolUse


async def test_a_tool_finds_its_own_agent_though_another_node_ran_during_its_permit(env):
    seen = []

    @tool(context=True)
    async def look(tool_context: ToolContext) -> str:
        """Look."""
        agent, state = tool_context.agent, tool_context.invocation_state
        own = [state["agent"] is agent, state["model"] is agent.model]
        seen.append((agent.name, state["system_prompt"], *own, state["messages"] is agent.messages))
        return "Seen."

    def build():
        graph = GraphBuilder()
        for name in "ab":
            model = ScriptedModel(ToolUse("look"), "Done.")
            graph.add_node(Agent(model=model, name=name, system_prompt=name, tools=[look]), name)
        return graph.build()

    async with env.worker({"graph": build}) as belay:
        assert (await (await belay.start("graph", "go")).result()).status == "completed"
    assert sorted(seen) == [(name, name, True, True, True) for name in "ab"]
